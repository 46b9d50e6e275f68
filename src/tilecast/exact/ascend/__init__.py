"""Ascend's operators for one element, row or block, step by step as the vendor's source has them.

Each takes codes, and gives what its namesake for arrays must give.
"""

from tilecast.exact.ascend.affine import anti_quant, quant, quantize, tdequant, tquant
from tilecast.exact.ascend.casts import cast, tcvt
from tilecast.exact.ascend.division import div, tdiv
from tilecast.exact.ascend.dynamic import dynamic_block_quant, dynamic_quant, mx_maximum
from tilecast.exact.ascend.vector import (
    add,
    col_sum,
    exp,
    log,
    maximum,
    minimum,
    multiply,
    multiply_add,
    reciprocal,
    row_sum,
    rsqrt,
    sqrt,
    subtract,
)
from tilecast.exact.ascend.words import fixpipe, scale_accumulator, trans_quant_param

__all__ = [
    "add",
    "anti_quant",
    "cast",
    "col_sum",
    "div",
    "dynamic_block_quant",
    "dynamic_quant",
    "exp",
    "fixpipe",
    "log",
    "maximum",
    "minimum",
    "multiply",
    "multiply_add",
    "mx_maximum",
    "quant",
    "quantize",
    "reciprocal",
    "row_sum",
    "rsqrt",
    "scale_accumulator",
    "sqrt",
    "subtract",
    "tcvt",
    "tdequant",
    "tdiv",
    "tquant",
    "trans_quant_param",
]
