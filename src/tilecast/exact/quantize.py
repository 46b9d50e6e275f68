"""TQUANT and TDEQUANT for one element.

Source: PTO v0.58.3, asl/arch/profile/reference-quantization.asl.
"""

from fractions import Fraction

from tilecast._support.arguments import get_switch
from tilecast.control import Flags, RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.exact.conversion import fit
from tilecast.exact.floats import product_to_float
from tilecast.exact.values import OVERFLOW, Kind, Result, decode, finite, round_to_integer
from tilecast.formats import FormatLike, IntegerFormat, get_format
from tilecast.formats.catalog import FP32, S8, U8

_ONE = 0x3F800000


def quantize(
    code: int,
    source: FormatLike,
    destination: FormatLike,
    *,
    multiplier_code: int = _ONE,
    zero_point: int = 0,
    rounding: RoundingLike = None,
    saturate: bool = True,
) -> Result:
    """The code and flags that `tilecast.quantize` must give. The multiplier is an FP32 code."""
    fmt, multiplier = _parameters(destination, multiplier_code, zero_point)
    mode, saturate = get_rounding(rounding), get_switch(saturate, "saturate")
    x = decode(code, get_format(source))
    if x.is_nan:
        return Result(0, Flags.NV)
    if x.kind is Kind.INFINITE:
        return Result(fmt.min_code if x.negative else fmt.max_code, OVERFLOW)
    total = x.signed * multiplier + int(zero_point)
    whole = round_to_integer(total, mode)
    return Result(fit(whole, fmt, saturate), Flags.NONE if whole == total else Flags.NX)


def dequantize(
    code: int,
    source: FormatLike,
    *,
    multiplier_code: int = _ONE,
    zero_point: int = 0,
    rounding: RoundingLike = None,
) -> Result:
    """The code and flags that `tilecast.dequantize` must give. The multiplier is an FP32 code."""
    fmt, multiplier = _parameters(source, multiplier_code, zero_point)
    product = (decode(code, fmt).signed - int(zero_point)) * multiplier
    return product_to_float(finite(product), FP32, get_rounding(rounding), saturate=False)


def _parameters(
    format: FormatLike, multiplier_code: int, zero_point: int
) -> tuple[IntegerFormat, Fraction]:
    fmt = get_format(format)
    if not isinstance(fmt, IntegerFormat) or fmt not in (S8, U8):
        raise ArgumentError(f"quantized elements are S8 or U8, not {fmt}")
    if not 0 < multiplier_code <= FP32.max_code:
        raise ArgumentError(f"{multiplier_code:#x} is not the code of a positive finite FP32 value")
    if zero_point not in range(fmt.min, fmt.max + 1):
        raise ArgumentError(f"the zero point of {fmt} runs from {fmt.min} to {fmt.max}")
    return fmt, FP32.value(multiplier_code)
