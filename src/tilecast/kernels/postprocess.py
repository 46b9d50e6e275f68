"""The kernels of matrix post-processing. Parameters arrive as fields, not as whole words.

Source: PTO v0.58.3, asl/arch/profile/matrix-postprocess.asl and matrix-quantization.asl.
"""

from dataclasses import replace
from functools import lru_cache

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats import FloatFormat, Format, IntegerFormat, catalog
from tilecast.formats.catalog import S16, TF32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.floats import beyond_rank, encode, round_float
from tilecast.kernels.core.integers import pack_integer
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW, Number, unpack, unpack_integer
from tilecast.kernels.core.unrounded import product

_NARROW_PRECISION = 28  # enough for every destination but a 32-bit integer


@lru_cache(maxsize=CACHED_KERNELS)
def scaling_kernel(
    source: Format, fmt: Format, offset_bits: int, mode: Rounding, saturate: bool
) -> Kernel:
    """Takes accumulators, the FP19 multipliers of positive and of negative ones, and offsets."""

    def body(codes: Lanes, scale: Lanes, slope: Lanes, offset: Lanes) -> tuple[Lanes, Lanes]:
        x = unpack(codes, source, 32)
        fp19 = where(x.negative, slope, scale)
        # A zero multiplier gives +0, even for -infinity.
        x = replace(x, negative=x.negative & (fp19 != 0), infinite=x.infinite & (fp19 != 0))
        multiplier = unpack(fp19 << TF32.low_zero_bits, TF32, 32)
        multiplier = replace(multiplier, is_normalized=True)  # a legal one is never subnormal
        if source.is_integer:
            number = _integer_product(x, multiplier)
            if fmt != source:
                number = number.with_precision(_NARROW_PRECISION).resized(32)
        else:
            number = product(x, multiplier)

        if isinstance(fmt, FloatFormat):
            return pack_product(number, fmt, mode, saturate)
        assert isinstance(fmt, IntegerFormat)
        if not offset_bits:
            return pack_integer(number, fmt, mode, saturate)
        return _add_offset(number, offset, offset_bits, fmt, mode, saturate)

    return Kernel(body, [Port(32)] * 4, [port(fmt)])


def _integer_product(x: Number, multiplier: Number) -> Number:
    """Exact, in 64-bit lanes."""
    x, multiplier = x.resized(64), multiplier.resized(64)
    precision = x.precision + multiplier.precision
    significand = x.significand * multiplier.significand
    carry = significand >> (precision - 1)
    return replace(
        x,
        significand=significand << (carry ^ 1),
        exponent=x.exponent + multiplier.exponent + carry,
        precision=precision,
        min_exponent=x.min_exponent + multiplier.min_exponent,
        max_exponent=x.max_exponent + multiplier.max_exponent + 1,
    )


def _add_offset(
    number: Number, offset: Lanes, bits: int, fmt: IntegerFormat, mode: Rounding, saturate: bool
) -> tuple[Lanes, Lanes]:
    intermediate = IntegerFormat(f"S{bits}", None, bits, signed=True)
    codes, flags = pack_integer(number, intermediate, mode, saturate=True)
    total = unpack_integer(codes, intermediate, 32) + offset
    clamped = total.clamp(fmt.min, fmt.max)
    flags = where(total != clamped, OVERFLOW, flags)
    if saturate:
        end = where(number.negative, total.like(fmt.min), fmt.max)
        total, flags = where(number.infinite, end, clamped), where(number.infinite, OVERFLOW, flags)
    invalid = number.nan if saturate else number.nan | number.infinite
    total = where(invalid, 0 if saturate else fmt.min, total)
    return total & ((1 << fmt.bits) - 1), where(invalid, Flags.NV, flags)


def _shift(codes: Lanes, count: Lanes) -> tuple[Lanes, Lanes]:
    shifted = codes.shift_right_signed(count)
    clamped = shifted.clamp(S16.min, S16.max)
    return clamped, where(shifted != clamped, OVERFLOW, 0)


SHIFT_KERNEL = Kernel(_shift, [Port(32), Port(32)], [Port(16)])
COPY_KERNEL = Kernel(lambda codes: (codes, codes.like(0)), [Port(32)], [Port(32)])


# How PTO's specification rounds an exact product to a float. It differs from a conversion.
#
# Source: PTO v0.58.3, asl/arch/profile/matrix-quantization.asl and reference-quantization.asl.


def pack_product(
    number: Number, fmt: FloatFormat, mode: Rounding, saturate: bool
) -> tuple[Lanes, Lanes]:
    """Returns the codes and the flags.

    Unlike in a conversion, every mode overflows to infinity, and tininess is tested before
    rounding. For the 8-bit types overflow is tested before rounding too, and a value that rounds
    to zero is always +0.
    """
    rounded = round_float(number, fmt, mode)
    rank, negative = rounded.rank, number.negative
    overflow = rank.above(fmt.max_rank)
    if fmt in (catalog.E4M3, catalog.HIF8):
        overflow |= (rounded.truncated == fmt.max_rank) & rounded.inexact
        negative &= ~((rank == 0) & rounded.inexact)

    tiny = rank.like(fmt.normal_rank).above(rounded.truncated)
    flags = where(rounded.inexact, where(tiny, rank.like(UNDERFLOW), Flags.NX), 0)
    flags = where(overflow, OVERFLOW, flags)
    stays_infinite = fmt.descriptor.has_infinity and not saturate
    flags = where(number.infinite, 0 if stays_infinite else OVERFLOW, flags)
    flags = where(number.nan, where(number.signaling, rank.like(Flags.NV), 0), flags)

    rank = where(overflow | number.infinite, fmt.max_rank if saturate else beyond_rank(fmt), rank)
    nan = 0 if saturate else fmt.canonical_nan or 0
    return where(number.nan, nan, encode(rank, negative, fmt)), flags
