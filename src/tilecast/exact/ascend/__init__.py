"""Ascend's operators for one element, row or block, step by step as the vendor's source has them.

Each takes codes, and defines the result of the function of the same name in `tilecast.ascend`.
"""

from tilecast.exact.ascend.casts import cast, tcvt
from tilecast.exact.ascend.quantizers import (
    anti_quant,
    dynamic_block_quant,
    dynamic_quant,
    mx_maximum,
    quant,
    quantize,
    tdequant,
    tquant,
)
from tilecast.exact.ascend.vector import (
    add,
    col_sum,
    div,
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
    tdiv,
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
