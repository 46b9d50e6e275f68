"""Seeded random choices, and endless streams of codes."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.formats import Codes, Format

BATCH = 1 << 12
_REPEATED_AT = (512, 704)
Integers = NDArray[np.int64]


class Random:
    """Draws from PCG64's raw output only, which NumPy keeps the same from release to release."""

    def __init__(self, seed: int) -> None:
        self._source = np.random.PCG64(seed)

    def words(self, count: int) -> NDArray[np.uint64]:
        return np.asarray(self._source.random_raw(count))

    def between(self, low: int, high: int, count: int) -> Integers:
        """Whole numbers from `low` to `high`, both included."""
        return (self.words(count) % np.uint64(high - low + 1)).astype(np.int64) + low

    def coins(self, count: int) -> NDArray[np.bool_]:
        return np.asarray(self.words(count) & 1 == 1)

    def shuffled(self, items: NDArray[Any]) -> NDArray[Any]:
        return items[np.argsort(self.words(len(items)), kind="stable")]

    def codes(self, fmt: Format, count: int) -> Codes:
        """Any valid codes. An integer's length is drawn first, or nearly all would be huge."""
        words = self.words(count) >> np.uint64(64 - fmt.bits)
        if fmt.is_integer and fmt.bits > 8:
            words >>= self.words(count) % np.uint64(fmt.bits)
            words = np.where(self.coins(count) & (fmt.min < 0), ~words, words)
        codes = words.astype(fmt.code_dtype)
        return np.asarray(codes ^ (codes & fmt.reserved_bits))


def distinct(codes: Codes) -> Codes:
    """Each code once, in the order of first appearance."""
    return codes[np.sort(np.unique(codes, return_index=True, axis=0)[1])]


def interleaved(*parts: Codes) -> Codes:
    """Takes one item of each part in turn. The parts have one length."""
    return np.stack(parts, axis=1).reshape(-1, *parts[0].shape[1:])


def crossed(*columns: Codes) -> Codes:
    """A row for each way to take one code from every column."""
    return np.stack(np.meshgrid(*columns), axis=-1).reshape(-1, len(columns))


def without_repeats(batches: Iterable[Codes]) -> Iterator[Codes]:
    """Drops what an earlier batch had. It remembers every code, so the stream must end."""
    seen = None
    for batch in batches:
        fresh = distinct(batch)
        if seen is not None:
            fresh = fresh[~np.isin(fresh, seen)]
        seen = fresh if seen is None else np.concatenate([seen, fresh])
        yield fresh


def with_repeats(batches: Iterable[Codes], special: Codes) -> Iterator[Codes]:
    """Puts `special` in twice more, early on, since a fault on one element could be chance."""
    done = 0
    for batch in batches:
        cuts = [at - done for at in _REPEATED_AT if done <= at < done + len(batch)]
        first, *others = np.split(batch, cuts)
        yield first
        for part in others:
            yield from (special, part)
        done += len(batch)


def take(batches: Iterator[Codes], count: int) -> Codes:
    """The first `count` items, so that a small case is the start of a larger one."""
    first = next(batches)
    taken = np.empty((count, *first.shape[1:]), first.dtype)
    done, batch = 0, first
    while True:
        part = batch[: count - done]
        taken[done : done + len(part)] = part
        done += len(part)
        if done == count:
            return taken
        batch = next(batches)
