"""The vision transformer. CLIP's reads out a class token, and SigLIP's pools its patches with attention."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from a3b2.clip.architecture import TowerShape
from a3b2.clip.backbone import Backbone
from a3b2.clip.kernels import Linear
from a3b2.clip.tokens import ImageTokens
from a3b2.clip.towers import Before, Beside, Tower
from a3b2.errors import UserError


class ImageTower(Tower[ImageTokens]):
    final_norm, projection_name = "ln_post", "proj"
    entry_name = "ln_pre"

    def __init__(self, tensors: dict[str, Tensor], shape: TowerShape, backbone: Backbone, dtype: torch.dtype):
        super().__init__(tensors, shape, backbone, dtype)
        self.grid = backbone.image_size // backbone.patch_size
        self.watchers: list[list[Tensor]] = []  # shared with every view of this tower
        # In fp32: rounding here would cost as much accuracy as in all the blocks, for 1% of their work.
        self._frozen_patches = tensors["conv1.weight"], Linear(tensors["conv1.weight"].flatten(1))

    def embed(self, images: Tensor) -> ImageTokens:
        """The class token and the patches, with their positions. `ln_pre` follows any edit."""
        x = torch.cat([self.tensors["class_embedding"].expand(images.shape[0], 1, -1), self._patches(images)], 1)
        return ImageTokens(x + self.tensors["positional_embedding"], changes=self._changes[0])

    def encode(
        self, tokens: ImageTokens, before: Before[ImageTokens] | None = None, beside: Beside | None = None
    ) -> Tensor:
        """(images, embed_dim) features, not normalised."""
        return self._project(self.outputs(tokens, before, beside)[:, 0])

    @contextmanager
    def watching(self) -> Iterator[list[Tensor]]:
        """Each pass inside appends (images, grid, grid): how the token that is read out last attends to the patches."""
        self.watchers.append([])
        try:
            yield self.watchers[-1]
        finally:
            self.watchers.pop()

    def _observe(self, tokens: ImageTokens, query: Tensor, key: Tensor) -> None:
        for maps in self.watchers:
            shares = torch.einsum("bhd,bthd->bht", query[:, 0].float(), key.float()).detach().softmax(-1).mean(1)
            maps.append(shares[:, tokens.first_patch :][:, : self.grid**2].unflatten(1, (self.grid, self.grid)))

    def _patches(self, images: Tensor) -> Tensor:
        size, grid = self.backbone.patch_size, self.grid
        pixels = images[..., : grid * size, : grid * size]
        patches = pixels.reshape(-1, 3, grid, size, grid, size).permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        weight, (frozen_weight, frozen_layer) = self.tensors["conv1.weight"], self._frozen_patches
        return frozen_layer(patches) if weight is frozen_weight else F.linear(patches, weight.flatten(1))

    def _enter(self, tokens: ImageTokens) -> ImageTokens:
        return dataclasses.replace(tokens, x=self._normalise(tokens.x, "ln_pre"))

    def _enter_queries(self, tokens: ImageTokens, queries: Tensor) -> Tensor:
        return self._normalise(queries, "ln_pre").repeat(tokens.x.shape[0], 1, 1)


class SigLIPImageTower(ImageTower):
    """It has no class token, no `ln_pre` and no projection. Its head pools all tokens, also those that were added."""

    def embed(self, images: Tensor) -> ImageTokens:
        x = self._patches(images) + (self.tensors["conv1.bias"] + self.tensors["positional_embedding"])
        return ImageTokens(x, first_position=1, first_patch=0, changes=self._changes[0])

    def encode(
        self, tokens: ImageTokens, before: Before[ImageTokens] | None = None, beside: Beside | None = None
    ) -> Tensor:
        tokens, head = self.advance(tokens, self.depth, before, beside), self._blocks[-1]
        key, value = head.key_value(self._normalise(tokens.x, self.final_norm).to(self.dtype))
        latent = self.tensors["pool.latent"].expand(tokens.x.shape[0], -1, -1).contiguous()
        # The head is a block whose one query is learnt, and is not added to what it reads.
        return self._read(head, tokens, key, value, 1, torch.zeros_like(latent), latent.to(self.dtype))[0][:, 0]

    def outputs(self, *_: object, **__: object) -> NoReturn:
        raise UserError(
            f"The method reads the class token, and {self.backbone.name} has none. "
            "Its trainer should say: needs = Access.CLASS_TOKEN"
        )

    probe = outputs

    def _enter(self, tokens: ImageTokens) -> ImageTokens:
        return tokens
