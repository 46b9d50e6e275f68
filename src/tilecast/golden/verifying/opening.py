"""Opening a dump and its golden, and streaming both through a tally."""

import os
from collections.abc import Callable, Container
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, FileError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.golden.operands import is_path, kind_of_operand, open_operand, refuse_file_options
from tilecast.golden.verifying.distinct import Side, refuse_the_same
from tilecast.golden.verifying.equal_bytes import STRETCH_BYTES, equal_stretches
from tilecast.golden.verifying.hints import Excerpt
from tilecast.golden.verifying.judge import Judge
from tilecast.golden.verifying.reference import Reference, is_wider
from tilecast.golden.verifying.result import Comparison
from tilecast.golden.verifying.tally import Tally
from tilecast.golden.verifying.tolerance import Bounds, get_rule
from tilecast.io.names import read_name
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.source import ArrayReader
from tilecast.ops.operands import is_untyped
from tilecast.placement.shapes import spell_shape

_PIECE_BYTES = 1 << 20
_RECORDED = 4  # the knowledge of an operand that records its type and shape


def compare(
    actual: Side,
    golden: Side,
    format: FormatLike,
    bounds: Bounds,
    show: int,
    advance: Callable[[float], None] = lambda _share: None,
) -> Comparison:
    fmt = None if format is None else get_format(format)
    wide = None if golden.format is None else get_format(golden.format)
    for operand in (golden.operand, *golden.ends):
        refuse_the_same(actual, replace(golden, operand=operand))
    if not (is_path(actual.operand) or is_path(golden.operand)):
        refuse_file_options(actual.options)
    may_be_wider = bool(wide or golden.ends or bounds.limits_errors)
    if may_be_wider and fmt and not wide:
        wide = _wider_type(golden, fmt)
    with ExitStack() as files:
        got, wanted = open_both(actual, golden, fmt, wide, files)
        ends = tuple(
            files.enter_context(_open_end(Side(end, role, golden.options), wanted))
            for end, role in zip(golden.ends, ("the lower end", "the upper end"), strict=False)
        )
        is_plain = got.format == wanted.format and not ends
        equal = _known_to_be_equal(actual, golden, got, wanted) if is_plain else ()
        return compare_sources(got, wanted, bounds, show, advance, equal, ends, may_be_wider)


def _open_end(end: Side, golden: ArrayReader) -> ArrayReader:
    """It has the golden's type, unless it records one of the same class, floats or integers."""
    if _knowledge(end) == _RECORDED:
        with suppress(Error):
            source = _open_like(golden, end, None)
            if source.format.is_integer == golden.format.is_integer:
                return source
            source.close()
    return _open_like(golden, end, golden.format)


def _wider_type(golden: Side, fmt: Format) -> Format | None:
    """The type that a golden records, if it is wider than the output's."""
    if _knowledge(golden) < _RECORDED:
        return None
    try:
        with open_operand(golden.operand, golden.role, None, golden.options) as source:
            return source.format if is_wider(source.format, fmt) else None
    except Error:  # it needs a type to be opened, which then raises any other error again
        return None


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
    ends: tuple[ArrayReader, ...] = (),
    may_be_wider: bool = False,
) -> Comparison:
    for other in (wanted, *ends):
        check_types(got, other, may_be_wider)
        _check_shapes(got, other)
    fmt, shape = got.format, max(wanted.shape, got.shape, key=len)
    rule = get_rule(fmt, bounds, bool(ends))
    if wanted.format != fmt:  # a NaN's code means nothing in another type
        rule = replace(rule, equal_nan=True)
    reference = Reference(fmt, shape, wanted, ends)
    tally = Tally(Judge(rule, fmt, wanted.format), shape, get_whole_number(show, "show", 0))
    length = _PIECE_BYTES // fmt.code_dtype.itemsize
    stretch = 8 * STRETCH_BYTES // fmt.bits
    for number, first in enumerate(range(0, wanted.size, stretch)):
        end = min(first + stretch, wanted.size)
        if number in equal:
            tally.skip(end - first)
        else:
            for start in range(first, end, length):
                stop = min(start + length, end)
                tally.add(got.read(start, stop), reference.read(start, stop))
        advance((end - first) / wanted.size)
    result = tally.result(reference.remarks())
    if result or not result.worst:
        return result
    first = int(np.ravel_multi_index((result.first or result.worst)[0].index, result.shape))
    return replace(result, _excerpt=Excerpt.around(first, result.mismatches, got, wanted, shape))


def check_types(got: ArrayReader, wanted: ArrayReader, may_be_wider: bool = False) -> None:
    wider = is_wider(wanted.format, got.format)
    if got.format != wanted.format and not (wider and may_be_wider):
        option = spell_option("golden_format", wanted.format.name.lower())
        raise (ArgumentTypeError if got.kind == wanted.kind == "array" else FileError)(
            f"{got.name} holds {got.format} and {wanted.name} holds {wanted.format}; "
            f"convert the golden to {got.format} first"
            + f", give a bound, or say {option} to have it rounded to nearest even"
            * wider
        )


def _check_shapes(got: ArrayReader, wanted: ArrayReader) -> None:
    has_file = not got.kind == wanted.kind == "array"
    is_flat_twin = has_file and got.size == wanted.size and 1 in (len(got.shape), len(wanted.shape))
    if got.shape != wanted.shape and not is_flat_twin:
        raise (FileError if has_file else ArgumentError)(
            f"{got.name} holds {_extent(got)} {got.format} elements and {wanted.name} "
            f"holds {_extent(wanted)}; the sizes and shapes must be equal"
        )


def _extent(source: ArrayReader) -> str:
    return spell_shape(source.shape) if len(source.shape) > 1 else f"{source.size:,}"


def _knowledge(side: Side) -> int:
    """How much an operand says about its own type and shape."""
    if not is_path(side.operand):
        return 0 if is_untyped(side.operand) else _RECORDED
    name = os.fspath(side.operand)
    kind = kind_of_operand(name, side.options)
    if kind in ("npy", "safetensors"):
        return _RECORDED
    facts = read_name(name)
    return 0 if kind == "text" else 1 + (facts.format is not None) + (facts.shape is not None)


def open_both(
    actual: Side, golden: Side, fmt: Format | None, wide: Format | None, files: ExitStack
) -> tuple[ArrayReader, ArrayReader]:
    """One that does not know its type or shape takes them from the other."""
    # The output is opened first, as one who feeds two named pipes in turn expects.
    output_leads = _knowledge(actual) > _knowledge(golden)
    pairs = [(actual, fmt), (golden, wide or fmt)]
    (leader, its_type), (follower, other_type) = pairs if output_leads else pairs[::-1]
    first = files.enter_context(
        open_operand(leader.operand, leader.role, its_type, leader.options, as_printed=True)
    )
    is_shaped = _knowledge(leader) > 2
    second = files.enter_context(_open_like(first, follower, other_type, is_shaped, not wide))
    return (first, second) if output_leads else (second, first)


def _open_like(
    model: ArrayReader,
    side: Side,
    fmt: Format | None,
    is_shaped: bool = True,
    lends_type: bool = True,
) -> ArrayReader:
    options, is_raw = side.options, 0 < _knowledge(side) < _RECORDED
    is_shapeless = is_raw and options.shape is None and not read_name(os.fspath(side.operand)).shape
    if is_shapeless and (is_shaped or len(model.physical_shape) > 1):
        options = replace(options, shape=model.physical_shape)
    fallback = model.format if lends_type else None
    return open_operand(side.operand, side.role, fmt, options, fallback, as_printed=True)
