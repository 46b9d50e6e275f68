"""Comparing a dump with its golden."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from tilecast._support.pipes import keeping_pipes
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FormatLike
from tilecast.formats.blocks import find_block_format
from tilecast.golden.operands import PathOrValues, is_path
from tilecast.golden.verifying.distinct import Side, sides
from tilecast.golden.verifying.opening import compare
from tilecast.golden.verifying.result import Comparison
from tilecast.golden.verifying.tolerance import Bounds
from tilecast.io.options import ReadOptions, WriteOptions


def verify(
    actual: PathOrValues,
    golden: PathOrValues,
    *,
    format: FormatLike = None,
    max_ulp: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    standard: str | None = None,
    show: int = 5,
    **file_options: Any,
) -> Comparison:
    """Compares two files or arrays of one type, bit for bit unless a bound is given.

    Returns a `Comparison`, which is true if it passed and prints as a report. Raises an error for
    what cannot be compared: a missing or empty file, two sizes or types, or the same data twice.
    No bound lets a NaN or an infinity stand for anything else.

    Args:
        format: The type, if the files do not say it, or if an array holds unsigned codes. For a
            block format or BlockArrays, the bounds apply to the elements, and the scales must be
            equal; the result's `parts` are their comparisons.
        max_ulp: The most steps, in value order, that an element may be off.
        rtol, atol: Each element must have |actual - golden| <= atol + rtol * |golden|.
        equal_nan: Any NaN matches any other. Without it, their codes must be equal.
        standard: "ascend-cast", "ascend-quantize" or "ascend-float", in place of the bounds.
        show: How many of the first mismatches to keep.
        file_options: Those of `load`; arrays take `shape` and `valid`. Only the valid region is
            compared. Block formats also take `axis` and `block_size`.
    """
    bounds = Bounds(max_ulp, rtol, atol, equal_nan, standard)
    block_files = BlockFiles(file_options.pop("axis", None), file_options.pop("block_size", None))
    options = ReadOptions.parse(**file_options)
    return verify_sides(*sides(actual, golden, options, options), format, bounds, show, block_files)


class BlockFiles(NamedTuple):
    axis: int | None = None
    block_size: int | None = None
    scale_file: WriteOptions = WriteOptions()


@keeping_pipes()
def verify_sides(
    actual: Side,
    golden: Side,
    format: FormatLike,
    bounds: Bounds,
    show: int,
    block_files: BlockFiles,
    advance: Callable[[float], None] = lambda _share: None,
) -> Comparison:
    named = (
        [format]
        if format is not None
        else [getattr(s.operand, "format", None) for s in (golden, actual)]
    )
    blocks = next(filter(None, map(find_block_format, named)), None)
    if blocks is not None:
        from tilecast.golden.verifying.blocks import compare_blocks

        return compare_blocks(actual, golden, blocks, bounds, show, *block_files)
    if block_files != BlockFiles():
        raise ArgumentError("an axis, a block size and a scale layout go with a block format")
    if format is None:
        for side in (golden, actual):
            _refuse_elements_of_blocks(side.operand)
    return compare(actual, golden, format, bounds, show, advance)


def _refuse_elements_of_blocks(operand: PathOrValues) -> None:
    """They would pass whatever their scales."""
    if not is_path(operand):
        return
    stem, suffix = os.path.splitext(operand)
    if os.path.isfile(scales := f"{stem}.scales{suffix}"):
        raise FileError(
            f"{os.fspath(operand)} has block scales beside it, in {scales}; give the block format "
            "(format, or --format), or the element type to compare the elements alone"
        )
