"""Running an element-wise operation from files to a file, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast.array import Array
from tilecast.control import Flags, get_seed
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.blocks import BlockFormat
from tilecast.io.options import WriteOptions
from tilecast.io.safetensors import DEFAULT_TENSOR
from tilecast.io.source import ArrayReader
from tilecast.io.writing import open_sink, refuse_stale_scales
from tilecast.ops.convert import convert_at
from tilecast.placement.shapes import Shape, spell_shape
from tilecast.plans.conversion import Conversion

# A piece this long is enough to get its kernel compiled, so a large file is fast from the start.
_LONGEST_PIECE = 1 << 22
_PIECE_BYTES = 24 << 20  # of all operands and the result


class Streamed(NamedTuple):
    """What was written."""

    format: Format | BlockFormat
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
    default_tensor: str = DEFAULT_TENSOR,
) -> Streamed:
    """Writes `function(*sources)`, which it calls on flat Arrays of equal length.

    The sources broadcast. Unless `options` say otherwise, the output has their physical shape,
    and is zero outside the valid region.
    """
    shape = common_shape(sources)
    physical = next((s.physical_shape for s in sources if s.shape == shape), shape)
    # A call on no elements finds bad arguments before anything is written.
    fmt = function(*(Array(np.empty(0, s.format.code_dtype), s.format) for s in sources)).format
    for source in sources:
        if source.format != fmt:  # a copy in the stored type cannot be taken for the values
            source.refuse_missing_scales()
    if not any(source.missing_scales for source in sources):  # else its scales are copied apart
        refuse_stale_scales(output, options.tensor)
    operands = [source.checked().broadcast_to(shape) for source in sources]
    length = _piece_length([fmt, *(source.format for source in sources)])

    flags, size = Flags.NONE, math.prod(shape)
    for source in sources:
        flags |= source.flags
    with open_sink(
        output, fmt, physical, replace(options, valid=shape), 0, default_tensor
    ) as write:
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


def piece_converter(
    source: ArrayReader, conversion: Conversion, seed: int | None
) -> Callable[[Array], Array]:
    """A function for `stream` that converts each piece as it would be in the whole array.

    It must get the pieces in order, since stochastic rounding depends on an element's index.
    """
    get_seed(seed, conversion.rounding)
    done = 0

    def convert_piece(piece: Array) -> Array:
        nonlocal done
        if source.is_converted and seed is None:  # text, rounded as it was read
            return piece
        first, done = done, done + piece.size
        return convert_at(piece, conversion, seed, first)

    return convert_piece
