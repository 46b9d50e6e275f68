"""Opening a dump and its golden, and streaming both through a tally."""

import os
from collections.abc import Callable, Container
from contextlib import ExitStack
from dataclasses import replace

from tilecast._support.arguments import get_whole_number
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.golden.operands import is_path, kind_of_operand, open_operand, refuse_file_options
from tilecast.golden.verifying.distinct import Side, refuse_the_same
from tilecast.golden.verifying.equal_bytes import STRETCH_BYTES, equal_stretches
from tilecast.golden.verifying.result import Comparison
from tilecast.golden.verifying.tally import Tally
from tilecast.golden.verifying.tolerance import Bounds, get_rule
from tilecast.io.names import read_name
from tilecast.io.options import ReadOptions
from tilecast.io.source import ArrayReader
from tilecast.ops.operands import is_untyped
from tilecast.placement.shapes import spell_shape

_PIECE_BYTES = 1 << 20


def compare(
    actual: Side,
    golden: Side,
    format: FormatLike,
    bounds: Bounds,
    show: int,
    advance: Callable[[float], None] = lambda _share: None,
) -> Comparison:
    fmt = None if format is None else get_format(format)
    refuse_the_same(actual, golden)
    if not (is_path(actual.operand) or is_path(golden.operand)):
        refuse_file_options(actual.options)
    with ExitStack() as files:
        got, wanted = _open_both(actual, golden, fmt, files)
        equal = _known_to_be_equal(actual, golden, got, wanted)
        return compare_sources(got, wanted, bounds, show, advance, equal)


def _known_to_be_equal(
    actual: Side, golden: Side, got: ArrayReader, wanted: ArrayReader
) -> Container[int]:
    """The stretches of elements that need no look, since equal bytes are read in the same way."""
    options = actual.options
    is_alike = options == golden.options and got.physical_shape == wanted.physical_shape
    is_binary = got.kind == wanted.kind and got.kind in ("raw", "npy", "safetensors")
    if not (is_alike and is_binary and all(os.path.isfile(s.operand) for s in (actual, golden))):
        return ()
    equal = equal_stretches(actual.operand, golden.operand)
    if equal and all(equal):
        return range(wanted.size)
    is_dense = got.kind == "raw" and options == ReadOptions(shape=options.shape)
    return {stretch for stretch, is_equal in enumerate(equal) if is_equal and is_dense}


def compare_sources(
    got: ArrayReader,
    wanted: ArrayReader,
    bounds: Bounds,
    show: int,
    advance: Callable[[float], None] = lambda _share: None,
    equal: Container[int] = (),
) -> Comparison:
    if got.format != wanted.format:
        raise (ArgumentTypeError if got.kind == wanted.kind == "array" else FileError)(
            f"{got.name} holds {got.format} and {wanted.name} holds {wanted.format}; "
            f"convert the golden to {got.format} first"
        )
    has_file = not got.kind == wanted.kind == "array"
    is_flat_twin = has_file and got.size == wanted.size and 1 in (len(got.shape), len(wanted.shape))
    if got.shape != wanted.shape and not is_flat_twin:
        raise (FileError if has_file else ArgumentError)(
            f"{got.name} holds {_extent(got)} {got.format} elements and {wanted.name} "
            f"holds {_extent(wanted)}; the sizes and shapes must be equal"
        )
    fmt, shape = wanted.format, max(wanted.shape, got.shape, key=len)
    tally = Tally(fmt, shape, get_rule(fmt, bounds), get_whole_number(show, "show", 0))
    length = _PIECE_BYTES // fmt.code_dtype.itemsize
    stretch = 8 * STRETCH_BYTES // fmt.bits
    for number, first in enumerate(range(0, wanted.size, stretch)):
        end = min(first + stretch, wanted.size)
        if number in equal:
            tally.skip(end - first)
        else:
            for start in range(first, end, length):
                stop = min(start + length, end)
                tally.add(got.read(start, stop), wanted.read(start, stop))
        advance((end - first) / wanted.size)
    return tally.result()


def _extent(source: ArrayReader) -> str:
    return spell_shape(source.shape) if len(source.shape) > 1 else f"{source.size:,}"


def _knowledge(side: Side) -> int:
    """How much an operand says about its own type and shape."""
    if not is_path(side.operand):
        return 0 if is_untyped(side.operand) else 4
    name = os.fspath(side.operand)
    kind = kind_of_operand(name, side.options)
    if kind in ("npy", "safetensors"):
        return 4
    facts = read_name(name)
    return 0 if kind == "text" else 1 + (facts.format is not None) + (facts.shape is not None)


def _open_both(
    actual: Side, golden: Side, fmt: Format | None, files: ExitStack
) -> tuple[ArrayReader, ArrayReader]:
    """One that does not know its type or shape takes them from the other."""
    # The output is opened first, as one who feeds two named pipes in turn expects.
    leader, follower = (
        (actual, golden) if _knowledge(actual) > _knowledge(golden) else (golden, actual)
    )
    first = files.enter_context(
        open_operand(leader.operand, leader.role, fmt, leader.options, as_printed=True)
    )
    options = follower.options
    is_shaped = _knowledge(leader) > 2 or len(first.physical_shape) > 1
    is_raw = 0 < _knowledge(follower) < 4
    if (
        is_shaped
        and is_raw
        and options.shape is None
        and not read_name(os.fspath(follower.operand)).shape
    ):
        options = replace(options, shape=first.physical_shape)
    second = files.enter_context(
        open_operand(follower.operand, follower.role, fmt, options, first.format, as_printed=True)
    )
    return (first, second) if leader is actual else (second, first)
