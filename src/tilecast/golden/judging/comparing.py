"""Comparing one dump with its golden: opening both, streaming them, and testing the pass itself."""

import math
import os
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast._support.atomic import reporting_os_errors
from tilecast._support.pipes import keeping_pipes
from tilecast.engine.threads import run_pieces
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, FileError
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.blocks import BlockFormat
from tilecast.golden.judging.judge import Judge, Reference, is_wider
from tilecast.golden.judging.result import Comparison, Excerpt
from tilecast.golden.judging.rules import Bounds, Rule, get_rule
from tilecast.golden.judging.tally import Tally
from tilecast.golden.operand import (
    Operand,
    PathOrValues,
    Scales,
    error_about,
    open_pair,
    refuse_same_data,
)
from tilecast.golden.wording import code_and_value, counted
from tilecast.io.input_file import InputFile
from tilecast.io.names import parts_beside, read_name
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.source import ArrayReader
from tilecast.placement.geometry import arrange, stored_words
from tilecast.placement.shapes import spell_shape
from tilecast.program.elements import is_zero

ZEROS_WOULD_PASS = "Warning: an output of only zeros would meet this bound, so it tests nothing."
ELEMENTS_ONLY_ADVICE = "or say --elements-only (elements_only=True) to leave the scales out"

_PIECE_BYTES = 1 << 20
_STRETCH_BYTES = 1 << 23  # two files are checked for equal bytes in stretches of this length
_BUFFER_BYTES = 1 << 17  # two such buffers stay in cache between reading and comparing
_MOST_THREADS = 4


class Settings(NamedTuple):
    bounds: Bounds = Bounds()
    golden_format: FormatLike = None  # if the user says that it is wider than the dump's
    ends: tuple[PathOrValues, ...] = ()  # of the enclosure
    show: int = 5
    elements_only: bool = False  # their scales need not be compared
    advance: Callable[[float], None] = lambda _share: None  # is told each share that is done


@keeping_pipes()
def compare(actual: Operand, golden: Operand, settings: Settings) -> Comparison:
    """Both operands have the format that the user gave for the dump, or None."""
    if blocks := golden.block_format or actual.block_format:
        return _compare_blocks(actual, golden, blocks, settings)
    if actual.scales != Scales() or golden.scales != Scales():
        raise ArgumentError(
            "an axis, a block size, a scale file and a scale layout go with a block format"
        )
    wide = None if settings.golden_format is None else get_format(settings.golden_format)
    may_be_wider = bool(wide or settings.ends or settings.bounds.limits_errors)
    if may_be_wider:
        golden = replace(golden, format=wide or _recorded_wider_type(golden) or golden.format)
    with ExitStack() as files:
        got, wanted = open_pair(actual, golden, files)
        check_types(got, wanted, may_be_wider)
        _refuse_unread_bytes(actual, got)
        _refuse_unread_bytes(golden, wanted)
        ends = []
        for source, role in zip(settings.ends, ("the lower end", "the upper end"), strict=False):
            end = Operand(source, None, golden.placement, role=role)
            refuse_same_data(actual, end)
            ends.append(files.enter_context(_open_end(end, wanted)))
            check_types(got, ends[-1], may_be_wider)
        is_plain = got.format == wanted.format and not ends
        equal = _equal_stretches(actual, golden, got, wanted) if is_plain else ()
        result = _compare_readers(got, wanted, settings, tuple(ends), equal)
    # The callers account for files of scales, but not for the scales in a checkpoint.
    scaled = [x for x in (got, wanted) if x.missing_scales and not parts_beside(x.name)]
    if not (result and scaled):
        return result
    if not settings.elements_only:
        raise FileError(
            f"the elements match, but the tensor {scaled[0].tensor!r} of {scaled[0].name} also has "
            "scales; to compare its values, verify the two models with --include, "
            + ELEMENTS_ONLY_ADVICE
        )
    return result._noting("Not compared: the scales of this tensor.")


def check_types(got: ArrayReader, wanted: ArrayReader, may_be_wider: bool = False) -> None:
    """Refuses a golden that has another type than the dump, unless it may be wider and is."""
    wider = is_wider(wanted.format, got.format)
    if got.format == wanted.format or (wider and may_be_wider):
        return
    advice = f"convert the golden to {got.format} first"
    if wider:
        option = spell_option("golden_format", wanted.format.name.lower())
        advice += f", give a bound, or say {option} to have it rounded to nearest even"
    raise (ArgumentTypeError if got.kind == wanted.kind == "array" else FileError)(
        f"{got.name} holds {got.format} and {wanted.name} holds {wanted.format}; {advice}"
    )


def constant_warning(read: Callable[[int, int], Codes], size: int, fmt: Format) -> tuple[str, ...]:
    """The warning for a golden that holds one code throughout, or else nothing."""
    code = read(0, 1)[0]
    if size == 1 or any((read(*piece) != code).any() for piece in _growing_pieces(size)):
        return ()
    value = code_and_value(int(code), fmt)
    return (f"Warning: every golden element is {value}, so this comparison tests little.",)


def _compare_blocks(
    actual: Operand, golden: Operand, fmt: BlockFormat, settings: Settings
) -> Comparison:
    """The bounds apply to the elements. Every other part must be equal."""
    if settings.ends or settings.golden_format is not None:
        raise ArgumentError(f"an enclosure and a wider golden do not go with {fmt}")
    pair = [replace(side, format=fmt) for side in (actual, golden)]
    got_parts, wanted_parts = (side.parts() for side in pair)
    arrays = [side.source for side in pair if not side.is_file]
    if len(arrays) == 2 and actual.placement != ReadOptions():
        raise ArgumentError("BlockArrays are compared whole; the file options apply to files")
    if arrays:  # the other side must have the same blocks
        blocks = {"axis": arrays[-1].axis, "block_size": arrays[-1].block_size}
        pair = [replace(side, scales=side.scales._replace(**blocks)) for side in pair]
        pair = [side.placed(shape=side.placement.shape or arrays[-1].shape) for side in pair]
    for name, part in wanted_parts.items():
        if name != "tensor_scale" or not arrays:  # two BlockArrays may rightly share that one
            refuse_same_data(got_parts[name], part)

    exact = Settings(Bounds(equal_nan=settings.bounds.equal_nan), show=settings.show)
    with pair[0].open_parts() as got, pair[1].open_parts() as wanted:
        for side, readers in zip((actual, golden), (got, wanted), strict=True):
            _refuse_unread_bytes(side, readers["elements"])
        elements = _compare_readers(got.pop("elements"), wanted.pop("elements"), settings)
        parts = {name: _compare_readers(got[name], wanted[name], exact) for name in wanted}
    # One scale for all blocks is common, and is not a reason for a warning.
    parts = {name: replace(part, warnings=()) for name, part in parts.items()}
    parts["elements"] = elements
    return replace(elements, passed=all(parts.values()), parts=parts)


def _compare_readers(
    got: ArrayReader,
    wanted: ArrayReader,
    settings: Settings,
    ends: tuple[ArrayReader, ...] = (),
    equal_stretches: Container[int] = (),
) -> Comparison:
    for other in (wanted, *ends):
        _check_shapes(got, other)
    fmt, shape, size = got.format, max(wanted.shape, got.shape, key=len), wanted.size
    rule = get_rule(fmt, settings.bounds, bool(ends))
    if wanted.format != fmt:  # a NaN's code means nothing in another type
        rule = replace(rule, equal_nan=True)
    reference = Reference(fmt, shape, wanted, ends)
    tally = Tally(
        Judge(rule, fmt, wanted.format), shape, get_whole_number(settings.show, "show", 0)
    )
    length, stretch = _PIECE_BYTES // fmt.code_dtype.itemsize, 8 * _STRETCH_BYTES // fmt.bits
    for start in range(0, size, length):
        stop = min(start + length, size)
        if start // stretch not in equal_stretches:
            expected = reference.read(start, stop)
            reference.check_enclosure(expected, start)
            tally.add(start, got.read(start, stop), expected)
        settings.advance((stop - start) / size)

    warnings = constant_warning(lambda *piece: reference.read(*piece).nearest, size, fmt)
    result = replace(tally.result(reference.remarks()), warnings=warnings)
    if result and (outside := math.prod(got.physical_shape) - size):
        result = result._noting(
            f"Not compared: {counted(outside, 'element')} outside the valid region."
        )
    if result and rule.is_lenient:
        return _tried_with_zeros(result, rule, got, reference)
    if result or not result.worst:
        return result
    first = int(np.ravel_multi_index((result.first or result.worst)[0].index, result.shape))
    return result._with(excerpt=Excerpt.around(first, result.mismatches, got, wanted, shape))


def _tried_with_zeros(
    result: Comparison, rule: Rule, got: ArrayReader, reference: Reference
) -> Comparison:
    """Fails a pass whose dump was probably never written, and warns of a bound that zeros meet."""
    fmt, size = result.format, result.size
    judge, mismatches, nonzero = Judge(rule, fmt, result.golden_format), 0, 0
    if _zeros_surely_fail(judge, reference, size):
        return result
    is_all_zero = all(is_zero(got.read(*piece), fmt).all() for piece in _growing_pieces(size))
    for piece in _growing_pieces(size):
        expected = reference.read(*piece)
        nonzero += int(np.count_nonzero(~is_zero(expected.nearest, fmt)))
        if not is_all_zero:  # else the dump itself has shown that zeros pass
            mismatches += judge.mismatches_of_zeros(expected)
            if not judge.passes(mismatches, size):
                return result
    if is_all_zero and rule.refuses_zeros(nonzero, size):
        note = (
            f"The output was probably never written, since {nonzero:,} of the golden's elements "
            "are not zero. If zeros may be right, say --allow-zeros (allow_zeros=True)."
        )
        return replace(result, passed=False)._noting(note)._with(is_unwritten=True)
    return replace(result, warnings=(*result.warnings, ZEROS_WOULD_PASS)) if nonzero else result


def _zeros_surely_fail(judge: Judge, reference: Reference, size: int) -> bool:
    """Settles the usual case, a bound that is far below most of the golden, at almost no cost."""
    missed, spared = 0, judge.rule.spared(size)
    for start, stop in _growing_pieces(size):
        missed += judge.sure_mismatches_of_zeros(reference.read(start, stop))
        if missed > spared or 2 * missed < stop:
            break
    return missed > spared


def _growing_pieces(size: int) -> Iterator[tuple[int, int]]:
    """Starts and stops for a scan that its first few elements usually settle."""
    start, length = 0, 1 << 10
    while start < size:
        yield start, min(start + length, size)
        start, length = start + length, min(16 * length, 1 << 18)


def _recorded_wider_type(golden: Operand) -> Format | None:
    """The type that a golden records, if it is wider than the one given for the dump."""
    if isinstance(golden.format, Format):
        with suppress(Error):  # opening it with the dump's type raises any real error again
            own = golden.own_format() if golden.records_type else None
            return own if own and is_wider(own, golden.format) else None
    return None


def _open_end(end: Operand, golden: ArrayReader) -> ArrayReader:
    """An end has the golden's type, unless both are floats or integers and it records its own."""
    with suppress(Error):
        own = end.own_format() if end.records_type else None
        if own and own.is_integer == golden.format.is_integer:
            return end.open_like(golden)
    return replace(end, format=golden.format).open_like(golden)


def _check_shapes(got: ArrayReader, wanted: ArrayReader) -> None:
    def extent(reader: ArrayReader) -> str:
        return spell_shape(reader.shape) if len(reader.shape) > 1 else f"{reader.size:,}"

    has_file = not got.kind == wanted.kind == "array"
    is_flat_twin = has_file and got.size == wanted.size and 1 in (len(got.shape), len(wanted.shape))
    if got.shape != wanted.shape and not is_flat_twin:
        raise error_about(got, wanted)(
            f"{got.name} holds {extent(got)} {got.format} elements and {wanted.name} "
            f"holds {extent(wanted)}; the sizes and shapes must be equal"
        )


def _refuse_unread_bytes(operand: Operand, reader: ArrayReader) -> None:
    """A file may go on after an array only if the user gave its offset and its shape.

    A shape that was borrowed from the other side must not cut a longer file short.
    """
    placement, fmt = operand.placement, reader.format
    if reader.kind != "raw" or placement.offset is None or placement.shape is not None:
        return
    if read_name(reader.name).shape is not None:
        return
    words = stored_words(arrange(reader.physical_shape, fmt, placement).length, fmt, placement)
    with InputFile(operand.source) as file:
        unread = file.size - placement.offset - words * fmt.code_dtype.itemsize
    if unread > 0:
        shape = spell_shape(reader.physical_shape)
        raise FileError(
            f"{reader.name} has {unread:,} more bytes after its offset and {shape} {fmt} elements; "
            f"if they are not part of the array, say {spell_option('shape', shape)}"
        )


def _equal_stretches(
    actual: Operand, golden: Operand, got: ArrayReader, wanted: ArrayReader
) -> Container[int]:
    """The stretches of elements that need no look, since equal bytes are read in the same way.

    On equal files this is over ten times as fast as the tally, which alone would lose to cmp.
    """
    placement = actual.placement
    is_alike = placement == golden.placement and got.physical_shape == wanted.physical_shape
    is_binary = got.kind == wanted.kind and got.kind in ("raw", "npy", "safetensors")
    if not (is_alike and is_binary and os.path.isfile(got.name) and os.path.isfile(wanted.name)):
        return ()
    equal = _compare_bytes(got.name, wanted.name)
    if equal and all(equal):
        return range(wanted.size)
    is_dense = got.kind == "raw" and placement == ReadOptions(shape=placement.shape)
    return {stretch for stretch, is_equal in enumerate(equal) if is_equal and is_dense}


def _compare_bytes(first: str, second: str) -> list[bool]:
    """Whether each stretch is equal. The list is empty for small files, and for two sizes."""

    def compare_stretch(stretch: int, _stop: int) -> int:
        start = stretch * _STRETCH_BYTES
        length = min(_STRETCH_BYTES, size - start)
        ours, theirs = bytearray(_BUFFER_BYTES), bytearray(_BUFFER_BYTES)
        with open(first, "rb", buffering=0) as a, open(second, "rb", buffering=0) as b:
            a.seek(start)
            b.seek(start)
            equal[stretch] = all(
                a.readinto(ours) == b.readinto(theirs) == min(_BUFFER_BYTES, left)
                and ours == theirs
                for left in range(length, 0, -_BUFFER_BYTES)
            )
        return 0

    with reporting_os_errors(f"compare {first} with", second):
        size = os.path.getsize(first)
        if size <= _STRETCH_BYTES or size != os.path.getsize(second):
            return []
        equal = [False] * -(-size // _STRETCH_BYTES)
        run_pieces(compare_stretch, len(equal), 1, 1, _MOST_THREADS)
    return equal
