"""Codes that share the words of a stored tensor, as other tools' layouts have them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilecast.formats import Codes, Format
from tilecast.formats.storage import Bytes, from_device_bytes, to_device_bytes
from tilecast.ops.blocks.slabs import Shape, Slab


class Packing(NamedTuple):
    """`per` neighbours along `axis` lie in one word, the first in its lowest bits."""

    per: int
    axis: int = -1
    is_biased: bool = False  # a signed integer is stored plus half its range
    is_transposed: bool = False  # the last two axes are swapped first

    def stored_shape(self, shape: Shape) -> Shape:
        return self._words(self._oriented(Slab.whole(shape))).shape

    def unpack(
        self, read: Callable[[int, int], Bytes], word_bytes: int, fmt: Format, slab: Slab
    ) -> Codes:
        """A slab's codes. `read` gives the stored tensor's bytes from a start to a stop."""
        slab = self._oriented(slab)
        words, axis = self._words(slab), self.axis % len(slab.box)
        run = words
        if self.is_transposed:  # the slab is then no run of the file, but its whole rows are
            run = words._replace(box=(*words.box[:-1], slice(0, words.within[-1])))
        data = read(run.first * word_bytes, (run.first + run.size) * word_bytes)
        if self.is_transposed:
            data = data.reshape(*run.shape, word_bytes)[..., words.box[-1], :].reshape(-1)
        codes = from_device_bytes(data, fmt).reshape(*words.shape, -1)[..., : self.per]
        codes = np.moveaxis(codes, -1, axis + 1)
        codes = codes.reshape(*words.shape[:axis], -1, *words.shape[axis + 1 :])
        skipped = slab.box[axis].start % self.per
        codes = codes[(slice(None),) * axis + (slice(skipped, skipped + slab.shape[axis]),)]
        codes = self._unbiased(codes, fmt)
        return np.ascontiguousarray(codes.swapaxes(-1, -2) if self.is_transposed else codes)

    def pack(self, codes: Codes, fmt: Format, slab: Slab) -> tuple[int, Bytes]:
        """The place in the stored tensor, and the bytes, of a slab that starts with a word."""
        words, axis = self._words(slab), self.axis % codes.ndim
        assert not self.is_transposed and slab.box[axis].start % self.per == 0
        codes = self._unbiased(codes, fmt)
        if spare := -codes.shape[axis] % self.per:
            codes = np.pad(codes, [(0, spare * (n == axis)) for n in range(codes.ndim)])
        codes = codes.reshape(*words.shape[: axis + 1], self.per, *words.shape[axis + 1 :])
        data = to_device_bytes(np.moveaxis(codes, axis + 1, -1).reshape(-1), fmt)
        return words.first * self.per * fmt.bits // 8, data

    def _oriented(self, slab: Slab) -> Slab:
        if not self.is_transposed:
            return slab
        box, within = slab
        return Slab((*box[:-2], box[-1], box[-2]), (*within[:-2], within[-1], within[-2]))

    def _words(self, slab: Slab) -> Slab:
        return slab.grouped({self.axis % len(slab.box): self.per})

    def _unbiased(self, codes: Codes, fmt: Format) -> Codes:
        """Flipping the top bit adds the bias, and takes it away."""
        return codes ^ np.uint8(1 << (fmt.bits - 1)) if self.is_biased else codes
