"""Test cases for block formats."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.golden.blocks.inputs import block_inputs
from tilecast.golden.blocks.job import BlockJob
from tilecast.golden.operations.streams import Dice
from tilecast.golden.request import Request
from tilecast.io.blocks import open_block_sink
from tilecast.io.options import WriteOptions
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking


def block_job(x: Array, fmt: BlockFormat, asked: Request, seed: int | None) -> BlockJob:
    """With a seed, `x` gives only the type and the shape."""
    job = BlockJob.of(x, fmt, asked)
    if seed is None:
        return job
    axis, size = job.blocking.axis, job.blocking.block_size
    if x.format not in (FP32, FP16, BF16, FP64):
        raise ArgumentError(f"edge blocks are made in FP32, FP16, BF16 or FP64, not {x.format}")
    assert isinstance(x.format, BinaryFormat)
    return replace(
        job, x=Array(block_inputs(x.format, fmt, x.shape, axis, size, Dice(seed)), x.format)
    )


def write_blocks(
    files: ExitStack, path: Path, blocks: BlockArray, options: WriteOptions, scales: WriteOptions
) -> None:
    blocking = Blocking(blocks.shape, blocks.axis, blocks.block_size)
    files.enter_context(open_block_sink(path, blocks.format, blocking, options, scales))(blocks)
