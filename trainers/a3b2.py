"""A3B2 (Zhou et al., 2026): routed adapters in both towers, the image ones dampened where CLIP is unsure."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.config import require, require_choice
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer, Losses


class Activity(NamedTuple):
    """What one adapter did in a pass, averaged over the tokens that can affect the prediction."""

    tower: str
    block: int
    load: Tensor  # each expert's mean gate
    update: Tensor  # the size of the output, for each image; empty for text


class Adapter(nn.Module):
    """One projection that the experts share and one for each of them, all as two matrix products."""

    def __init__(self, width: int, options: CfgNode) -> None:
        super().__init__()
        self.experts, self.inverted, self.scale = options.N_EXPERTS, options.INVERTED, options.SCALE
        all_experts = options.RANK * self.experts
        self.router = nn.Linear(width, self.experts, bias=False)
        self.down = nn.Linear(width, all_experts if self.inverted else options.RANK, bias=False)
        self.up = nn.Linear(options.RANK if self.inverted else all_experts, width, bias=False)
        if options.INIT == "zero":
            nn.init.zeros_(self.up.weight)
        else:  # MMA's
            nn.init.normal_(self.down.weight, std=(2 / options.RANK) ** 0.5)
            nn.init.normal_(self.up.weight, std=(2 / width) ** 0.5)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        both = F.linear(z, torch.cat([self.router.weight, self.down.weight])).float()
        scores, hidden = both.split([self.experts, self.down.out_features], -1)
        gates = scores.softmax(-1)
        hidden = hidden.relu().unflatten(-1, (self.experts if self.inverted else 1, -1))
        routed = self.scale * gates[..., None] * hidden
        return self.up(routed.sum(-2) if self.inverted else routed.flatten(-2)), gates


class A3B2Model(Classifier):
    def build(self) -> None:
        options = self.options
        self.adapters = nn.ModuleDict()
        for name, tower in (("image", self.clip.image), ("text", self.clip.text)):
            if options.BRANCHES in (name, "both"):
                for block in range(options.FIRST_BLOCK, tower.depth + 1):
                    self.adapters[f"{name}_{block}"] = Adapter(tower.width, options)
        self.image_tower = self.clip.image.beside_mlp() if options.PLACEMENT == "mlp" else self.clip.image
        self.text_tower = self.clip.text.beside_mlp() if options.PLACEMENT == "mlp" else self.clip.text
        self.prompts = self.clip.text.embed(self.task.prompts())
        self.activity: list[Activity] | None = None  # a list collects what the adapters do

    def image_features(self, images: Tensor) -> Tensor:
        if self.options.BRANCHES == "text":
            return super().image_features(images)
        return self.image_tower.encode(self.image_tower.embed(images), beside=partial(self._adapt, "image"))

    def text_features(self) -> Tensor:
        if self.options.BRANCHES == "image":
            return super().text_features()
        return self.text_tower.encode(self.prompts, beside=partial(self._adapt, "text"))

    def _adapt(self, tower: str, block: int, normed: Tensor, counts: Tensor) -> Tensor | None:
        if f"{tower}_{block}" not in self.adapters:
            return None
        update, gates = self.adapters[f"{tower}_{block}"](normed)
        if self.activity is not None:
            load = (gates.mean(0) * counts[:, None]).sum(0) / counts.sum()
            size = torch.empty(0)
            if tower == "image":
                norms = torch.linalg.vector_norm(update, dim=-1, dtype=torch.float32)  # its gradient at 0 is 0
                size = (norms.square() if self.options.SQUARED_NORM else norms).mean(1)
            self.activity.append(Activity(tower, block, load, size))
        return update

    def losses(self, images: Tensor, labels: Tensor) -> Losses:
        activity: list[Activity] = []
        self.activity = activity
        logits = self(images)
        self.activity = None
        loads = torch.stack([adapter.load for adapter in activity])
        imbalance = (loads - 1 / self.options.N_EXPERTS).abs().pow(self.options.BALANCE_POWER).sum(1).mean()
        losses = {"ce": (1.0, F.cross_entropy(logits, labels)), "balance": (self.options.LAMBDA_BAL, imbalance)}
        if self.options.BRANCHES != "text":
            updates = torch.stack([adapter.update for adapter in activity if adapter.tower == "image"])
            update = {"mean": updates.mean(0), "sum": updates.sum(0), "last": updates[-1]}[self.options.NORM_BLOCKS]
            confidence = (logits.detach() if self.options.DETACH_CONFIDENCE else logits).softmax(1).amax(1)
            losses["bias"] = (self.options.LAMBDA_BIAS, ((1 - confidence) * update).mean())
            losses["image_update"] = (0.0, update.mean())  # only logged
        return losses


@TRAINER_REGISTRY.register()
class A3B2(ClipTrainer):
    model_class = A3B2Model
    options = {
        "BRANCHES": "both",  # or text, or image
        "FIRST_BLOCK": 1,
        "PLACEMENT": "block",  # beside the whole block; or beside its mlp
        "RANK": 32,
        "N_EXPERTS": 3,
        "SCALE": 0.01,
        "INVERTED": False,  # a down-projection for each expert and one shared up-projection
        "INIT": "zero",  # of the up-projections; or random
        "LAMBDA_BIAS": 3.0,
        "LAMBDA_BAL": 0.1,
        "SQUARED_NORM": False,
        "NORM_BLOCKS": "mean",  # how the blocks' norms become one; or sum, or last
        "BALANCE_POWER": 2.0,
        "DETACH_CONFIDENCE": True,
    }

    @classmethod
    def check(cls, cfg: CfgNode, backbone: Backbone) -> None:
        options = cfg.TRAINER.A3B2
        require_choice("TRAINER.A3B2.BRANCHES", options.BRANCHES, ("both", "text", "image"))
        require_choice("TRAINER.A3B2.INIT", options.INIT, ("zero", "random"))
        require_choice("TRAINER.A3B2.PLACEMENT", options.PLACEMENT, ("block", "mlp"))
        require_choice("TRAINER.A3B2.NORM_BLOCKS", options.NORM_BLOCKS, ("mean", "sum", "last"))
        require(options.BALANCE_POWER >= 1, "A3B2's BALANCE_POWER must be at least 1.")
        require(min(options.RANK, options.N_EXPERTS) >= 1, "A3B2's RANK and N_EXPERTS must be at least 1.")
        require(min(options.LAMBDA_BIAS, options.LAMBDA_BAL) >= 0, "A3B2's loss weights cannot be negative.")
        backbone.require_blocks("TRAINER.A3B2.FIRST_BLOCK", options.FIRST_BLOCK)
