"""Where an array's blocks lie."""

import math
from dataclasses import dataclass

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.blocks import BlockFormat
from tilecast.ops.blocks.slabs import Slab, cut

_LARGEST_GROUP = 128  # of a kernel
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
        return array.reshape(self._folded_shape(array.shape))

    def slabs(self, elements: int = _SLAB_ELEMENTS) -> list[Slab]:
        """Of the folded array."""
        return list(cut(self._folded_shape(self.shape), {1: self.block_size}, elements))

    def _folded_shape(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        return math.prod(shape[: self.axis]), shape[self.axis], math.prod(shape[self.axis + 1 :])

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
