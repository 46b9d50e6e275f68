"""Ways to choose codes: at random, in endless streams, and on or beside exact points."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format, catalog
from tilecast.ops.convert import convert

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


# From exact points on the number line to the codes on and beside them.


BESIDE = (0, 1, -1)


def grid_points(fmt: Format, ranks: Integers, eighths: Integers | int) -> tuple[Integers, Integers]:
    """The significands and exponents of the points `eighths` of a step past magnitudes of `fmt`.

    A rank past the largest goes on with the last spacing.
    """
    if fmt.is_integer:
        return 8 * ranks + eighths, np.full_like(ranks, -3)
    inside = np.minimum(ranks, fmt.ordinal(fmt.max_code))
    lowest = int(isinstance(fmt, FloatFormat))  # zero shares the spacing of rank 1
    parts = fmt.decompose(fmt.from_ordinal(np.maximum(inside, lowest)))
    significand = parts.significand * (inside >= lowest) + (ranks - inside)
    return 8 * significand + eighths, parts.exponent - 3


def codes_near(
    fmt: Format,
    negative: NDArray[np.bool_],
    significand: Integers,
    exponent: Integers,
    steps: Sequence[int] = BESIDE,
) -> Codes:
    """For each point ±significand * 2**exponent, a row of the codes so many steps further from
    zero than the point cut to `fmt`. A point out of range gives the end of the range.
    """
    magnitude = significand.astype(np.uint64)
    if fmt.is_integer:
        up, down = (np.maximum(x, 0).astype(np.uint64) for x in (exponent, -exponent))
        whole = magnitude << up >> down
        whole[(magnitude << up >> up != magnitude)] = (1 << 64) - 1
        return _ranks_near(fmt, negative, whole, steps)
    doubles = convert(magnitude, catalog.FP64, rounding="rtz").codes
    doubles = np.where(magnitude == 0, 0, doubles + (exponent << 52).view(np.uint64))
    cut = convert(Array(doubles, catalog.FP64), fmt, rounding="rtz", saturate=True).codes
    cut = np.where(fmt.is_nan(cut), 0, cut)  # a scale type has no zero
    return _ranks_near(fmt, negative, fmt.ordinal(cut).astype(np.uint64), steps)


def _ranks_near(
    fmt: Format, negative: NDArray[np.bool_], rank: NDArray[np.uint64], steps: Sequence[int]
) -> Codes:
    """A rank is a magnitude's place in value order."""
    has_sign = fmt.ordinal(fmt.min_code) < 0
    ends = np.array([fmt.ordinal(fmt.max_code), -fmt.ordinal(fmt.min_code)], np.uint64)
    negative = negative & has_sign
    last = ends[negative.astype(np.intp)]
    rank = np.minimum(rank, last)
    columns = []
    for step in steps:
        room = last - rank if step > 0 else rank
        moved = np.minimum(room, abs(step))
        columns.append(_encode(fmt, negative, rank + moved if step > 0 else rank - moved))
    return np.stack(columns, axis=1)


def _encode(fmt: Format, negative: NDArray[np.bool_], rank: NDArray[np.uint64]) -> Codes:
    if fmt.is_integer:
        return (np.where(negative, -rank, rank) & ((1 << fmt.bits) - 1)).astype(fmt.code_dtype)
    ordinal = rank.astype(np.int64)
    return np.asarray(fmt.from_ordinal(np.where(negative, -ordinal, ordinal)))


def special_codes(fmt: Format) -> tuple[Codes, Codes]:
    """The codes that any kernel must get right, and some more that are nearly as telling."""
    first, last = fmt.ordinals
    top, bottom = fmt.ordinal(fmt.max_code), fmt.ordinal(fmt.min_code)
    main: list[Any] = [fmt.canonical_nan]
    more: list[Any] = []
    ordinals = [last, first, top, 1, 0]
    later = [bottom, -1, top - 1, bottom + 1, 2, -2, 3, -3]
    if isinstance(fmt, FloatFormat):
        sign, normal = 1 << fmt.sign_bit, fmt.normal_rank
        main.append(sign)
        ordinals.insert(3, 1 - normal)
        later += [normal - 1, normal, -normal, normal + 1, normal // 2, -(normal // 2)]
        if isinstance(fmt, BinaryFormat) and fmt.canonical_nan is not None:
            lowest = 1 << fmt.low_zero_bits
            # Cutting the low bits off the first turns it into infinity; rounding wraps the last.
            nans = [fmt.from_ordinal(last) + lowest, fmt.canonical_nan, sign - lowest]
            more += [code | top_bit for top_bit in (0, sign) for code in nans]
    main += [fmt.from_ordinal(ordinal) for ordinal in ordinals if first <= ordinal <= last]
    more += [fmt.from_ordinal(ordinal) for ordinal in later if first <= ordinal <= last]
    return (
        np.array([code for code in main if code is not None], fmt.code_dtype),
        np.array(more, fmt.code_dtype),
    )
