"""MMRL++ (Guo and Gu, 2025, https://arxiv.org/abs/2505.10088): MMRL with fewer parameters.

The space tokens R reach block i through one shared weight W and a low-rank residual. The result is mixed with the
representation tokens that left the block before. Their projection is CLIP's own, P, with a low-rank residual too:

    fresh_i  = R (W + A_i B_i)^T + b_i
    tokens_i = beta * fresh_i + (1 - beta) * previous
    feature  = mean(tokens) (P + A B)
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Tokens
from a3b2.engine import TRAINER_REGISTRY
from a3b2.trainers.mmrl import MMRL, MMRLModel


def low_rank(rows: int, rank: int, columns: int) -> tuple[nn.Parameter, nn.Parameter]:
    """A (rows, rank) and B (rank, columns), whose product starts at zero."""
    bound = rank**-0.5
    return nn.Parameter(torch.empty(rows, rank).uniform_(-bound, bound)), nn.Parameter(torch.zeros(rank, columns))


class Residual(nn.Module):
    """One block's part of the aligner: R (A B)^T + b."""

    def __init__(self, shared: nn.Linear, rank: int) -> None:
        super().__init__()
        self.A, self.B = low_rank(shared.out_features, rank, shared.in_features)
        self.bias = nn.Parameter(shared.bias.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(F.linear(x, self.B), self.A, self.bias)


class SharedResidualAligner(nn.Module):
    """One weight for all blocks, with a low-rank residual and a bias for each."""

    def __init__(self, options: CfgNode, width: int) -> None:
        super().__init__()
        shared = nn.Linear(options.REP_DIM, width)
        self.weight = shared.weight
        self.srra = nn.ModuleList(Residual(shared, options.RES_LORA_DIM) for _ in options.REP_LAYERS)

    def forward(self, shared: Tensor) -> list[Tensor]:
        """From the space tokens (tokens, REP_DIM) to each block's representation tokens (tokens, width)."""
        common = F.linear(shared, self.weight)
        return [common + residual(shared) for residual in self.srra]


class MMRLppModel(MMRLModel):
    maps_class = SharedResidualAligner

    def build_projection(self) -> None:
        self.A, self.B = low_rank(self.clip.image.width, self.options.PROJ_LORA_DIM, self.clip.embed_dim)

    def project(self, representation: Tensor) -> Tensor:
        return representation @ self.clip.image.projection + representation @ self.A @ self.B

    def renewed(self, fresh: Tensor, tokens: Tokens) -> Tensor:
        """beta * fresh + (1 - beta) * previous, as one operator: it runs in every block of both towers."""
        previous = tokens.at(1, len(fresh))
        return previous.lerp(fresh, self.options.BETA)


@TRAINER_REGISTRY.register()
class MMRLpp(MMRL):
    display_name = "MMRL++"
    model_class = MMRLppModel
    options_node = "MMRLpp"
    options = {
        **MMRL.options,
        "BETA": 0.9,
        "PROJ_LORA_DIM": 64,  # the rank of the projection's A B
        "RES_LORA_DIM": 4,  # the rank of each block's A_i B_i
    }
