"""The transformer block of both towers: matrix products in the chosen precision, the rest in fp32."""

import copy
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from a3b2.clip.kernels import Linear

QUICK_GELU = 1.702  # u·sigmoid(1.702u) is silu(1.702u) / 1.702, and both factors fold into the weights


def layer_norm(x: Tensor, tensors: Mapping[str, Tensor], name: str) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], tensors[f"{name}.weight"], tensors[f"{name}.bias"])


class Block:
    def __init__(self, tensors: Mapping[str, Tensor], heads: int, quick_gelu: bool, dtype: torch.dtype) -> None:
        self.tensors, self.quick_gelu, self.dtype = dict(tensors), quick_gelu, dtype
        width = len(tensors["ln_1.weight"])
        gain = QUICK_GELU if quick_gelu else 1.0
        self._head_shape = (heads, width // heads)
        query_scale = (width // heads) ** -0.5
        scales = torch.ones_like(tensors["attn.in_proj_bias"])
        scales[:width].fill_(query_scale)
        # By layer: the prefix of its tensors' names, their rows, and the factors on weight and bias.
        self._sources: dict[str, tuple[str, slice, Tensor | float, Tensor | float]] = {
            "query_key_value": ("attn.in_proj_", slice(None), scales[:, None], scales),
            "query": ("attn.in_proj_", slice(width), query_scale, query_scale),
            "key_value": ("attn.in_proj_", slice(width, None), 1.0, 1.0),
            "mix": ("attn.out_proj.", slice(None), 1.0, 1.0),
            "expand": ("mlp.c_fc.", slice(None), gain, gain),
            "contract": ("mlp.c_proj.", slice(None), 1 / gain, 1.0),
        }
        self._layers: dict[str, Linear] = {}
        self._tuned: Mapping[str, Tensor] = {}

    def tuned(self, tensors: Mapping[str, Tensor]) -> "Block":
        """This block with some tensors swapped for trainable ones. Frozen layers stay shared."""
        block = copy.copy(self)
        block._tuned = {**self._tuned, **tensors}
        return block

    def normalise(self, x: Tensor, name: str = "ln_1") -> Tensor:
        return layer_norm(x, {**self.tensors, **self._tuned}, name).to(self.dtype)

    def query_key_value(self, normed: Tensor) -> tuple[Tensor, ...]:
        """From one matrix product. Each is (batch, tokens, heads, head width)."""
        return self._linear("query_key_value", normed).unflatten(-1, (3, *self._head_shape)).unbind(2)

    def key_value(self, normed: Tensor) -> tuple[Tensor, ...]:
        return self._linear("key_value", normed).unflatten(-1, (2, *self._head_shape)).unbind(2)

    def query(self, normed: Tensor) -> Tensor:
        return self._linear("query", normed).unflatten(-1, self._head_shape)

    def finish(self, x: Tensor, attended: Tensor) -> tuple[Tensor, Tensor]:
        """The block's output, and its MLP's input."""
        x = x + self._linear("mix", attended)
        normed = self.normalise(x, "ln_2")
        hidden = self._linear("expand", normed, silu=self.quick_gelu)
        return x + self._linear("contract", hidden if self.quick_gelu else F.gelu(hidden)), normed

    def _linear(self, name: str, x: Tensor, silu: bool = False) -> Tensor:
        prefix, rows, weight_factor, bias_factor = self._sources[name]

        def build(tensors: Mapping[str, Tensor]) -> Linear:
            weight, bias = tensors[f"{prefix}weight"][rows], tensors[f"{prefix}bias"][rows]
            return Linear((weight * weight_factor).to(self.dtype), (bias * bias_factor).detach().to(self.dtype))

        if f"{prefix}weight" in self._tuned:
            layer = build({**self.tensors, f"{prefix}weight": self._tuned[f"{prefix}weight"]})
        else:
            layer = self._layers.get(name) or self._layers.setdefault(name, build(self.tensors))
        if f"{prefix}bias" not in self._tuned:
            return layer(x, silu)
        # The change is added in fp32, where an optimiser's small steps are not rounded away.
        change = (self._tuned[f"{prefix}bias"] - self.tensors[f"{prefix}bias"])[rows] * bias_factor
        y = layer(x) + change
        y = y if name in ("mix", "contract") else y.to(self.dtype)
        return F.silu(y) if silu else y
