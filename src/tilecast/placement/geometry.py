"""Where the elements of an array lie in a stored sequence, and moving a run of them.

A run is moved in spans of bounded length, so a file of any size and layout can be streamed.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tilecast._support.boxes import boxes, parts
from tilecast._support.floors import cached_property
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.placement.layouts import (
    Layout,
    Placement,
    fractal_shape,
    matrix_strides,
    spell_option,
    stored_shape,
)
from tilecast.placement.shapes import MAX_ELEMENTS, Shape, check_valid, spell_shape

# Gives the elements from `start` to `stop` of a sequence, as a flat array.
Reader = Callable[[int, int], Codes]

_LONGEST_SPAN = 1 << 18
_WIDEST_GAP = 1 << 13  # reading over a wider gap costs more than another call


class Axis(NamedTuple):
    """Index i lies at (i // period) * stride + (i % period) * inner_stride."""

    stride: int
    period: int = 1
    inner_stride: int = 0


class Span(NamedTuple):
    """A stretch of the stored sequence, and the part of a run that lies in it."""

    start: int
    stop: int
    strides: Shape
    part: Codes

    def within(self, stored: Codes) -> Codes:
        """The view of the stretch `stored` that corresponds to `part`."""
        return as_strided(stored, self.part.shape, [s * stored.strides[0] for s in self.strides])


@dataclass(frozen=True)
class Geometry:
    """Maps each index of an array to its position in the stored sequence."""

    shape: Shape
    axes: tuple[Axis, ...]
    stored_shape: Shape  # in memory order, with all padding
    final_padding: int = 0  # what follows the last row up to the stride; a file may omit it

    @property
    def length(self) -> int:
        return math.prod(self.stored_shape)

    @cached_property
    def is_contiguous(self) -> bool:
        return all(
            size == 1 or axis == Axis(stride)
            for size, axis, stride in zip(self.shape, self.axes, _strides(self.shape), strict=True)
        )

    def reader(self, stored: Reader, dtype: np.dtype[Any]) -> Reader:
        """Reads the array in C order, given a reader of the stored sequence."""

        def read(start: int, stop: int) -> Codes:
            run = np.empty(stop - start, dtype)
            for span in self.spans(run, start):
                span.part[...] = span.within(stored(span.start, span.stop))
            return run

        return stored if self.is_contiguous else read

    def store(self, codes: Codes, fill: int = 0) -> Codes:
        """The whole stored sequence of an array, with `fill` as its padding."""
        stored = np.full(self.length, fill, codes.dtype)
        for span in self.spans(codes.reshape(-1), 0):
            span.within(stored[span.start : span.stop])[...] = span.part
        return stored

    def extract(self, stored: Codes) -> Codes:
        """The inverse of `store`; a view if the array is contiguous."""
        read = self.reader(lambda start, stop: stored[start:stop], stored.dtype)
        return read(0, math.prod(self.shape)).reshape(self.shape)

    def spans(self, run: Codes, start: int) -> Iterator[Span]:
        """Covers `run`, the flat elements from `start` on in C order."""
        for box, block in parts(run, self.shape, start):
            for cuts in itertools.product(*map(_cuts, box, self.axes)):
                part = block[tuple(cut.where for cut in cuts)] if cuts else block
                sizes = [size for cut in cuts for size in cut.sizes]
                strides = [s for axis in self.axes for s in (axis.stride, axis.inner_stride)]
                moving = sorted(
                    (axis for axis, size in enumerate(sizes) if size > 1), key=lambda a: -strides[a]
                )
                part = part.reshape(sizes).squeeze()
                yield from _bounded(
                    part.transpose([sorted(moving).index(axis) for axis in moving]),
                    sum(cut.start for cut in cuts),
                    tuple(strides[axis] for axis in moving),
                )


def arrange(shape: Shape, fmt: Format, options: Placement) -> Geometry:
    """The geometry of an array of the physical `shape`."""
    layout = options.layout or Layout.ND
    stored = stored_shape(shape, layout, fmt.bits, options.fractal)
    if layout.has_fractals:
        if options.row_stride is not None:
            raise ArgumentError(f"a row stride applies to the layouts ND and DN, not to {layout}")
        height, width = sides = fractal_shape(layout, fmt.bits, options.fractal)
        if fmt.bits == 4 and options.packing == "rows" and stored[-1] % 2:
            raise ArgumentError("fractals of an odd width cannot be packed by rows")
        down, row, across, column = matrix_strides(shape, layout, sides)
        batch = map(Axis, _strides(stored)[:-4])
        axes = (*batch, Axis(down, height, row), Axis(across, width, column))
        return _limited(Geometry(shape, axes, stored))
    if not shape:
        return Geometry((), (), ())

    pitch = stored[-1] if options.row_stride is None else options.row_stride
    if pitch < stored[-1]:
        raise ArgumentError(
            f"{spell_option('row_stride', pitch)} is less than the {stored[-1]} elements of a "
            f"stored row of the shape {spell_shape(shape)}; the stride counts elements, and "
            "needs a shape of rows and columns"
        )
    if fmt.bits == 4 and options.packing == "rows":
        pitch += pitch % 2
    padded = (*stored[:-1], pitch)
    strides = _strides(padded)
    if layout is Layout.DN:
        strides = (*strides[:-2], strides[-1], strides[-2])
    spare = pitch - stored[-1] if math.prod(padded) else 0
    return _limited(Geometry(shape, tuple(map(Axis, strides)), padded, spare))


def arrange_array(shape: Shape, fmt: Format, options: Placement) -> Geometry:
    """The geometry for writing an array, which `options.shape` pads and `options.valid` crops.

    A shape of the same size and another rank reshapes it.
    """
    physical = shape if options.shape is None else options.shape
    valid = shape if options.valid is None else options.valid
    if valid == shape and len(shape) != len(physical) and math.prod(shape) == math.prod(physical):
        valid = physical
    valid = check_valid(valid, physical)
    return replace(arrange(physical, fmt, options), shape=valid)


def stored_words(elements: int, fmt: Format, options: Placement) -> int:
    """How many words hold the elements. A word is one code, or a byte of two 4-bit elements."""
    return (elements + 1) // 2 if fmt.bits == 4 and options.packing != "unpacked" else elements


def close_axis(shape: Shape, fmt: Format, options: Placement, words: int) -> Shape:
    """Replaces an axis of -1 with the greatest length at which the array fits in `words`."""
    if -1 not in shape:
        return shape
    axis = shape.index(-1)
    contiguous_axis = len(shape) - 1 - (options.layout is Layout.DN)
    if options.row_stride is not None and axis == contiguous_axis:
        raise ArgumentError("with a row stride, the length of a row cannot be -1")

    def closed(size: int) -> Shape:
        return (*shape[:axis], size, *shape[axis + 1 :])

    def is_too_long(size: int) -> bool:
        geometry = arrange(closed(size), fmt, options)
        return stored_words(geometry.length - geometry.final_padding, fmt, options) > words

    elements = 2 * words // stored_words(2, fmt, options)
    longest = 0 if 0 in shape else elements // -math.prod(shape)
    if is_too_long(longest):  # because of padding
        longest = bisect.bisect(range(1, longest), False, key=is_too_long)
    return closed(longest)


def fortran_order(shape: Shape) -> Geometry:
    return Geometry(shape, tuple(map(Axis, _strides(shape[::-1])[::-1])), shape[::-1])


def in_pairs(shape: Shape, axis: int) -> Geometry:
    """How Ascend stores MX scales: index j of `axis` at j // 2, and j % 2 on a new last axis."""
    stored = (*shape[:axis], -(-shape[axis] // 2), *shape[axis + 1 :], 2)
    axes = [Axis(stride) for stride in _strides(stored)[:-1]]
    axes[axis] = axes[axis]._replace(period=2, inner_stride=1)
    return Geometry(shape, tuple(axes), stored)


def broadcast(shape: Shape, wider: Shape) -> Geometry:
    """An array of the shape `wider` that repeats one of `shape`, by NumPy's rule."""
    padded = (1,) * (len(wider) - len(shape)) + shape
    axes = (Axis(stride * (n > 1)) for n, stride in zip(padded, _strides(padded), strict=True))
    return Geometry(wider, tuple(axes), shape)


def _limited(geometry: Geometry) -> Geometry:
    if math.prod(size or 1 for size in geometry.stored_shape) > MAX_ELEMENTS:
        raise ArgumentError("with its padding the array is too large; the limit is 2^56 elements")
    return geometry


def _strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class _Cut(NamedTuple):
    where: slice
    start: int
    sizes: tuple[int, int]  # periods, and indices in each


def _cuts(indices: range, axis: Axis) -> list[_Cut]:
    """Cuts the indices into ranges with even steps: a partial period, whole ones, a partial one."""
    cuts = []
    for periods, inner in boxes((indices.stop, axis.period), indices.start, indices.stop):
        first = periods.start * axis.period + inner.start - indices.start
        where = slice(first, first + len(periods) * len(inner))
        start = periods.start * axis.stride + inner.start * axis.inner_stride
        cuts.append(_Cut(where, start, (len(periods), len(inner))))
    return cuts


def _bounded(part: Codes, start: int, strides: Shape) -> Iterator[Span]:
    """Splits a part into spans of bounded length. Its first axis has the longest stride."""
    if part.ndim == 0:
        yield Span(start, start + 1, (), part)
        return
    inner = 1 + sum((n - 1) * step for n, step in zip(part.shape[1:], strides[1:], strict=True))
    if inner > _LONGEST_SPAN or strides[0] - inner > _WIDEST_GAP:
        for row in range(len(part)):
            yield from _bounded(part[row, ...], start + row * strides[0], strides[1:])
        return
    rows = max(_LONGEST_SPAN // strides[0], 1) if strides[0] else len(part)
    for row in range(0, len(part), rows):
        first, some = start + row * strides[0], part[row : row + rows]
        yield Span(first, first + (len(some) - 1) * strides[0] + inner, strides, some)


def stored_positions(geometry: Geometry, at: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where the elements with these indices, in C order, lie in the stored sequence."""
    stored = np.zeros_like(at)
    for index, axis in zip(np.unravel_index(at, geometry.shape), geometry.axes, strict=True):
        periods, rest = (index, 0) if axis.period == 1 else np.divmod(index, axis.period)
        stored += periods * axis.stride + rest * axis.inner_stride
    return stored
