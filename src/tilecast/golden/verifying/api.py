"""Comparing a dump with its golden."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from tilecast._support.atomic import PathLike
from tilecast._support.pipes import keeping_pipes
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats import FormatLike
from tilecast.formats.blocks import find_block_format
from tilecast.golden.operands import PathOrValues, is_path
from tilecast.golden.verifying.distinct import Side, sides
from tilecast.golden.verifying.opening import compare
from tilecast.golden.verifying.result import Comparison
from tilecast.golden.verifying.tolerance import Bounds
from tilecast.golden.verifying.tuples import compare_tuples, has_parts
from tilecast.io.names import beside
from tilecast.io.options import ReadOptions, WriteOptions

ENDS = ("lower", "upper")


def verify(
    actual: PathOrValues,
    golden: PathOrValues,
    *,
    format: FormatLike = None,
    golden_format: FormatLike = None,
    max_ulp: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    enclosure: tuple[PathOrValues, PathOrValues] | bool | None = None,
    mismatch_share: float | str | None = None,
    equal_nan: bool = False,
    standard: str | None = None,
    eps: float | None = None,
    scale_files: tuple[PathLike | None, PathLike | None] | None = None,
    show: int = 5,
    **file_options: Any,
) -> Comparison:
    """Compares two files or arrays, bit for bit unless a bound is given.

    Returns a `Comparison`, which is true if it passed and prints as a report. Raises an error for
    what cannot be compared: a missing or empty file, two sizes, or the same data twice. No bound
    lets a NaN or an infinity stand for anything else.

    Two tuples of results are compared part by part. An option may then be a dict, from the name or
    position of a part to its value.

    Args:
        format: The type, if the files do not say it, or if an array holds unsigned codes. For a
            block format or BlockArrays, the bounds apply to the elements, and the scales must be
            equal; the result's `parts` are their comparisons.
        golden_format: The golden's type, if it is wider than the output's. Under a bound, a golden
            that records its type needs none.
        max_ulp: The most steps, in value order, that an element may be off.
        rtol, atol: Each element must have |actual - golden| <= atol + rtol * |golden|.
        enclosure: The lowest and the highest value of each element, stored as the golden is. True
            stands for the files `golden.lower.bin` and `golden.upper.bin` beside `golden.bin`.
        mismatch_share: So many of the elements may miss the bounds, such as 0.001 or "0.1%".
        equal_nan: Any NaN matches any other. Without it, their codes must be equal.
        standard: "ascend-cast", "ascend-quantize", "ascend-float" or "pto-resultcmp", in place of
            the bounds. The last takes `eps`, 0.001 by default.
        scale_files: Where the block scales of `actual` and `golden` are, if not beside them.
        show: How many of the first mismatches to keep.
        file_options: Those of `load`; arrays take `shape` and `valid`. Only the valid region is
            compared. Block formats also take `axis` and `block_size`.
    """
    given = dict(locals())
    if has_parts(actual) or has_parts(golden):
        del given["actual"], given["golden"], given["file_options"]
        return compare_tuples(actual, golden, given | file_options, verify)
    bounds = Bounds(max_ulp, rtol, atol, equal_nan, standard, mismatch_share, eps)
    block_files = BlockFiles(file_options.pop("axis", None), file_options.pop("block_size", None))
    options = ReadOptions.parse(**file_options)
    got, wanted = sides(actual, golden, options, options)
    own, other = _pair(scale_files or (None, None), "scale_files", "the output's and the golden's")
    got = replace(got, scale_file=own)
    wanted = replace(wanted, format=golden_format, ends=get_ends(enclosure, golden))
    return verify_sides(got, replace(wanted, scale_file=other), format, bounds, show, block_files)


def get_ends(enclosure: object, golden: PathOrValues) -> tuple[PathOrValues, ...]:
    if enclosure is None or enclosure is False:
        return ()
    if enclosure is not True:
        return _pair(enclosure, "enclosure", "its lower and its upper end")
    if not is_path(golden):
        raise ArgumentError("enclosure=True needs a golden file; else give (lower, upper)")
    return tuple(beside(golden, end) for end in ENDS)


def _pair(value: object, name: str, meaning: str) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentTypeError(f"{name} must be a pair: {meaning}")
    return tuple(value)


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

        if golden.ends or golden.format is not None:
            raise ArgumentError(f"an enclosure and a wider golden do not go with {blocks}")
        return compare_blocks(actual, golden, blocks, bounds, show, *block_files)
    if block_files != BlockFiles() or actual.scale_file or golden.scale_file:
        raise ArgumentError(
            "an axis, a block size, a scale file and a scale layout go with a block format"
        )
    if format is None:
        for side in (golden, actual):
            _refuse_elements_of_blocks(side.operand)
    return compare(actual, golden, format, bounds, show, advance)


def _refuse_elements_of_blocks(operand: PathOrValues) -> None:
    """They would pass whatever their scales."""
    if is_path(operand) and os.path.isfile(scales := beside(operand, "scales")):
        raise FileError(
            f"{os.fspath(operand)} has block scales beside it, in {scales}; give the block format "
            "(format, or --format), or the element type to compare the elements alone"
        )
