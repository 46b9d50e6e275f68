"""Running an element-wise operation from files to a file, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast.array import Array
from tilecast.control import Flags
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.validation import invalid_encoding
from tilecast.io.options import WriteOptions
from tilecast.io.source import ArrayReader
from tilecast.io.writing import open_sink, refuse_overwriting
from tilecast.placement.shapes import Shape, spell_index, spell_shape

# One piece of this length repays compiling its kernel, so a large file is never interpreted.
_LONGEST_PIECE = 1 << 22
_PIECE_BYTES = 24 << 20  # of all operands and the result


class Streamed(NamedTuple):
    format: Format
    shape: Shape  # of the valid region
    flags: Flags

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def common_shape(sources: Sequence[ArrayReader]) -> Shape:
    try:
        return np.broadcast_shapes(*(source.shape for source in sources))
    except ValueError:
        shapes = " and ".join(f"{s.name} ({spell_shape(s.shape)})" for s in sources)
        raise ArgumentError(f"the shapes of {shapes} do not broadcast together") from None


def stream(
    function: Callable[..., Array],
    sources: Sequence[ArrayReader],
    output: PathLike,
    options: WriteOptions,
    advance: Callable[[int], None] = lambda _elements: None,
) -> Streamed:
    """Writes `function(*sources)`, which it calls on flat Arrays of equal length.

    The sources broadcast. Unless `options` say otherwise, the output has their physical shape,
    and is zero outside the valid region.
    """
    refuse_overwriting(output, [source.name for source in sources if source.kind != "array"])
    shape = common_shape(sources)
    physical = next((s.physical_shape for s in sources if s.shape == shape), shape)
    # A call on no elements finds bad arguments before anything is written.
    fmt = function(*(Array(np.empty(0, s.format.code_dtype), s.format) for s in sources)).format
    operands = [checked_source(source).broadcast_to(shape) for source in sources]
    length = _piece_length([fmt, *(source.format for source in sources)])

    flags, size = Flags.NONE, math.prod(shape)
    for source in sources:
        flags |= source.flags
    with open_sink(output, fmt, physical, replace(options, valid=shape)) as write:
        for start in range(0, size, length):
            stop = min(start + length, size)
            result = function(*(Array(x.read(start, stop), x.format) for x in operands))
            write(result.codes)
            flags |= result.flags
            del result  # before the next piece is read
            advance(stop - start)
    return Streamed(fmt, shape, flags)


def _piece_length(formats: Sequence[Format]) -> int:
    fitting = _PIECE_BYTES // sum(fmt.code_dtype.itemsize for fmt in formats)
    return min(1 << (fitting.bit_length() - 1), _LONGEST_PIECE)


def checked_source(source: ArrayReader) -> ArrayReader:
    """Refuses an invalid encoding by its index in the file, which a piece would not know."""
    fmt = source.format

    def read(start: int, stop: int) -> Codes:
        codes = source.read(start, stop)
        if int(np.bitwise_or.reduce(codes)) & fmt.reserved_bits:
            first = int(np.argmax(codes & fmt.reserved_bits != 0))
            where = f" at {spell_index(start + first, source.shape)}"
            raise invalid_encoding(codes[first], fmt, where, f"{source.name}: ")
        return codes

    return replace(source, read=read) if fmt.reserved_bits else source
