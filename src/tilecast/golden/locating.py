"""Tracing a dump's values to their places in its golden."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.pipes import keeping_pipes
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FormatLike, get_format
from tilecast.golden.moves.result import Whereabouts
from tilecast.golden.moves.search import MOST_ELEMENTS, find_moves
from tilecast.golden.operands import PathOrValues, is_path, open_operand, refuse_file_options
from tilecast.golden.verifying.distinct import Side, refuse_the_same, sides
from tilecast.golden.verifying.opening import check_types, open_both
from tilecast.io.options import ReadOptions
from tilecast.io.source import ArrayReader
from tilecast.placement.shapes import check_valid


def locate(
    actual: PathOrValues, golden: PathOrValues, *, format: FormatLike = None, **file_options: Any
) -> Whereabouts:
    """Says where the wrong values of `actual` lie in `golden`. It needs no input or operation.

    Finds shifts, stale and repeated tiles, swapped bytes, other layouts and strides, and regions
    that were never written, several at once. The two may differ in length.

    Args:
        format: The type, if the files do not say it, or if an array holds unsigned codes.
        file_options: Those of `load`; arrays take `shape` and `valid`. Elements outside the valid
            region are never wrong, but values may have come from there.
    """
    options = ReadOptions.parse(**file_options)
    return locate_sides(*sides(actual, golden, options, options), format)


@keeping_pipes()
def locate_sides(actual: Side, golden: Side, format: FormatLike) -> Whereabouts:
    refuse_the_same(actual, golden)
    if not (is_path(actual.operand) or is_path(golden.operand)):
        refuse_file_options(actual.options)
    valid = golden.options.valid
    actual, golden = (replace(x, options=replace(x.options, valid=None)) for x in (actual, golden))
    with ExitStack() as files:
        got, wanted = _open(actual, golden, format, files)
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


def _open(
    actual: Side, golden: Side, format: FormatLike, files: ExitStack
) -> tuple[ArrayReader, ArrayReader]:
    """A dump that does not fit the shape is read as it is, since its length may be the fault."""
    fmt = None if format is None else get_format(format)
    try:
        return open_both(actual, golden, fmt, None, files)
    except (FileError, ArgumentError) as error:
        flat = replace(actual.options, shape=(-1,))
        try:
            wanted = files.enter_context(
                open_operand(golden.operand, golden.role, fmt, golden.options, as_printed=True)
            )
            got = open_operand(
                actual.operand, actual.role, fmt, flat, wanted.format, as_printed=True
            )
        except (FileError, ArgumentError):
            raise error from None
        return files.enter_context(got), wanted
