"""The kernels that quantize MX and HiF4 blocks."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

from tilecast.control import PTO, Rounding, SpecialRounding
from tilecast.engine import Kernel, Lanes, Port, Series, Signal, Steps, fold, where
from tilecast.formats import BinaryFormat, FloatFormat
from tilecast.formats.blocks import MICRO_SPANS, BlockFormat, Family
from tilecast.formats.catalog import BF16, E8M0, FP16, FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.blocks import hif4
from tilecast.kernels.blocks.common import (
    Block,
    Quantized,
    constant,
    finite,
    is_special,
    mode_of,
    mode_ports,
    nan_blocks_where,
    pack_element,
)
from tilecast.kernels.convert import port
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW, unpack
from tilecast.kernels.core.unrounded import product
from tilecast.kernels.narrowing import narrowing_kernel
from tilecast.plans.blocks import BlockConversion, MxDialect, ScaleRule
from tilecast.plans.conversion import Conversion


def spans_of(fmt: BlockFormat, block_size: int) -> tuple[int, ...]:
    """How many elements share each level of scale."""
    return (block_size, *MICRO_SPANS.values()) if fmt.family is Family.HIF4 else (block_size,)


@lru_cache(maxsize=CACHED_KERNELS)
def block_kernel(request: BlockConversion, fused: bool) -> Kernel:
    """Returns the kernel that quantizes blocks.

    If `fused`, it finds each group's largest magnitude itself, and writes one scale for each group.
    Otherwise it takes those magnitudes after the codes, and writes a scale for each element.
    """
    spans = spans_of(request.format, request.block_size)
    inputs = [port(request.source)] * (1 if fused else 1 + len(spans))
    outputs = [Port(8), *(Port(8, span if fused else 1) for span in spans)]
    body = partial(_quantize_lanes, request=request, given=len(inputs) - 1)
    return Kernel(body, [*inputs, *mode_ports(request)], outputs, _lane_bits(request))


@lru_cache(maxsize=CACHED_KERNELS)
def maxima_kernel(source: BinaryFormat, size: int) -> Kernel:
    def body(codes: Lanes) -> tuple[Lanes, Lanes]:
        return _largest(codes, source, size), codes.like(0)

    return Kernel(body, [port(source)], [port(source, size)], source.bits)


@lru_cache(maxsize=CACHED_KERNELS)
def column_maxima_kernel(source: BinaryFormat) -> Kernel:
    """Finds the maxima of blocks that lie side by side. A lane takes a block and a start."""

    def body(block: Series, start: Lanes) -> tuple[Lanes, ...]:
        (top,) = fold(lambda top, x: (top.max(_largest(x, source, 1)),), (start,), block)
        return top, start.like(0)

    return Kernel(body, [Steps(source.bits), port(source)], [port(source)], source.bits, unroll=4)


def _largest(codes: Lanes, source: BinaryFormat, size: int) -> Lanes:
    """Returns each group's largest magnitude.

    Magnitudes order as their codes do, with infinity and then NaN on top.
    """
    return (codes & ((1 << source.sign_bit) - 1)).group_max(size)


def _quantize_lanes(
    codes: Lanes, *operands: Lanes, request: BlockConversion, given: int
) -> tuple[Lanes, ...]:
    bits = _lane_bits(request)
    largest = operands[:given] or (_largest(codes, request.source, request.block_size),)
    mode = mode_of(request, operands[given:], bits)
    block = Block(codes.resize(bits), tuple(x.resize(bits) for x in largest), mode)
    steps = hif4.quantize if request.format.family is Family.HIF4 else _quantize_mx
    elements, scales, flags = steps(block, request)
    return (elements, *scales, flags)


def _lane_bits(request: BlockConversion) -> int:
    narrow = (
        request.format.family is Family.MX
        and request.scale_rule is not ScaleRule.ASCEND
        and request.rounding is not SpecialRounding.STOCHASTIC
    )
    return max(request.source.bits, 16 if narrow else 32)


# MX: each block is divided by a power of two.


_FRACTION_MASK = (1 << FP32.fraction_bits) - 1


def _quantize_mx(block: Block, request: BlockConversion) -> Quantized:
    source, fmt, (largest,) = request.source, request.format, block.largest
    scale = _mx_scale(largest, request).min(E8M0.max_code)
    if request.device is MxDialect.PTO:
        return _quantize_as_pto(block, scale, request)
    result = _mx_elements(block, scale, request)
    if request.device is MxDialect.ASCEND and not _scales_by_reciprocal(request):
        # These algorithms turn the scale code 0 into the multiplier 0.
        sign = block.codes >> source.sign_bit << fmt.element.descriptor.sign_bit
        flushed = where(block.codes & ((1 << source.sign_bit) - 1) != 0, UNDERFLOW, 0)
        elements = where(scale == 0, sign, result.elements)
        result = Quantized(elements, (scale,), where(scale == 0, flushed, result.flags))
    return nan_blocks_where(is_special(largest, source), result, E8M0.canonical_nan)


def _mx_elements(block: Block, scale: Lanes, request: BlockConversion) -> Quantized:
    bias = E8M0.bias - request.format.element_exponent
    scaled = finite(block.codes, request.source).scaled(bias - scale, bias - E8M0.max_code, bias)
    elements, flags = pack_element(scaled, request.format.element, block.mode)
    if request.device is MxDialect.ASCEND and block.mode is Rounding.RTM and request.source != FP16:
        # The product may underflow to -0 in its register, and then no longer rounds down.
        held = finite(pack_float(scaled, request.source, Rounding.RNE)[0], request.source)
        elements, _ = pack_element(held, request.format.element, block.mode)
    return Quantized(elements, (scale,), flags)


def _quantize_as_pto(block: Block, scale: Lanes, request: BlockConversion) -> Quantized:
    """PTO treats an infinity as a very large number. Only a NaN makes a block's scale NaN."""
    source, element, (largest,) = request.source, request.format.element, block.largest
    assert isinstance(element, FloatFormat)
    scale_of_infinity = (
        E8M0.max_code if _scales_by_reciprocal(request) else 255 - element.max_exponent
    )
    scale = where(is_special(largest, source), scale_of_infinity, scale)
    elements, _, flags = _mx_elements(block, scale, request)
    number = unpack(block.codes, source, block.codes.bits)
    clamped = where(number.negative, elements.like(element.min_code), element.max_code)
    elements = where(number.infinite, clamped, elements)
    result = Quantized(elements, (scale,), where(number.infinite, OVERFLOW, flags))
    nan_element = element.canonical_nan or element.max_code
    return nan_blocks_where(largest > source.max_code + 1, result, E8M0.canonical_nan, nan_element)


def _scales_by_reciprocal(request: BlockConversion) -> bool:
    return request.scale_rule is ScaleRule.ASCEND


def _mx_scale(largest: Lanes, request: BlockConversion) -> Lanes:
    if _scales_by_reciprocal(request):
        return _scale_by_reciprocal(largest, request)
    if request.target_max is not None:
        return _scale_from_bf16(largest, request)
    number = finite(largest, request.source).normalized()
    exponent, keeps = number.exponent, last_significand_kept(request, number.precision)
    if (keeps + 1) >> number.precision == 0:
        exponent = where(number.significand > keeps, exponent + 1, exponent)
    _, top_exponent = _top_of_range(request.format)
    return where(largest == 0, 0, (exponent + (E8M0.bias - top_exponent)).max(0))


def last_significand_kept(request: BlockConversion, precision: int) -> int:
    """The largest significand of a block's maximum that does not yet take the next scale."""
    one = 1 << (precision - 1)
    match request.scale_rule:
        case ScaleRule.CEIL:
            return one
        case ScaleRule.RCEIL:
            return int(_top_of_range(request.format)[0] * one)
        case ScaleRule.EVEN:
            return math.ceil((2 - _last_place(request.format) / 2) * one) - 1
        case ScaleRule.COMPRESSED_TENSORS:
            return one * 7 // 4 - 1
    return 2 * one - 1


def _top_of_range(fmt: BlockFormat) -> tuple[Fraction, int]:
    """The significand and the exponent of the largest element."""
    largest = fmt.element.value(fmt.element.max_code)
    exponent = int(largest).bit_length() - 1
    return largest / (1 << exponent), exponent + fmt.element_exponent


def _last_place(fmt: BlockFormat) -> Fraction:
    """The step between significands in the top binade."""
    element = fmt.element
    return Fraction(2) ** (1 - element.precision if isinstance(element, FloatFormat) else -6)


def _scale_by_reciprocal(largest: Lanes, request: BlockConversion) -> Lanes:
    """Rounds up the FP32 product with the FP32 reciprocal of the largest element."""
    limit, top_exponent = _top_of_range(request.format)
    target = limit * (1 << top_exponent)
    if request.target_max is not None:
        target = FP32.value(request.target_max)
    number = finite(largest, request.source)
    if request.low_bound:
        number = finite(pack_float(number, FP32, Rounding.RNE)[0].max(request.low_bound), FP32)
    ratio, _ = pack_float(product(number, constant(1 / target, 24, largest)), FP32, Rounding.RNE)
    scale = (ratio + _FRACTION_MASK) >> FP32.fraction_bits
    # Algorithm 2 never rounds a subnormal up; the others do so above 2**-127.
    stays_lowest = _FRACTION_MASK if request.target_max is not None else (_FRACTION_MASK + 1) // 2
    return where((ratio <= stays_lowest) | (largest == 0), 0, scale)


def _scale_from_bf16(largest: Lanes, request: BlockConversion) -> Lanes:
    """DynamicMxQuant's algorithm 2, which adds to the bits of a BF16 so that they may carry."""
    assert request.target_max is not None
    number = replace(finite(largest, request.source), negative=largest.never)
    mode = Rounding.RTZ if request.source == FP32 else Rounding.RNE
    half = pack_float(number, BF16, mode)[0]
    addend = 0x1F if FP32.value(request.target_max) == 7 else 0x3F
    return where(half >> 7 < 2, 0, ((half + addend) >> 7) - 2)


# A quicker route for the usual MX blocks: finite, not tiny, and of FP32 or BF16.
#
# Dividing such a block by its scale is one subtraction from each code, and what remains is a cast.


UNUSUAL = 0x80  # raised as a flag when some block needs the general kernel after all

_SIGN = 1 << BF16.sign_bit
# The exponent field that a block's top binade moves to. What would then be subnormal is so far
# below any element that it only counts as more than zero.
_TOP = 40


class MxNarrowing(NamedTuple):
    fused: Kernel  # with the ports of the fused `block_kernel`
    scales: Kernel  # from a block's largest magnitude to its scale, and what to subtract
    elements: Kernel  # from the codes and what to subtract, to the elements


@lru_cache(maxsize=CACHED_KERNELS)
def mx_narrowing(request: BlockConversion) -> MxNarrowing | None:
    """Returns the kernels of this route, or None if it cannot serve the request."""
    element, size = request.format.element, request.block_size
    if not (
        request.format.family is Family.MX
        and request.source in (FP32, BF16)
        and request.device is None
        and request.scale_rule is not ScaleRule.ASCEND
        and isinstance(request.rounding, Rounding)
        and isinstance(element, BinaryFormat)
    ):
        return None
    moved = replace(BF16, name="scaled", bias=_TOP - element.max_exponent)
    cast = narrowing_kernel(Conversion(moved, element, request.rounding, True, PTO))
    if cast is None:
        return None
    carry = (1 << BF16.precision) - 1 - last_significand_kept(request, BF16.precision)

    def scale(largest: Lanes) -> tuple[Lanes, Lanes, list[Signal]]:
        top = (largest + carry) >> BF16.fraction_bits
        tiny = Signal.between(UNUSUAL, largest, 1, (_TOP << BF16.fraction_bits) - 1)
        huge = Signal(UNUSUAL, top, BF16.max_code >> BF16.fraction_bits)
        lowering = top.minus_or_zero(_TOP) << BF16.fraction_bits
        return top.minus_or_zero(element.max_exponent), lowering, [tiny, huge]

    def divide(codes: Lanes, lowering: Lanes) -> tuple[Lanes, list[Signal]]:
        magnitude = codes & (_SIGN - 1)
        elements, signals = cast.body((magnitude - lowering).max(magnitude.min(1)) | codes & _SIGN)
        assert isinstance(elements, Lanes) and isinstance(signals, list)
        return elements, signals

    def fused(whole: Lanes) -> tuple[Lanes, Lanes, list[Signal]]:
        codes = _as_bf16(whole)
        scales, lowering, unusual = scale((codes & (_SIGN - 1)).group_max(size))
        elements, signals = divide(codes, lowering)
        return elements, scales, signals + unusual

    source = port(request.source)
    return MxNarrowing(
        Kernel(fused, [source], [Port(8), Port(8, size)], 16),
        Kernel(lambda largest: scale(_as_bf16(largest)), [source], [Port(8), Port(16)], 16),
        Kernel(lambda x, by: divide(_as_bf16(x), by), [source, Port(16)], [Port(8)], 16),
    )


def _as_bf16(codes: Lanes) -> Lanes:
    """With FP32's lower half as a sticky bit, twice as many lanes fit a register."""
    if codes.bits == 16:
        return codes
    return (codes >> 16).resize(16) | codes.resize(16).unsigned_min(1)
