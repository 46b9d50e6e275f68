"""IEEE 754 multiplication, addition and division of two codes of one format."""

from tilecast._support.arguments import get_switch
from tilecast.control import PTO, Flags, Rounding, RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.exact.floats import to_float
from tilecast.exact.values import UNDERFLOW, Kind, Result, Value, decode, finite
from tilecast.formats import BinaryFormat, FormatLike, Specials, get_format
from tilecast.formats.base import one_code

# Rounding gives the canonical NaN and NV for a signalling NaN, as an invalid operation must.
_INVALID = Value(False, kind=Kind.SIGNALING_NAN)


def multiply(a: int, b: int, format: FormatLike, *, rounding: RoundingLike = None) -> Result:
    fmt = _ieee_format(format)
    return _rounded(product(decode(a, fmt), decode(b, fmt)), fmt, rounding)


def add(a: int, b: int, format: FormatLike, *, rounding: RoundingLike = None) -> Result:
    fmt, mode = _ieee_format(format), get_rounding(rounding)
    return _rounded(total(decode(a, fmt), decode(b, fmt), mode), fmt, mode)


def subtract(a: int, b: int, format: FormatLike, *, rounding: RoundingLike = None) -> Result:
    return add(a, one_code(b) ^ 1 << _ieee_format(format).sign_bit, format, rounding=rounding)


def divide(
    a: int,
    b: int,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    flush_subnormals: bool = False,
) -> Result:
    """The code and flags that `tilecast.divide` must give for one pair of codes."""
    fmt, a, b = _ieee_format(format), one_code(a), one_code(b)
    flush = get_switch(flush_subnormals, "flush_subnormals")
    x, y = (decode(flushed(code, fmt) if flush else code, fmt) for code in (a, b))
    code, flags = _rounded(ratio(x, y), fmt, rounding)
    if is_zero(y) and x.kind is Kind.FINITE and not is_zero(x):
        return Result(code, Flags.DZ)
    if flush and flushed(code, fmt) != code:
        return Result(flushed(code, fmt), UNDERFLOW)
    return Result(code, flags)


def product(x: Value, y: Value) -> Value:
    if x.is_nan or y.is_nan:
        return _nan_of(x, y)
    negative = x.negative != y.negative
    if Kind.INFINITE in (x.kind, y.kind):
        return _INVALID if is_zero(x) or is_zero(y) else Value(negative, kind=Kind.INFINITE)
    return Value(negative, x.magnitude * y.magnitude)


def total(x: Value, y: Value, mode: Rounding = Rounding.RNE) -> Value:
    if x.is_nan or y.is_nan:
        return _nan_of(x, y)
    if x.kind is y.kind is Kind.INFINITE and x.negative != y.negative:
        return _INVALID
    if Kind.INFINITE in (x.kind, y.kind):
        return x if x.kind is Kind.INFINITE else y
    if x.signed + y.signed == 0:
        return Value(x.negative if x.negative == y.negative else mode is Rounding.RTM)
    return finite(x.signed + y.signed)


def ratio(x: Value, y: Value) -> Value:
    if x.is_nan or y.is_nan:
        return _nan_of(x, y)
    if x.kind is y.kind is Kind.INFINITE or (is_zero(x) and is_zero(y)):
        return _INVALID
    negative = x.negative != y.negative
    if x.kind is Kind.INFINITE or is_zero(y):
        return Value(negative, kind=Kind.INFINITE)
    return (
        Value(negative) if y.kind is Kind.INFINITE else Value(negative, x.magnitude / y.magnitude)
    )


def is_zero(value: Value) -> bool:
    return value.kind is Kind.FINITE and value.magnitude == 0


def flushed(code: int, fmt: BinaryFormat) -> int:
    """A subnormal becomes the zero of its sign."""
    decode(code, fmt)  # refuses what is not a code
    return code & 1 << fmt.sign_bit if fmt.classify(code).endswith("subnormal") else code


def _nan_of(x: Value, y: Value) -> Value:
    return _INVALID if Kind.SIGNALING_NAN in (x.kind, y.kind) else Value(False, kind=Kind.QUIET_NAN)


def _rounded(value: Value, fmt: BinaryFormat, rounding: RoundingLike) -> Result:
    return to_float(value, fmt, get_rounding(rounding), False, PTO)


def _ieee_format(format: FormatLike) -> BinaryFormat:
    fmt = get_format(format)
    if not (isinstance(fmt, BinaryFormat) and fmt.specials is Specials.IEEE):
        raise ArgumentError(
            f"{fmt} has no IEEE 754 arithmetic; use a format such as FP32, FP16 or BF16"
        )
    return fmt
