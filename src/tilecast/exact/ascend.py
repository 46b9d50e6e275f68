"""Ascend's operators for one element, step by step as the vendor's source has them."""

from fractions import Fraction

from tilecast._support.arguments import get_whole_number
from tilecast.control import ASCEND, Flags, Rounding
from tilecast.errors import ArgumentError
from tilecast.exact import arithmetic
from tilecast.exact.conversion import convert
from tilecast.exact.floats import to_float
from tilecast.exact.rounding import round_to_integer
from tilecast.exact.values import OVERFLOW, Kind, Result, Value, decode, power_of_two
from tilecast.formats import BinaryFormat, FormatLike, get_format
from tilecast.formats.catalog import BF16, FP16, FP32, S8, S32

__all__ = ["div", "scale_accumulator", "trans_quant_param"]


def trans_quant_param(scale_code: int, offset_code: int = 0, round_mode: int = 0) -> int:
    """The word of V2 and V3, from the FP32 codes of a scale and an offset."""
    decode(int(scale_code), FP32)  # refuses what is not a code
    round_mode = get_whole_number(round_mode, "round_mode", 0, 1)
    sign, magnitude = divmod(int(scale_code), 1 << 31)
    exponent_field = magnitude >> 23
    if round_mode == 1 and exponent_field == 0:
        magnitude = 0
    mode = Rounding.RNE if round_mode == 1 and exponent_field < 255 else Rounding.RTZ
    multiplier = sign << 31 | round_to_integer(Fraction(magnitude, 1 << 13), mode) << 13
    return multiplier | _nine_bit_integer(int(offset_code))[0] % 512 << 37 | 1 << 46


def scale_accumulator(accumulator: int, word: int, format: FormatLike) -> Result:
    """What a packed word makes of one signed 32-bit sum, for a result of S8, FP16 or BF16."""
    fmt, word = get_format(format), int(word)
    if fmt not in (S8, FP16, BF16):
        raise ArgumentError(f"format must be S8, FP16 or BF16, not {fmt}")
    value, first = convert(int(accumulator) % (1 << 32), S32, FP32)
    product, second = arithmetic.multiply(value, word & 0xFFFFE000, FP32)
    if fmt != S8:
        code, third = convert(product, FP32, fmt, saturate=True, profile=ASCEND)
        return Result(code, first | second | third)
    whole, third = _nine_bit_integer(product)
    field = word >> 37 & 0x1FF
    shifted = whole + (field - 512 if field >= 256 else field)
    clamped = min(max(shifted, -128), 127)
    fourth = OVERFLOW if clamped != shifted else Flags.NONE
    return Result(clamped % 256, first | second | third | fourth)


def div(a: int, b: int, format: FormatLike, *, wrapped: bool) -> int:
    """The code of a / b from the flushing core, or from the subnormal wrapper around it."""
    fmt = get_format(format)
    if fmt not in (FP32, FP16):
        raise ArgumentError(f"format must be FP32 or FP16, not {fmt}")
    assert isinstance(fmt, BinaryFormat)
    return _wrapper(int(a), int(b), fmt) if wrapped else _core(int(a), int(b), fmt)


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


def _nine_bit_integer(code: int) -> tuple[int, Flags]:
    value = decode(code, FP32)
    if value.is_nan:
        return 0, Flags.NV
    whole = round_to_integer(value.signed, Rounding.RNE)
    if value.kind is Kind.INFINITE or not -256 <= whole <= 255:
        return -256 if value.negative else 255, OVERFLOW
    return whole, Flags.NONE if whole == value.signed else Flags.NX
