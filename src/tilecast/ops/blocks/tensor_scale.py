"""NVFP4's FP32 scale for a whole tensor."""

from collections.abc import Iterable

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.ops.arithmetic import divide
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray, from_codes

LARGEST_PRODUCT = 0x45280000  # 448 * 6
# 2**-120 and 2**117. Between them every block's multiplier is a normal FP32 value.
LOWEST_SCALE, HIGHEST_SCALE = 7 << FP32.fraction_bits, 244 << FP32.fraction_bits


def largest_finite(array: Array) -> Array:
    """The largest finite magnitude, as FP32."""
    fmt = array.format if array.format in (BF16, FP16) else FP32
    assert isinstance(fmt, BinaryFormat)
    # Without their signs, codes are in the order of their values.
    codes = stored_codes(array if array.format == fmt else convert(array, fmt))
    magnitudes = np.asarray(codes & fmt.code_dtype.type((1 << fmt.sign_bit) - 1))
    if (top := magnitudes.max(initial=0)) > fmt.max_code:
        top = magnitudes.max(where=magnitudes <= fmt.max_code, initial=0)
    return convert(Array(np.asarray(top), fmt), FP32)


def tensor_scale_of(pieces: Iterable[Array]) -> Array:
    """The largest finite magnitude in all the pieces of a tensor, over 448 * 6."""
    largest = max((int(largest_finite(piece).codes) for piece in pieces), default=0)
    scale = divide(from_codes(largest, FP32), from_codes(LARGEST_PRODUCT, FP32))
    return from_codes(max(int(scale.codes), LOWEST_SCALE), FP32)


def get_tensor_scale(value: Values, stored: bool = False) -> Array:
    """Checks a tensor scale, and returns it as a 0-d FP32 Array.

    One that is already `stored` may be any positive, finite value. One to quantize with must lie
    between LOWEST_SCALE and HIGHEST_SCALE.
    """
    given = asarray(value)
    low, high = (1, FP32.max_code) if stored else (LOWEST_SCALE, HIGHEST_SCALE)
    if given.size == 1:
        code = int(convert(given.reshape(()), FP32).codes)
        if low <= code <= high:
            return from_codes(code, FP32)
    accepted = "positive and finite" if stored else "from 2**-120 to 2**117"
    found = repr(given.item()) if given.size == 1 else f"an array of the shape {given.shape}"
    raise ArgumentError(f"tensor_scale must be one FP32 number, {accepted}, not {found}")
