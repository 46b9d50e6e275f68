"""The narrowing route where one format is the upper half of the other, as BF16 is of FP32.

The half is then what rounding keeps, the other what it loses, and no lane need be any wider.
"""

from dataclasses import replace
from functools import partial

from tilecast.control import Flags, Rounding
from tilecast.engine import Halves, Kernel, Lanes, Port, Signal, fast_path, where
from tilecast.formats import BinaryFormat, FloatFormat
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW
from tilecast.kernels.core.rounding import rounding_bias
from tilecast.plans.conversion import Conversion


def upper_half_kernel(
    source: BinaryFormat, fmt: FloatFormat, mode: Rounding, conversion: Conversion
) -> Kernel | None:
    """Returns a kernel if one format is the upper half of the other, and else None.

    The source must have IEEE's special codes, and no unused bits.
    """
    if source.bits == 32 and _has_fields_of(fmt, source, 16):
        assert isinstance(fmt, BinaryFormat)
        keeps_nan = not conversion.saturate or conversion.profile.saturation_keeps_nan
        body = partial(_round_to_upper_half, fmt, mode, conversion.saturate, keeps_nan)
        return Kernel(body, [Halves(32)], [Port(16)], 16)
    if _has_fields_of(fmt, source, 2 * source.bits) and not conversion.saturate:
        return Kernel(partial(_widen, source), [Port(source.bits)], [Port(fmt.bits)], source.bits)
    return None


def signalling(magnitude: Lanes, fmt: BinaryFormat) -> Signal:
    infinity, quiet_bit = fmt.max_rank + 1, 1 << (fmt.fraction_bits - 1)
    return Signal.between(Flags.NV, magnitude, infinity + 1, infinity + quiet_bit - 1)


def _has_fields_of(fmt: FloatFormat, other: BinaryFormat, bits: int) -> bool:
    """Whether `fmt` is `other` with the fraction cut or extended to fill `bits`."""
    fraction_bits = other.fraction_bits + bits - other.bits
    named = replace(other, name=fmt.name, type_code=fmt.type_code)
    return fraction_bits > 1 and fmt == replace(named, bits=bits, fraction_bits=fraction_bits)


def _widen(source: BinaryFormat, codes: Lanes) -> tuple[Lanes, list[Signal]]:
    magnitude = codes & ((1 << source.sign_bit) - 1)
    codes = where(magnitude > source.max_rank + 1, source.canonical_nan or 0, codes)
    return codes.resize(2 * source.bits) << source.bits, [signalling(magnitude, source)]


def _round_to_upper_half(
    fmt: BinaryFormat, mode: Rounding, saturate: bool, keeps_nan: bool, upper: Lanes, lower: Lanes
) -> tuple[Lanes, ...]:
    sign, infinity = 1 << fmt.sign_bit, fmt.max_rank + 1
    negative, kept, exact = upper < 0, upper & (sign - 1), lower == 0

    def carry(dropped_bits: int, odd: Lanes) -> Lanes:
        bias = rounding_bias((1 << dropped_bits) - 1, odd, negative, mode)
        return lower.minus_or_zero(~bias).unsigned_min(1)

    def ordinary() -> tuple[Lanes, Lanes]:
        return upper + carry(fmt.bits, upper & 1), where(exact, 0, Flags.NX)

    def general() -> tuple[Lanes, Lanes]:
        magnitude = kept | lower.unsigned_min(1)
        rank, nan = kept + carry(fmt.bits, upper & 1), magnitude > infinity
        # With no limit on the exponent, one more bit is kept just below the smallest normal.
        tiny = kept + carry(fmt.bits - 1, upper.like(1)) < fmt.normal_rank
        flags = where(tiny, kept.like(UNDERFLOW), Flags.NX)
        flags = where(rank > fmt.max_rank, OVERFLOW, flags)
        flags = where(exact & (kept < infinity) if saturate else exact, 0, flags)
        flags = where(nan, where(kept < (fmt.canonical_nan or 0), Flags.NV, 0), flags)
        codes = (rank.min(fmt.max_rank) if saturate else rank) | upper & sign
        return where(nan, (fmt.canonical_nan or 0) if keeps_nan else 0, codes), flags

    # From the largest value on, the sum wraps to below zero. An exact subnormal is ordinary.
    margin = sign - fmt.max_rank
    least = where(exact, 0, fmt.normal_rank + margin - 1)
    return fast_path(kept + margin > least, ordinary, general)
