"""A quicker route for the common casts, from an IEEE float to one with no more range.

A magnitude's rank in the destination is a piecewise linear function of its code, so this route
needs no unpacking. It rounds in the shared step, and `make exhaustive` sweeps each of its variants
between named types: on every input from sources of up to 32 bits, and on chosen ones from FP64.
"""

from dataclasses import replace
from functools import partial

from tilecast.control import Flags, Rounding
from tilecast.engine import Halves, Kernel, Lanes, Mask, Port, Signal, fast_path, where
from tilecast.formats import BinaryFormat, FloatFormat, Specials
from tilecast.kernels.core.floats import beyond_rank, encode
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW
from tilecast.kernels.core.rounding import rounding_bias, shift_and_round, stops_at_largest
from tilecast.plans.conversion import Conversion

# HiF8 has at least 1, 2 and 3 fraction bits from the first exponent up to the second.
_HIF8_TIERS = ((-15, 17), (-7, 8), (-3, 4))
# Two bits past the last place make rounding through a sticky bit exact; tininess needs a third.
_GUARD_BITS = 3


def narrowing_kernel(conversion: Conversion) -> Kernel | None:
    """The kernel of this route, or None if the conversion must take the general one."""
    source, fmt, mode = conversion.source, conversion.destination, conversion.rounding
    if not (
        isinstance(source, BinaryFormat)
        and isinstance(fmt, FloatFormat)
        and isinstance(mode, Rounding)
        and source.specials is Specials.IEEE
        and source.sign_bit == source.bits - 1
        and source.min_exponent <= fmt.min_exponent
        and source.max_exponent >= fmt.max_exponent
    ):
        return None
    # The zeros at the end of a valid TF32 code are as good as fraction bits.
    fraction_bits = source.fraction_bits + source.low_zero_bits
    source = replace(source, fraction_bits=fraction_bits, low_zero_bits=0)
    if kernel := _upper_half_kernel(source, fmt, mode, conversion):
        return kernel
    route = partial(_Narrowing, fmt=fmt, mode=mode, conversion=conversion)
    outputs = [Port(max(fmt.bits, 8))]
    half = source.bits // 2
    upper = replace(source, bits=half, fraction_bits=source.fraction_bits - half)
    if half >= 16 and upper.precision >= fmt.precision + _GUARD_BITS:
        halved = route(upper)
        if halved.bits == half and halved.is_possible:
            return Kernel(halved.convert_halves, [Halves(source.bits)], outputs, half)
    whole = route(source)
    if whole.is_possible:
        return Kernel(whole.convert, [Port(max(source.bits, 8))], outputs, whole.bits)
    return None


class _Narrowing:
    def __init__(
        self, source: BinaryFormat, fmt: FloatFormat, mode: Rounding, conversion: Conversion
    ) -> None:
        self.source, self.fmt, self.mode = source, fmt, mode
        self.saturate = conversion.saturate
        self.keeps_nan = not conversion.saturate or conversion.profile.saturation_keeps_nan
        self.bits = max(source.bits, fmt.bits, 16)
        self.infinity = source.max_rank + 1
        self.excess = source.precision - fmt.precision
        self.same_range = isinstance(fmt, BinaryFormat) and source.bias == fmt.bias
        # The fraction bits of a fixed-point rank that fills the lanes.
        self.point = self.excess if self.same_range else self.bits - (fmt.max_rank + 1).bit_length()

    @property
    def is_possible(self) -> bool:
        if self.same_range:  # `_tiny` needs a bit below the half step
            is_widening = self.fmt.max_rank + 1 == self.infinity << max(-self.excess, 0)
            return self.excess >= 2 or (is_widening and self.fmt.descriptor.has_infinity)
        return self.excess >= 2 and self.point - 2 >= self.fmt.precision - 1 + _GUARD_BITS

    def convert_halves(self, upper: Lanes, lower: Lanes) -> tuple[Lanes, list[Signal]]:
        """With the lower half as a sticky bit, twice as many lanes fit a register."""
        return self.convert(upper, lower.unsigned_min(1))

    def convert(self, codes: Lanes, sticky: Lanes | int = 0) -> tuple[Lanes, list[Signal]]:
        source, fmt = self.source, self.fmt
        codes = codes.resize(self.bits)
        negative = codes << (self.bits - source.bits) < 0
        magnitude = codes & ((1 << source.sign_bit) - 1) | sticky
        signals = [_signalling(magnitude, source)]

        # Every magnitude beyond the range becomes the first step past it, and so counts as exact.
        clamped = magnitude.min(self._first_step_beyond())
        position = clamped if self.same_range else self._position(clamped)
        if self.point > 0:
            rank = shift_and_round(position, self.point, negative, self.mode)
            lost = position & ((1 << self.point) - 1)
            signals.append(Signal(Flags.NX, lost))
            if fmt.descriptor.has_subnormal:
                tiny = self._tiny(magnitude, rank, negative)
                signals.append(Signal(UNDERFLOW, where(tiny, lost, 0)))
        else:
            rank = position << -self.point

        special, nan = magnitude >= self.infinity, magnitude > self.infinity
        beyond = fmt.max_rank if self.saturate else beyond_rank(fmt)
        stays_infinite = fmt.descriptor.has_infinity and not self.saturate
        overflow = where(special if stays_infinite else nan, 0, rank)
        signals.append(Signal(OVERFLOW, overflow, fmt.max_rank))
        stops = stops_at_largest(negative, self.mode)
        if beyond == fmt.max_rank:
            rank = rank.min(beyond)
        elif stops.known is not False:
            rank = rank.min(where(stops & ~special, rank.like(fmt.max_rank), beyond))
        return self._encode(rank, negative, nan), signals

    def _encode(self, rank: Lanes, negative: Mask, nan: Mask) -> Lanes:
        fmt = self.fmt
        codes = encode(rank.resize(max(fmt.bits, 8)), negative, fmt)
        if not self.saturate and fmt.canonical_nan is not None and not fmt.descriptor.has_infinity:
            return codes  # a NaN has already overflowed to the format's only NaN
        return where(nan, (fmt.canonical_nan or 0) if self.keeps_nan else 0, codes)

    def _code_of_power(self, exponent: int) -> int:
        return (exponent + self.source.bias) << self.source.fraction_bits

    def _first_step_beyond(self) -> int:
        if not isinstance(self.fmt, BinaryFormat):
            return self._code_of_power(15) + (1 << (self.source.fraction_bits - 1))
        rank = self.fmt.max_rank + 1
        scaled = rank << self.excess if self.excess >= 0 else rank >> -self.excess
        return scaled + self._code_of_power(-self.fmt.bias)

    def _position(self, magnitude: Lanes) -> Lanes:
        """Returns the magnitude's rank in the destination, with `point` fraction bits."""
        source, fmt = self.source, self.fmt
        least_bits = fmt.descriptor.fraction_bits_min if isinstance(fmt, BinaryFormat) else 0
        cut = max(source.fraction_bits + 2 - self.point, 0)
        if cut:
            below = (1 << cut) - 1
            magnitude = (magnitude | (magnitude & below) + below) >> cut
        fraction_bits = source.fraction_bits - cut

        # Each binade below the destination's lowest halves the slope, until all is under one half.
        lowest = fmt.min_exponent - source.min_exponent
        binade = (magnitude >> fraction_bits).minus_or_zero(1).min(lowest)
        depth = least_bits + 2
        shift = self.point - fraction_bits - 2
        height = (
            binade.minus_or_zero(lowest - depth) if lowest >= depth else binade + (depth - lowest)
        )
        position = magnitude - (binade << fraction_bits)
        if self.bits == 16 and shift + depth < 8:  # few CPUs shift such lanes by different counts
            powers = tuple(1 << (shift + step) for step in range(depth + 1))
            position *= height.look_up(powers, in_range=True)
        else:
            position <<= height + shift
        if not isinstance(fmt, BinaryFormat):
            for tier, exponents in enumerate(_HIF8_TIERS):
                low, high = (self._code_of_power(exponent) >> cut for exponent in exponents)
                position += magnitude.min(high).minus_or_zero(low) << (shift + depth + tier)
        return position

    def _tiny(self, magnitude: Lanes, rank: Lanes, negative: Mask) -> Mask:
        if not isinstance(self.fmt, BinaryFormat):
            return rank < self.fmt.normal_rank
        # With no limit on the exponent, the code just below the smallest normal would be odd.
        dropped = (1 << (self.excess - self.same_range)) - 1
        bias = rounding_bias(dropped, magnitude.like(1), negative, self.mode)
        return magnitude < self._code_of_power(self.fmt.min_exponent) - bias


# One format may be the upper half of the other, as BF16 is of FP32. Rounding then keeps the upper
# half and loses the lower, so no lane needs to be wider than a half.


def _upper_half_kernel(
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


def _signalling(magnitude: Lanes, fmt: BinaryFormat) -> Signal:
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
    return codes.resize(2 * source.bits) << source.bits, [_signalling(magnitude, source)]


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
