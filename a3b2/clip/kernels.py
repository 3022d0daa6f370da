"""The two operations that take nearly all the time, each on the fastest kernel that the device has."""

from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TYPICAL_ROWS = 788  # oneDNN picks a weight layout for a row count; it serves all others about as well


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)


def _packed_product(x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "swish" if silu else "none", [], "")


@cache
def _can_pack(dtype: torch.dtype) -> bool:
    """The oneDNN calls are private to torch, so they are used only where they give the right answer to a small sum."""
    x, weight, bias = (torch.linspace(-1, 1, rows * 4, dtype=dtype).view(rows, 4) for rows in (2, 4, 1))
    try:
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return False
        packed = _pack(weight)
        product = _packed_product(x, packed, bias[0], silu=True)
        expected = F.silu(F.linear(x.float(), weight.float(), bias[0].float()))
        return torch.equal(packed.to_dense(), weight) and torch.allclose(product.float(), expected.float(), atol=0.05)
    except (AttributeError, RuntimeError, TypeError):
        return False


class Linear:
    """A linear layer. On a CPU, frozen weights are packed once for oneDNN instead of at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.packed = weight.is_cpu and not weight.requires_grad and _can_pack(weight.dtype)
        self.weight = _pack(weight) if self.packed else weight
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
            return _packed_product(x, self.weight, self.bias, silu)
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
