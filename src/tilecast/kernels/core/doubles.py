"""Quicker forms of the roots, exp and log of up to 24 bits, by the CPU's FP64 instructions.

They serve a `FloatRoute` that rounds to nearest. They leave the CPU's flags aside, and give the
same 25 bits and sticky bit as the integer forms: proof/functions.py checks every operand.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import factorial, isqrt

from tilecast.engine import Lanes, Mask, fast_path, floats, where
from tilecast.kernels.core import exponentials
from tilecast.kernels.core.exponentials import EXP_EXPONENTS, OPERAND_BITS, log_of_two, widened
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.unrounded import as_reciprocal_root, as_root

_HIDDEN = 1 << (OPERAND_BITS - 1)
_CUT = 52 - OPERAND_BITS  # the bits of a double that follow its first 25
_REST = (1 << _CUT) - 1
_MARGIN = 1 << 13  # in last places; both series are within 2**12 of the true result
_WHOLE = Fraction(3 << 51)  # a sum with this is rounded to a whole number, held in its low bits
_ROOT_TWO = isqrt(2 * _HIDDEN**2)


def square_root(x: Number) -> Number:
    x = widened(x)
    significand, _ = _digits(floats.sqrt(_radicand(x)))
    zero_or_root = where(x.significand == 0, 0, significand)
    return as_root(x, zero_or_root, x.exponent.shift_right_signed(1))


def reciprocal_root(x: Number) -> Number:
    x = widened(x)
    root = floats.sqrt(_radicand(x))
    significand, exponent = _digits(floats.divide(_constant(Fraction(1), root), root))
    return as_reciprocal_root(x, significand, exponent - x.exponent.shift_right_signed(1))


def exp_digits(x: Number) -> tuple[Lanes, ...]:
    """exp(x) = 2**n * 2**r, where n is whole and |r| is at most 1/2."""
    value = _double(x.significand, x.exponent.clamp(*EXP_EXPONENTS), x.negative)
    factor, whole = _constant(1 / log_of_two(), value), _constant(_WHOLE, value)
    n = floats.fma(value, factor, whole)
    r = floats.fma(value, factor, floats.subtract(whole, n))
    power = _polynomial([log_of_two() ** k / factorial(k) for k in range(11)], r)

    def quickly() -> tuple[Lanes, ...]:
        significand, exponent = _digits(power)
        return significand, exponent + n.resize(32)

    return fast_path(_settles(power) | _is_special(x), quickly, lambda: exponentials.exp_digits(x))


def log_digits(x: Number) -> tuple[Lanes, ...]:
    """log(2**e * m) = e log(2) + 2 atanh((m - 1) / (m + 1)), where m**2 is from 1/2 to 2."""
    halved = where(x.significand > _ROOT_TWO, -1, 0)
    m = _double(x.significand, halved, halved.never)
    one, e = _constant(Fraction(1), m), floats.resize(floats.from_integer(x.exponent - halved), 64)
    z = floats.divide(floats.subtract(m, one), floats.add(m, one))
    series = _polynomial([Fraction(2, 2 * k + 1) for k in range(8)], floats.multiply(z, z))
    value = floats.fma(z, series, floats.multiply(e, _constant(log_of_two(), e)))
    suffices = _settles(value) | _is_special(x) | exponentials.is_one(x)
    return fast_path(suffices, lambda: _digits(value), lambda: exponentials.log_digits(x))


def _radicand(x: Number) -> Lanes:
    return _double(x.significand, x.exponent & 1, x.exponent.never)


def _double(significand: Lanes, exponent: Lanes, negative: Mask) -> Lanes:
    """Builds a double by way of FP32, so the exponent must lie in FP32's normal range."""
    code = (exponent + 126 << (OPERAND_BITS - 1)) + significand
    return floats.resize(code | where(negative, 1 << 31, 0), 64)


def _digits(value: Lanes) -> tuple[Lanes, Lanes]:
    """The first 25 bits and a sticky one, and the exponent, which must fit a signed byte."""
    leading = (value >> _CUT).resize(32)
    significand = (leading & (2 * _HIDDEN - 1)) << 1 | 4 * _HIDDEN
    sticky = (value.resize(32) & _REST).unsigned_min(1)
    return significand | sticky, (leading + 2 * _HIDDEN).shift_right_signed(OPERAND_BITS)


def _settles(value: Lanes) -> Mask:
    """Whether every value within the margin has the same first 25 bits, and further bits set."""
    return value.resize(32) + _MARGIN & _REST > 2 * _MARGIN


def _is_special(x: Number) -> Mask:
    return x.nan | x.infinite | (x.significand == 0)


def _polynomial(coefficients: Sequence[Fraction], x: Lanes) -> Lanes:
    """Evaluates a polynomial, constant term first.

    Summing even and odd terms apart halves the latency.
    """
    square = floats.multiply(x, x)
    sums = []
    for *others, last in (coefficients[::2], coefficients[1::2]):
        total = _constant(last, x)
        for coefficient in reversed(others):
            total = floats.fma(total, square, _constant(coefficient, x))
        sums.append(total)
    return floats.fma(sums[1], x, sums[0])


def _constant(value: Fraction, like: Lanes) -> Lanes:
    """A positive double, rounded in integers so that the host's rounding mode plays no part."""
    exponent = ((value.numerator << 1023) // value.denominator).bit_length() - 1024
    return like.like((exponent + 1022 << 52) + round(value / Fraction(2) ** (exponent - 52)))
