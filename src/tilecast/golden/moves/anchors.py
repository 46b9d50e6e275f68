"""Shifts and strides of any size, read off short runs that dump and golden have in common."""

from collections.abc import Iterator

import numpy as np

from tilecast.golden.moves.maps import Map, rows
from tilecast.golden.moves.pair import DumpAndGolden, Hashes, SourceCodes, hash_windows, slots
from tilecast.program.elements import Indices

_LONGEST_WINDOW = 32
_TABLE_BITS = 18
_MOST_SHIFTS = 3
_SLACK = 2  # elements by which a run may seem longer than it is
_LONGEST_ROW = 1 << 16


def window_length(golden: SourceCodes, pair: DumpAndGolden) -> int:
    """The length from which a run of codes is rarely found twice in the golden."""
    surprise = (golden if golden.labels is golden.codes else SourceCodes(golden.labels)).surprise
    telling = surprise[surprise > 0.25]
    bits = float(telling.mean()) if telling.size else 1
    if bits >= pair.address_bits - 0.5:
        return 1
    length = 2
    while length < _LONGEST_WINDOW and length * bits < pair.address_bits + 2:
        length *= 2
    return length


class Anchors:
    """Positions in the dump, each with a step to a place in the pool that has the same window."""

    def __init__(
        self, pair: DumpAndGolden, pool: SourceCodes, length: int, at: Indices, sought: Hashes
    ) -> None:
        self._pair, self._pool = pair, pool
        hashes, size = hash_windows(pool.labels, length), pool.codes.size
        is_sought = np.zeros(1 << _TABLE_BITS, bool)
        is_sought[slots(sought, _TABLE_BITS)] = True
        places = np.flatnonzero(is_sought.take(slots(hashes, _TABLE_BITS)))
        # Sorted by window and then by place, so that a search finds the nearest on each side.
        keys = np.sort(slots(hashes[places], 30) * size + places)
        after = np.searchsorted(keys, slots(sought, 30) * size + np.minimum(at, size - 1))
        nearest = np.stack([after - 1, after], axis=1).reshape(-1)
        exists = (nearest >= 0) & (nearest < keys.size)
        found, at = keys[nearest[exists]] % size, at.repeat(2)[exists]
        is_same = hashes[found] == sought.repeat(2)[exists]
        self._at, self._steps = at[is_same], (found - at)[is_same]
        steps, which, votes = np.unique(self._steps, return_inverse=True, return_counts=True)
        best = np.lexsort((np.abs(steps), -votes))[:_MOST_SHIFTS]
        self.shifts: dict[int, int] = dict(
            zip(steps[best].tolist(), votes[best].tolist(), strict=True)
        )
        self._is_backed = votes[which] >= max(2, votes.max(initial=0) // 8)

    def strides(self) -> Iterator[Map]:
        """The row strides that each common shift's run and the run after it suggest."""
        bits = 2 * self._pair.address_bits
        for step in self.shifts:
            among = self._at[self._steps == step]
            start, stop = self._run(int(among[among.size // 2]), step)
            later = np.flatnonzero((self._at >= stop) & self._is_backed & (self._steps != step))
            for other in dict.fromkeys(self._steps[later[:4]].tolist()):
                first, end = self._run(int(self._at[later][self._steps[later] == other][0]), other)
                near = range(-_SLACK, _SLACK + 1)
                pitches = {x + off for x in (first - start, end - stop) for off in near}
                for pitch in sorted(x for x in {*pitches, step - other} if x > 1):
                    own = pitch + other - step
                    if own >= 0 or own == -pitch:
                        aligned = (first + _SLACK) // pitch * pitch
                        yield rows(pitch, own, aligned, other, bits)
                        for off in range(_SLACK + 1):
                            yield rows(pitch, own, first + off, other, 1.5 * bits)

    def _run(self, at: int, step: int) -> tuple[int, int]:
        pair, pool = self._pair, self._pool
        low = max(at - _LONGEST_ROW, -step, 0)
        high = min(at + _LONGEST_ROW, pool.codes.size - step, pair.dump.size)
        agrees = pair.agrees(slice(low, high), pool, np.arange(low + step, high + step))
        misses = low + np.flatnonzero(~agrees)
        before, after = misses[misses < at], misses[misses > at]
        return int(before.max(initial=low - 1)) + 1, int(after.min(initial=high))
