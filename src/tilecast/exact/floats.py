"""Conversion to a float type.

A format's magnitudes, in order, have the ranks 0, 1, 2 and so on, and a rank has the parity of
its code. So rounding to the format is rounding a fractional rank to an integer.
"""

from bisect import bisect_right
from fractions import Fraction

from tilecast.control import PTO, Flags, Profile, Rounding
from tilecast.exact.values import (
    OVERFLOW,
    UNDERFLOW,
    Kind,
    Result,
    Value,
    decode,
    floor_log2,
    power_of_two,
    round_magnitude,
)
from tilecast.formats import BinaryFormat, FloatFormat
from tilecast.formats.catalog import E4M3, HIF8

# The last one is the step that HiF8 would take next if its exponent had no limit.
_HIF8_MAGNITUDES = [
    *sorted(HIF8.value(code) for code in range(128) if not HIF8.is_infinite(code)),
    Fraction(49152),
]


def fractional_rank(magnitude: Fraction, fmt: FloatFormat) -> Fraction:
    """Returns 2.5 for a magnitude halfway between ranks 2 and 3.

    Ranks go on past the largest value.
    """
    if isinstance(fmt, BinaryFormat):
        if magnitude == 0:
            return magnitude
        exponent = max(floor_log2(magnitude), fmt.min_exponent)
        steps = magnitude / power_of_two(exponent - fmt.fraction_bits)
        return steps + ((exponent - fmt.min_exponent) << fmt.fraction_bits)
    rank = min(bisect_right(_HIF8_MAGNITUDES, magnitude) - 1, fmt.max_rank)
    lower, upper = _HIF8_MAGNITUDES[rank : rank + 2]
    return rank + (magnitude - lower) / (upper - lower)


def code_of(rank: int, negative: bool, fmt: FloatFormat) -> int:
    if rank == 0:
        return (negative and fmt.descriptor.has_signed_zero) << fmt.sign_bit
    return int(fmt.from_ordinal(-rank if negative else rank))


def beyond(negative: bool, fmt: FloatFormat) -> int:
    """Returns what follows the largest finite value: infinity, else NaN, else that value."""
    if fmt.descriptor.has_infinity:
        return code_of(fmt.max_rank + 1, negative, fmt)
    if fmt.canonical_nan is not None:
        return fmt.canonical_nan
    return code_of(fmt.max_rank, negative, fmt)


def is_tiny(value: Value, rank: int, fmt: FloatFormat, mode: Rounding) -> bool:
    """Whether the value, rounded with no limit on the exponent, is below the smallest normal."""
    if rank > fmt.normal_rank or not fmt.descriptor.has_subnormal:
        return False
    if not isinstance(fmt, BinaryFormat):
        return rank < fmt.normal_rank
    step = power_of_two(floor_log2(value.magnitude) - fmt.fraction_bits)
    unbounded = round_magnitude(value.magnitude / step, value.negative, mode) * step
    return unbounded < power_of_two(fmt.min_exponent)


def to_float(
    value: Value, fmt: FloatFormat, mode: Rounding, saturate: bool, profile: Profile
) -> Result:
    if value.is_nan:
        flags = Flags.NV if value.kind is Kind.SIGNALING_NAN else Flags.NONE
        if fmt.canonical_nan is None or (saturate and not profile.saturation_keeps_nan):
            return Result(0, flags)
        return Result(fmt.canonical_nan, flags)
    if value.kind is Kind.INFINITE:
        if fmt.descriptor.has_infinity and not saturate:
            return Result(beyond(value.negative, fmt))
        return overflow(value.negative, fmt, stop_at_largest=saturate)

    position = fractional_rank(value.magnitude, fmt)
    rank = round_magnitude(position, value.negative, mode)
    if rank > fmt.max_rank:
        inward = Rounding.RTP if value.negative else Rounding.RTM
        return overflow(
            value.negative, fmt, saturate or mode in (Rounding.RTZ, Rounding.RTO, inward)
        )
    code = code_of(rank, value.negative, fmt)
    if position.denominator == 1:
        return Result(code)
    return Result(code, UNDERFLOW if is_tiny(value, rank, fmt, mode) else Flags.NX)


def rounded_to(value: Value, fmt: FloatFormat, mode: Rounding = Rounding.RNE) -> Value:
    """Returns the value that a register of the type `fmt` would hold."""
    return decode(to_float(value, fmt, mode, False, PTO).code, fmt)


def overflow(negative: bool, fmt: FloatFormat, stop_at_largest: bool) -> Result:
    code = code_of(fmt.max_rank, negative, fmt) if stop_at_largest else beyond(negative, fmt)
    return Result(code, OVERFLOW)


def product_to_float(value: Value, fmt: FloatFormat, mode: Rounding, saturate: bool) -> Result:
    """Rounds an exact product as PTO's specification does, which differs from its conversions.

    Source: PTO v0.58.3, asl/arch/profile/matrix-quantization.asl and reference-quantization.asl.
    """
    if value.kind is not Kind.FINITE:
        return to_float(value, fmt, mode, saturate, PTO)
    position = fractional_rank(value.magnitude, fmt)
    rank = round_magnitude(position, value.negative, mode)
    is_8_bit = fmt in (E4M3, HIF8)
    # Unlike in a conversion, no mode stops at the largest value.
    if (position if is_8_bit else rank) > fmt.max_rank:
        return overflow(value.negative, fmt, stop_at_largest=saturate)
    if position == rank:
        return Result(code_of(rank, value.negative, fmt))
    negative = value.negative and not (is_8_bit and rank == 0)
    flags = UNDERFLOW if position < fmt.normal_rank else Flags.NX
    return Result(code_of(rank, negative, fmt), flags)
