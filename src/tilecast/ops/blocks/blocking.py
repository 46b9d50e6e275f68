"""Where an array's blocks lie, and running a kernel over them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilecast._support.arguments import get_whole_number
from tilecast.engine import Counter, Kernel, Operand, run
from tilecast.engine.threads import run_pieces, thread_count
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, Codes
from tilecast.formats.blocks import BlockFormat
from tilecast.kernels.blocks.quantize import column_maxima_kernel, maxima_kernel

# Cutting an array into slabs of whole blocks, so that memory does not grow with the array.


Shape = tuple[int, ...]
Spans = Mapping[int, int]  # how many neighbours form a group along each axis; 1 by default


class Slab(NamedTuple):
    """A box of an array whose elements follow each other in C order."""

    box: tuple[slice, ...]
    within: Shape  # the shape of the whole array

    @classmethod
    def whole(cls, shape: Shape) -> "Slab":
        return cls(tuple(slice(0, length) for length in shape), shape)

    @property
    def shape(self) -> Shape:
        return tuple(side.stop - side.start for side in self.box)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def first(self) -> int:
        """The index of its first element in the flattened array."""
        return sum(side.start * math.prod(self.within[n + 1 :]) for n, side in enumerate(self.box))

    def grouped(self, spans: Spans) -> "Slab":
        """The same region of an array that has one entry for each group, such as the scales."""
        sizes = [spans.get(axis, 1) for axis in range(len(self.box))]
        return Slab(
            tuple(
                slice(x.start // n, -(-x.stop // n)) for x, n in zip(self.box, sizes, strict=True)
            ),
            tuple(-(-length // n) for length, n in zip(self.within, sizes, strict=True)),
        )


def cut(shape: Shape, spans: Spans, elements: int) -> Iterator[Slab]:
    """Slabs in C order that never split a group. There is always at least one.

    A slab has more than `elements` only if one row of groups has.
    """
    if math.prod(shape) <= elements:
        yield Slab.whole(shape)
        return
    axis = next(
        axis
        for axis in range(len(shape))
        if math.prod(shape[axis + 1 :]) <= elements or min(spans.get(axis, 1), shape[axis]) > 1
    )
    length, rest, span = shape[axis], Slab.whole(shape[axis + 1 :]), spans.get(axis, 1)
    step = max(elements // rest.size // span, 1) * span
    for place in itertools.product(*map(range, shape[:axis])):
        fixed = [slice(index, index + 1) for index in place]
        for start in range(0, length, step):
            yield Slab((*fixed, slice(start, min(start + step, length)), *rest.box), shape)


_FEWEST_COLUMNS = 32  # with fewer, the engine would copy them anyway
_MOST_STREAMS = 8  # rows that the CPU reads side by side at full speed
_LARGEST_GROUP = 128  # the most lanes that a kernel can reduce together
_SLAB_ELEMENTS = 1 << 18  # so that a slab's temporaries stay in cache


def get_axis(axis: int, shape: tuple[int, ...]) -> int:
    if not shape:
        raise ArgumentError("blocks lie along an axis, and a 0-d array has none; pass [value]")
    return get_whole_number(axis, "axis", -len(shape), len(shape) - 1) % len(shape)


@dataclass(frozen=True)
class Blocking:
    shape: tuple[int, ...]
    axis: int
    block_size: int

    @property
    def is_fusable(self) -> bool:
        """Whether one kernel can do it all: whole, adjacent blocks of a small power of two."""
        size = self.block_size
        return (
            size <= _LARGEST_GROUP
            and size.bit_count() == 1
            and self.shape[self.axis] % size == 0
            and math.prod(self.shape[self.axis + 1 :]) == 1
        )

    def group_shape(self, span: int) -> tuple[int, ...]:
        before, after = self.shape[: self.axis], self.shape[self.axis + 1 :]
        return (*before, -(-self.shape[self.axis] // span), *after)

    def part_shapes(self, fmt: BlockFormat) -> dict[str, tuple[int, ...]]:
        return fmt.part_shapes(self.shape, self.axis, self.block_size)

    def folded(self, array: Codes) -> Codes:
        """Reshapes the array to three axes, with the blocks along the middle one."""
        return array.reshape(self._folded_shape(array.shape))

    def slabs(self, elements: int = _SLAB_ELEMENTS) -> list[Slab]:
        """Cuts the folded array into slabs of about this many elements."""
        return list(cut(self._folded_shape(self.shape), {1: self.block_size}, elements))

    def _folded_shape(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        return math.prod(shape[: self.axis]), shape[self.axis], math.prod(shape[self.axis + 1 :])

    def pack_bits(self, bits: Codes, span: int) -> Codes:
        """Packs a bit for each `span` elements into a word for each block, the first bit lowest."""
        per_block, shape = self.block_size // span, self.group_shape(self.block_size)
        rows, blocks, columns = self._folded_shape(shape)
        whole, size = self.folded(bits), per_block // 8
        if missing := blocks * per_block - whole.shape[1]:
            whole = np.pad(whole, ((0, 0), (0, missing), (0, 0)))
        if columns == 1:
            return np.packbits(whole, bitorder="little").view(f"<u{size}").reshape(shape)
        # Transposing for packbits would take many times as long.
        weights = (1 << np.arange(per_block)).astype(f"u{size}")
        words = np.einsum("rbpc,p->rbc", whole.reshape(rows, blocks, per_block, columns), weights)
        return np.asarray(words).reshape(shape)

    def unpack_bits(self, words: Codes, span: int) -> Codes:
        per_block, shape = 8 * words.itemsize, self.group_shape(span)
        folded = np.ascontiguousarray(self.folded(words), f"<u{words.itemsize}")
        rows, blocks, columns = folded.shape
        if columns == 1:
            bits = np.unpackbits(folded.view(np.uint8), bitorder="little")
        else:
            bits = np.empty((rows, blocks, per_block, columns), np.uint8)
            for place in range(per_block):
                bits[:, :, place] = folded >> place & 1
        return bits.reshape(rows, blocks * per_block, columns)[:, : shape[self.axis]].reshape(shape)


class Plane(NamedTuple):
    """An array with one entry for each `span` elements along the axis."""

    codes: Codes
    span: int = 1


def run_on_blocks(
    kernel: Kernel,
    blocking: Blocking,
    inputs: Sequence[Plane],
    constants: Sequence[Operand],
    outputs: Sequence[Plane],
    element_flags: Codes | None,
) -> int:
    """Runs the kernel, and returns its flags.

    Unless the blocks are fusable, each plane is repeated to give the kernel an entry per element.
    """
    if blocking.is_fusable:
        operands = [*(plane.codes for plane in inputs), *constants]
        return run(kernel, operands, [plane.codes for plane in outputs], element_flags)
    if _lies_across_rows(blocking):
        spans = sorted({1, *(plane.span for plane in (*inputs, *outputs))}, reverse=True)
        flags = [] if element_flags is None else [Plane(element_flags)]
        read, written, raised = (
            [_repeated(blocking, plane, spans) for plane in side]
            for side in (inputs, outputs, flags)
        )
        return run(kernel, [*read, *constants], written, *raised)
    sources, targets = ([(blocking.folded(x), n) for x, n in side] for side in (inputs, outputs))
    each = None if element_flags is None else blocking.folded(element_flags)

    def work(slab: Slab) -> int:
        operands: list[Operand] = [_spread(slab, x, span) for x, span in sources]
        operands += [Counter(slab.first) if type(x) is Counter else x for x in constants]
        rooms = [y[slab.box] if n == 1 else np.empty(slab.shape, y.dtype) for y, n in targets]
        flags = run(kernel, operands, rooms, None if each is None else each[slab.box])
        for room, (target, span) in zip(rooms, targets, strict=True):
            if span > 1:
                target[slab.grouped({1: span}).box] = room[:, ::span]
        return flags

    return _run_slabs(blocking, work)


def largest_magnitudes(blocking: Blocking, finer: Plane, fmt: BinaryFormat, span: int) -> Plane:
    """The largest magnitude of each `span` elements. `finer` may hold those of smaller groups."""
    maxima, count = np.empty(blocking.group_shape(span), fmt.code_dtype), span // finer.span
    if blocking.is_fusable:
        run(maxima_kernel(fmt, count), [finer.codes], [maxima])
        return Plane(maxima, span)
    folded = blocking.folded(finer.codes)
    if _lies_across_rows(blocking):
        rows, length, columns = folded.shape
        steps = np.moveaxis(folded.reshape(rows, length // count, count, columns), 2, 0)
        so_far = blocking.folded(maxima)
        for first in range(0, count, _MOST_STREAMS):
            inputs = steps[first : first + _MOST_STREAMS], so_far if first else 0
            run(column_maxima_kernel(fmt), inputs, [so_far])
        return Plane(maxima, span)

    def work(slab: Slab) -> int:
        magnitudes = folded[slab.grouped({1: finer.span}).box] & ((1 << fmt.sign_bit) - 1)
        _reduce(magnitudes, count, blocking.folded(maxima)[slab.grouped({1: span}).box])
        return 0

    _run_slabs(blocking, work)
    return Plane(maxima, span)


def _lies_across_rows(blocking: Blocking) -> bool:
    """Whether all blocks are whole, with enough of them side by side to fill a vector."""
    shape, axis = blocking.shape, blocking.axis
    columns = math.prod(shape[axis + 1 :])
    return shape[axis] % blocking.block_size == 0 and columns >= _FEWEST_COLUMNS and all(shape)


def _repeated(blocking: Blocking, plane: Plane, spans: list[int]) -> Codes:
    """A view with an entry for each element, and an axis for each span. It can be written."""
    folded, length = blocking.folded(plane.codes), blocking.shape[blocking.axis]
    row_step, step, column_step = folded.strides
    counts = [outer // inner for outer, inner in pairwise([length, *spans])]
    steps = [step * (span // plane.span) for span in spans]
    shape = len(folded), *counts, folded.shape[-1]
    return as_strided(folded, shape, (row_step, *steps, column_step))


def _spread(slab: Slab, plane: Codes, span: int) -> Codes:
    """The slab's part of a plane, each entry repeated for the elements of its group."""
    groups, length = plane[slab.grouped({1: span}).box], slab.shape[1]
    if span == 1:
        return groups
    return groups.repeat(np.diff(np.arange(0, length, min(span, length)), append=length), axis=1)


def _reduce(magnitudes: Codes, span: int, maxima: Codes) -> None:
    rows, length, columns = magnitudes.shape
    span = min(span, length)
    if columns == 1:
        np.maximum.reduceat(magnitudes, np.arange(0, length, span), axis=1, out=maxima)
        return
    whole = length // span  # across rows this is several times faster than reduceat
    body = magnitudes[:, : whole * span].reshape(rows, whole, span, columns)
    body.max(axis=2, out=maxima[:, :whole])
    if length % span:
        magnitudes[:, whole * span :].max(axis=1, out=maxima[:, whole])


def _run_slabs(blocking: Blocking, work: Callable[[Slab], int]) -> int:
    slabs = [slab for slab in blocking.slabs() if slab.size]
    return run_pieces(lambda start, _: work(slabs[start]), len(slabs), 1, 1, thread_count())
