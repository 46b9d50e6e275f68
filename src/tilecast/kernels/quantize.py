"""The kernels of affine quantization. Their inputs are elements, multipliers and zero points."""

from functools import lru_cache

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats import FloatFormat, Format, IntegerFormat
from tilecast.formats.catalog import FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.arithmetic import product
from tilecast.kernels.convert import port
from tilecast.kernels.number import OVERFLOW, Number
from tilecast.kernels.products import pack_product
from tilecast.kernels.rounding import round_off
from tilecast.kernels.unpack import from_magnitude, unpack, unpack_integer

_FAR = 1 << 11  # in halves: beyond the reach of any zero point


@lru_cache(maxsize=CACHED_KERNELS)
def quantize_kernel(source: Format, fmt: IntegerFormat, mode: Rounding, saturate: bool) -> Kernel:
    bits = 32 if _fits_fp32(source) else 64

    def body(codes: Lanes, multiplier: Lanes, zero_point: Lanes) -> tuple[Lanes, Lanes]:
        x = unpack(codes, source, bits)
        if source != FP32:
            x = x.normalized().with_precision(FP32.precision if bits == 32 else 64)
        k = unpack(multiplier, FP32, bits)
        # From here on 16 bits will do, and twice as many lanes fit a register.
        halves, fraction = _count_halves(x, k, saturate).resize(16), _classify_fraction(x, k)
        quarters = halves + halves - where(fraction > 0, -1, 0)  # the lowest bit is sticky
        total = where(x.negative, -quarters, quarters) + (unpack_integer(zero_point, fmt, 16) << 2)
        whole = _round_quarters(total, mode)
        if saturate:
            whole = whole.clamp(fmt.min, fmt.max)
        flags = where(fraction == 0, 0, Flags.NX)

        end = where(x.negative, whole.like(fmt.min), fmt.max)
        whole, flags = where(x.infinite, end, whole), where(x.infinite, OVERFLOW, flags)
        return where(x.nan, 0, whole), where(x.nan, Flags.NV, flags)

    return Kernel(body, [port(source), Port(32), Port(8)], [Port(8)], bits)


@lru_cache(maxsize=CACHED_KERNELS)
def dequantize_kernel(source: IntegerFormat, mode: Rounding) -> Kernel:
    def body(codes: Lanes, multiplier: Lanes, zero_point: Lanes) -> tuple[Lanes, Lanes]:
        steps = unpack_integer(codes, source, 32) - unpack_integer(zero_point, source, 32)
        number = from_magnitude(abs(steps), steps < 0, source.bits)
        return pack_product(product(number, unpack(multiplier, FP32, 32)), FP32, mode, False)

    return Kernel(body, [Port(8), Port(32), Port(8)], [Port(32)])


def _fits_fp32(fmt: Format) -> bool:
    if isinstance(fmt, FloatFormat):
        return fmt.precision <= FP32.precision and fmt.max_exponent <= FP32.max_exponent
    return fmt.is_integer and fmt.bits <= FP32.precision


def _count_halves(x: Number, k: Number, saturate: bool) -> Lanes:
    """floor(2 * |x| * k). Past `_FAR` it stays there, and keeps its low bits only to wrap.

    Subnormal FP32 factors need no normalizing: their products are never so large that the point
    falls below `high`.
    """
    a, b = x.significand, k.significand
    high = _multiply_high(a, b, k.precision)
    shift = (x.precision - 3 - k.exponent) - x.exponent
    halves = (high >> shift.clamp(0, x.precision)).unsigned_min(_FAR)
    if saturate:
        return halves
    low, point = a * b, shift + k.precision
    wrapped = where(shift < 0, low >> point | low << -point, high >> shift)
    return halves | wrapped & (_FAR - 1)


def _multiply_high(a: Lanes, b: Lanes, cut: int) -> Lanes:
    """`a * b >> cut` without overflow on the way. `b` must be below 2**cut."""
    if a.bits == 32:  # in this form it is one instruction on most CPUs
        return (a.resize(64) * (b << (32 - cut)).resize(64) >> 32).resize(32)
    return (a >> cut) * b + ((a & ((1 << cut) - 1)) * b >> cut)


def _classify_fraction(x: Number, k: Number) -> Lanes:
    """In 16-bit lanes: 0 if x * k is whole, negative if it ends in one half, else positive.

    An odd factor does not change where a number's last bit lies, so x alone can tell, once it is
    shifted by the power of two in k.
    """
    a, b, bits = x.significand, k.significand, x.significand.bits
    power = k.exponent - k.precision + (b & -b).bit_length(k.precision)
    count = x.exponent + (power + 2)
    if x.precision < bits:
        fraction = a << (bits - 1 - x.precision) << count.clamp(0, x.precision + 1)
    else:
        fraction = where(count > 0, a << count - 1, a.unsigned_min(1))
    return abs(fraction).clamp(-0x8000, 0x7FFF).resize(16)  # only one half has no absolute value


def _round_quarters(total: Lanes, mode: Rounding) -> Lanes:
    if mode in (Rounding.RTZ, Rounding.RNA):
        negative = total < 0
        magnitude = round_off(*abs(total).shift_out(2), negative, mode)
        return where(negative, -magnitude, magnitude)
    # The other modes do not care where zero is, so the floor can stand for a magnitude.
    return round_off(total.shift_right_signed(2), total << (total.bits - 2), total.never, mode)
