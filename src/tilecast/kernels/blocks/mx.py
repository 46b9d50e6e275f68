"""MX: each block is divided by a power of two."""

import math
from dataclasses import replace
from fractions import Fraction

from tilecast.control import Rounding
from tilecast.engine import Lanes, where
from tilecast.formats import FloatFormat
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, E8M0, FP16, FP32
from tilecast.kernels.blocks.common import (
    Block,
    Quantized,
    constant,
    finite,
    is_special,
    pack_element,
    nan_blocks_where,
)
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW
from tilecast.kernels.core.unpack import unpack
from tilecast.kernels.core.unrounded import product
from tilecast.plans.blocks import BlockConversion, MxDialect, ScaleRule

_FRACTION_MASK = (1 << FP32.fraction_bits) - 1


def quantize_mx(block: Block, request: BlockConversion) -> Quantized:
    source, fmt, (largest,) = request.source, request.format, block.largest
    scale = _scale(largest, request).min(E8M0.max_code)
    if request.device is MxDialect.PTO:
        return _quantize_as_pto(block, scale, request)
    result = _divided(block, scale, request)
    if request.device is MxDialect.ASCEND and not _scales_by_reciprocal(request):
        # These algorithms turn the scale code 0 into the multiplier 0.
        sign = block.codes >> source.sign_bit << fmt.element.descriptor.sign_bit
        flushed = where(block.codes & ((1 << source.sign_bit) - 1) != 0, UNDERFLOW, 0)
        elements = where(scale == 0, sign, result.elements)
        result = Quantized(elements, (scale,), where(scale == 0, flushed, result.flags))
    return nan_blocks_where(is_special(largest, source), result, E8M0.canonical_nan)


def _divided(block: Block, scale: Lanes, request: BlockConversion) -> Quantized:
    bias = E8M0.bias - request.format.element_exponent
    scaled = finite(block.codes, request.source).scaled(bias - scale, bias - E8M0.max_code, bias)
    elements, flags = pack_element(scaled, request.format.element, block.mode)
    if request.device is MxDialect.ASCEND and block.mode is Rounding.RTM and request.source != FP16:
        # The product may underflow to -0 in its register, and then no longer rounds down.
        held = finite(pack_float(scaled, request.source, Rounding.RNE)[0], request.source)
        elements, _ = pack_element(held, request.format.element, block.mode)
    return Quantized(elements, (scale,), flags)


def _quantize_as_pto(block: Block, scale: Lanes, request: BlockConversion) -> Quantized:
    """In PTO an infinity counts as a very large number, and only a NaN gives its block a NaN scale.
    """
    source, element, (largest,) = request.source, request.format.element, block.largest
    assert isinstance(element, FloatFormat)
    scale_of_infinity = E8M0.max_code if _scales_by_reciprocal(request) else 255 - element.max_exponent
    scale = where(is_special(largest, source), scale_of_infinity, scale)
    elements, _, flags = _divided(block, scale, request)
    number = unpack(block.codes, source, block.codes.bits)
    clamped = where(number.negative, elements.like(element.min_code), element.max_code)
    elements = where(number.infinite, clamped, elements)
    result = Quantized(elements, (scale,), where(number.infinite, OVERFLOW, flags))
    nan_element = element.canonical_nan or element.max_code
    return nan_blocks_where(largest > source.max_code + 1, result, E8M0.canonical_nan, nan_element)


def _scales_by_reciprocal(request: BlockConversion) -> bool:
    return request.scale_rule is ScaleRule.ASCEND


def _scale(largest: Lanes, request: BlockConversion) -> Lanes:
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
