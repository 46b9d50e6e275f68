"""Operands of any strides: copying runs of their elements, and walking their rows in place."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilecast._support.boxes import parts
from tilecast.engine.kernel import Access, Counter, Kernel, Operand, Port, Steps, Words


def is_plain(array: Words) -> bool:
    """Whether an executor can work on the array's own memory."""
    return array.flags.c_contiguous and array.dtype.isnative


def gather(array: Words, start: int, stop: int) -> Words:
    """Returns elements `start` to `stop`, contiguous and in host byte order. It may be a view."""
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


# Generated code needs no copy of operands that can be described as rows of lanes.


_SHORTEST_ROW = 32  # below this, copying many rows costs less than starting each
_LONG_ROW = 1 << 11  # from here on, starting a row costs next to nothing
_ROWS_TO_COPY, _ROWS_TO_JOIN = 1 << 8, 1 << 12  # fewer are not worth the time in Python


class Rows(NamedTuple):
    """The operands' common shape and their strides. The lanes run along the last axis."""

    shape: Sequence[int]
    strides: Sequence[Sequence[int]]  # of each input and output: bytes, or a counter's steps
    accesses: tuple[Access, ...]  # of each input


def plain_accesses(inputs: Sequence[Operand]) -> tuple[Access, ...]:
    return tuple(
        [
            "adjacent" if isinstance(x, np.ndarray) else "word" if isinstance(x, int) else "counter"
            for x in inputs
        ]
    )


def with_longer_rows(operands: Sequence[Operand], shape: tuple[int, ...]) -> Sequence[Operand]:
    """Joins many short rows into fewer long ones.

    That is possible if each array is contiguous or repeats one row, as per-channel parameters do.
    """
    rows = math.prod(shape[:-1])
    times = math.gcd(rows, _LONG_ROW >> shape[-1].bit_length() or 1) if rows >= _ROWS_TO_JOIN else 1
    if times < 4:
        return operands
    longer, joined = (rows // times, times * shape[-1]), list(operands)
    for position, x in enumerate(operands):
        if not isinstance(x, np.ndarray):
            continue
        if x.flags.c_contiguous:
            joined[position] = x.reshape(longer)
        elif x.shape == shape and not any(x.strides[:-1]) and not x.flags.writeable:
            joined[position] = np.broadcast_to(np.tile(x[(0,) * (x.ndim - 1)], times), longer)
        else:
            return operands
    return joined


def find_rows(kernel: Kernel, inputs: Sequence[Operand], outputs: Sequence[Words]) -> Rows | None:
    """Describes the operands as rows, or returns None if they should be copied instead."""
    shape = outputs[0].shape
    ports = [*kernel.inputs, *[Port(8)] * len(outputs)]
    found = [_strides(x, port, shape) for x, port in zip((*inputs, *outputs), ports, strict=True)]
    known = [strides for strides in found if strides is not None]
    if kernel.group > 1 or len(known) < len(found):
        return None
    shape, strides = _merged(shape, known)
    lanes, steps = shape[-1], [each[-1] for each in strides]
    if lanes > 1 and steps[len(inputs) :] != [y.itemsize for y in outputs]:
        return None
    accesses = list(plain_accesses(inputs))
    for position, (port, step) in enumerate(zip(kernel.inputs, steps, strict=False)):
        if accesses[position] != "adjacent":
            continue
        if step == 0 and type(port) in (Port, Steps):
            accesses[position] = "same"
        elif step * 8 != port.bits or (isinstance(port, Steps) and lanes < kernel.most_lanes):
            # Steps cannot be copied to fill a vector.
            accesses[position] = "across" if _has_runs(inputs[position], port) else "apart"
    has_many_short_rows = lanes < _SHORTEST_ROW and math.prod(shape[:-1]) >= _ROWS_TO_COPY
    if not kernel.folds and (has_many_short_rows or "apart" in accesses):
        return None
    return Rows(shape, strides, tuple(accesses))


def _has_runs(operand: Operand, port: Port) -> bool:
    """Whether an input's last steps are adjacent in memory and can be loaded together."""
    if not (isinstance(port, Steps) and isinstance(operand, np.ndarray)):
        return False
    length, stride = port.lengths[-1] or 0, operand.strides[len(port.lengths) - 1]
    return length > 1 and length.bit_count() == 1 and stride == operand.itemsize


def _strides(operand: Operand, port: Port, shape: tuple[int, ...]) -> Sequence[int] | None:
    if isinstance(operand, int):
        return [0] * len(shape)
    if isinstance(operand, Counter):
        return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    own = len(port.lengths) if isinstance(port, Steps) else 0
    fits = operand.shape[own:] == shape and operand.dtype.isnative
    return operand.strides[own:] if fits else None


def _merged(
    shape: tuple[int, ...], strides: list[Sequence[int]]
) -> tuple[tuple[int, ...], list[Sequence[int]]]:
    """Merges the axes that every operand walks as one, and drops those of length 1."""
    extents: list[int] = []
    axes: list[list[int]] = []
    for extent, *steps in zip(shape, *strides, strict=True):
        if extent == 1:
            continue
        if axes and axes[-1] == [step * extent for step in steps]:
            extents[-1], axes[-1] = extents[-1] * extent, steps
        else:
            extents.append(extent)
            axes.append(steps)
    return tuple(extents or [1]), list(zip(*axes or [[0] * len(strides)], strict=True))
