"""Fixed-point numbers between -1 and 1 in 64-bit lanes, in units of 2**-62.

Each is multiplied as two halves of 31 bits, since every vector unit has 32 x 32 -> 64 bits.
"""

import decimal
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tilecast.engine import Lanes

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
