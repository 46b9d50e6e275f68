"""Ascend's operators for one element, row or block, step by step as the vendor's source has them.

Each takes codes, and gives what its namesake for arrays must give.
"""

from tilecast.exact.ascend.affine import anti_quant, quant, quantize, tdequant, tquant
from tilecast.exact.ascend.casts import cast, tcvt
from tilecast.exact.ascend.division import div, tdiv
from tilecast.exact.ascend.dynamic import dynamic_block_quant, dynamic_quant, mx_maximum
from tilecast.exact.ascend.words import fixpipe, scale_accumulator, trans_quant_param

__all__ = [
    "anti_quant",
    "cast",
    "div",
    "dynamic_block_quant",
    "dynamic_quant",
    "fixpipe",
    "mx_maximum",
    "quant",
    "quantize",
    "scale_accumulator",
    "tcvt",
    "tdequant",
    "tdiv",
    "tquant",
    "trans_quant_param",
]
