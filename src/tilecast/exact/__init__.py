"""The rules for one element, in integers and fractions. This is the definition; it is slow."""

from tilecast.exact.arithmetic import add, divide, fma, maximum, minimum, multiply, subtract
from tilecast.exact.arithmetic import round as round
from tilecast.exact.blocks import block_dequantize, block_quantize
from tilecast.exact.conversion import convert
from tilecast.exact.functions import exp, log, reciprocal, rsqrt, sqrt
from tilecast.exact.matmul import matmul
from tilecast.exact.postprocess import postprocess
from tilecast.exact.quantize import dequantize, quantize
from tilecast.exact.sums import sum as sum
from tilecast.exact.values import Result

__all__ = [
    "Result",
    "add",
    "block_dequantize",
    "block_quantize",
    "convert",
    "dequantize",
    "divide",
    "exp",
    "fma",
    "log",
    "matmul",
    "maximum",
    "minimum",
    "multiply",
    "postprocess",
    "quantize",
    "reciprocal",
    "rsqrt",
    "sqrt",
    "subtract",
]
# `round` and `sum` are public too, but `import *` would let them hide the builtins.
