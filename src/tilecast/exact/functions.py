"""sqrt, rsqrt, reciprocal, exp and log of one code, for floats of any precision.

Special values are those of IEEE 754, 9.2.1, and of PTO's unary.asl. An irrational result is
replaced by a fraction that no rounding can tell from it; see `_stand_in`.
"""

import math
from collections.abc import Callable
from fractions import Fraction

from tilecast._support.arguments import get_switch
from tilecast.control import PTO, Flags, RoundingLike, get_rounding
from tilecast.exact.arithmetic import INVALID, flushed, is_zero, ratio
from tilecast.exact.floats import to_float
from tilecast.exact.values import (
    UNDERFLOW,
    Kind,
    Result,
    Value,
    decode,
    finite,
    floor_log2,
    power_of_two,
)
from tilecast.formats import FloatFormat, FormatLike
from tilecast.formats.base import one_code
from tilecast.plans.arithmetic import function_format

# Integers below and above a number times 2**bits, which close in on it as the bits grow.
Bounds = tuple[int, int]

_LEADING_BITS = 54  # one more than any format has
_FAR = 1024  # e to this power lies outside every format's range, and so does its reciprocal


def sqrt(
    x: int, format: FormatLike, *, rounding: RoundingLike = None, flush_subnormals: bool = False
) -> Result:
    """The square root of x."""
    return _evaluate(_sqrt, x, function_format("sqrt", format), rounding, flush_subnormals)


def rsqrt(
    x: int, format: FormatLike, *, rounding: RoundingLike = None, flush_subnormals: bool = False
) -> Result:
    """1 / sqrt(x)."""
    return _evaluate(_rsqrt, x, function_format("rsqrt", format), rounding, flush_subnormals)


def reciprocal(
    x: int, format: FormatLike, *, rounding: RoundingLike = None, flush_subnormals: bool = False
) -> Result:
    """1 / x."""
    return _evaluate(
        _reciprocal, x, function_format("reciprocal", format), rounding, flush_subnormals
    )


def exp(
    x: int, format: FormatLike, *, rounding: RoundingLike = None, flush_subnormals: bool = False
) -> Result:
    """e to the power x."""
    return _evaluate(_exp, x, function_format("exp", format), rounding, flush_subnormals)


def log(
    x: int, format: FormatLike, *, rounding: RoundingLike = None, flush_subnormals: bool = False
) -> Result:
    """The natural logarithm of x."""
    return _evaluate(_log, x, function_format("log", format), rounding, flush_subnormals)


def _evaluate(
    function: Callable[[Value], Value], x: int, fmt: FloatFormat, mode: RoundingLike, flush: bool
) -> Result:
    flush = get_switch(flush, "flush_subnormals")
    operand = decode(flushed(one_code(x), fmt) if flush else x, fmt)
    value = operand if operand.is_nan else function(operand)
    code, flags = to_float(value, fmt, get_rounding(mode), False, PTO)
    if is_zero(operand) and value.kind is Kind.INFINITE:
        return Result(code, Flags.DZ)
    if flush and flushed(code, fmt) != code:
        return Result(flushed(code, fmt), UNDERFLOW)
    return Result(code, flags)


def _reciprocal(x: Value) -> Value:
    return ratio(finite(1), x)


def _sqrt(x: Value) -> Value:
    if x.negative and not is_zero(x):
        return INVALID
    if x.magnitude == 0:  # a zero or the infinity
        return x
    unit = power_of_two(floor_log2(x.magnitude) // 2 - _LEADING_BITS)
    root = math.isqrt(math.floor(x.magnitude / unit**2))
    is_exact = (root * unit) ** 2 == x.magnitude
    return finite(unit * (root if is_exact else root + Fraction(1, 2)))


def _rsqrt(x: Value) -> Value:
    if is_zero(x):
        return _reciprocal(x)
    return INVALID if x.negative else _sqrt(_reciprocal(x))


def _exp(x: Value) -> Value:
    if x.kind is Kind.INFINITE:
        return finite(0) if x.negative else x
    if is_zero(x):
        return finite(1)
    power = min(x.magnitude, Fraction(_FAR))

    def enclose(bits: int) -> list[Fraction]:
        ends = [Fraction(end, 1 << bits) for end in _exp_bounds(power, bits)]
        return [1 / end for end in ends] if x.negative else ends

    return _stand_in(enclose)


def _log(x: Value) -> Value:
    if is_zero(x):
        return Value(True, kind=Kind.INFINITE)
    if x.negative:
        return INVALID
    if x.kind is Kind.INFINITE:
        return x
    if x.magnitude == 1:
        return finite(0)
    above_one = max(x.magnitude, 1 / x.magnitude)
    twos = floor_log2(above_one)

    def enclose(bits: int) -> list[Fraction]:
        ends = zip(
            _log_bounds(Fraction(2), bits), _log_bounds(above_one / 2**twos, bits), strict=True
        )
        return [Fraction(twos * two + rest, 1 << bits) for two, rest in ends]

    return _stand_in(enclose)._replace(negative=x.magnitude < 1)


def _stand_in(enclose: Callable[[int], list[Fraction]]) -> Value:
    """Returns a fraction that rounds exactly as a positive irrational number does.

    `enclose` gives two bounds on the number. They are tightened until they share their leading
    bits, which must happen because the number is irrational. The fraction has those bits, and one
    more set bit after them.
    """
    bits = 2 * _LEADING_BITS
    while True:
        low, high = sorted(enclose(bits))
        unit = power_of_two(floor_log2(high) - _LEADING_BITS)
        if low // unit == high // unit:
            return finite((low // unit + Fraction(1, 2)) * unit)
        bits *= 2


def _exp_bounds(x: Fraction, bits: int) -> Bounds:
    """Bounds exp(x) for x > 0: the Taylor series of x / 2**halvings, squared that often."""
    halvings = max(floor_log2(x) + 2, 0)
    small = x / 2**halvings  # below 1/2
    low, high = _series_bounds(Fraction(1), lambda k: small / k, bits)
    for _ in range(halvings):
        low, high = low * low >> bits, (high * high >> bits) + 1
    return low, high


def _log_bounds(x: Fraction, bits: int) -> Bounds:
    """Bounds log(x) for x from 1 to 2, by 2 (z + z**3 / 3 + ...), where z = (x - 1) / (x + 1)."""
    z = (x - 1) / (x + 1)
    square = z * z
    return _series_bounds(2 * z, lambda k: square * Fraction(2 * k - 1, 2 * k + 1), bits)


def _series_bounds(first: Fraction, factor: Callable[[int], Fraction], bits: int) -> Bounds:
    """Bounds a sum whose term k is the one before times `factor(k)`, which is from 0 to 1/2.

    Each term is rounded down, and inherits at most half the error of the last: so it is less than
    2 too small. Once a term comes out as 0, it and all that follow add up to less than 4.
    """
    term, total, count = math.floor(first * (1 << bits)), 0, 0
    while term:
        total, count = total + term, count + 1
        numerator, denominator = factor(count).as_integer_ratio()
        term = term * numerator // denominator
    return total, total + 2 * count + 4
