"""NVFP4, step by step in FP32 as torchao and NVIDIA's kernels compute it."""

from fractions import Fraction

from tilecast.block_conversion import BlockConversion, ScaleRule
from tilecast.control import Rounding
from tilecast.formats.catalog import E2M1X2, E4M3, FP32
from tilecast.kernels.arithmetic import product, ratio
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
from tilecast.kernels.unpack import unpack


def quantize_nvfp4(block: Block, request: BlockConversion) -> Quantized:
    """The constants are the FP32 codes of the tensor scale and of its reciprocal."""
    source, (largest,) = request.source, block.largest
    tensor_scale, reciprocal = (finite(codes, FP32) for codes in block.constants)
    six = constant(Fraction(6), E2M1X2.precision, largest)
    wanted = rounded(ratio(finite(largest, source), six, FP32.precision), FP32)
    relative = pack_float(ratio(wanted, tensor_scale, FP32.precision), FP32, Rounding.RNE)[0]
    mode = Rounding.RTP if request.scale_rule is ScaleRule.CEIL else Rounding.RNE
    scale = pack_float(unpack(relative, FP32, 32), E4M3, mode, saturate=True)[0]
    scale = scale.max(E4M3.normal_rank)

    multiplier = rounded(ratio(reciprocal, finite(scale, E4M3), FP32.precision), FP32)
    # Under a tensor scale that is far too small the product overflows, and then saturates.
    scaled = pack_float(product(finite(block.codes, source), multiplier), FP32, Rounding.RNE)
    elements, flags = pack_element(unpack(scaled[0], FP32, 32), E2M1X2, block.mode)
    result = Quantized(elements, (scale,), flags)
    return void_where(is_special(largest, source), result, E4M3.canonical_nan)
