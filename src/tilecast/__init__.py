"""A fast, bit-exact CPU model of the numerics of PTO tiles and Ascend NPUs."""

from typing import TYPE_CHECKING

from tilecast._support.guesses import publish
from tilecast.array import Array
from tilecast.control import Flags, Rounding
from tilecast.control import Profile as ConversionProfile
from tilecast.errors import (
    ArgumentError,
    ArgumentTypeError,
    ArrayIndexError,
    EncodingError,
    Error,
    FileAccessError,
    FileError,
    MissingDependencyError,
)
from tilecast.formats import FORMATS, Decomposition, Descriptor, Format, ValueClass, get_format
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray, from_codes, frombuffer

if TYPE_CHECKING:
    from tilecast import ascend, checkpoint, exact, golden, pto, testing
    from tilecast import torch as torch  # not in __all__, where it would shadow PyTorch
    from tilecast.formats.blocks import BLOCK_FORMATS, BlockFormat
    from tilecast.formats.custom import define_format
    from tilecast.io import load, save
    from tilecast.io.blocks import load_blocks, save_blocks
    from tilecast.ops.arithmetic import add, divide, fma, maximum, minimum, multiply, subtract
    from tilecast.ops.arithmetic import round as round
    from tilecast.ops.blocks import BlockArray, block_quantize
    from tilecast.ops.functions import exp, log, reciprocal, rsqrt, sqrt
    from tilecast.ops.matmul import matmul, matmul_enclosure
    from tilecast.ops.quantize import dequantize, quantize
    from tilecast.ops.sums import sum as sum
    from tilecast.plans.accumulation import Accumulation

__version__ = "0.1.0"

__all__ = [
    "BLOCK_FORMATS",
    "FORMATS",
    "Accumulation",
    "ArgumentError",
    "ArgumentTypeError",
    "Array",
    "ArrayIndexError",
    "BlockArray",
    "BlockFormat",
    "ConversionProfile",
    "Decomposition",
    "Descriptor",
    "EncodingError",
    "Error",
    "FileAccessError",
    "FileError",
    "Flags",
    "Format",
    "MissingDependencyError",
    "Rounding",
    "ValueClass",
    "add",
    "asarray",
    "ascend",
    "block_quantize",
    "checkpoint",
    "convert",
    "define_format",
    "dequantize",
    "divide",
    "exact",
    "exp",
    "fma",
    "from_codes",
    "frombuffer",
    "get_format",
    "golden",
    "load",
    "load_blocks",
    "log",
    "matmul",
    "matmul_enclosure",
    "maximum",
    "minimum",
    "multiply",
    "pto",
    "quantize",
    "reciprocal",
    "rsqrt",
    "save",
    "save_blocks",
    "sqrt",
    "subtract",
    "testing",
]
# `round` and `sum` are public too, but `import *` would let them hide the builtins.

# Loaded on first use, so that a plain conversion starts quickly.
_SUBPACKAGES = ("ascend", "checkpoint", "exact", "golden", "pto", "testing", "torch")
_ARITHMETIC = ("add", "divide", "fma", "maximum", "minimum", "multiply", "round", "subtract")
_MODULE_OF = {
    **dict.fromkeys(_SUBPACKAGES, ""),
    **dict.fromkeys(_ARITHMETIC, "ops.arithmetic"),
    **dict.fromkeys(("exp", "log", "reciprocal", "rsqrt", "sqrt"), "ops.functions"),
    "Accumulation": "plans.accumulation",
    "BLOCK_FORMATS": "formats.blocks",
    "BlockArray": "ops.blocks",
    "BlockFormat": "formats.blocks",
    "block_quantize": "ops.blocks",
    "define_format": "formats.custom",
    "dequantize": "ops.quantize",
    "load": "io",
    "load_blocks": "io.blocks",
    "matmul": "ops.matmul",
    "matmul_enclosure": "ops.matmul",
    "quantize": "ops.quantize",
    "save": "io",
    "save_blocks": "io.blocks",
    "sum": "ops.sums",
}
publish(globals(), _MODULE_OF)
del globals()["array"]  # the module, which would keep `tilecast.array(...)` from getting advice
