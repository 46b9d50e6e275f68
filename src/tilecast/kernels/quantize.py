"""The kernels of affine quantization. Their inputs are elements, multipliers and zero points.

A product is counted in quarters, the lowest bit sticky: that is all that rounding its sum with a
whole number can depend on. It then fits 16 bits, and twice as many lanes fit a register.
"""

from dataclasses import replace
from functools import lru_cache, partial

from tilecast.control import Flags, Rounding
from tilecast.engine import FloatRoute, Kernel, Lanes, Port, fast_path, floats, where
from tilecast.formats import FloatFormat, Format
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import OVERFLOW, Number, shift_sticky, unpack, unpack_integer
from tilecast.kernels.core.rounding import shift_and_round
from tilecast.kernels.float_routes import CPU_MODES
from tilecast.kernels.postprocess import pack_product
from tilecast.plans.conversion import Quantization

_FAR = 1 << 13  # in quarters: beyond the reach of any zero point
_NEAR_EXPONENT = 10  # up to this sum of exponents, a product stays below twice `_FAR`
_UNITS = 0x4B400000  # the FP32 code of 1.5 * 2**23: the floats around it are the whole numbers
_ONLY_INEXACT = (0, 0, 0, 0, Flags.NX)


@lru_cache(maxsize=CACHED_KERNELS)
def quantize_kernel(plan: Quantization) -> Kernel:
    source, fmt, mode, saturate = plan.source, plan.quantized, plan.rounding, plan.saturate
    bits = 32 if _fits_fp32(source) else 64

    def body(codes: Lanes, multiplier: Lanes, zero_point: Lanes) -> tuple[Lanes, ...]:
        x, k = unpack(codes, source, bits), unpack(multiplier, FP32, bits)
        if source == FP32:  # one comparison, as infinities and NaNs have the largest exponent
            near = x.exponent <= (_NEAR_EXPONENT - k.exponent).min(FP32.max_exponent)
        else:
            x = x.normalized().with_precision(FP32.precision if bits == 32 else 64)
            near = (x.exponent + k.exponent <= _NEAR_EXPONENT) & ~(x.infinite | x.nan)

        def add_and_round(quarters: Lanes) -> tuple[Lanes, Lanes]:
            quarters = quarters.clamp(-0x8000, 0x7FFF).resize(16)  # one saturating CPU instruction
            zero = unpack_integer(zero_point, fmt, 16) << 2
            whole = _round_quarters(where(x.negative, -quarters, quarters) + zero, mode)
            flags = where(quarters & 3 == 0, 0, Flags.NX)
            return (whole.clamp(fmt.min, fmt.max) if saturate else whole).resize(8), flags

        def general() -> tuple[Lanes, Lanes]:
            whole, flags = add_and_round(_any_quarters(x, k))
            end = where(x.negative, whole.like(fmt.min), fmt.max)
            whole, flags = where(x.infinite, end, whole), where(x.infinite, OVERFLOW, flags)
            return where(x.nan, 0, whole), where(x.nan, Flags.NV, flags)

        return fast_path(near, lambda: add_and_round(_quarters(x, k)), general)

    def on_cpu(codes: Lanes, multiplier: Lanes, zero_point: Lanes) -> tuple[Lanes, ...]:
        """With `_UNITS` added to the zero point, the one rounding of an fma is the one we want."""
        x = codes.resize(32) << 16 if source == BF16 else floats.resize(codes, 32)
        # Below this exponent field x is finite, and the product below 2**21.
        field = (2 * FP32.bias + 20 - (multiplier >> FP32.fraction_bits)).min(255)

        def fused() -> tuple[Lanes, Lanes]:
            zero = unpack_integer(zero_point, fmt, 32) + _UNITS
            whole = floats.fma(x, multiplier, zero) - _UNITS
            whole = (whole.clamp(fmt.min, fmt.max) if saturate else whole).resize(8)
            return whole, whole.like(0)

        def general() -> tuple[Lanes, ...]:
            return tuple(lanes.resize(8) for lanes in body(codes, multiplier, zero_point))

        return fast_path(x & 0x7FFFFFFF < field << FP32.fraction_bits, fused, general)

    # With `_UNITS` added every sum is positive, so toward zero would round a negative one down.
    served = source in (FP32, FP16, BF16) and mode in CPU_MODES and mode is not Rounding.RTZ
    route = FloatRoute(on_cpu, mode.value, _ONLY_INEXACT) if served else None
    return Kernel(body, [port(source), Port(32), Port(8)], [Port(8)], bits, float_route=route)


@lru_cache(maxsize=CACHED_KERNELS)
def dequantize_kernel(plan: Quantization) -> Kernel:
    source, mode = plan.quantized, plan.rounding
    # With a normal multiplier up to this exponent, no result is subnormal or overflows.
    highest = FP32.max_exponent - source.bits - 1
    largest_code = ((highest + FP32.bias + 1) << FP32.fraction_bits) - 1

    def body(*operands: Lanes, on_cpu: bool = False) -> tuple[Lanes, ...]:
        codes, multiplier, zero_point = operands
        steps = unpack_integer(codes, source, 32) - unpack_integer(zero_point, source, 32)
        k = unpack(multiplier, FP32, 32)

        def moderate() -> tuple[Lanes, Lanes]:
            if on_cpu:
                return floats.multiply(floats.from_integer(steps), multiplier), steps.like(0)
            normal = replace(k, max_exponent=highest, is_normalized=True)
            return pack_float(_times(steps, normal), FP32, mode)

        return fast_path(
            multiplier.clamp(FP32.normal_rank, largest_code) == multiplier,
            moderate,
            lambda: pack_product(_times(steps, k.normalized()), FP32, mode, saturate=False),
        )

    route = FloatRoute(partial(body, on_cpu=True), mode.value, _ONLY_INEXACT)
    ports = [Port(8), Port(32), Port(8)]
    return Kernel(body, ports, [Port(32)], float_route=route if mode in CPU_MODES else None)


def _times(steps: Lanes, k: Number) -> Number:
    """Multiplies exactly: 8 bits times the 24 of a normalized multiplier just fill the lanes."""
    whole, never = abs(steps) * k.significand, steps.never
    spare = (k.precision - (whole >> 8).bit_length(k.precision)).unsigned_min(8)
    return replace(
        k,
        negative=steps < 0,
        significand=whole << spare,
        exponent=k.exponent + 8 - spare,
        infinite=never,
        nan=never,
        precision=32,
        max_exponent=k.max_exponent + 8,
    )


def _fits_fp32(fmt: Format) -> bool:
    if isinstance(fmt, FloatFormat) and fmt.bits <= FP32.bits:
        return fmt.precision <= FP32.precision and fmt.max_exponent <= FP32.max_exponent
    return fmt.is_integer and fmt.bits <= FP32.precision


def _point(x: Number, k: Number) -> Lanes:
    """Returns how many bits of `_high_product` lie below one quarter.

    It is negative if bits are missing.
    """
    return (x.precision - 4 - k.exponent) - x.exponent


def _high_product(x: Number, k: Number) -> Lanes:
    """The significands' product without its low `k.precision` bits."""
    a, b, cut = x.significand, k.significand, k.precision
    if a.bits == 32:  # in this form CPUs give the upper half directly
        return (a.resize(64) * (b << (32 - cut)).resize(64) >> 32).resize(32)
    return (a >> cut) * b + ((a & ((1 << cut) - 1)) * b >> cut)


def _quarters(x: Number, k: Number) -> Lanes:
    """Returns the product in quarters. It is right only where `_point` is not negative."""
    low = x.significand * (k.significand << (x.significand.bits - k.precision))
    shift = _point(x, k).unsigned_min(x.precision)
    return shift_sticky(_high_product(x, k) | low.unsigned_min(1), shift)


def _any_quarters(x: Number, k: Number) -> Lanes:
    """As `_quarters`, for any product.

    From `_FAR` up it returns a smaller number with the same low bits, which clamps and wraps in the
    same way.

    Subnormal FP32 factors need no normalizing: their products never have so low a point.
    """
    point, low = _point(x, k), x.significand * k.significand
    huge, low_point = (point < 0) & (x.significand != 0), point + k.precision
    straddling = _high_product(x, k) << -point | shift_sticky(low, low_point)
    quarters = where(huge, where(low_point < 0, low << -low_point, straddling), _quarters(x, k))
    return where(huge | quarters.above(_FAR - 1), quarters & (_FAR - 1) | _FAR, quarters)


def _round_quarters(total: Lanes, mode: Rounding) -> Lanes:
    if mode in (Rounding.RTZ, Rounding.RNA):
        negative = total < 0
        magnitude = shift_and_round(abs(total), 2, negative, mode)
        return where(negative, -magnitude, magnitude)
    # The other modes do not care where zero is, so an even offset makes every sum positive.
    return shift_and_round(total + 4 * _FAR, 2, total.never, mode) - _FAR
