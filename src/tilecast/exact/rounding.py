"""The seven modes, as PTO's FloatingToInteger defines them."""

from fractions import Fraction

from tilecast.control import Rounding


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
