"""The two operations that take nearly all the time, each on the fastest kernel that the device has."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TYPICAL_ROWS = 788  # oneDNN picks a weight layout for a row count; it serves all others about as well


def _has_onednn(weight: Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    return weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class Linear:
    """A linear layer. On a CPU, frozen weights are packed once for oneDNN instead of at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.packed = _has_onednn(weight) and not weight.requires_grad
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS) if self.packed else weight
        self.bias = bias

    @cached_property
    def transposed(self) -> "Linear":
        return Linear(self.weight.to_dense().t().contiguous())

    def __call__(self, x: Tensor, silu: bool = False) -> Tensor:
        if not self.packed:
            y = F.linear(x, self.weight, self.bias)
        elif torch.is_grad_enabled() and x.requires_grad:
            y = _PackedProduct.apply(x, self)
        else:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "swish" if silu else "none", [], "")
        return F.silu(y) if silu else y


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Linear) -> Tensor:
        ctx.layer = layer
        return layer(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradient), None


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    """Inputs are (batch, tokens, heads, head width), with the query already scaled; `mask` is additive."""
    query, key, value = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if query.is_cpu:
        # At CLIP's lengths the scores fit in cache, and two batched products beat the fused CPU kernel.
        scores = query @ key.contiguous().transpose(2, 3)
        mixed = (scores if mask is None else scores + mask).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=1.0)
    return mixed.transpose(1, 2).flatten(2)
