"""The kernels of affine quantization. Their inputs are elements, multipliers and zero points."""

from functools import lru_cache

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats import FloatFormat, Format, IntegerFormat
from tilecast.formats.catalog import FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.number import OVERFLOW, Number, shift_sticky
from tilecast.kernels.products import multiply, multiply_sticky, pack_product
from tilecast.kernels.rounding import round_off
from tilecast.kernels.unpack import from_magnitude, unpack, unpack_integer


@lru_cache(maxsize=CACHED_KERNELS)
def quantize_kernel(source: Format, fmt: IntegerFormat, mode: Rounding, saturate: bool) -> Kernel:
    bits = 32 if _fits_fp32(source) else 64

    def body(codes: Lanes, multiplier: Lanes, zero_point: Lanes) -> tuple[Lanes, Lanes]:
        x = unpack(codes, source, bits)
        if source != FP32:
            x = x.normalized().with_precision(FP32.precision if bits == 32 else 64)
        product = _product_in_quarters(x, unpack(multiplier, FP32, bits))
        total = where(x.negative, -product, product) + (unpack_integer(zero_point, fmt, bits) << 2)
        whole = _round_quarters(total, mode)
        if saturate:
            whole = whole.clamp(fmt.min, fmt.max)
        flags = where(product & 3 == 0, 0, whole.like(Flags.NX))

        end = where(x.negative, whole.like(fmt.min), fmt.max)
        whole, flags = where(x.infinite, end, whole), where(x.infinite, OVERFLOW, flags)
        return where(x.nan, 0, whole), where(x.nan, Flags.NV, flags)

    return Kernel(body, [port(source), Port(32), Port(8)], [Port(8)], bits)


@lru_cache(maxsize=CACHED_KERNELS)
def dequantize_kernel(source: IntegerFormat, mode: Rounding) -> Kernel:
    def body(codes: Lanes, multiplier: Lanes, zero_point: Lanes) -> tuple[Lanes, Lanes]:
        steps = unpack_integer(codes, source, 32) - unpack_integer(zero_point, source, 32)
        number = from_magnitude(abs(steps), steps < 0, source.bits)
        return pack_product(multiply(number, unpack(multiplier, FP32, 32)), FP32, mode, False)

    return Kernel(body, [Port(8), Port(32), Port(8)], [Port(32)])


def _fits_fp32(fmt: Format) -> bool:
    if isinstance(fmt, FloatFormat):
        return fmt.precision <= FP32.precision and fmt.max_exponent <= FP32.max_exponent
    return fmt.is_integer and fmt.bits <= FP32.precision


def _product_in_quarters(x: Number, multiplier: Number) -> Lanes:
    """4 * |x| * multiplier, with a sticky lowest bit: all that rounding the sum can depend on.

    Where the fraction would fall among the bits that the lanes have no room for, the product is
    far outside any 8-bit range. A stand-in with the same low bits then takes its place. Subnormal
    FP32 factors need no normalizing, since they never get that far.
    """
    a, b = x.significand, multiplier.significand
    width = a.bits - 2  # leaves room for the sign and the zero point
    cut = x.precision + multiplier.precision - width
    shift = (width - 4) - (x.exponent + multiplier.exponent)
    huge = (shift < 0) & (a != 0) if x.is_normalized else shift < 0
    stand_in = (a * b << -shift) & ((1 << width) - 1) | 1 << (width - 1)
    kept = where(huge, stand_in, multiply_sticky(a, b, cut))
    return shift_sticky(kept, where(huge, cut, shift))


def _round_quarters(total: Lanes, mode: Rounding) -> Lanes:
    if mode in (Rounding.RTZ, Rounding.RNA):
        negative = total < 0
        magnitude = round_off(*abs(total).shift_out(2), negative, mode)
        return where(negative, -magnitude, magnitude)
    # The other modes do not care where zero is, so the floor can stand for a magnitude.
    return round_off(total.shift_right_signed(2), total << (total.bits - 2), total.never, mode)
