"""CLIP's two towers. Blocks are numbered from 1.

A method edits the tokens that `embed` gives, and passes hooks to `encode`:

- `before(number, tokens)` returns the tokens that enter a block;
- `beside(number, normed, counts)` returns what to add to a block's output, or None. `normed` is the
  block's input after its first LayerNorm, and `counts` says how often each of its tokens counts.
"""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from a3b2.clip.backbone import Backbone, TowerShape
from a3b2.clip.block import Block, layer_norm
from a3b2.clip.kernels import Linear
from a3b2.clip.layout import Layout
from a3b2.clip.tokenizer import tokenize_within
from a3b2.clip.tokens import ImageTokens, TextTokens, Tokens

T = TypeVar("T", bound=Tokens)
AnyTower = TypeVar("AnyTower", bound="Tower")
Before = Callable[[int, T], T]
Beside = Callable[[int, Tensor, Tensor], Tensor | None]
_Pair = tuple[Tensor, Tensor]

_ACTIVATION_BYTES = 3 << 30  # where the device has no memory of its own
_CPU_BATCH_ROWS, _GPU_BATCH_ROWS = 2048, 65536


class Tower(Generic[T]):
    final_norm: str
    projection_name: str
    _beside_mlp = False

    def __init__(self, tensors: dict[str, Tensor], shape: TowerShape, backbone: Backbone, dtype: torch.dtype):
        self.tensors, self.backbone, self.dtype = tensors, backbone, dtype
        self.width, self.depth = shape.width, shape.depth
        self._one = self.projection.new_ones(1)
        self._blocks = [
            Block(_of_block(tensors, index), shape.heads, backbone.quick_gelu, dtype) for index in range(self.depth)
        ]

    @property
    def projection(self) -> Tensor:
        return self.tensors[self.projection_name]

    def tuned(self: AnyTower, tensors: Mapping[str, Tensor]) -> AnyTower:
        """A view of this tower in which trainable tensors stand in for the named ones."""
        tower = copy.copy(self)
        tower.tensors = {**self.tensors, **tensors}
        tower._blocks = [block.tuned(_of_block(tensors, index)) for index, block in enumerate(self._blocks)]
        return tower

    def beside_mlp(self: AnyTower) -> AnyTower:
        """A view of this tower whose `beside` hook reads the input of a block's MLP instead."""
        tower = copy.copy(self)
        tower._beside_mlp = True
        return tower

    def batch_size(self, tokens: T) -> int:
        """How many such sequences to evaluate at a time: on a CPU, few enough to stay in cache."""
        return max((_CPU_BATCH_ROWS if tokens.x.is_cpu else _GPU_BATCH_ROWS) // tokens.x.shape[1], 1)

    def advance(self, tokens: T, depth: int, before: Before[T] | None = None, beside: Beside | None = None) -> T:
        """Runs the blocks up to number `depth`. The result can be kept and continued more than once."""
        for number in range(tokens.depth + 1, depth + 1):
            tokens = self._step(tokens, number, before, beside, read=0)
        return tokens

    def outputs(
        self, tokens: T, before: Before[T] | None = None, beside: Beside | None = None, count: int = 1
    ) -> Tensor:
        """An image's first `count` tokens, or each prompt's end token, after the final LayerNorm."""
        tokens = self.advance(tokens, self.depth - 1, before, beside)
        return layer_norm(self._step(tokens, self.depth, before, beside, count).x, self.tensors, self.final_norm)

    def probe(self, tokens: T, queries: Tensor) -> Tensor:
        """Features of extra tokens that read each image or prompt, and that nothing reads in turn."""
        tokens = self._enter(tokens)
        readers = len(queries)
        queries = self._enter_queries(tokens, queries)
        for number, block in enumerate(self._blocks, 1):
            normed = block.normalise(tokens.x)
            *query, key, value = block.query_key_value(normed) if number < self.depth else block.key_value(normed)
            step = functools.partial(_read, block, tokens, key, value, readers)
            queries = self._bounded(step, queries, block.normalise(queries))[0]
            if query:
                tokens = dataclasses.replace(
                    tokens, x=block.finish(tokens.x, tokens.attend(query[0], key, value, 0))[0]
                )
        return (layer_norm(queries, self.tensors, self.final_norm) @ self.projection).view(
            -1, readers, self.backbone.embed_dim
        )

    def _step(self, tokens: T, number: int, before: Before[T] | None, beside: Beside | None, read: int) -> T:
        """One block. With `read`, only the tokens that are read out get past its keys and values."""
        block = self._blocks[number - 1]
        tokens = self._enter(tokens) if number == 1 else tokens
        tokens = before(number, tokens) if before else tokens
        context = block.normalise(tokens.x)
        x, normed = (tokens.read(tokens.x, read), tokens.read(context, read)) if read else (tokens.x, context)

        def run(x: Tensor, normed: Tensor) -> _Pair:
            if read:
                key, value = block.key_value(context)
                return _read(block, tokens, key, value, read, x, normed)
            query, key, value = block.query_key_value(normed)
            return block.finish(x, tokens.attend(query, key, value, 0))

        x, mlp_input = self._bounded(run, x, normed)
        normed = mlp_input if self._beside_mlp else normed
        if beside:
            with nullcontext() if self.dtype == torch.float32 else torch.autocast(x.device.type, self.dtype):
                update = beside(number, normed, self._one.expand(x.shape[1]) if read else self._counts(tokens))
            x = x if update is None else x + update
        return dataclasses.replace(tokens, x=x, depth=number)

    def _bounded(self, run: Callable[[Tensor, Tensor], _Pair], x: Tensor, normed: Tensor) -> _Pair:
        """Recomputes a block in the backward pass if keeping the tower's activations would fill the memory."""
        kept_per_value = 8 + 12 * self.dtype.itemsize  # two residual streams; attention and the MLP's input
        if x.requires_grad and x.numel() * kept_per_value * self.depth > _activation_budget(x.device):
            return checkpoint(run, x, normed, use_reentrant=False, preserve_rng_state=False)
        return run(x, normed)

    def _counts(self, tokens: T) -> Tensor:
        """How many times each token would be there if nothing were shared."""
        return self._one.expand(tokens.x.shape[1])

    def _enter(self, tokens: T) -> T:
        raise NotImplementedError

    def _enter_queries(self, tokens: T, queries: Tensor) -> Tensor:
        raise NotImplementedError


class ImageTower(Tower[ImageTokens]):
    final_norm, projection_name = "ln_post", "proj"

    @functools.cached_property
    def _patches(self) -> Linear:
        """In fp32: rounding here would cost as much accuracy as in all the blocks, for 1% of their work."""
        return Linear(self.tensors["conv1.weight"].flatten(1))

    def embed(self, images: Tensor) -> ImageTokens:
        """The class token and the patches, with their positions. `ln_pre` follows any edit."""
        size, grid = self.backbone.patch_size, self.backbone.image_size // self.backbone.patch_size
        pixels = images[..., : grid * size, : grid * size]
        patches = pixels.reshape(-1, 3, grid, size, grid, size).permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        x = torch.cat([self.tensors["class_embedding"].expand(len(images), 1, -1), self._patches(patches)], 1)
        return ImageTokens(x + self.tensors["positional_embedding"])

    def encode(
        self, tokens: ImageTokens, before: Before[ImageTokens] | None = None, beside: Beside | None = None
    ) -> Tensor:
        """(images, embed_dim) features, not normalised."""
        return self.outputs(tokens, before, beside)[:, 0] @ self.projection

    def _enter(self, tokens: ImageTokens) -> ImageTokens:
        return dataclasses.replace(tokens, x=layer_norm(tokens.x, self.tensors, "ln_pre"))

    def _enter_queries(self, tokens: ImageTokens, queries: Tensor) -> Tensor:
        return layer_norm(queries, self.tensors, "ln_pre").repeat(len(tokens.x), 1, 1)


class TextTower(Tower[TextTokens]):
    final_norm, projection_name = "ln_final", "text_projection"

    def embeddings(self, ids: Sequence[int]) -> Tensor:
        return self.tensors["token_embedding.weight"][list(ids)]

    def embed(self, prompts: Sequence[str | Sequence[int]]) -> TextTokens:
        """Token embeddings of prompts given as text or as ids. Positions are added after any edit."""
        ids = tokenize_within(prompts, self.backbone.context_length)
        prefix = list(os.path.commonprefix([tokens[:-1] for tokens in ids]))
        x = self.embeddings(prefix + [token for tokens in ids for token in tokens[len(prefix) :]])
        return TextTokens(x[None], Layout(len(prefix), tuple(map(len, ids)), x.device))

    def encode(
        self, tokens: TextTokens, before: Before[TextTokens] | None = None, beside: Beside | None = None
    ) -> Tensor:
        """(classes, embed_dim) features, not normalised; with a batch of variants, one such matrix each."""
        return (self.outputs(tokens, before, beside) @ self.projection).squeeze(0)

    def _counts(self, tokens: TextTokens) -> Tensor:
        return tokens.layout.counts

    def _enter(self, tokens: TextTokens) -> TextTokens:
        return dataclasses.replace(tokens, x=tokens.x + self.tensors["positional_embedding"][tokens.layout.position])

    def _enter_queries(self, tokens: TextTokens, queries: Tensor) -> Tensor:
        return queries.repeat(1, len(tokens.layout.lengths), 1)


def _read(block: Block, tokens: Tokens, key: Tensor, value: Tensor, readers: int, x: Tensor, normed: Tensor) -> _Pair:
    """A block for a few rows `x`, which attend to the keys and values of all `tokens`."""
    return block.finish(x, tokens.attend(block.query(normed), key, value, readers))


def _of_block(tensors: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    prefix = f"transformer.resblocks.{index}."
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


@functools.cache
def _activation_budget(device: torch.device) -> int:
    """The bytes that one tower may keep for its backward pass. Runs that share a device share this too."""
    whole = torch.cuda.get_device_properties(device).total_memory // 4 if device.type == "cuda" else _ACTIVATION_BYTES
    return whole // int(os.environ.get("A3B2_RUNS_PER_DEVICE", 1))
