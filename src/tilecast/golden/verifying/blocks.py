"""Comparing block arrays, part by part."""

from contextlib import ExitStack
from dataclasses import replace

from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats.blocks import BlockFormat
from tilecast.golden.operands import is_path, refuse_empty_file
from tilecast.golden.verifying.distinct import Side, refuse_the_same
from tilecast.golden.verifying.opening import compare_sources
from tilecast.golden.verifying.result import Comparison
from tilecast.golden.verifying.tolerance import Bounds
from tilecast.io.blocks import open_block_source, part_paths
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.source import ArrayReader, array_source
from tilecast.ops.blocks import BlockArray


def compare_blocks(
    actual: Side,
    golden: Side,
    fmt: BlockFormat,
    bounds: Bounds,
    show: int,
    axis: int | None,
    block_size: int | None,
    scale_file: WriteOptions,
) -> Comparison:
    arrays = [side.operand for side in (golden, actual) if not is_path(side.operand)]
    for array in arrays:
        if not isinstance(array, BlockArray) or array.format != fmt:
            found = getattr(array, "format", type(array).__name__)
            raise ArgumentTypeError(f"{fmt} is compared as files or as BlockArrays, not as {found}")
        if (array.axis, array.block_size) != (arrays[0].axis, arrays[0].block_size):
            raise ArgumentError("the two BlockArrays differ in their axis or block size")
        own_axes = (None, array.axis, array.axis - len(array.shape))
        if axis not in own_axes or block_size not in (None, array.block_size):
            raise ArgumentError(
                f"the BlockArray has blocks of {array.block_size} along axis {array.axis}; "
                "drop axis and block_size"
            )
        axis, block_size = array.axis, array.block_size
    if len(arrays) == 2 and actual.options != ReadOptions():
        raise ArgumentError("BlockArrays are compared whole; the file options apply to files")
    for name in fmt.part_formats:
        if name != "tensor_scale" or not arrays:  # which one may have handed to the other
            refuse_the_same(_part(actual, name, fmt), _part(golden, name, fmt))

    with ExitStack() as files:

        def sources(side: Side) -> dict[str, ArrayReader]:
            if not is_path(side.operand):
                return {n: array_source(part, side.role) for n, part in side.operand.parts.items()}
            refuse_empty_file(side.operand)
            options = side.options
            if arrays and options.shape is None:
                options = replace(options, shape=arrays[0].shape)
            along = -1 if axis is None else axis
            opened = open_block_source(
                side.operand, fmt, along, block_size, options, scale_file, True, side.scale_file
            )
            return files.enter_context(opened).parts

        got, wanted = sources(actual), sources(golden)
        if not wanted["elements"].size:
            raise (ArgumentError if arrays else FileError)(f"{wanted['elements'].name} is empty")
        elements = compare_sources(got.pop("elements"), wanted.pop("elements"), bounds, show)
        exact = Bounds(equal_nan=bounds.equal_nan)
        parts = {name: compare_sources(got[name], wanted[name], exact, show) for name in wanted}
    # One scale for all blocks is common, and no reason for a warning.
    parts = {name: replace(part, _constant=None) for name, part in parts.items()}
    parts["elements"] = elements
    return replace(elements, passed=all(parts.values()), parts=parts)


def _part(side: Side, name: str, fmt: BlockFormat) -> Side:
    if is_path(side.operand):
        return replace(side, operand=part_paths(side.operand, fmt, side.scale_file)[name])
    if side.scale_file is not None:
        raise ArgumentError(f"{side.role} is a BlockArray, which has its scales; drop its file")
    return replace(side, operand=side.operand.parts[name])
