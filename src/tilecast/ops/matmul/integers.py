"""The exact product of small integers, on BLAS."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.formats.catalog import FP32, FP64
from tilecast.ops.matmul.factors import check_start_shape, product_shape


def integer_product(a: Array, b: Array, c: Array | None) -> NDArray[Any]:
    """Returns c + a @ b as int32, or as int64 if int32 might not hold it.

    The inner axis is cut so that every partial sum, in whatever order BLAS forms it, fits the
    significand of a float. Nothing then rounds, and the host's rounding mode has nothing to act on.
    """
    shape, length = product_shape(a.shape, b.shape), a.shape[-1]
    largest_term = math.prod(max(-int(x.format.min), int(x.format.max)) for x in (a, b))
    real, fmt = (np.float32, FP32) if largest_term < 1 << 16 else (np.float64, FP64)
    step = (1 << fmt.precision) // largest_term

    start = np.zeros((), np.int32) if c is None else c.to_numpy()
    check_start_shape(start.shape, shape)
    bound = largest_term * length + max(-int(start.min(initial=0)), int(start.max(initial=0)))
    whole = np.int32 if bound < 1 << 31 else np.int64

    left, right = a.to_numpy(), b.to_numpy()
    if b.ndim <= 2:  # a batch that shares b is one tall product, which is faster
        left = left.reshape(math.prod(a.shape[:-1]), length)
        right = right.reshape(length, math.prod(b.shape[1:]))

    def part(first: int) -> NDArray[Any]:
        ks = slice(first, first + step)
        with np.errstate(all="ignore"):  # some BLAS builds raise flags in lanes that they discard
            product: NDArray[Any] = left[..., ks].astype(real) @ right[..., ks, :].astype(real)
        return product.astype(whole).reshape(shape)

    total = part(0)
    for first in range(step, length, step):
        total += part(first)
    if c is not None:
        total += start.astype(whole)
    return total
