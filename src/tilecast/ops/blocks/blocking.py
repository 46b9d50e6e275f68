"""Where an array's blocks lie."""

import math
from dataclasses import dataclass

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.blocks import BlockFormat

_LARGEST_GROUP = 128  # of a kernel
_SLAB_ELEMENTS = 1 << 18  # so that a slab's temporaries stay in cache


def get_axis(axis: int, shape: tuple[int, ...]) -> int:
    if not shape:
        raise ArgumentError("blocks lie along an axis, and a 0-d array has none; pass [value]")
    return get_whole_number(axis, "axis", -len(shape), len(shape) - 1) % len(shape)


@dataclass(frozen=True)
class Slab:
    """Whole blocks that follow each other in C order, in arrays that `Blocking.folded` gave."""

    rows: slice
    start: int
    stop: int
    columns: int
    length: int  # of the whole axis

    def shape(self, span: int = 1) -> tuple[int, int, int]:
        return self.rows.stop - self.rows.start, -(-(self.stop - self.start) // span), self.columns

    def first_index(self, span: int = 1) -> int:
        row: int = self.rows.start
        return (row * -(-self.length // span) + self.start // span) * self.columns

    def of(self, folded: Codes, span: int = 1) -> Codes:
        """The slab's part of an array that has one entry for each `span` elements."""
        return folded[self.rows, self.start // span : -(-self.stop // span)]

    def spread(self, groups: Codes, span: int) -> Codes:
        """Repeats each entry for the elements of its group."""
        if span == 1:
            return groups
        length = self.stop - self.start
        counts = np.full(groups.shape[1], min(span, length))
        counts[-1] = length - span * (len(counts) - 1)
        return groups.repeat(counts, axis=1)


@dataclass(frozen=True)
class Blocking:
    shape: tuple[int, ...]
    axis: int
    block_size: int

    @property
    def is_fusable(self) -> bool:
        """Whether in C order the blocks are aligned groups of a size that a kernel takes."""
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
        """With three axes, the blocks lying along the middle one."""
        before, after = array.shape[: self.axis], array.shape[self.axis + 1 :]
        return array.reshape(math.prod(before), array.shape[self.axis], math.prod(after))

    def slabs(self, elements: int = _SLAB_ELEMENTS) -> list[Slab]:
        """In C order, of about so many elements unless one layer of blocks has more."""
        if 0 in self.shape:
            return []
        rows, length = math.prod(self.shape[: self.axis]), self.shape[self.axis]
        columns = math.prod(self.shape[self.axis + 1 :])
        row_step = max(elements // (length * columns), 1)
        step = max(elements // (self.block_size * columns), 1) * self.block_size
        if row_step > 1:
            step = length
        return [
            Slab(
                slice(row, min(row + row_step, rows)),
                start,
                min(start + step, length),
                columns,
                length,
            )
            for row in range(0, rows, row_step)
            for start in range(0, length, step)
        ]

    def pack_bits(self, bits: Codes, span: int) -> Codes:
        """One word for each block, from a bit for each `span` elements, the first one lowest."""
        per_block = self.block_size // span
        row = np.moveaxis(bits, self.axis, -1)
        blocks = self.group_shape(self.block_size)[self.axis]
        padded = np.zeros((*row.shape[:-1], blocks * per_block), np.uint8)
        padded[..., : row.shape[-1]] = row
        words = np.packbits(padded.reshape(-1), bitorder="little").view(f"<u{per_block // 8}")
        return np.moveaxis(words.reshape(*row.shape[:-1], blocks), -1, self.axis)

    def unpack_bits(self, words: Codes, span: int) -> Codes:
        row = np.ascontiguousarray(np.moveaxis(words, self.axis, -1), f"<u{words.itemsize}")
        bits = np.unpackbits(row.reshape(-1).view(np.uint8), bitorder="little")
        bits = bits.reshape(*row.shape[:-1], row.shape[-1] * 8 * words.itemsize)
        return np.moveaxis(bits[..., : self.group_shape(span)[self.axis]], -1, self.axis)
