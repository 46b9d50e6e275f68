"""Div for one element: the flushing core, and the subnormal wrapper around it."""

from tilecast.control import ASCEND, Rounding
from tilecast.errors import ArgumentError
from tilecast.exact import arithmetic
from tilecast.exact.floats import to_float
from tilecast.exact.values import Value, decode, power_of_two
from tilecast.formats import BinaryFormat, FormatLike, get_format
from tilecast.formats.catalog import FP16, FP32
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.division import TileDivision


def div(a: int, b: int, format: FormatLike, *, wrapped: bool) -> int:
    """The code of a / b from the flushing core, or from the subnormal wrapper around it."""
    fmt = get_format(format)
    if fmt not in (FP32, FP16):
        raise ArgumentError(f"format must be FP32 or FP16, not {fmt}")
    assert isinstance(fmt, BinaryFormat)
    return _wrapper(int(a), int(b), fmt) if wrapped else _core(int(a), int(b), fmt)


def tdiv(
    a: int, b: int, format: FormatLike, *, high_precision: bool = False, device: str = "950"
) -> int:
    """The code of the tile library's a / b."""
    plan = TileDivision(get_format(format), high_precision, get_device(device))
    if plan.device is Device.ASCEND_950 and plan.source in (FP32, FP16):
        return div(a, b, format, wrapped=high_precision and plan.source == FP16)
    return 0 if plan.source.bits == 64 and not b else arithmetic.divide(a, b, format).code


def _core(a: int, b: int, fmt: BinaryFormat) -> int:
    code = arithmetic.divide(a, b, fmt, flush_subnormals=True).code
    return (1 << fmt.sign_bit) - 1 if fmt.is_nan(code) else code


def _wrapper(a: int, b: int, fmt: BinaryFormat) -> int:
    p, bias, sign_bit = fmt.fraction_bits, fmt.bias, 1 << fmt.sign_bit
    lowest, highest = (-23, 255) if fmt == FP32 else (-9, 31)
    if fmt.is_nan(a) or fmt.is_nan(b):
        return fmt.canonical_nan or 0

    scaled = [code % sign_bit < (1 << p) - 1 for code in (a, b)]  # all subnormals but the largest
    big_a, big_b = (_times(code, p * up, fmt) for code, up in zip((a, b), scaled, strict=True))
    if any(code % sign_bit == 0 or fmt.is_infinite(code) for code in (a, b)):
        return _core(big_a, big_b, fmt)

    unit_a, unit_b = (code & ~(highest << p) | bias << p for code in (big_a, big_b))
    quotient = _times(_core(unit_a, unit_b, fmt), p * (scaled[1] - scaled[0]), fmt)
    field = (big_a >> p & highest) - (big_b >> p & highest) + bias
    sign = quotient & sign_bit
    if field > highest:
        return sign | highest << p
    if field <= lowest:
        return sign | (field == lowest and unit_a % sign_bit > unit_b % sign_bit)
    return _times(quotient, field - bias, fmt)


def _times(code: int, exponent: int, fmt: BinaryFormat) -> int:
    product = arithmetic.product(decode(code, fmt), Value(False, power_of_two(exponent)))
    return to_float(product, fmt, Rounding.RNE, False, ASCEND).code
