"""Deciding whether a map's agreement with a dump could be chance.

Each element that agrees gains bits. From those are taken the bits that name the map, each of its
regions, and each element in them that does not agree. Chance leaves n bits over at most once in
2^n dumps, and a move is reported only if it leaves `MARGIN_BITS`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast.formats import Codes
from tilecast.golden.moves.maps import Map
from tilecast.golden.moves.pair import Bits, DumpAndGolden, SourceCodes
from tilecast.golden.sampling import choice_bits
from tilecast.program.elements import Indices, Mask


class Region(NamedTuple):
    """The part of a dump in which a map holds: a run, or a box in rows of some width."""

    width: int  # of a row; for a run, of the whole dump
    rows: range
    columns: range

    def positions(self, size: int) -> Indices:
        starts = np.arange(self.rows.start, self.rows.stop) * self.width
        at = np.add.outer(starts, np.arange(self.columns.start, self.columns.stop)).reshape(-1)
        return at[: np.searchsorted(at, size)]

    @property
    def first(self) -> int:
        return self.rows.start * self.width + self.columns.start

    @property
    def is_run(self) -> bool:
        return len(self.rows) == 1 or len(self.columns) == self.width

    def spell(self, columns: int, size: int, step: int = 0) -> str | None:
        """The region as an index, after moving it by `step`. None if it is then not a box.

        `columns` is 0 for a flat array.
        """
        first, count, length = self.first + step, len(self.rows), len(self.columns)
        if self.is_run:
            return spell_run(first, min(first + count * length, size), columns, size)
        row, column = divmod(first, columns or 1)
        if self.width != columns:
            run = spell_run(first, first + length, columns, size)
            return f"{run} and every {self.width:,} elements after it, {count:,} times"
        if column + length > columns:
            return None
        return (
            f"[{_slice(row, row + count, size // columns)}, {_slice(column, column + length, 0)}]"
        )


def spell_run(start: int, stop: int, columns: int, size: int) -> str:
    if not columns:
        return f"[{_slice(start, stop, size)}]"
    (top, left), (bottom, right) = divmod(start, columns), divmod(stop - 1, columns)
    if top == bottom or (left, right) == (0, columns - 1):
        return f"[{_slice(top, bottom + 1, size // columns)}, {_slice(left, right + 1, columns)}]"
    return f"[{top}, {left}] to [{bottom}, {right}]"


def _slice(start: int, stop: int, size: int) -> str:
    if (start, stop) == (0, size):
        return ":"
    return f"{start}" if stop == start + 1 else f"{start}:{stop}"


def heaviest(weights: Bits, agrees: Mask, widths: Iterable[int], columns: int) -> Region:
    """The region of the greatest weight, widened to round bounds through elements that agree."""
    size = weights.size
    is_positive = weights > 0
    first, stop = int(is_positive.argmax()), size - int(is_positive[::-1].argmax())
    run, most = _heaviest_run(weights[first:stop])
    run = range(first + run.start, first + run.stop)
    best = Region(size, range(1), run)
    for width in widths:
        table = _in_rows(weights, width, 0)
        seeds = range(run.start // width, -(-run.stop // width)), range(len(table))
        for seed in dict.fromkeys(seeds):
            rows = seed
            for _ in range(2):
                across, _weight = _heaviest_run(table[rows.start : rows.stop].sum(axis=0))
                rows, weight = _heaviest_run(table[:, across.start : across.stop].sum(axis=1))
            # A box takes more to say than a run, so a chance element does not decide for it.
            if weight > most + 2 and len(rows) > 1:
                best, most = Region(width, rows, across), weight
    if best.width == size:
        return best._replace(columns=_rounded(run, agrees, columns))
    fits = _in_rows(agrees, best.width, True)
    rows = _rounded(best.rows, fits[:, best.columns.start : best.columns.stop].all(axis=1), 0)
    across = _rounded(best.columns, fits[rows.start : rows.stop].all(axis=0), 0)
    return Region(best.width, rows, across)


def periods(weights: Bits) -> set[int]:
    """The usual distance between the heavier runs, which is the width of rows that nobody gave."""
    is_positive = weights > 0
    weights = weights[is_positive.argmax() : weights.size - is_positive[::-1].argmax()]
    edges = np.flatnonzero(np.diff(weights >= 0, prepend=False, append=False))
    totals = np.concatenate([[0], np.cumsum(weights, dtype=np.float64)])
    heft = totals[edges[1::2]] - totals[edges[::2]]
    found = set()
    for ends in (edges[::2], edges[1::2]):
        gaps, counts = np.unique(np.diff(ends[2 * heft > heft.max(initial=0)]), return_counts=True)
        if counts.size and counts.max() >= max(2, counts.sum() // 3):
            found.add(int(gaps[counts.argmax()]))
    return found


def _heaviest_run(weights: NDArray[Any]) -> tuple[range, float]:
    totals = np.zeros(weights.size + 1)
    np.cumsum(weights, dtype=np.float64, out=totals[1:])
    stop = int((totals[1:] - np.minimum.accumulate(totals[:-1])).argmax()) + 1
    start = stop - 1 - int(totals[stop - 1 :: -1].argmin())
    return range(start, stop), float(totals[stop] - totals[start])


def _in_rows(values: NDArray[Any], width: int, padding: object) -> NDArray[Any]:
    if spare := -values.size % width:
        values = np.concatenate([values, np.full(spare, padding, values.dtype)])
    return values.reshape(-1, width)


def _rounded(span: range, agrees: Any, row: int) -> range:
    """The roundest bounds that take in nothing but what agrees."""
    size = agrees.size
    low = int(np.flatnonzero(~agrees[: span.start]).max(initial=-1)) + 1
    high = span.stop + int(np.flatnonzero(~agrees[span.stop :]).min(initial=size - span.stop))
    units = [size, row or size, *(1 << power for power in range(size.bit_length(), -1, -1))]
    start = next(x for unit in units if (x := span.start // unit * unit) >= low)
    return range(start, next(x for unit in units if (x := -(-span.stop // unit) * unit) <= high))


MARGIN_BITS = 16
FILL = "fill"
_MOST_REGIONS = 16
# In the choice of a region, against 1 for an element that the map explains.
_RIGHT_MISS, _WRONG_MISS, _TAKEN = -4, -1.5, -1e4


class Proof(NamedTuple):
    map: Map
    pool: SourceCodes
    bits: float  # what is left of the evidence when all is paid
    regions: tuple[Region, ...]  # none if the elements are scattered
    positions: Indices  # the wrong elements that it explains
    sources: Indices  # of those, in the pool
    misses: int  # elements in its regions that it does not give
    gives_all: bool  # every element of the golden, exactly once


class _Trial(NamedTuple):
    """A map, applied to every element."""

    sources: Indices
    hit: Mask
    miss: Mask
    gained: Mask  # hits among the elements that are still to be explained
    surprise: Bits


def prove(pair: DumpAndGolden, pool: SourceCodes, map: Map, unexplained: Mask) -> Proof | None:
    trial = _apply(pair, pool, map, unexplained)
    evidence = np.minimum(trial.surprise, pair.most_bits) * trial.gained
    price = map.bits + MARGIN_BITS
    if map.name != FILL and evidence.sum(dtype=np.float64) <= price:
        return None
    unaccounted = trial.miss & (unexplained | ~pair.wrong)
    regions, bits, covered = _find_regions(pair, map, trial, evidence, unaccounted)

    gained = np.count_nonzero(trial.gained)
    if map.name != FILL and 3 * gained >= np.count_nonzero(unexplained):
        misses = int(np.count_nonzero(unaccounted))
        naming = _choosing(misses, misses + int(np.count_nonzero(trial.hit)))
        scattered = float(evidence.sum(dtype=np.float64)) - naming - price
        if scattered > bits and _is_varied(pair.labels[trial.gained]):
            regions, bits, covered = [], scattered + price, np.ones_like(covered)
    positions = np.flatnonzero(trial.gained & covered)
    if bits <= price or not _is_what_it_says(map, trial, positions):
        return None
    sources = trial.sources[trial.hit]
    gives_all = bool((np.bincount(sources, minlength=pair.golden.size) > 0).all())
    misses = int(np.count_nonzero(trial.miss & covered)) if regions else 0
    return Proof(
        map,
        pool,
        bits - price,
        tuple(regions),
        positions,
        trial.sources[positions],
        misses,
        gives_all,
    )


def _apply(pair: DumpAndGolden, pool: SourceCodes, map: Map, unexplained: Mask) -> _Trial:
    sources = map.source(np.arange(pair.dump.size))
    has_source = (sources >= 0) & (sources < pool.codes.size)
    hit = has_source & pair.agrees(slice(None), pool, sources)
    miss = has_source & ~hit if map.name == "layout" else ~hit  # a layout has padding
    if pair.valid is not None:
        miss &= pair.valid
    return _Trial(sources, hit, miss, hit & unexplained, pool.surprise.take(sources, mode="clip"))


def _find_regions(
    pair: DumpAndGolden, map: Map, trial: _Trial, evidence: Bits, unaccounted: Mask
) -> tuple[list[Region], float, Mask]:
    """The regions in which the map holds, the bits that they leave over, and their elements."""
    size, is_fill = pair.dump.size, map.name == FILL
    weights = (np.float32(1) if is_fill else np.minimum(trial.surprise / 2, 1)) * trial.gained
    weights += trial.miss * np.where(pair.wrong, np.float32(_WRONG_MISS), np.float32(_RIGHT_MISS))
    if is_fill:  # what was never written has no holes
        weights[trial.miss] = _TAKEN / 100
    known = [x for x in (pair.dump_columns, map.pitch) if 1 < x < size]
    widths = dict.fromkeys([*known, *sorted(periods(weights))])
    regions: list[Region] = []
    total, covered = 0.0, np.zeros(size, bool)
    agrees = ~trial.miss & (trial.gained | ~trial.hit | ~pair.wrong)  # and is no other move's
    while len(regions) < _MOST_REGIONS and weights.max() > 0:
        region = heaviest(weights, agrees, widths, pair.dump_columns)
        at = region.positions(size)
        hits, misses = (int(np.count_nonzero(x[at])) for x in (trial.hit, unaccounted))
        if is_fill:
            chance = (np.count_nonzero(trial.hit) - hits + 1) / (size - at.size + 2)
            most = np.minimum(pair.most_bits[at], pair.roughness(at))
            each = np.minimum(most, -math.log2(chance)) * trial.gained[at]
        else:
            each = evidence[at]
        bits = float(each.sum(dtype=np.float64)) - _choosing(misses, hits + misses)
        if at.size < size:
            bits -= (2 if region.is_run else 3) * pair.address_bits
        if bits <= MARGIN_BITS / 2:
            break
        weights[at], agrees[at] = _TAKEN, False
        if is_fill or _is_varied(pair.labels[at][trial.gained[at]]):
            regions.append(region)
            total += bits
            covered[at] = True
        elif not regions:
            break
    return sorted(regions, key=lambda region: region.first), total, covered


def _is_varied(codes: Codes) -> bool:
    """One code could have come from anywhere."""
    return bool((codes != codes[0]).any())


def _choosing(count: int, among: int) -> float:
    """The bits that name `count` elements, and their number."""
    return choice_bits(among, count) + 2 * math.log2(count + 1)


def _is_what_it_says(map: Map, trial: _Trial, positions: Indices) -> bool:
    """Whether the data needs this map: a single run fits a shift, and two runs fit any stride."""
    if map.name in ("shift", FILL):
        return True
    if map.name == "rotation":
        is_ahead = trial.sources > np.arange(trial.sources.size)
        return all(trial.hit[part].mean() > 0.75 for part in (is_ahead, ~is_ahead) if part.any())
    steps = trial.sources[positions] - positions
    if not map.pitch:
        return bool(np.ptp(steps))
    counts = np.unique(steps, return_counts=True)[1]
    return int(np.count_nonzero(4 * counts >= counts.max())) >= 3
