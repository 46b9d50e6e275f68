"""exp and log of numbers of up to 24 bits, left unrounded for `pack_float` to round once.

Only exp(0) and log(1) are rational (Lindemann). So any other result's first 25 bits, followed by a
sticky 1, round as it does: in every mode, to any format of up to 24 bits. Those bits come from
a value that is within 2**-58 (relative for exp, absolute for log), and no operand's result is that
close to a change in them. The exceptions lie beside exp(0) and log(1), where the error shrinks
with the result's distance from 1 or 0. proof/functions.py checks the 25 bits for every operand.

Both functions reduce their argument with a table of 32 entries, and then sum a Taylor series.
"""

import decimal
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from math import factorial
from typing import NamedTuple

from tilecast.engine import Lanes, Mask, where
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.unrounded import only_from_zero_up

# Fixed-point numbers between -1 and 1 in 64-bit lanes, in units of 2**-62.
#
# Each is multiplied as two halves of 31 bits, since every vector unit has 32 x 32 -> 64 bits.


HALF_BITS = 31
POINT = 2 * HALF_BITS
HALF = (1 << HALF_BITS) - 1

# Every field that matters is given, so that the caller's decimal settings play no part.
_DECIMALS = decimal.Context(50, decimal.ROUND_HALF_EVEN, Emin=-99, Emax=99, clamp=0, traps=[])


class Split(NamedTuple):
    """high * 2**-31 + low * 2**-62, both in 32-bit lanes. `low` is never negative."""

    high: Lanes
    low: Lanes | None = None  # None where it is zero

    @staticmethod
    def of(value: Lanes) -> "Split":
        return Split((value >> HALF_BITS).resize(32), (value & HALF).resize(32))

    @staticmethod
    def looked_up(table: Sequence[int], index: Lanes) -> "Split":
        """Entries of 32 bits stay in registers where those of 64 would not."""
        highs, lows = zip(*(divmod(entry, 1 << HALF_BITS) for entry in table), strict=True)
        return Split(index.look_up(highs, in_range=True), index.look_up(lows, in_range=True))

    def joined(self) -> Lanes:
        high = self.high.resize(64) << HALF_BITS
        return high if self.low is None else high | self.low.resize(64)

    def times(self, value: Lanes) -> Lanes:
        """The exact product, rounded down."""
        high, low = Split.of(value)
        assert low is not None
        middle = long_times(self.high, low)
        if self.low is not None:
            middle += long_times(self.low, high) + (long_times(self.low, low) >> HALF_BITS)
        return long_times(self.high, high) + middle.shift_right_signed(HALF_BITS)


def long_times(a: Lanes, b: Lanes | int) -> Lanes:
    """The 64-bit product of signed 32-bit lanes."""
    return a.resize(64, signed=True) * a.like(b).resize(64, signed=True)


def polynomial(coefficients: Sequence[Fraction], scaled: Split, shift: int, fine: int) -> Lanes:
    """Evaluates a polynomial at scaled / 2**shift by Horner's rule. The constant term comes first.

    Only the last `fine` steps use the low halves: the others' errors are scaled down enough.
    """
    *others, last = (fixed(coefficient) for coefficient in coefficients)
    value = scaled.high.resize(64).like(last)
    for power, coefficient in reversed(list(enumerate(others))):
        if power < fine:
            product = scaled.times(value)
        else:
            product = long_times(scaled.high, Split.of(value).high)
        value = product.shift_right_signed(shift) + coefficient
    return value


def fixed(value: Fraction, point: int = POINT) -> int:
    return round(value * (1 << point))


def logarithm_of(value: Fraction) -> Fraction:
    """Returns the logarithm to 50 digits.

    The decimal module works in integers, and rounds correctly.
    """
    return Fraction(_DECIMALS.ln(_DECIMALS.divide(value.numerator, value.denominator)))


def exponential_of(value: Fraction) -> Fraction:
    return Fraction(_DECIMALS.exp(_DECIMALS.divide(value.numerator, value.denominator)))


OPERAND_BITS = 24
RESULT_BITS = OPERAND_BITS + 2
_INDEX_BITS = 5
_ENTRIES = 1 << _INDEX_BITS

# Below the first exponent every exp has the same 25 bits. From the second up, it is out of reach
# of FP64's range, and so of any format's.
EXP_EXPONENTS = -27, 10
_EXP_POINT = OPERAND_BITS - 1 - EXP_EXPONENTS[0]  # holds every such operand exactly
_EXP_REACH = 3 << EXP_EXPONENTS[1]  # a bound on the exponents of results
# Both series are halved, to stay below 1: (exp(r) - 1) / 2r, and log(1 + r) / 2r.
_EXP_SERIES = [Fraction(1, 2 * factorial(power + 1)) for power in range(7)]
_LOG_SERIES = [Fraction((-1) ** power, 2 * (power + 1)) for power in range(9)]

_FACTOR_POINT = 12
_FACTORS = tuple(fixed(Fraction(_ENTRIES, _ENTRIES + j), _FACTOR_POINT) for j in range(_ENTRIES))
_LOG_POINT = 52  # leaves room for log(2**-1074), and 25 bits for log(1 - 2**-24)


# Takes a `widened` operand. Returns the result's significand and exponent, where it is irrational.
Digits = Callable[[Number], tuple[Lanes, ...]]


def exp_digits(x: Number) -> tuple[Lanes, ...]:
    """exp(x) = 2**(n / 32) * exp(r), where n is whole and |r| is about log(2) / 64 at most."""
    places = x.exponent.clamp(*EXP_EXPONENTS) - EXP_EXPONENTS[0]
    signed = where(x.negative, -x.significand, x.significand)
    value = signed.resize(64, signed=True) << (places & 63).resize(64)

    step = log_of_two() / _ENTRIES
    cut = _EXP_POINT - HALF_BITS + 24  # the point of the next product
    steps = long_times(Split.of(value).high, fixed(1 / step, 24))
    n = (steps + (1 << (cut - 1))).shift_right_signed(cut).resize(32)
    # This is 64r. It is small, so the wrapping of its terms does no harm.
    point = POINT + _INDEX_BITS + 1
    coarse, fine = _multiple(n, step, point)
    scaled = Split.of((value << (point - _EXP_POINT)) - coarse - fine.shift_right_signed(HALF_BITS))

    excess = scaled.times(polynomial(_EXP_SERIES, scaled, _INDEX_BITS + 1, fine=3))  # 32(e^r - 1)
    power = Split.looked_up(_halved_powers(), n & (_ENTRIES - 1))
    half = power.joined() + power.times(excess).shift_right_signed(_INDEX_BITS)

    leading = (half >> (POINT - RESULT_BITS)).resize(32)
    carry = leading >> (RESULT_BITS - 1)  # 0 where the table gave 1, and r is negative
    return leading + (leading & carry - 1) | 1, n.shift_right_signed(_INDEX_BITS) + carry - 1


def log_digits(x: Number) -> tuple[Lanes, ...]:
    """log(2**e * m) = e log(2) - log(c) + log(1 + r), where 1 + r is m * c, exactly.

    The factor c comes from the table, and leaves |r| at about 1/64 at most.
    """
    # An m just below 2 is halved, so that e is 0 and c is 1 on both sides of x = 1.
    cell_bits = OPERAND_BITS - 1 - _INDEX_BITS
    nearest = x.significand + (1 << (cell_bits - 1))
    carry = nearest >> OPERAND_BITS
    index, e = nearest >> cell_bits & (_ENTRIES - 1), x.exponent + carry
    m = x.significand + (x.significand & carry - 1)  # in units of 2**-24
    scaled = Split(m * index.look_up(_FACTORS, in_range=True))  # 32r, since the 1 wraps away

    series = scaled.times(polynomial(_LOG_SERIES, scaled, _INDEX_BITS, fine=4))
    coarse, fine = _multiple(e, log_of_two(), _LOG_POINT)
    rest = Split.looked_up(_logs_of_factors(), index).joined()
    rest += series.shift_right_signed(_INDEX_BITS - 1)
    rest += fine.shift_right_signed(_LOG_POINT + HALF_BITS - POINT)
    value = coarse + rest.shift_right_signed(POINT - _LOG_POINT)

    magnitude = where(value < 0, ~value, value)  # rounded down, as the value was
    length = magnitude.bit_length(63)
    leading = (magnitude >> (length - RESULT_BITS)).resize(32)
    return leading | 1, length.resize(32) - 1 - _LOG_POINT


def exponential(x: Number, digits: Digits = exp_digits) -> Number:
    x = widened(x)
    significand, exponent = digits(x)
    return replace(
        x,
        negative=significand.never,
        significand=where(x.infinite, 0, where(x.zero, 1 << (RESULT_BITS - 1), significand)),
        exponent=where(x.zero, 0, exponent),
        infinite=x.infinite & ~x.negative,
        precision=RESULT_BITS,
        min_exponent=-_EXP_REACH,
        max_exponent=_EXP_REACH,
    )


def logarithm(x: Number, digits: Digits = log_digits) -> Number:
    x = widened(x)
    significand, exponent = digits(x)
    return replace(
        only_from_zero_up(x),
        negative=x.zero | ((x.exponent < 0) & ~x.infinite),
        significand=where(is_one(x), 0, significand),
        exponent=exponent,
        infinite=x.infinite | x.zero,
        precision=RESULT_BITS,
        min_exponent=-OPERAND_BITS,
        max_exponent=POINT - _LOG_POINT,
    )


def is_one(x: Number) -> Mask:
    return (x.exponent == 0) & (x.significand == 1 << (x.precision - 1))


def widened(x: Number) -> Number:
    assert x.precision <= OPERAND_BITS
    return x.normalized().resized(32).with_precision(OPERAND_BITS)


def _multiple(n: Lanes, constant: Fraction, point: int) -> tuple[Lanes, Lanes]:
    """Returns n * constant as two terms.

    The first counts units of 2**-point and may wrap, and the second holds the next 31 bits.
    """
    high, low = divmod(fixed(constant, point + HALF_BITS), 1 << HALF_BITS)
    return n.resize(64, signed=True) * high, long_times(n, low)


@cache
def log_of_two() -> Fraction:
    return logarithm_of(Fraction(2))


@cache
def _halved_powers() -> list[int]:
    return [fixed(exponential_of(log_of_two() * j / _ENTRIES) / 2) for j in range(_ENTRIES)]


@cache
def _logs_of_factors() -> list[int]:
    return [fixed(-logarithm_of(Fraction(c, 1 << _FACTOR_POINT))) for c in _FACTORS]
