"""HiF4: the HiFloat4 reference multiplies in FP32, and PTO's kernel in BF16."""

from dataclasses import replace
from fractions import Fraction

from tilecast.control import Rounding
from tilecast.engine import Lanes, where
from tilecast.formats.catalog import BF16, E6M2, FP32, HIF4X2
from tilecast.kernels.blocks.common import (
    Block,
    Quantized,
    constant,
    finite,
    is_special,
    pack_element,
    rounded,
    nan_blocks_where,
)
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.scales import pack_scale
from tilecast.kernels.core.unrounded import product
from tilecast.plans.blocks import BlockConversion, ScaleRule

_RECIPROCALS = (0x80, 0xCD, 0xAB, 0x92)  # the BF16 significands of 1 / (1 + m/4)


def quantize_hif4(block: Block, request: BlockConversion) -> Quantized:
    """Quantizes one lane. The HiFloat4 reference multiplies in FP32, and PTO's kernel in BF16."""
    source, (largest, *of_groups) = request.source, block.largest
    register = BF16 if request.scale_rule is ScaleRule.PTO else FP32

    def times(codes: Lanes, factor: Number) -> Number:
        return rounded(product(finite(codes, source), factor), register.precision)

    seventh = constant(Fraction(1, 7), BF16.precision, largest)
    wanted = rounded(times(largest, seventh), BF16.precision)
    scale = pack_scale(wanted, E6M2, Rounding.RNE, saturate=True)[0]
    reciprocal = replace(
        seventh,
        significand=(scale & 3).look_up(_RECIPROCALS, in_range=True),
        exponent=E6M2.bias - ((scale + 3) >> E6M2.fraction_bits),
        min_exponent=-E6M2.max_exponent - 1,
        max_exponent=E6M2.bias,
    )

    scaled = times(block.codes, reciprocal)
    if of_groups:
        of_eight, of_four = (_exponent(times(codes, reciprocal)) for codes in of_groups)
    else:
        of_four = _exponent(scaled).group_max(4)
        of_eight = of_four.group_max(8)
    per_eight = where(of_eight >= 2, 1, 0)
    per_four = where(of_four > per_eight, 1, 0)
    elements, flags = pack_element(scaled.scaled(-per_eight - per_four, -2, 0), HIF4X2, block.mode)
    result = Quantized(elements, (scale, per_eight, per_four), flags)
    return nan_blocks_where(is_special(largest, source), result, E6M2.canonical_nan)


def _exponent(number: Number) -> Lanes:
    return where(number.significand == 0, 0, number.exponent)
