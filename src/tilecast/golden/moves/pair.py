"""A dump beside its golden, and how unlikely it is that two of their codes agree by chance.

Evidence is counted in bits: an agreement that has a chance of 1 in 2^n gives n.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.floors import cached_property
from tilecast.formats import Codes, Format
from tilecast.placement.shapes import Shape
from tilecast.program.elements import Indices, Mask

Bits = NDArray[np.float32]
Hashes = NDArray[np.uint64]

_NEIGHBOURS = 4  # on each side
_WINDOW = 32
_MIX = np.uint64(0x9E3779B97F4A7C15)
# The orders of an element's bytes that a wrong byte order gives.
_SWAPS: dict[int, dict[str, tuple[int, ...]]] = {
    2: {"with its two bytes swapped": (1, 0)},
    4: {
        "with its bytes in reverse order": (3, 2, 1, 0),
        "with its two halves swapped": (2, 3, 0, 1),
        "with the bytes of each half swapped": (1, 0, 3, 2),
    },
    8: {
        "with its bytes in reverse order": (7, 6, 5, 4, 3, 2, 1, 0),
        "with its two halves swapped": (4, 5, 6, 7, 0, 1, 2, 3),
    },
}


def hash_windows(codes: Codes, length: int) -> Hashes:
    """Hashes the `length` codes from each position on. `length` is a power of two."""
    hashes, span = (codes.astype(np.uint64) + np.uint64(1)) * _MIX, 1
    while span < min(length, codes.size):
        following = hashes[span:] ^ hashes[span:] >> np.uint64(29)
        following *= _MIX + np.uint64(2 * span)
        hashes[:-span] += following
        span *= 2
    return hashes


def slots(hashes: Hashes, bits: int) -> Indices:
    return (hashes >> np.uint64(64 - bits)).view(np.intp)


def _distance_bits(first: Codes, second: Codes) -> Bits:
    distance = np.minimum(first - second, second - first).astype(np.float32)
    bits: Bits = np.log2(np.maximum(2 * distance, 1))
    return bits


@dataclass(frozen=True, eq=False)
class SourceCodes:
    """Where a dump's codes may have come from: the golden, or its bytes read otherwise."""

    codes: Codes
    byte_offset: int = 0
    swap: str = ""
    origins: Indices | None = None  # in the golden, if these are its codes in another layout

    @cached_property
    def labels(self) -> Codes:
        """What is hashed to find a run of these codes in the dump."""
        return self.codes

    def moved(self, origins: Indices) -> SourceCodes:
        return SourceCodes(self.codes.take(origins, mode="clip"), swap=self.swap, origins=origins)

    @cached_property
    def surprise(self) -> Bits:
        """The bits that an agreement with each code gains. A common code gains few."""
        chance = self._counts().astype(np.float32) / self.codes.size
        alike = np.zeros(self.codes.size, np.uint8)
        for step in range(1, _NEIGHBOURS + 1):
            same = self._is_alike(step)
            alike[step:] += same
            alike[:-step] += same
        surprise: Bits = -np.log2(np.maximum(chance, alike / np.float32(2 * _NEIGHBOURS)))
        return surprise

    def _counts(self) -> NDArray[Any]:
        """For each code, how many could be taken for it."""
        codes = self.codes
        bits = min(codes.size.bit_length() + 2, 22)
        keys = codes if codes.itemsize <= 2 else slots(hash_windows(codes, 1), bits)
        return np.bincount(keys).astype(np.float32).take(keys)

    def _is_alike(self, step: int) -> Mask:
        return np.asarray(self.codes[step:] == self.codes[:-step])


@dataclass(frozen=True, eq=False)
class DumpAndGolden:
    dump: Codes  # flat, and maybe of another length than the golden
    golden: Codes
    format: Format
    shape: Shape  # of the golden
    valid: Mask | None = None  # the elements of the dump that matter, if not all

    @cached_property
    def columns(self) -> int:
        """The length of the golden's rows, or 0 if it is a vector."""
        return self.shape[-1] if self.shape and 1 < self.shape[-1] < self.golden.size else 0

    @property
    def dump_columns(self) -> int:
        return self.columns if self.dump.size == self.golden.size else 0

    @cached_property
    def address_bits(self) -> float:
        return math.log2(max(self.dump.size, self.golden.size))

    @cached_property
    def in_place(self) -> Codes:
        """The golden, cut to the dump's length or filled with codes that differ from the dump's."""
        return np.concatenate([self.golden[: self.dump.size], ~self.dump[self.golden.size :]])

    @cached_property
    def labels(self) -> Codes:
        """What is hashed to find a run of the dump in a pool."""
        return self.dump

    def agrees(self, at: Indices | slice, pool: SourceCodes, sources: Indices) -> Mask:
        """Whether these elements of the dump hold their sources, which are clipped to the pool."""
        return np.asarray(pool.codes.take(sources, mode="clip") == self.dump[at])

    @cached_property
    def wrong(self) -> Mask:
        wrong: Mask = self.dump != self.in_place
        return wrong if self.valid is None else wrong & self.valid

    def error_bits(self, at: Indices | slice) -> Bits:
        """An error of n codes has a chance of up to 1 in 2n, so rounding never proves a move."""
        return _distance_bits(self.dump[at], self.in_place[at])

    def roughness(self, at: Indices) -> Bits:
        """Where the golden is smooth, any function of it has runs of one code."""
        steps = [step for step in (1, self.dump_columns) if step]
        here, most = self.in_place[at], self.error_bits(at)
        for step in steps:
            most = np.minimum(most, _distance_bits(here, self.in_place[at - step]))
        return np.where(at < self.golden.size, most, np.float32(self.address_bits))

    @cached_property
    def most_bits(self) -> Bits:
        """What each element can prove. Where dump and golden both repeat, only one copy counts."""
        bits, size = self.error_bits(slice(None)), self.dump.size
        pairs = hash_windows(self._repeating(), 1) ^ self.in_place.astype(np.uint64)
        keys = slots(hash_windows(pairs, _WINDOW), table_bits := min(size.bit_length() + 3, 22))
        every, holders = np.arange(size, dtype=np.int32), np.empty(1 << table_bits, np.int32)
        holders[keys] = every
        bits *= holders.take(keys) == every
        return bits

    def _repeating(self) -> Codes:
        return self.dump

    def pools(self) -> Iterator[SourceCodes]:
        """The golden itself, and then each other way to read its bytes."""
        yield SourceCodes(self.golden)
        width, little = self.golden.itemsize, self.golden.dtype.newbyteorder("<")
        data = np.ascontiguousarray(self.golden, little).view(np.uint8)

        def codes(of: Codes) -> Codes:
            return np.array(of, order="C").reshape(-1).view(little).astype(self.golden.dtype)

        for swap, order in _SWAPS.get(width, {}).items():
            yield SourceCodes(codes(data.reshape(-1, width).take(order, axis=1)), swap=swap)
        for offset in range(1, width if self.golden.size > 1 else 0):
            yield SourceCodes(codes(data[offset : offset - width]), byte_offset=offset)
