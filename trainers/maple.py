"""MaPLe (Khattak et al., 2023): deep text prompts, and image prompts that are linear maps of them."""

import copy

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Backbone, ImageTokens, TextTokens
from a3b2.config import require
from a3b2.engine import TRAINER_REGISTRY, ClipTrainer
from a3b2.engine.layers import apply_each
from a3b2.trainers.coop import Context


def check_phrase(option: str, length: int, phrase: str) -> None:
    """The authors' code drops the phrase silently when the context is longer than 4."""
    require(length >= 1, f"{option} must be at least 1.")
    words = len(phrase.replace("_", " ").split())
    require(
        not words or length <= words,
        f"{option} is {length} but CTX_INIT has {words} words. Set CTX_INIT to ''.",
    )


class MaPLeModel(Context):
    upstream_names = {
        **Context.upstream_names,
        "compound_prompts_text": "deep",
        "compound_prompt_projections": "maps",
    }

    def build(self) -> None:
        self.build_context(self.options.N_CTX, self.options.CTX_INIT)
        self.proj = nn.Linear(self.clip.text.width, self.clip.image.width)
        # Entry i serves block i + 2. The maps start as copies of one another.
        self.deep = nn.ParameterList(0.02 * torch.randn(self.ctx.shape) for _ in range(self.options.PROMPT_DEPTH - 1))
        first = nn.Linear(self.clip.text.width, self.clip.image.width)
        self.maps = nn.ModuleList(copy.deepcopy(first) for _ in self.deep)

    def text_features(self) -> Tensor:
        def before(block: int, tokens: TextTokens) -> TextTokens:
            return tokens.replace(1, self.deep[block - 2]) if 2 <= block <= self.options.PROMPT_DEPTH else tokens

        return self.clip.text.encode(self.prompted(), before)

    def image_features(self, images: Tensor) -> Tensor:
        mapped = apply_each(list(self.maps), torch.stack(list(self.deep))) if self.deep else ()

        def before(block: int, tokens: ImageTokens) -> ImageTokens:
            if not 2 <= block <= self.options.PROMPT_DEPTH:
                return tokens
            return tokens.replace(-self.options.N_CTX, mapped[block - 2])

        return self.clip.image.encode(self.clip.image.embed(images).append(self.proj(self.ctx)), before)


@TRAINER_REGISTRY.register()
class MaPLe(ClipTrainer):
    model_class = MaPLeModel
    options = {"N_CTX": 2, "CTX_INIT": "a photo of a", "PROMPT_DEPTH": 9}

    @classmethod
    def check(cls, cfg: CfgNode, backbone: Backbone) -> None:
        options = cfg.TRAINER.MAPLE
        check_phrase("TRAINER.MAPLE.N_CTX", options.N_CTX, options.CTX_INIT)
        backbone.require_blocks("TRAINER.MAPLE.PROMPT_DEPTH", options.PROMPT_DEPTH)
