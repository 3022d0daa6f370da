"""A3B2 (Zhou et al., 2026, https://arxiv.org/abs/2605.13161): asymmetric adapters in both branches of CLIP.

An adapter has one down-projection and n experts, which are up-projections that a router mixes. For a token z:

    update = alpha * sum_i softmax(W_router z)_i * W_up[i] ReLU(W_down z)

The bias loss dampens the image branch's updates where the model is unsure: (1 - confidence) * |update|.
The balance loss pulls each expert's mean gate towards 1/n. docs/a3b2.md says which choices are inferred.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.clip.towers import Beside, Tower
from a3b2.config import require, require_choice
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer, Losses


class Adapter(nn.Module):
    """One block's weights. The experts lie side by side in one matrix, so that one product serves them all."""

    def __init__(self, width: int, options: CfgNode) -> None:
        super().__init__()
        all_experts = options.RANK * options.N_EXPERTS
        self.router = nn.Linear(width, options.N_EXPERTS, bias=False)
        self.down = nn.Linear(width, all_experts if options.INVERTED else options.RANK, bias=False)
        self.up = nn.Linear(options.RANK if options.INVERTED else all_experts, width, bias=False)
        if options.INIT == "zero":
            nn.init.zeros_(self.up.weight)
        else:  # MMA's
            nn.init.normal_(self.down.weight, std=(2 / options.RANK) ** 0.5)
            nn.init.normal_(self.up.weight, std=(2 / width) ** 0.5)


def adapt(z: Tensor, router_and_down: Tensor, up: Tensor, options: CfgNode) -> tuple[Tensor, Tensor]:
    """For tokens (batch, tokens, width): their updates, of the same shape, and their gates (batch, tokens, experts)."""
    experts = options.N_EXPERTS
    scores, hidden = F.linear(z, router_and_down).split([experts, len(router_and_down) - experts], -1)
    gates = scores.softmax(-1, dtype=scores.dtype)
    hidden = hidden.relu().unflatten(-1, (-1, options.RANK))
    routed = gates[..., None] * hidden  # (batch, tokens, experts, rank)
    return F.linear(routed.sum(-2) if options.INVERTED else routed.flatten(-2), up), gates


class Activity(NamedTuple):
    """What a branch's adapters did in one pass. The last block has only the tokens that are read out."""

    blocks: range
    updates: list[Tensor]  # for each block, (batch, tokens, width)
    gates: list[Tensor]  # (batch, tokens, experts)
    counts: list[Tensor]  # (tokens,): how many prompts share each token

    def loads(self) -> Tensor:
        """(blocks, experts): each expert's mean gate."""
        gates, counts = stacked(self.gates), (self.counts[0], self.counts[-1])
        return torch.cat([(n / n.sum()) @ g.mean(1, dtype=torch.float32) for g, n in zip(gates, counts, strict=False)])

    def sizes(self, squared: bool) -> Tensor:
        """(blocks, batch): the norm of an update, averaged over the tokens. Its gradient at 0 is 0."""
        norms = [torch.linalg.vector_norm(update, dim=-1, dtype=torch.float32) for update in stacked(self.updates)]
        return torch.cat([(norm.square() if squared else norm).mean(-1) for norm in norms])


def stacked(by_block: list[Tensor]) -> list[Tensor]:
    """Blocks of one shape as one tensor, so that a statistic costs a few operators and not a few for each block."""
    *lower, last = by_block
    return [torch.stack(lower), last[None]] if lower else [last[None]]


class A3B2Model(Classifier):
    def build(self) -> None:
        options = self.options
        self.adapters = nn.ModuleDict()
        for branch, tower in (("image", self.clip.image), ("text", self.clip.text)):
            if options.BRANCHES in (branch, "both"):
                for block in range(options.FIRST_BLOCK, tower.depth + 1):
                    self.adapters[f"{branch}_{block}"] = Adapter(tower.width, options)
        self.image_tower = self.clip.image.beside_mlp() if options.PLACEMENT == "mlp" else self.clip.image
        self.text_tower = self.clip.text.beside_mlp() if options.PLACEMENT == "mlp" else self.clip.text
        self.prompts = self.clip.text.embed(self.task.prompts())
        self._watched: dict[str, Activity] | None = None

    def image_features(self, images: Tensor) -> Tensor:
        if self.options.BRANCHES == "text":
            return super().image_features(images)
        return self.image_tower.encode(self.image_tower.embed(images), beside=self._beside("image", self.image_tower))

    def text_features(self) -> Tensor:
        if self.options.BRANCHES == "image":
            return super().text_features()
        return self.text_tower.encode(self.prompts, beside=self._beside("text", self.text_tower))

    @contextmanager
    def watching(self) -> Iterator[dict[str, Activity]]:
        """Collects, by branch, the activity of the passes inside. A subclass may thus wrap either feature method."""
        self._watched = {}
        try:
            yield self._watched
        finally:
            self._watched = None

    def _beside(self, branch: str, tower: Tower) -> Beside:
        blocks = range(self.options.FIRST_BLOCK, tower.depth + 1)
        adapters = [cast(Adapter, self.adapters[f"{branch}_{block}"]) for block in blocks]
        # All blocks' weights are scaled and cast together. Alpha can go into W_down: ReLU(alpha x) = alpha ReLU(x).
        router = torch.stack([adapter.router.weight for adapter in adapters])
        down = self.options.SCALE * torch.stack([adapter.down.weight for adapter in adapters])
        router_and_down = torch.cat([router, down], 1).to(tower.dtype).unbind()
        up = torch.stack([adapter.up.weight for adapter in adapters]).to(tower.dtype).unbind()
        activity = Activity(blocks, [], [], [])
        if self._watched is not None:
            self._watched[branch] = activity

        def beside(block: int, normed: Tensor, counts: Tensor) -> Tensor | None:
            if block not in blocks:
                return None
            update, gates = adapt(normed, router_and_down[blocks.index(block)], up[blocks.index(block)], self.options)
            if self._watched is not None:
                activity.updates.append(update)
                activity.gates.append(gates)
                activity.counts.append(counts)
            return update

        return beside

    def losses(self, images: Tensor, labels: Tensor) -> Losses:
        options = self.options
        with self.watching() as branches:
            logits = self(images)
        loads = torch.cat([activity.loads() for activity in branches.values()])
        imbalance = (loads - 1 / options.N_EXPERTS).abs().pow(options.BALANCE_POWER).sum(1).mean()
        losses = {"ce": (1.0, F.cross_entropy(logits, labels)), "balance": (options.LAMBDA_BAL, imbalance)}
        if "image" in branches:
            sizes = branches["image"].sizes(options.SQUARED_NORM)
            over_blocks = torch.sum if options.NORM_BLOCKS == "sum" else torch.mean
            update = sizes[-1] if options.NORM_BLOCKS == "last" else over_blocks(sizes, 0)
            confidence = (logits.detach() if options.DETACH_CONFIDENCE else logits).softmax(1).amax(1)
            losses["bias"] = (options.LAMBDA_BIAS, ((1 - confidence) * update).mean())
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
        "SCALE": 0.01,  # alpha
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
        require(options.SCALE >= 0, "A3B2's SCALE cannot be negative.")
        backbone.require_blocks("TRAINER.A3B2.FIRST_BLOCK", options.FIRST_BLOCK)
