"""Adding up a judge's findings over a stream of elements, in bounded memory."""

import math

import numpy as np
from numpy.typing import NDArray

from tilecast.formats import Codes
from tilecast.golden.judging.judge import BOTH_FINITE, KINDS, PIECE, Differences, Expected, Judge
from tilecast.golden.judging.plot import Grid
from tilecast.golden.judging.result import Comparison, Details, Mismatch
from tilecast.program.elements import Mask

_BUCKET_ENDS = np.array([0, *(1 << power for power in range(64))], np.uint64)


class Tally:
    """Takes the elements of `shape` in flat pieces, in C order. Equal pieces may be left out."""

    def __init__(self, judge: Judge, shape: tuple[int, ...], show: int) -> None:
        self._judge, self._shape, self._show = judge, shape or (1,), show
        self._kinds = np.zeros(len(KINDS), np.int64)
        self._failed_kinds = np.zeros(len(KINDS), np.int64)
        self._buckets = np.zeros(len(_BUCKET_ENDS) + 1, np.int64)
        self._directions = dict.fromkeys(("toward zero", "away from zero", "downward", "upward"), 0)
        self._wrong_signs = 0
        self._first: list[Mismatch] = []
        self._worst: list[Mismatch] = []
        self._worst_allowed: list[Mismatch] = []
        self._extent = [(size, -1) for size in self._shape]
        self._grid: Grid | None = None

    def add(self, first: int, actual: Codes, expected: Expected) -> None:
        """`first` is the flat index at which this piece starts."""
        if expected.given is expected.nearest and _are_equal(actual, expected.nearest):
            return
        for start in range(0, actual.size, PIECE):
            piece = slice(start, start + PIECE)
            if found := self._judge.differences(actual[piece], expected.take(piece)):
                self._add_differences(found._replace(at=found.at + (first + start)))

    def result(self, notes: list[str]) -> Comparison:
        judge, size = self._judge, math.prod(self._shape)
        mismatches = int(self._failed_kinds.sum())
        ends = [*_BUCKET_ENDS.tolist(), (1 << 64) - 1]
        details = Details(
            notes=(*notes, *judge.remarks()),
            spared=judge.rule.spared(size),
            is_standard=judge.rule.standard is not None,
            failed_kinds=dict(zip(map(str, KINDS), self._failed_kinds.tolist(), strict=True)),
            worst_allowed=tuple(self._worst_allowed),
            wrong_signs=self._wrong_signs,
            directions=self._directions,
            extent=tuple(self._extent),
            grid=self._grid,
        )
        return Comparison(
            passed=judge.passes(mismatches, size),
            format=judge.format,
            golden_format=judge.golden_format,
            shape=self._shape,
            rule=str(judge.rule),
            different=int(self._kinds.sum()),
            mismatches=mismatches,
            kinds=dict(zip(map(str, KINDS), self._kinds.tolist(), strict=True)),
            histogram={
                (ends[bucket - 1] + 1, ends[bucket]): count
                for bucket, count in enumerate(self._buckets.tolist())
                if bucket and count
            },
            first=tuple(self._first),
            worst=tuple(self._worst),
            _details=details,
        )

    def _add_differences(self, found: Differences) -> None:
        kinds, failed = found.kinds, found.failed
        self._kinds += np.bincount(kinds, minlength=len(KINDS))
        buckets = _BUCKET_ENDS.searchsorted(found.ulps)
        self._buckets += np.bincount(buckets, minlength=self._buckets.size)
        self._add_directions(*found.ordinals, found.ulps != 0)
        self._grid = self._grid or Grid.for_shape(self._shape)
        self._grid.add(found.at, kinds, failed)
        self._worst_allowed = self._worst_of(self._worst_allowed, found, ~failed)
        if failed.any():
            self._worst = self._worst_of(self._worst, found, failed)
            self._add_failures(found, np.flatnonzero(failed))

    def _add_directions(self, got: Codes, wanted: Codes, moved: Mask) -> None:
        """`got` and `wanted` are ordinals."""
        below = got < wanted
        smaller = np.abs(got).view(np.uint64) < np.abs(wanted).view(np.uint64)
        for name, mask in zip(self._directions, (smaller, ~smaller, below, ~below), strict=True):
            self._directions[name] += int(np.count_nonzero(mask & moved))
        if self._judge.rule.standard:
            self._wrong_signs += int(np.count_nonzero(np.sign(got) * np.sign(wanted) < 0))

    def _add_failures(self, found: Differences, among: NDArray[np.intp]) -> None:
        self._failed_kinds += np.bincount(found.kinds[among], minlength=len(KINDS))
        self._first += (self._record(found, x) for x in among[: self._show - len(self._first)])
        for axis, along in enumerate(np.unravel_index(found.at[among], self._shape)):
            low, high = self._extent[axis]
            self._extent[axis] = min(low, int(along.min())), max(high, int(along.max()))

    def _worst_of(self, so_far: list[Mismatch], found: Differences, chosen: Mask) -> list[Mismatch]:
        """Keeps the worst of each kind, so that a flood of NaNs does not hide the worst number."""
        worst = {one.kind: one for one in so_far}
        for kind in np.flatnonzero(self._kinds).tolist():
            among = chosen & (found.kinds == kind)
            if not among.any():
                continue
            farthest = (found.ulps * among).argmax()
            one = self._record(found, int(farthest if among[farthest] else among.argmax()))
            if one.kind not in worst or (one.ulp or 0) > (worst[one.kind].ulp or 0):
                worst[one.kind] = one
        return [worst[kind] for kind in reversed(KINDS) if kind in worst]

    def _record(self, found: Differences, position: int) -> Mismatch:
        index, kind = np.unravel_index(found.at[position], self._shape), found.kinds[position]
        codes = int(found.actual[position]), int(found.expected.given[position])
        ulp = int(found.ulps[position]) if BOTH_FINITE[kind] else None
        return Mismatch(tuple(map(int, index)), *codes, ulp, KINDS[kind])


def _are_equal(first: Codes, second: Codes) -> bool:
    if first.nbytes % 8 == 0 and first.flags.c_contiguous and second.flags.c_contiguous:
        first, second = first.view(np.uint64), second.view(np.uint64)
    return bool((first == second).all())
