"""Moving a run of elements, in C order, out of and into an array of any strides."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast._support.boxes import parts
from tilecast.engine.kernel import Counter, Operand, Port, Steps, Words


def is_plain(array: Words) -> bool:
    """Whether an executor can work on the array's own memory."""
    return array.flags.c_contiguous and array.dtype.isnative


def gather(array: Words, start: int, stop: int) -> Words:
    """Returns elements `start` to `stop`, contiguous and in host byte order; a view where possible.
    """
    if is_plain(array):
        return array.reshape(-1)[start:stop]
    piece = np.empty(stop - start, array.dtype.newbyteorder("="))
    for block, part in _pair_up(array, piece, start):
        part[...] = block
    return piece


class Window(NamedTuple):
    """Lanes `start` to `stop` at every step, to be gathered one step at a time."""

    steps: Words
    start: int
    stop: int


def cut(operand: Operand, port: Port, start: int, stop: int) -> Operand | Window:
    """The part of an input that lanes `start` to `stop` read."""
    if isinstance(operand, np.ndarray):
        if isinstance(port, Steps):
            return Window(operand, start, stop)
        return gather(operand, start // port.per, stop // port.per)
    return Counter(operand.start + start) if isinstance(operand, Counter) else operand


def scatter(piece: Words, array: Words, start: int) -> None:
    for block, part in _pair_up(array, piece, start):
        block[...] = part


def _pair_up(array: Words, piece: Words, start: int) -> Iterator[tuple[Words, Words]]:
    """Views of `array` that cover a run, each with the part of `piece` that corresponds to it."""
    for box, part in parts(piece, array.shape, start):
        slices = tuple(slice(along.start, along.stop) for along in box)
        yield array[slices or ...], part
