"""The transformer block of every tower: matrix products in the chosen precision, the rest in fp32."""

import copy
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from a3b2.clip.architecture import TowerShape
from a3b2.clip.kernels import Linear, WeightChange, activate, autocast
from a3b2.errors import UserError

QUICK_GELU = 1.702  # u·sigmoid(1.702u) is silu(1.702u) / 1.702, and both factors fold into the weights
PROJECTIONS = ("attn.query", "attn.key", "attn.value", "attn.out_proj", "mlp.c_fc", "mlp.c_proj")
Term = Callable[[Tensor], Tensor]


def layer_norm(x: Tensor, tensors: Mapping[str, Tensor], name: str, eps: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], tensors[f"{name}.weight"], tensors[f"{name}.bias"], eps)


class _Layer(NamedTuple):
    """One matrix product, with constant factors folded into its weight and bias."""

    prefix: str  # of its tensors' names
    outputs: dict[str, float]  # the projections that lie side by side in its output, each with its factor
    rows: slice = slice(None)
    input_factor: float = 1.0  # that its input carries, and that it undoes
    into_residual: bool = False  # so its output may be in fp32


class Block:
    def __init__(self, tensors: Mapping[str, Tensor], shape: TowerShape, dtype: torch.dtype) -> None:
        self.tensors, self.dtype, self._norm_eps = dict(tensors), dtype, shape.norm_eps
        self._head_shape = (shape.heads, shape.width // shape.heads)
        gain, self._activation = (QUICK_GELU, "silu") if shape.activation == "quick_gelu" else (1.0, shape.activation)
        query, key_value = {"attn.query": self._head_shape[1] ** -0.5}, {"attn.key": 1.0, "attn.value": 1.0}
        self._layers = {
            "query_key_value": _Layer("attn.in_proj_", query | key_value),
            "query": _Layer("attn.in_proj_", query, slice(shape.width)),
            "key_value": _Layer("attn.in_proj_", key_value, slice(shape.width, None)),
            "mix": _Layer("attn.out_proj.", {"attn.out_proj": 1.0}, into_residual=True),
            "expand": _Layer("mlp.c_fc.", {"mlp.c_fc": gain}),
            "contract": _Layer("mlp.c_proj.", {"mlp.c_proj": 1.0}, input_factor=gain, into_residual=True),
        }
        self._frozen: dict[str, tuple[Linear, Tensor]] = {}
        self._tuned: Mapping[str, Tensor] = {}
        self.terms: Mapping[str, Term] = {}

    def changed(self, tuned: Mapping[str, Tensor], terms: Mapping[str, Term]) -> "Block":
        """This block with trainable tensors in place of some, and terms beside projections. The rest stays shared."""
        block = copy.copy(self)
        block._tuned, block.terms = {**self._tuned, **tuned}, {**self.terms, **terms}
        return block

    def normalise(self, x: Tensor, name: str = "ln_1") -> Tensor:
        return layer_norm(x, {**self.tensors, **self._tuned}, name, self._norm_eps).to(self.dtype)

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
        return x + self._linear("contract", self._linear("expand", normed, self._activation)), normed

    def _linear(self, name: str, x: Tensor, activation: str = "") -> Tensor:
        layer = self._layers[name]
        frozen, factors = self._frozen.get(name) or self._frozen.setdefault(name, self._fold(layer))
        weight, bias = f"{layer.prefix}weight", f"{layer.prefix}bias"
        has_terms = not self.terms.keys().isdisjoint(layer.outputs)
        if not (has_terms or weight in self._tuned or bias in self._tuned):
            return frozen(x, activation)

        if weight in self._tuned:
            change = WeightChange.apply(x, self._tuned[weight][layer.rows], self.tensors[weight][layer.rows])
            y = torch.addcmul(frozen(x.detach()), change, factors / layer.input_factor)
        else:
            y = frozen(x)
        if bias in self._tuned:  # in fp32, where an optimiser's small steps are not rounded away
            y = y + (self._tuned[bias] - self.tensors[bias])[layer.rows] * factors
        if has_terms:
            y = y + self._terms_beside(layer, x, y)
        return activate(y if layer.into_residual else y.to(self.dtype), activation)

    def _fold(self, layer: _Layer) -> tuple[Linear, Tensor]:
        """The frozen layer, and the factor on each of its outputs."""
        weight, bias = (self.tensors[f"{layer.prefix}{kind}"][layer.rows] for kind in ("weight", "bias"))
        factors = torch.cat([bias.new_full([len(bias) // len(layer.outputs)], f) for f in layer.outputs.values()])
        weight = weight * (factors[:, None] if layer.input_factor == 1 else 1 / layer.input_factor)
        return Linear(weight.to(self.dtype), (bias * factors).to(self.dtype)), factors

    def _terms_beside(self, layer: _Layer, x: Tensor, y: Tensor) -> Tensor:
        x = x if layer.input_factor == 1 else x / layer.input_factor
        shape, parts = (*y.shape[:-1], y.shape[-1] // len(layer.outputs)), []
        for projection, factor in layer.outputs.items():
            with autocast(x.device, self.dtype):
                term = self.terms[projection](x) if projection in self.terms else y.new_zeros(shape)
            if term.shape[-1:] != shape[-1:]:
                raise UserError(f"{projection} gives {shape}, and the term beside it gives {tuple(term.shape)}.")
            parts.append((term if factor == 1 else factor * term).expand(shape))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]
