"""From numbers and integers to integer codes."""

from tilecast.control import PTO, Flags, Profile
from tilecast.engine import Lanes, where
from tilecast.formats import IntegerFormat
from tilecast.kernels.core.number import OVERFLOW, Number
from tilecast.kernels.core.rounding import Mode, round_off, split


def round_to_whole(number: Number, mode: Mode) -> tuple[Lanes, Lanes]:
    """The low bits of the rounded magnitude, and the fraction that rounding removed."""
    shift = (number.precision - 1) - number.exponent
    right = shift.max(0)
    kept, lost = split(number.significand, right, number.precision, mode)
    return round_off(kept, lost, number.negative, mode) << (right - shift), lost


def pack_integer(
    number: Number, fmt: IntegerFormat, mode: Mode, saturate: bool = False, profile: Profile = PTO
) -> tuple[Lanes, Lanes]:
    """The codes and flags of a conversion from a float. The lanes must be as wide as `fmt`."""
    if number.min_exponent >= fmt.bits:
        number = number.normalized()
    magnitude, lost = round_to_whole(number, mode)
    limit = where(number.negative, magnitude.like(-fmt.min), fmt.max)
    overflow = magnitude.above(limit)
    if number.max_exponent >= fmt.bits:  # the magnitude may have left the lanes
        overflow |= (number.exponent >= fmt.bits) & (number.significand != 0)

    if saturate or profile.integer_specials_always_saturate:
        clamped = overflow | number.infinite if saturate else number.infinite
        magnitude = where(clamped, limit, magnitude)
        overflow |= number.infinite
        invalid, invalid_code = number.nan, 0
    else:
        invalid, invalid_code = number.nan | number.infinite, fmt.min_code or fmt.max_code

    codes = where(number.negative, -magnitude, magnitude) & ((1 << fmt.bits) - 1)
    flags = where(overflow, OVERFLOW, where(lost != 0, Flags.NX, 0))
    return where(invalid, invalid_code, codes), where(invalid, Flags.NV, flags)


def fit_integer(value: Lanes, source: IntegerFormat, fmt: IntegerFormat, saturate: bool) -> Lanes:
    """Clamps values of the type `source`, or keeps their low bits."""
    if saturate and source.min < fmt.min:
        value = value.max(fmt.min)
    if saturate and source.max > fmt.max:
        value = value.min(fmt.max) if source.signed else value.unsigned_min(fmt.max)
    return value & ((1 << fmt.bits) - 1)
