"""Parts that several methods share. Most do many small things in one operator: on a GPU, each costs a launch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from a3b2.errors import require_known

Layers = dict[nn.Module, Callable[[Tensor], Tensor]]


class Copies(nn.ParameterDict):
    """Trainable copies of some of a tower's tensors. CLIP's own are shared between runs and never change."""

    def __init__(self, tensors: Mapping[str, Tensor], names: Iterable[str]) -> None:
        names = list(names)
        require_known("tensor", names, tensors)
        # A parameter's name cannot hold a full stop.
        super().__init__({name.replace(".", "/"): tensors[name].clone() for name in names})

    def by_clip_name(self) -> dict[str, Tensor]:
        """For `tower.tuned`."""
        return {name.replace("/", "."): parameter for name, parameter in self.items()}


def stack_blocks(by_block: Sequence[Tensor]) -> list[Tensor]:
    """A stack of all blocks but the last, and a stack of the last alone, which has fewer tokens."""
    *lower, last = by_block
    return [torch.stack(lower), last[None]] if lower else [last[None]]


def apply_each(layers: Sequence[Any], x: Tensor) -> tuple[Tensor, ...]:
    """What each `nn.Linear` gives for its own rows (layers, rows, inputs), or for the same rows (rows, inputs)."""
    x = x.expand(len(layers), -1, -1)
    if x.is_cpu:  # there, copying the weights costs more than the calls that it saves
        return tuple(layer(rows) for layer, rows in zip(layers, x, strict=True))
    weights, biases = torch.stack([layer.weight for layer in layers]), torch.stack([layer.bias for layer in layers])
    # With the weights on the left, their gradients come in their own layout and need no copy.
    return torch.baddbmm(biases[..., None], weights, x.mT).mT.unbind()


def cast_together(layers: Sequence[Any], dtype: torch.dtype) -> Layers:
    """Each `nn.Linear` as a function that computes in `dtype`. One cast serves all; autocast makes two for each."""
    tensors = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
    flat = torch.cat([tensor.flatten() for tensor in tensors]).to(dtype).split([tensor.numel() for tensor in tensors])
    return {
        layer: partial(F.linear, weight=weight.view_as(layer.weight), bias=bias)
        for layer, weight, bias in zip(layers, flat[::2], flat[1::2], strict=True)
    }
