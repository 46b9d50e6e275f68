"""From numbers to the codes of floats and scales: round to a rank, check the range, encode."""

from dataclasses import dataclass
from math import isqrt

from tilecast.control import PTO, Flags, Profile, Rounding
from tilecast.engine import Lanes, Mask, where
from tilecast.formats import BinaryFormat, FloatFormat, ScaleFormat, Specials, hif8
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW, Number
from tilecast.kernels.core.rounding import (
    Mode,
    Threshold,
    round_off,
    rounds_away,
    split,
    stops_at_largest,
)


def _hif8_binades() -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns each exponent's fraction bits, and its offset from a significand to a rank."""
    binades = [
        (significand.bit_length() - 1, rank - significand)
        for rank, code in enumerate(hif8.CODES_BY_RANK)
        if (significand := hif8.SIGNIFICANDS[code]).bit_count() == 1
    ]
    binades.append((1, 126))  # 2**16, which stands for every exponent that overflows
    fraction_bits, offsets = zip(*binades, strict=True)
    return fraction_bits, offsets


_HIF8_FRACTION_BITS, _HIF8_RANK_OFFSETS = _hif8_binades()
# Within each eight ranks, a code differs from its rank in the same bits.
_HIF8_RANK_TO_CODE = tuple(rank ^ hif8.CODES_BY_RANK[rank] for rank in range(0, 128, 8))


@dataclass(frozen=True)
class Rounded:
    """A magnitude on a format's grid, as if the exponent had no upper limit."""

    rank: Lanes  # unsigned
    truncated: Lanes  # the rank before rounding
    inexact: Mask
    tiny: Mask  # below the smallest normal, after rounding


def round_float(number: Number, fmt: FloatFormat, mode: Mode) -> Rounded:
    """Rounds to a rank.

    The lanes must be as wide as the format, and four bits wider than its precision.
    """
    if number.min_exponent > fmt.min_exponent:
        number = number.normalized()  # its subnormals may be normal here
    precision = min(max(number.precision, fmt.precision), number.significand.bits - 2)
    number = number.with_precision(precision)
    significand, never = number.significand, number.significand.never

    above = number.exponent - fmt.min_exponent
    reaches_below = number.min_exponent < fmt.min_exponent
    binade = above.max(0) if reaches_below else above
    depth = binade - above if reaches_below else 0
    fraction_bits, offset = _grid(binade, number, fmt)
    shift = depth + (precision - 1 - fraction_bits)
    if isinstance(shift, Lanes):
        kept, lost = split(significand, shift, precision, mode)
    else:
        kept, lost = significand.shift_out(shift)
    if number.is_normalized:
        offset = where(significand == 0, 0, offset)
    truncated = kept + offset
    if isinstance(shift, int) and shift == 0 and not isinstance(mode, Threshold):
        return Rounded(truncated, truncated, never, never)

    rank = round_off(truncated, lost, number.negative, mode)
    inexact = (lost != 0) | (rank != truncated) if isinstance(mode, Threshold) else lost != 0
    lowest = number.min_exponent - (0 if number.is_normalized else precision - 1)
    if not fmt.descriptor.has_subnormal:
        tiny = never
    elif not isinstance(fmt, BinaryFormat) or isinstance(mode, Threshold):
        tiny = rank.like(fmt.normal_rank).above(rank)
    elif lowest >= fmt.min_exponent:
        tiny = never
    else:
        # With no lower limit on the exponent, the last step below the smallest normal would be
        # two half steps. Only a value in the second can reach that normal, from an odd code.
        reaches = (lost < 0) & rounds_away(lost.like(1), lost << 1, number.negative, mode)
        tiny = truncated < where(reaches, lost.like(fmt.normal_rank - 1), fmt.normal_rank)
    return Rounded(rank, truncated, inexact, tiny)


def _grid(binade: Lanes, number: Number, fmt: FloatFormat) -> tuple[Lanes | int, Lanes]:
    """A binade's fraction bits, and the offset from a significand of that length to its rank."""
    if not isinstance(fmt, BinaryFormat):
        return binade.look_up(_HIF8_FRACTION_BITS), binade.look_up(_HIF8_RANK_OFFSETS)
    if (number.max_exponent - fmt.min_exponent + 3) << fmt.fraction_bits >> (binade.bits - 1):
        binade = binade.min(fmt.max_exponent + 1 - fmt.min_exponent)  # or the rank would wrap
    return fmt.fraction_bits, binade << fmt.fraction_bits


def beyond_rank(fmt: FloatFormat) -> int:
    """Returns the rank of an overflow: that of infinity, else of NaN, else of the largest value."""
    return fmt.max_rank + (fmt.canonical_nan is not None)


def encode(rank: Lanes, negative: Mask, fmt: FloatFormat) -> Lanes:
    """The code of a signed rank, up to `beyond_rank`."""
    if not fmt.descriptor.has_signed_zero:
        negative &= rank != 0
    if isinstance(fmt, BinaryFormat):
        if fmt.specials is Specials.FN:
            negative &= rank <= fmt.max_rank  # the canonical NaN is positive
        magnitude = rank << fmt.low_zero_bits
    else:
        magnitude = rank ^ (rank >> 3).look_up(_HIF8_RANK_TO_CODE)
    return magnitude | where(negative, rank.like(1 << fmt.sign_bit), 0)


def pack_float(
    number: Number, fmt: FloatFormat, mode: Mode, saturate: bool = False, profile: Profile = PTO
) -> tuple[Lanes, Lanes]:
    """The codes and flags of a conversion."""
    rounded = round_float(number, fmt, mode)
    rank = rounded.rank
    beyond = fmt.max_rank if saturate else beyond_rank(fmt)
    flags = where(rounded.inexact, where(rounded.tiny, rank.like(UNDERFLOW), Flags.NX), 0)
    if number.max_exponent >= fmt.max_exponent:
        flags = where(rank.above(fmt.max_rank), OVERFLOW, flags)
        stops = stops_at_largest(number.negative, mode)
        rank = rank.unsigned_min(where(stops, rank.like(fmt.max_rank), beyond))

    stays_infinite = fmt.descriptor.has_infinity and not saturate
    rank = where(number.infinite, beyond, rank)
    flags = where(number.infinite, 0 if stays_infinite else OVERFLOW, flags)

    keeps_nan = not saturate or profile.saturation_keeps_nan
    nan = (fmt.canonical_nan or 0) if keeps_nan else 0
    codes = where(number.nan, nan, encode(rank, number.negative, fmt))
    return codes, where(number.nan, where(number.signaling, rank.like(Flags.NV), 0), flags)


# The scale types have no sign and no zero, and rules of their own.


_E8M0_BIAS = 127
_E8M0_NAN = 0xFF


def pack_e8m0(number: Number, mode: Rounding, saturate: bool) -> tuple[Lanes, Lanes]:
    """PTO's rule: the range is tested first, and then the logarithm is rounded."""
    number = number.normalized()
    significand, exponent = number.significand, number.exponent
    one = 1 << (number.precision - 1)
    inexact = significand != one
    # The logarithm in quarters: its fraction passes one half where the significand passes sqrt 2.
    fraction = where(significand.above(isqrt(2 * one * one)), 3, where(inexact, 1, 0))
    quarters = (exponent << 2) + fraction
    below_one = quarters < 0
    magnitude = round_off(*abs(quarters).shift_out(2), below_one, mode)
    codes = where(below_one, -magnitude, magnitude) + _E8M0_BIAS
    flags = where(inexact, Flags.NX, 0)

    invalid = number.nan | number.negative | number.zero
    for applies, code, raised in (
        (exponent < -_E8M0_BIAS, 0 if saturate else _E8M0_NAN, UNDERFLOW),
        ((quarters > 4 * _E8M0_BIAS) | number.infinite, _E8M0_NAN - saturate, OVERFLOW),
        (invalid, _E8M0_NAN, Flags.NV),
    ):
        codes, flags = where(applies, code, codes), where(applies, raised, flags)
    return codes, flags


def pack_exponent_field(number: Number) -> tuple[Lanes, Lanes]:
    """Ascend's rule: sign and fraction are dropped."""
    number = number.normalized()
    field = where(number.zero, -1, number.exponent + _E8M0_BIAS)
    field = where(number.infinite | number.nan, _E8M0_NAN, field)
    changed = (number.significand != 1 << (number.precision - 1)) | number.negative
    flags = where(
        field < 0, UNDERFLOW, where(field >= _E8M0_NAN, OVERFLOW, where(changed, Flags.NX, 0))
    )
    return field.clamp(0, _E8M0_NAN), where(number.nan, where(number.signaling, Flags.NV, 0), flags)


def pack_scale(
    number: Number, fmt: ScaleFormat, mode: Rounding, saturate: bool
) -> tuple[Lanes, Lanes]:
    """PTO's rule for E6M2: the range is tested first, and then the value is rounded."""
    number = number.normalized()
    precision = min(max(number.precision, fmt.precision + 1), number.significand.bits - 2)
    number = number.with_precision(precision)
    kept, lost = number.significand.shift_out(precision - fmt.precision)
    truncated = kept + ((number.exponent - fmt.min_exponent - 1) << fmt.fraction_bits)
    codes = round_off(truncated, lost, number.significand.never, mode)
    flags = where(lost != 0, Flags.NX, 0)

    too_large = where(lost != 0, truncated + 1, truncated) > fmt.max_code
    for applies, code, raised in (
        (too_large | number.infinite, fmt.canonical_nan - saturate, OVERFLOW),
        ((truncated < 0) & ~number.infinite, 0, UNDERFLOW),
        (number.negative, fmt.canonical_nan, Flags.NV),
        (number.zero, 0, UNDERFLOW),
        (number.nan, fmt.canonical_nan, Flags.NONE),
        (number.nan & number.signaling, fmt.canonical_nan, Flags.NV),
    ):
        codes, flags = where(applies, code, codes), where(applies, raised, flags)
    return codes, flags
