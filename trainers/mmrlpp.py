"""MMRL++ (Guo and Gu, 2025): MMRL with low-rank maps, and with its tokens carried from block to block."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Tokens
from a3b2.engine import TRAINER_REGISTRY
from a3b2.trainers.mmrl import MMRL, MMRLModel


def low_rank(rows: int, rank: int, columns: int) -> tuple[nn.Parameter, nn.Parameter]:
    """Two factors whose product starts at zero."""
    bound = rank**-0.5
    return nn.Parameter(torch.empty(rows, rank).uniform_(-bound, bound)), nn.Parameter(torch.zeros(rank, columns))


class Correction(nn.Module):
    def __init__(self, shared: nn.Linear, rank: int) -> None:
        super().__init__()
        self.A, self.B = low_rank(shared.out_features, rank, shared.in_features)
        self.bias = nn.Parameter(shared.bias.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(F.linear(x, self.B), self.A, self.bias)


class SharedMap(nn.Module):
    """One weight for all blocks, with a low-rank correction and a bias for each."""

    def __init__(self, options: CfgNode, width: int) -> None:
        super().__init__()
        shared = nn.Linear(options.REP_DIM, width)
        self.weight = shared.weight
        self.srra = nn.ModuleList(Correction(shared, options.RES_LORA_DIM) for _ in options.REP_LAYERS)

    def forward(self, shared: Tensor) -> list[Tensor]:
        common = F.linear(shared, self.weight)
        return [common + correction(shared) for correction in self.srra]


class MMRLppModel(MMRLModel):
    maps_class = SharedMap

    def build_projection(self) -> None:
        self.A, self.B = low_rank(self.clip.image.width, self.options.PROJ_LORA_DIM, self.clip.embed_dim)

    def project(self, representation: Tensor) -> Tensor:
        return representation @ self.clip.image.projection + representation @ self.A @ self.B

    def renewed(self, fresh: Tensor, tokens: Tokens) -> Tensor:
        return tokens.at(1, len(fresh)).lerp(fresh, self.options.BETA)


@TRAINER_REGISTRY.register()
class MMRLpp(MMRL):
    display_name = "MMRL++"
    model_class = MMRLppModel
    options_node = "MMRLpp"
    options = {**MMRL.options, "BETA": 0.9, "PROJ_LORA_DIM": 64, "RES_LORA_DIM": 4}
