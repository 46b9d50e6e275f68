"""The part of a dump in which a map holds: a run, or a box in rows of some width."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast.golden.moves.pair import Bits
from tilecast.program.elements import Indices, Mask


class Region(NamedTuple):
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
