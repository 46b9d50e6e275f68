"""Where an array's blocks lie."""

import math
from dataclasses import dataclass

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.blocks import BlockFormat
from tilecast.ops.blocks.slabs import Slab, cut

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
        padded = np.zeros((rows, blocks * per_block, columns), np.uint8)
        padded[:, : bits.shape[self.axis]] = self.folded(bits)
        if columns == 1:
            return np.packbits(padded, bitorder="little").view(f"<u{per_block // 8}").reshape(shape)
        words = np.zeros((rows, blocks, columns), f"u{per_block // 8}")
        for place in range(per_block):  # transposing for packbits would take ten times as long
            words |= padded[:, place::per_block].astype(words.dtype) << place
        return words.reshape(shape)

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
