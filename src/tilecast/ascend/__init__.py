"""Operators of Ascend NPUs, in the device's order of operations and with its checks."""

from tilecast._support.guesses import publish
from tilecast.ascend.accumulators import fixpipe
from tilecast.ascend.affine import anti_quant, quant, quantize
from tilecast.ascend.casts import cast, cast_modes
from tilecast.ascend.division import DivAlgo, div
from tilecast.ascend.dynamic import dynamic_quant
from tilecast.ascend.dynamic_blocks import dynamic_block_quant
from tilecast.ascend.matmul import quant_matmul, weight_quant_matmul
from tilecast.ascend.mx import dynamic_mx_quant
from tilecast.ascend.quant_param import (
    execute,
    get_workspace_size,
    trans_quant_param,
    trans_quant_param_v1,
    trans_quant_param_v2,
    unpack_quant_param,
)
from tilecast.ascend.status import Status, StatusError
from tilecast.ascend.sums import col_sum, row_sum
from tilecast.ascend.tile_library import tcvt, tdequant, tdiv, tquant
from tilecast.ascend.vector import (
    add,
    exp,
    log,
    max_ulp,
    maximum,
    minimum,
    multiply,
    multiply_add,
    reciprocal,
    rsqrt,
    sqrt,
    subtract,
)

__all__ = [
    "DivAlgo",
    "Status",
    "StatusError",
    "add",
    "anti_quant",
    "cast",
    "cast_modes",
    "col_sum",
    "div",
    "dynamic_block_quant",
    "dynamic_mx_quant",
    "dynamic_quant",
    "execute",
    "exp",
    "fixpipe",
    "get_workspace_size",
    "log",
    "max_ulp",
    "maximum",
    "minimum",
    "multiply",
    "multiply_add",
    "quant",
    "quant_matmul",
    "quantize",
    "reciprocal",
    "row_sum",
    "rsqrt",
    "sqrt",
    "subtract",
    "tcvt",
    "tdequant",
    "tdiv",
    "tquant",
    "trans_quant_param",
    "trans_quant_param_v1",
    "trans_quant_param_v2",
    "unpack_quant_param",
    "weight_quant_matmul",
]

publish(globals())
