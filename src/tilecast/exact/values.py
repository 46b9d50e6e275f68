"""Exact values, and the results that operations on them give."""

import enum
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from tilecast.control import Flags, Rounding
from tilecast.errors import EncodingError
from tilecast.formats import Format, ValueClass
from tilecast.formats.base import one_code
from tilecast.formats.storage import invalid_encoding


class Kind(enum.Enum):
    FINITE = enum.auto()
    INFINITE = enum.auto()
    QUIET_NAN = enum.auto()
    SIGNALING_NAN = enum.auto()


class Value(NamedTuple):
    """An exact number, infinity or NaN. The sign is kept apart so that zero can have one."""

    negative: bool
    magnitude: Fraction = Fraction(0)
    kind: Kind = Kind.FINITE

    @property
    def is_nan(self) -> bool:
        return self.kind in (Kind.QUIET_NAN, Kind.SIGNALING_NAN)

    @property
    def signed(self) -> Fraction:
        return -self.magnitude if self.negative else self.magnitude


class Result(NamedTuple):
    code: int
    flags: Flags = Flags.NONE


OVERFLOW = Flags.OF | Flags.NX
UNDERFLOW = Flags.UF | Flags.NX


def finite(number: Fraction | int) -> Value:
    return Value(number < 0, abs(Fraction(number)))


def decode(code: int, fmt: Format) -> Value:
    return _decode(one_code(code), fmt)


@lru_cache(maxsize=1 << 16)
def _decode(code: int, fmt: Format) -> Value:
    if not 0 <= code < 1 << fmt.bits:
        raise EncodingError(f"{fmt} codes run from 0 to {(1 << fmt.bits) - 1:#x}, not {code:#x}")
    value_class = fmt.classify(code)
    negative = value_class.startswith("-")
    match value_class:
        case ValueClass.INVALID:
            raise invalid_encoding(code, fmt)
        case ValueClass.QUIET_NAN:
            return Value(False, kind=Kind.QUIET_NAN)
        case ValueClass.SIGNALING_NAN:
            return Value(False, kind=Kind.SIGNALING_NAN)
        case ValueClass.POSITIVE_INFINITY | ValueClass.NEGATIVE_INFINITY:
            return Value(negative, kind=Kind.INFINITE)
    return Value(negative, abs(fmt.value(code)))


@lru_cache(maxsize=4096)
def power_of_two(exponent: int) -> Fraction:
    return Fraction(2) ** exponent


def floor_log2(magnitude: Fraction) -> int:
    estimate = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    return estimate if magnitude >= power_of_two(estimate) else estimate - 1


# The seven modes, as PTO's FloatingToInteger defines them.


def round_to_integer(x: Fraction, mode: Rounding) -> int:
    lower, remainder = divmod(x.numerator, x.denominator)
    if remainder == 0:
        return lower
    upper = lower + 1
    toward_zero, away_from_zero = (lower, upper) if lower >= 0 else (upper, lower)
    even, odd = (lower, upper) if lower % 2 == 0 else (upper, lower)
    match mode:
        case Rounding.RTZ:
            return toward_zero
        case Rounding.RTM:
            return lower
        case Rounding.RTP:
            return upper
        case Rounding.RTO:
            return odd
    if 2 * remainder != x.denominator:
        return lower if 2 * remainder < x.denominator else upper
    match mode:
        case Rounding.RNE:
            return even
        case Rounding.RNA:
            return away_from_zero
        case Rounding.RHB:
            return upper


def round_magnitude(magnitude: Fraction, negative: bool, mode: Rounding) -> int:
    return abs(round_to_integer(-magnitude if negative else magnitude, mode))
