"""Test cases for block formats."""

from contextlib import ExitStack
from pathlib import Path

from tilecast.array import Array
from tilecast.control import SpecialRounding
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.golden.operations.blocks import block_inputs
from tilecast.golden.operations.streams import Dice
from tilecast.golden.request import Request
from tilecast.io.blocks import open_block_sink
from tilecast.io.options import WriteOptions
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking, get_axis
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.plans.ascend.blocks import blocks_on_device
from tilecast.plans.blocks import resolve_block_conversion

_OPTIONS = ("rounding", "axis", "block_size", "scale_rule", "tensor_scale", "device")
_IMPLIED = (("operation", "convert"), ("saturate", True))


def block_case(
    x: Array, fmt: BlockFormat, asked: Request, seed: int | None
) -> tuple[Array, BlockArray, str]:
    """With a seed, `x` gives only the type and the shape."""
    options = {name: value for name, value in asked.settings.items() if name in _OPTIONS}
    for name, value in {**asked.settings, "operation": asked.operation or "convert"}.items():
        if name not in options and (name, value) not in _IMPLIED:
            raise ArgumentError(f"{fmt} takes {', '.join(_OPTIONS)}, but not {name}")
    request = resolve_block_conversion(
        x.format, fmt, options.get("block_size"), options.get("scale_rule"), options.get("rounding")
    )
    request = blocks_on_device(request, x.format, options.get("device"))
    if request.rounding is SpecialRounding.STOCHASTIC:
        raise ArgumentError("stochastic rounding has no one golden; use another mode")
    if seed is not None:
        if x.format not in (FP32, FP16, BF16, FP64):
            raise ArgumentError(f"edge blocks are made in FP32, FP16, BF16 or FP64, not {x.format}")
        assert isinstance(x.format, BinaryFormat)
        axis = get_axis(options.get("axis", -1), x.shape)
        size = request.block_size
        x = Array(block_inputs(x.format, fmt, x.shape, axis, size, Dice(seed)), x.format)
    how = f"blocks of {request.block_size}, scale rule {request.scale_rule}"
    how = f"{request.rounding} ({how}{', on the 950' * bool(request.device)})"
    blocks = quantize_blocks(x, request, options.get("axis", -1), None, options.get("tensor_scale"))
    return x, blocks, how


def write_blocks(
    files: ExitStack, path: Path, blocks: BlockArray, options: WriteOptions, scales: WriteOptions
) -> None:
    blocking = Blocking(blocks.shape, blocks.axis, blocks.block_size)
    files.enter_context(open_block_sink(path, blocks.format, blocking, options, scales))(blocks)
