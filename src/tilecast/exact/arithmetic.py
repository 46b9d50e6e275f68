"""Element-wise arithmetic on codes of one format: IEEE 754 for floats, and PTO's for integers.

Each function that takes codes gives the code and flags that its namesake in `tilecast` must give.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction

from tilecast._support.arguments import get_switch
from tilecast.control import PTO, Flags, Rounding, RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.exact.floats import code_of, to_float
from tilecast.exact.values import UNDERFLOW, Kind, Result, Value, decode, finite, round_magnitude
from tilecast.formats import FloatFormat, Format, FormatLike
from tilecast.formats.base import one_code
from tilecast.plans.arithmetic import NanRule, arithmetic_format, get_nan_rule

# Rounding gives the canonical NaN and NV for a signalling NaN, as an invalid operation must.
INVALID = Value(False, kind=Kind.SIGNALING_NAN)


def add(
    a: int,
    b: int,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    flush_subnormals: bool = False,
) -> Result:
    """a + b."""
    fmt, mode = arithmetic_format(format), get_rounding(rounding)
    x, y = _operands((a, b), fmt, flush_subnormals)
    return _result(total(x, y, mode), fmt, mode, flush_subnormals)


def subtract(
    a: int,
    b: int,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    flush_subnormals: bool = False,
) -> Result:
    """a - b."""
    fmt, mode = arithmetic_format(format), get_rounding(rounding)
    x, y = _operands((a, b), fmt, flush_subnormals)
    return _result(total(x, y._replace(negative=not y.negative), mode), fmt, mode, flush_subnormals)


def multiply(
    a: int,
    b: int,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    flush_subnormals: bool = False,
) -> Result:
    """a * b."""
    fmt, mode = arithmetic_format(format), get_rounding(rounding)
    x, y = _operands((a, b), fmt, flush_subnormals)
    return _result(product(x, y), fmt, mode, flush_subnormals)


def divide(
    a: int,
    b: int,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    flush_subnormals: bool = False,
) -> Result:
    """a / b."""
    fmt, mode = arithmetic_format(format), get_rounding(rounding)
    x, y = _operands((a, b), fmt, flush_subnormals)
    if is_zero(y) and fmt.is_integer:  # PTO makes the instruction illegal
        raise ArgumentError(f"b is 0, and {fmt} division by zero has no result")
    result = _result(ratio(x, y), fmt, mode, flush_subnormals)
    if is_zero(y) and x.kind is Kind.FINITE and not is_zero(x):
        return Result(result.code, Flags.DZ)
    return result


def fma(
    a: int,
    b: int,
    c: int,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    flush_subnormals: bool = False,
) -> Result:
    """a * b + c. Zero times infinity is invalid even if `c` is a quiet NaN, as in PTO's TFMA."""
    fmt, mode = arithmetic_format(format), get_rounding(rounding)
    x, y, z = _operands((a, b, c), fmt, flush_subnormals)
    return _result(total(product(x, y), z, mode), fmt, mode, flush_subnormals)


def maximum(
    a: int, b: int, format: FormatLike, *, nan: str = "ignore", flush_subnormals: bool = False
) -> Result:
    """The larger of a and b."""
    return _extreme(max, (a, b), arithmetic_format(format), get_nan_rule(nan), flush_subnormals)


def minimum(
    a: int, b: int, format: FormatLike, *, nan: str = "ignore", flush_subnormals: bool = False
) -> Result:
    """The smaller of a and b."""
    return _extreme(min, (a, b), arithmetic_format(format), get_nan_rule(nan), flush_subnormals)


def round(
    x: int, format: FormatLike, *, rounding: RoundingLike = None, flush_subnormals: bool = False
) -> Result:
    """x as a whole number of its own sign and format: roundToIntegralExact in IEEE 754, 5.9."""
    fmt, mode = arithmetic_format(format), get_rounding(rounding)
    (value,) = _operands((x,), fmt, flush_subnormals)
    whole = Fraction(round_magnitude(value.magnitude, value.negative, mode))
    code, flags = _result(value._replace(magnitude=whole), fmt, mode, flush_subnormals)
    return Result(code, flags if whole == value.magnitude else flags | Flags.NX)


def product(x: Value, y: Value) -> Value:
    if x.is_nan or y.is_nan:
        return _nan_of(x, y)
    negative = x.negative != y.negative
    if Kind.INFINITE in (x.kind, y.kind):
        return INVALID if is_zero(x) or is_zero(y) else Value(negative, kind=Kind.INFINITE)
    return Value(negative, x.magnitude * y.magnitude)


def total(x: Value, y: Value, mode: Rounding = Rounding.RNE) -> Value:
    if x.is_nan or y.is_nan:
        return _nan_of(x, y)
    if x.kind is y.kind is Kind.INFINITE and x.negative != y.negative:
        return INVALID
    if Kind.INFINITE in (x.kind, y.kind):
        return x if x.kind is Kind.INFINITE else y
    if x.signed + y.signed == 0:
        return Value(x.negative if x.negative == y.negative else mode is Rounding.RTM)
    return finite(x.signed + y.signed)


def ratio(x: Value, y: Value) -> Value:
    if x.is_nan or y.is_nan:
        return _nan_of(x, y)
    if x.kind is y.kind is Kind.INFINITE or (is_zero(x) and is_zero(y)):
        return INVALID
    negative = x.negative != y.negative
    if x.kind is Kind.INFINITE or is_zero(y):
        return Value(negative, kind=Kind.INFINITE)
    return (
        Value(negative) if y.kind is Kind.INFINITE else Value(negative, x.magnitude / y.magnitude)
    )


def is_zero(value: Value) -> bool:
    return value.kind is Kind.FINITE and value.magnitude == 0


def flushed(code: int, fmt: Format) -> int:
    """Replaces a subnormal by the zero of its sign, or by the format's only zero."""
    negative = decode(code, fmt).negative
    if isinstance(fmt, FloatFormat) and fmt.classify(code).endswith("subnormal"):
        return code_of(0, negative, fmt)
    return code


def _extreme(
    pick: Callable[..., Value], codes: Sequence[int], fmt: Format, nan: NanRule, flush: bool
) -> Result:
    """IEEE 754, 9.6. The rule that ignores a NaN is also that of PTO's minmax.asl."""
    values = _operands(codes, fmt, flush)
    numbers = [value for value in values if not value.is_nan]
    if not numbers or (nan is NanRule.PROPAGATE and numbers != values):
        return _result(_nan_of(*values), fmt, Rounding.RNE, flush)
    code = _result(pick(numbers, key=_sort_key), fmt, Rounding.RNE, flush).code
    signals = any(value.kind is Kind.SIGNALING_NAN for value in values)
    return Result(code, Flags.NV if signals else Flags.NONE)


def _sort_key(value: Value) -> tuple[int, Fraction]:
    """Returns a sort key that puts the negative infinity first, and -0 before +0."""
    side = 2 if value.kind is Kind.INFINITE else 1
    return -side if value.negative else side, value.signed


def _nan_of(x: Value, y: Value) -> Value:
    return INVALID if Kind.SIGNALING_NAN in (x.kind, y.kind) else Value(False, kind=Kind.QUIET_NAN)


def _operands(codes: Sequence[int], fmt: Format, flush: bool) -> list[Value]:
    if get_switch(flush, "flush_subnormals"):
        codes = [flushed(one_code(code), fmt) for code in codes]
    return [decode(code, fmt) for code in codes]


def _result(value: Value, fmt: Format, mode: Rounding, flush: bool) -> Result:
    if not isinstance(fmt, FloatFormat):  # toward zero, then the low bits: PTO's elementwise.asl
        return Result(int(value.signed) % (1 << fmt.bits))
    code, flags = to_float(value, fmt, mode, False, PTO)
    if flush and flushed(code, fmt) != code:
        return Result(flushed(code, fmt), UNDERFLOW)
    return Result(code, flags)
