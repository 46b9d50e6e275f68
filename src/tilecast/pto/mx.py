"""TQUANT to block formats, as the kernels of the PTO tile library compute it.

Source: hw-native-sys/pto-isa, include/pto/npu/a5/TQuant.hpp; for HiF4, a6/TQuant.hpp.
"""

from dataclasses import replace

import numpy as np

from tilecast._support.arguments import choose
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format
from tilecast.formats.blocks import HIF4, MXFP4, MXFP8_E4M3, BlockFormatLike, get_block_format
from tilecast.formats.catalog import BF16, FP16, U8
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import get_axis
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values
from tilecast.ops.operands import typed_operand
from tilecast.plans.ascend.blocks import MX_ALGORITHMS, MX_SOURCES
from tilecast.plans.blocks import MxDialect, ScaleRule, resolve_block_conversion

_CUBE_BLOCKS = 16


def mx_quantize(
    x: Values,
    format: BlockFormatLike,
    *,
    algorithm: str = "ocp",
    axis: int = -1,
    element_flags: bool = False,
) -> BlockArray:
    """Quantizes an M x N tile in groups of 32, giving M x N/32 scales, or M/32 x N on axis 0.

    An infinity counts as a very large value and saturates. A NaN gives its block the scale FF,
    and the elements NaN (FP8) or +6 (FP4).

    Args:
        format: "mxfp8" (E4M3), from FP32, BF16 or FP16; or "mxfp4" (E2M1), from BF16 or FP16.
        algorithm: "ocp", or "nv", which rounds the scale up.
    """
    fmt = get_block_format(format)
    if fmt not in MX_SOURCES:
        hint = '; block_quantize(x, "hif4", scale_rule="pto") is its HiF4' if fmt == HIF4 else ""
        raise ArgumentError(f"PTO's MX formats are {MXFP8_E4M3} and {MXFP4}, not {fmt}{hint}")
    rule, array = choose(algorithm, MX_ALGORITHMS, "algorithm"), _tile(x, MX_SOURCES[fmt])
    request = replace(resolve_block_conversion(array.format, fmt, None, rule), device=MxDialect.PTO)
    return quantize_blocks(array, request, axis, element_flags=element_flags)


def mx_maxima(x: Values, *, algorithm: str = "ocp", axis: int = -1) -> Array:
    """The tile of maxima that `mx_quantize`'s TQUANT also writes: one magnitude for each scale.

    It has the type of `x`, but "ocp" stores those of FP16 as BF16, cut toward zero.
    Magnitudes are compared as codes, so a NaN is above infinity.
    """
    rule, array = choose(algorithm, MX_ALGORITHMS, "algorithm"), _tile(x, MX_SOURCES[MXFP8_E4M3])
    fmt, axis = array.format, get_axis(axis, array.shape)
    magnitudes = array.codes & fmt.code_dtype.type((1 << fmt.bits - 1) - 1)
    starts = np.arange(0, array.shape[axis], MXFP8_E4M3.block_size)
    maxima = Array(np.maximum.reduceat(magnitudes, starts, axis), fmt)
    if fmt == FP16 and rule is ScaleRule.FLOOR:
        return Array(convert(maxima, BF16, rounding="rtz").codes, BF16)
    return maxima


def _tile(x: Values, accepted: tuple[Format, ...]) -> Array:
    array = typed_operand(x, "x", accepted)
    if array.ndim != 2:
        raise ArgumentError(f"a tile has rows and columns, but x has the shape {array.shape}")
    return array


def hif4_cube_scales(blocks: BlockArray) -> Array:
    """HiF4's scales as the matrix unit reads them: 64 bytes for each 16 blocks, in C order.

    The first 32 hold each block's E6M2 code and micro8 in turn, the others its micro4.
    """
    if not isinstance(blocks, BlockArray) or blocks.format != HIF4:
        raise ArgumentTypeError(f"blocks must be a BlockArray of hif4, not {blocks!r:.80}")
    if blocks.scales.size % _CUBE_BLOCKS:
        raise ArgumentError(
            f"the matrix unit takes blocks {_CUBE_BLOCKS} at a time, "
            f"which {blocks.scales.size} blocks do not fill"
        )
    words = np.ascontiguousarray(blocks.scale_words().codes, "<u4")
    halves = words.view("<u2").reshape(-1, _CUBE_BLOCKS, 2).transpose(0, 2, 1)
    return Array(np.ascontiguousarray(halves).view(np.uint8).reshape(-1, 4 * _CUBE_BLOCKS), U8)
