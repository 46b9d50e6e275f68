"""HiF4: a scale for each 64 elements, and one more bit of exponent for each 8 and each 4."""

from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats.catalog import BF16, E6M2, FP32, HIF4X2
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.blocks.common import (
    Block,
    Quantized,
    constant,
    finite,
    is_special,
    mode_of,
    mode_ports,
    pack_element,
    rounded,
)
from tilecast.kernels.convert import port
from tilecast.kernels.core.floats import pack_scale
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.rounding import Mode
from tilecast.kernels.core.unrounded import product
from tilecast.plans.blocks import BlockConversion, ScaleRule

_NAN = E6M2.max_code + 1
_RECIPROCALS = (0x80, 0xCD, 0xAB, 0x92)  # the BF16 significands of 1 / (1 + m/4)


def quantize(block: Block, request: BlockConversion) -> Quantized:
    largest, *of_groups = block.largest
    scale = _scale(largest, request)
    scaled = _times(block.codes, _reciprocal(scale), request)
    if of_groups:
        finer = _finer_scales(scale, *(_exponent_over(scale, x, request) for x in of_groups))
    else:
        of_four = _exponent(scaled).group_max(4)
        finer = _finer_scales(scale, of_four.group_max(8), of_four)
    elements, flags = _elements(scaled, scale, *finer, block.mode)
    return Quantized(elements, (scale, *finer), flags)


class Stages(NamedTuple):
    """The same in three kernels, for blocks whose elements are not neighbours in memory."""

    scale: Kernel  # has a lane for each block, and takes its largest magnitude
    finer_scales: Kernel  # has a lane for each 4, and takes the scale and the maxima of 8 and of 4
    elements: Kernel  # takes the codes and all three scales


@lru_cache(maxsize=CACHED_KERNELS)
def stages(request: BlockConversion, fused: bool) -> Stages:
    """If `fused`, the lanes of `finer_scales` share their words as their groups do."""
    source, bits = request.source, max(request.source.bits, 32)

    def scale(largest: Lanes) -> tuple[Lanes, Lanes]:
        return _scale(largest.resize(bits), request), largest.like(0)

    def finer_scales(*operands: Lanes) -> tuple[Lanes, ...]:
        scale, *maxima = (x.resize(bits) for x in operands)
        exponents = (_exponent_over(scale, x, request) for x in maxima)
        return *_finer_scales(scale, *exponents), scale.like(0)

    def elements(*operands: Lanes) -> tuple[Lanes, Lanes]:
        codes, scale, per_eight, per_four = (x.resize(bits) for x in operands[:4])
        scaled = _times(codes, _reciprocal(scale), request)
        return _elements(scaled, scale, per_eight, per_four, mode_of(request, operands[4:], bits))

    block, eight = (request.block_size // 4, 2) if fused else (1, 1)
    byte, maxima = Port(8), [port(source, eight), port(source)]
    return Stages(
        Kernel(scale, [port(source)], [byte], bits),
        Kernel(finer_scales, [Port(8, block), *maxima], [Port(8, eight), byte], bits),
        Kernel(elements, [port(source), byte, byte, byte, *mode_ports(request)], [byte], bits),
    )


def _scale(largest: Lanes, request: BlockConversion) -> Lanes:
    seventh = constant(Fraction(1, 7), BF16.precision, largest)
    wanted = rounded(_times(largest, seventh, request), BF16.precision)
    scale = pack_scale(wanted, E6M2, Rounding.RNE, saturate=True)[0]
    return where(is_special(largest, request.source), _NAN, scale)


def _finer_scales(scale: Lanes, of_eight: Lanes, of_four: Lanes) -> tuple[Lanes, Lanes]:
    """Takes the largest exponent in each group, after the division by the scale."""
    per_eight = where((of_eight >= 2) & (scale != _NAN), 1, 0)
    return per_eight, where((of_four > per_eight) & (scale != _NAN), 1, 0)


def _elements(
    scaled: Number, scale: Lanes, per_eight: Lanes, per_four: Lanes, mode: Mode
) -> tuple[Lanes, Lanes]:
    elements, flags = pack_element(scaled.scaled(-per_eight - per_four, -2, 0), HIF4X2, mode)
    return where(scale == _NAN, 0, elements), where(scale == _NAN, Flags.NV, flags)


def _times(codes: Lanes, factor: Number, request: BlockConversion) -> Number:
    """The HiFloat4 reference multiplies in FP32, and PTO's kernel in BF16."""
    register = BF16 if request.scale_rule is ScaleRule.PTO else FP32
    return rounded(product(finite(codes, request.source), factor), register.precision)


def _reciprocal(scale: Lanes) -> Number:
    return replace(
        constant(Fraction(1), BF16.precision, scale),
        significand=(scale & 3).look_up(_RECIPROCALS, in_range=True),
        exponent=E6M2.bias - ((scale + 3) >> E6M2.fraction_bits),
        min_exponent=-E6M2.max_exponent - 1,
        max_exponent=E6M2.bias,
    )


def _exponent(number: Number) -> Lanes:
    return where(number.significand == 0, 0, number.exponent)


def _exponent_over(scale: Lanes, codes: Lanes, request: BlockConversion) -> Lanes:
    return _exponent(_times(codes, _reciprocal(scale), request))
