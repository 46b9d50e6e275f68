"""HiF4: the HiFloat4 reference multiplies in FP32, and PTO's kernel in BF16."""

from fractions import Fraction

from tilecast.block_conversion import BlockConversion, ScaleRule
from tilecast.control import Rounding
from tilecast.engine import Lanes, where
from tilecast.formats.catalog import BF16, E6M2, FP32, HIF4X2
from tilecast.kernels.arithmetic import product
from tilecast.kernels.blocks.common import (
    Block,
    Quantized,
    constant,
    finite,
    is_special,
    pack_element,
    rounded,
    void_where,
)
from tilecast.kernels.floats import pack_float
from tilecast.kernels.number import Number
from tilecast.kernels.scales import pack_scale
from tilecast.kernels.unpack import unpack

# The BF16 codes of 1 / (1 + m/4), less that of 1/2.
_RECIPROCALS = (0x80, 0x4D, 0x2B, 0x12)
_HALF = 0x3F00


def quantize_hif4(block: Block, request: BlockConversion) -> Quantized:
    source, (largest, of_eight, of_four) = request.source, block.largest
    register = BF16 if request.scale_rule is ScaleRule.PTO else FP32

    def times(codes: Lanes, factor: Number) -> Lanes:
        return pack_float(product(finite(codes, source), factor), register, Rounding.RNE)[0]

    seventh = constant(Fraction(1, 7), BF16.precision, largest)
    wanted = rounded(finite(times(largest, seventh), register), BF16)
    scale = pack_scale(wanted, E6M2, Rounding.RNE, saturate=True)[0]
    exponent = (scale >> E6M2.fraction_bits) - E6M2.bias
    inverse = (scale & 3).look_up(_RECIPROCALS) + _HALF - (exponent << BF16.fraction_bits)
    reciprocal = finite(inverse, BF16)

    def exponent_of(codes: Lanes) -> Lanes:
        return (times(codes, reciprocal) >> register.fraction_bits) - register.bias

    per_eight = where(exponent_of(of_eight) >= 2, 1, 0)
    per_four = where(exponent_of(of_four) - per_eight >= 1, 1, 0)
    scaled = unpack(times(block.codes, reciprocal), register, 32)
    elements, flags = pack_element(scaled.scaled(-per_eight - per_four, -2, 0), HIF4X2, block.mode)
    result = Quantized(elements, (scale, per_eight, per_four), flags)
    return void_where(is_special(largest, source), result, E6M2.canonical_nan)
