"""Tracing a dump's values to their places in its golden."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from tilecast._support.pipes import keeping_pipes
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FormatLike, get_format
from tilecast.golden.judging.comparing import check_types
from tilecast.golden.moves.result import Whereabouts
from tilecast.golden.moves.search import MOST_ELEMENTS, find_moves
from tilecast.golden.operand import Operand, PathOrValues, open_pair, refuse_same_data
from tilecast.io.options import ReadOptions
from tilecast.io.source import ArrayReader
from tilecast.placement.shapes import check_valid


def locate(
    actual: PathOrValues, golden: PathOrValues, *, format: FormatLike = None, **file_options: Any
) -> Whereabouts:
    """Says where the wrong values of `actual` lie in `golden`. It needs no input or operation.

    Finds shifts, stale and repeated tiles, swapped bytes, other layouts and strides, and regions
    that were never written, several at once, and through rounding noise. It also fits a factor or
    an offset to the whole, or to each row, column or block. The two may differ in length.

    Args:
        format: The type, if the files do not say it, or if an array holds unsigned codes.
        file_options: Those of `load`; arrays take `shape` and `valid`. Elements outside the valid
            region are never wrong, but values may have come from there.
    """
    options = ReadOptions.parse(**file_options)
    return trace(actual, golden, format, options, options)


@keeping_pipes()
def trace(
    actual: PathOrValues,
    golden: PathOrValues,
    format: FormatLike,
    of_actual: ReadOptions,
    of_golden: ReadOptions,
) -> Whereabouts:
    """As `locate`, with file options for each of the two."""
    fmt, valid = None if format is None else get_format(format), of_golden.valid
    with ExitStack() as files:
        got, wanted = _open(
            Operand(actual, fmt, of_actual, role="actual").placed(valid=None),
            Operand(golden, fmt, of_golden, role="golden").placed(valid=None),
            files,
        )
        check_types(got, wanted)
        if (size := max(got.size, wanted.size)) > MOST_ELEMENTS:
            raise ArgumentError(
                f"there are {size:,} elements, and the limit for tracing them is "
                f"{MOST_ELEMENTS:,}; choose a part with an offset and a shape"
            )
        dump, codes = got.read(0, got.size), wanted.read(0, wanted.size)
    is_flat_twin = len(wanted.shape) < 2 and got.size == wanted.size
    shape, matters = got.shape if is_flat_twin else wanted.shape, None
    if valid is not None and dump.size == codes.size:
        matters = np.zeros(shape, bool)
        matters[tuple(map(slice, check_valid(valid, shape)))] = True
        if not matters.any():
            raise ArgumentError("the valid region is empty")
        matters = matters.reshape(-1)
    return find_moves(dump, codes, wanted.format, shape, matters)


def _open(actual: Operand, golden: Operand, files: ExitStack) -> tuple[ArrayReader, ArrayReader]:
    """A dump that does not fit the shape is read as it is, since its length may be the fault."""
    refuse_same_data(actual, golden)
    try:
        return open_pair(actual, golden, files)
    except (FileError, ArgumentError) as error:
        if not (actual.is_file or golden.is_file or actual.placement.shape):
            raise
        try:
            wanted = files.enter_context(golden.open())
            return files.enter_context(actual.placed(shape=(-1,)).open(wanted.format)), wanted
        except (FileError, ArgumentError):
            raise error from None
