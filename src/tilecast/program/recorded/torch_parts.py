"""Operations of torch in simpler ones, where torch's own decomposition does not serve."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

Tensor = Any


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention as kernels compute it: in FP32, with the weights cast to the type of the values."""
    working = torch.promote_types(query.dtype, torch.float32)
    if key.shape[-3] != query.shape[-3]:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query.to(working) @ key.to(working).mT
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -torch.inf)
    if attn_mask is not None:
        scores = scores + attn_mask
    largest = scores.amax(-1, keepdim=True)
    largest = largest.masked_fill(largest == -torch.inf, 0)  # a row that is all masked gives zeros
    weights = (scores - largest).exp()
    total = weights.sum(-1, keepdim=True).clamp_min(0.5)
    result = weights.to(value.dtype).to(working) @ value.to(working) / total
    return result.to(query.dtype), (largest + total.log()).squeeze(-1)


def _batch_norm(
    x: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, _: float, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For inference. Kernels fold the mean into the bias."""
    working = torch.promote_types(x.dtype, torch.float32)
    factor = (variance.to(working) + epsilon).rsqrt() * (1 if gain is None else gain)
    offset = (0 if bias is None else bias) - mean * factor
    result = (x.movedim(1, -1) * factor + offset).movedim(-1, 1)
    return result.to(x.dtype), x.new_empty(0), x.new_empty(0)


def _average_pool(pool: Any, x: Tensor, *options: Any) -> Tensor:
    """The sum of each window, over a divisor that may depend on the padding."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    with _disable_current_modes():
        ones = torch.ones_like(wide, dtype=torch.float64)
        divisors = pool(ones, *options[:5], divisor_override=1) / pool(ones, *options)
        divisors = divisors.round().to(wide.dtype)
    return (pool(wide, *options[:5], divisor_override=1) / divisors).to(x.dtype)


def _complex_product(a: Any, b: Any) -> Tensor:
    (p, q), (r, s) = map(_real_and_imaginary, (a, b))
    return torch.stack([p * r - q * s, p * s + q * r], -1)


def _real_and_imaginary(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x.real, x.imag
    return torch.view_as_real(x).unbind(-1) if x.is_complex() else (x, 0)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "avg_pool2d": partial(_average_pool, torch.ops.aten.avg_pool2d),
    "avg_pool3d": partial(_average_pool, torch.ops.aten.avg_pool3d),
}
# What a rotary embedding does with complex numbers. Each gives their parts along a last axis.
ON_PAIRS: dict[str, Callable[..., Tensor]] = {
    "mul": _complex_product,
    "polar": lambda size, angle: torch.stack([size * angle.cos(), size * angle.sin()], -1),
    "complex": lambda *parts: torch.stack(torch.broadcast_tensors(*parts), -1),
    "clone": lambda x, **_: torch.view_as_real(x).contiguous().clone(),
    "index": lambda x, indices: torch.ops.aten.index(torch.view_as_real(x), indices),
}
