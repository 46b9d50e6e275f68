"""The exact product of small integer matrices, on BLAS."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXACT_IN_FP32 = 1 << 24


def integer_product(
    a: NDArray[np.int8], b: NDArray[np.int8], bits: int, bias: NDArray[np.int32] | None
) -> NDArray[Any]:
    """`a @ b + bias` for signed integers of `bits`: int32, or int64 if int32 might not hold it.

    The inner axis is cut so that no partial sum, in whatever order BLAS forms it, passes 2**24.
    FP32 then never rounds, and the host's rounding mode has nothing to act on.
    """
    largest_term, length = 1 << 2 * (bits - 1), a.shape[-1]
    bound = largest_term * length
    if bias is not None and bias.size:
        bound += max(-int(bias.min()), int(bias.max()))
    dtype = np.int32 if bound < 1 << 31 else np.int64
    step = _EXACT_IN_FP32 // largest_term

    def part(start: int) -> NDArray[Any]:
        left, right = a[..., start : start + step], b[..., start : start + step, :]
        with np.errstate(all="ignore"):  # some BLAS builds raise flags in lanes that they discard
            product: NDArray[Any] = _matmul(left.astype(np.float32), right.astype(np.float32))
        return product.astype(dtype)

    total = part(0)
    for start in range(step, length, step):
        total += part(start)
    if bias is not None:
        total += bias
    return total


def _matmul(left: NDArray[np.float32], right: NDArray[np.float32]) -> Any:
    """A batch that shares its right matrix is one tall product, not many small ones."""
    if right.ndim == 2 and left.ndim > 2 and left.size:
        return (left.reshape(-1, left.shape[-1]) @ right).reshape(*left.shape[:-1], len(right.T))
    return left @ right
