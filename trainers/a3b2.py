"""A3B2 (Zhou et al., 2026, https://arxiv.org/abs/2605.13161): asymmetric adapters in both branches of CLIP.

An adapter has one down-projection and n experts, which are up-projections that a router mixes. For a token z:

    update = alpha * sum_i softmax(W_router z)_i * W_up[i] ReLU(W_down z)
    L      = CE + lambda_bias * (1 - confidence) * |image update| + lambda_bal * sum_i (mean gate_i - 1/n)^2

The bias loss dampens the image branch where the model is unsure. docs/a3b2.md says which choices are inferred.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Access, Backbone, Tokens
from a3b2.config import require, require_choice
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer, Losses
from a3b2.engine.layers import stack_blocks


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


def adapt(z: Tensor, router_and_down: Tensor, alpha_up: Tensor, options: CfgNode) -> tuple[Tensor, Tensor]:
    """For tokens (batch, tokens, width): their updates, of the same shape, and their gates (batch, tokens, experts)."""
    experts = options.N_EXPERTS
    scores, hidden = F.linear(z, router_and_down).split([experts, len(router_and_down) - experts], -1)
    gates = scores.softmax(-1, dtype=scores.dtype)
    routed = gates[..., None] * hidden.relu().unflatten(-1, (-1, options.RANK))  # (batch, tokens, experts, rank)
    return F.linear(routed.sum(-2) if options.INVERTED else routed.flatten(-2), alpha_up), gates


class Pass(NamedTuple):
    """A branch's features, and what each block's adapter did. The last block has only the tokens that are read out."""

    features: Tensor  # (images or classes, embed_dim)
    updates: Sequence[Tensor] = ()  # each (batch, tokens, width)
    gates: Sequence[Tensor] = ()  # each (batch, tokens, experts)
    counts: Sequence[Tensor] = ()  # each (tokens,): how many prompts share a token

    def mean_gates(self) -> Tensor:
        """(blocks, experts): each expert's share of the tokens."""
        stacks = zip(stack_blocks(self.gates), (self.counts[0], self.counts[-1]), strict=False)
        return torch.cat([(counts / counts.sum()) @ gates.mean(1, dtype=torch.float32) for gates, counts in stacks])

    def update_norms(self, squared: bool) -> Tensor:
        """(blocks, batch): the norm of an update, averaged over the tokens. Its gradient at 0 is 0."""
        norms = [torch.linalg.vector_norm(stack, dim=-1, dtype=torch.float32) for stack in stack_blocks(self.updates)]
        return torch.cat([(norm.square() if squared else norm).mean(-1) for norm in norms])


class A3B2Model(Classifier):
    def build(self) -> None:
        self.adapters = nn.ModuleDict()
        for branch, tower in (("image", self.clip.image), ("text", self.clip.text)):
            if self.options.BRANCHES in (branch, "both"):
                for block in range(self.options.FIRST_BLOCK, tower.depth + 1):
                    self.adapters[f"{branch}_{block}"] = Adapter(tower.width, self.options)
        self.prompts = self.clip.text.embed(self.task.prompts())

    def losses(self, images: Tensor, labels: Tensor) -> Losses:
        options, image, text = self.options, self.image_pass(images), self.text_pass()
        logits = self.logits(image.features, text.features)
        mean_gates = torch.cat([branch.mean_gates() for branch in (image, text) if branch.gates])
        imbalance = (mean_gates - 1 / options.N_EXPERTS).abs().pow(options.BALANCE_POWER).sum(1).mean()
        losses = {"ce": (1.0, F.cross_entropy(logits, labels)), "balance": (options.LAMBDA_BAL, imbalance)}
        if image.updates:
            norms = image.update_norms(options.SQUARED_NORM)
            over_blocks = torch.sum if options.NORM_BLOCKS == "sum" else torch.mean
            update = norms[-1] if options.NORM_BLOCKS == "last" else over_blocks(norms, 0)  # (images,)
            confidence = (logits.detach() if options.DETACH_CONFIDENCE else logits).softmax(1).amax(1)
            losses["bias"] = (options.LAMBDA_BIAS, ((1 - confidence) * update).mean())
            losses["image_update"] = (0.0, update.mean())  # only logged
        return losses

    def image_features(self, images: Tensor) -> Tensor:
        return self.image_pass(images).features

    def text_features(self) -> Tensor:
        return self.text_pass().features

    def image_pass(self, images: Tensor) -> Pass:
        if self.options.BRANCHES == "text":
            return Pass(self.clip.image_features(images))
        return self._adapted("image", self.clip.image.embed(images))

    def text_pass(self) -> Pass:
        return Pass(self.frozen_text) if self.options.BRANCHES == "image" else self._adapted("text", self.prompts)

    def alpha(self, branch: str) -> float:
        return self.options.SCALE

    def _adapted(self, branch: str, tokens: Tokens) -> Pass:
        options, tower = self.options, getattr(self.clip, branch)
        adapters: list[Any] = [adapter for name, adapter in self.adapters.items() if name.startswith(branch)]
        # The weights of all blocks are prepared together, because each operator costs a GPU a launch.
        router = torch.stack([adapter.router.weight for adapter in adapters])
        down = torch.stack([adapter.down.weight for adapter in adapters])
        up = torch.stack([adapter.up.weight for adapter in adapters])
        router_and_down = torch.cat([router, down], 1).to(tower.dtype).unbind()
        alpha_up = (self.alpha(branch) * up).to(tower.dtype).unbind()
        by_block = []

        def beside(block: int, z: Tensor, counts: Tensor) -> Tensor | None:
            if (index := block - options.FIRST_BLOCK) < 0:
                return None
            update, gates = adapt(z, router_and_down[index], alpha_up[index], options)
            by_block.append((update, gates, counts))
            return update

        features = (tower.beside_mlp() if options.PLACEMENT == "mlp" else tower).encode(tokens, beside=beside)
        return Pass(features, *zip(*by_block, strict=True))


@TRAINER_REGISTRY.register()
class A3B2(ClipTrainer):
    model_class = A3B2Model
    needs = Access.ALL_HOOKS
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
        for name in ("image_features", "text_features"):  # training would pass over a subclass's own
            own = getattr(cls.model_class, name) is not getattr(A3B2Model, name)
            require(not own, f"A subclass of A3B2Model overrides image_pass or text_pass, and not {name}.")
        backbone.require_blocks("TRAINER.A3B2.FIRST_BLOCK", options.FIRST_BLOCK)
