"""Counting the differences between two streams of codes, in bounded memory."""

import math

import numpy as np
from numpy.typing import NDArray

from tilecast.formats import Codes
from tilecast.golden.elements import Mask, Placed, Sort, distance, place
from tilecast.golden.verifying.grid import Grid
from tilecast.golden.verifying.judge import Differences, Judge, is_finite
from tilecast.golden.verifying.kinds import KINDS, Kind
from tilecast.golden.verifying.reference import Expected
from tilecast.golden.verifying.result import Comparison, Mismatch

_PIECE = 1 << 16  # the temporaries of so many differences stay in cache
_BUCKET_ENDS = np.array([0, *(1 << power for power in range(64))], np.uint64)


def _kind(actual: Sort, golden: Sort) -> Kind:
    """Of two codes that differ."""
    if Sort.INVALID in (actual, golden):
        return Kind.INVALID
    if Sort.NAN in (actual, golden):
        return Kind.NAN_BITS if actual == golden else Kind.NAN
    if Sort.INFINITE in (actual, golden):
        return Kind.INFINITY
    if actual == Sort.ZERO and golden != Sort.NORMAL:
        return Kind.ZERO_SIGN if golden == Sort.ZERO else Kind.FLUSHED
    return Kind.VALUE


_KIND_OF_SORTS = np.array([KINDS.index(_kind(a, g)) for a in Sort for g in Sort], np.uint8)


def same_codes(first: Codes, second: Codes) -> bool:
    if first.nbytes % 8 == 0 and first.flags.c_contiguous and second.flags.c_contiguous:
        first, second = first.view(np.uint64), second.view(np.uint64)
    return bool((first == second).all())


class Tally:
    """Takes the elements of `shape` in C order, in flat pieces of any length."""

    def __init__(self, judge: Judge, shape: tuple[int, ...], show: int) -> None:
        self._judge, self._format = judge, judge.format
        self._shape, self._show = shape or (1,), show
        self._seen = 0
        self._kinds = np.zeros(len(KINDS), np.int64)
        self._failed_kinds = np.zeros(len(KINDS), np.int64)
        self._buckets = np.zeros(len(_BUCKET_ENDS) + 1, np.int64)
        self._directions = dict.fromkeys(("toward zero", "away from zero", "downward", "upward"), 0)
        self._wrong_signs = 0
        self._first: list[Mismatch] = []
        self._worst: list[Mismatch] = []
        self._worst_allowed: list[Mismatch] = []
        self._bounds = [(size, -1) for size in self._shape]
        self._grid = Grid.for_shape(self._shape)
        self._constant: int | None = None

    def add(self, actual: Codes, expected: Expected) -> None:
        golden = expected.nearest
        if self._seen == 0 and golden.size:
            self._constant = int(golden[0])
        if self._constant is not None and (golden != self._constant).any():
            self._constant = None
        if expected.given is not golden or not same_codes(actual, golden):
            for start in range(0, golden.size, _PIECE):
                piece = slice(start, start + _PIECE)
                got, wanted = actual[piece], expected.take(piece)
                at = np.flatnonzero(self._judge.differing(got, wanted))
                if at.size:
                    self._add_differences(at + (self._seen + start), got[at], wanted.take(at))
        self._seen += golden.size

    def skip(self, count: int) -> None:
        """Passes over elements that are known to be equal."""
        self._seen += count
        self._constant = None

    def result(self, notes: list[str]) -> Comparison:
        size = math.prod(self._shape)
        assert self._seen == size
        failed = int(self._failed_kinds.sum())
        ends = [*_BUCKET_ENDS.tolist(), (1 << 64) - 1]
        return Comparison(
            passed=self._judge.passes(failed, size),
            format=self._format,
            shape=self._shape,
            rule=str(self._judge.rule),
            different=int(self._kinds.sum()),
            mismatches=failed,
            kinds=dict(zip(map(str, KINDS), self._kinds.tolist(), strict=True)),
            histogram={
                (ends[bucket - 1] + 1, ends[bucket]): count
                for bucket, count in enumerate(self._buckets.tolist())
                if bucket and count
            },
            first=tuple(self._first),
            worst=tuple(self._worst),
            _failed_kinds=dict(zip(map(str, KINDS), self._failed_kinds.tolist(), strict=True)),
            golden_format=self._judge.golden_format,
            _spared=self._judge.rule.spared(size),
            _is_standard=self._judge.rule.standard is not None,
            _notes=(*notes, *self._judge.remarks()),
            _wrong_signs=self._wrong_signs,
            _worst_allowed=tuple(self._worst_allowed),
            _directions=self._directions,
            _bounds=tuple(self._bounds),
            _grid=self._grid,
            _constant=self._constant,
        )

    def _add_differences(self, at: NDArray[np.intp], actual: Codes, expected: Expected) -> None:
        got, wanted = place(actual, self._format), place(expected.nearest, self._format)
        kinds = _KIND_OF_SORTS.take(got.sort * len(Sort) + wanted.sort)
        if expected.given is not expected.nearest:  # the nearest value, which misses a tolerance
            kinds[actual == expected.nearest] = KINDS.index(Kind.VALUE)
        ulps = distance(got.ordinal, wanted.ordinal) * is_finite(kinds)
        self._kinds += np.bincount(kinds, minlength=len(KINDS))
        self._buckets += np.bincount(_BUCKET_ENDS.searchsorted(ulps), minlength=self._buckets.size)
        self._add_directions(got, wanted, ulps != 0)

        found = Differences(actual, expected, kinds, ulps)
        failed = ~self._judge.allowed(found)
        self._grid.add(at, np.where(failed, kinds + 2, 1), failed)
        self._worst_allowed = self._worst_of(self._worst_allowed, at, found, ~failed)
        if failed.any():
            self._worst = self._worst_of(self._worst, at, found, failed)
            self._add_failures(at, found, np.flatnonzero(failed))

    def _add_directions(self, got: Placed, wanted: Placed, moved: Mask) -> None:
        below = got.ordinal < wanted.ordinal
        smaller = np.abs(got.ordinal).view(np.uint64) < np.abs(wanted.ordinal).view(np.uint64)
        for name, mask in zip(self._directions, (smaller, ~smaller, below, ~below), strict=True):
            self._directions[name] += int(np.count_nonzero(mask & moved))
        if self._judge.rule.standard:
            opposed = np.sign(got.ordinal) * np.sign(wanted.ordinal) < 0
            self._wrong_signs += int(np.count_nonzero(opposed))

    def _add_failures(
        self, at: NDArray[np.intp], found: Differences, among: NDArray[np.intp]
    ) -> None:
        self._failed_kinds += np.bincount(found.kinds[among], minlength=len(KINDS))
        self._first += (self._record(at, found, x) for x in among[: self._show - len(self._first)])
        for axis, along in enumerate(np.unravel_index(at[among], self._shape)):
            low, high = self._bounds[axis]
            self._bounds[axis] = min(low, int(along.min())), max(high, int(along.max()))

    def _worst_of(
        self, so_far: list[Mismatch], at: NDArray[np.intp], found: Differences, chosen: Mask
    ) -> list[Mismatch]:
        """Of each kind, so that a flood of NaNs does not hide the worst number."""
        worst = {one.kind: one for one in so_far}
        for kind in np.flatnonzero(self._kinds).tolist():
            among = chosen & (found.kinds == kind)
            if not among.any():
                continue
            farthest = (found.ulps * among).argmax()
            one = self._record(at, found, int(farthest if among[farthest] else among.argmax()))
            if one.kind not in worst or (one.ulp or 0) > (worst[one.kind].ulp or 0):
                worst[one.kind] = one
        return [worst[kind] for kind in reversed(KINDS) if kind in worst]

    def _record(self, at: NDArray[np.intp], found: Differences, position: int) -> Mismatch:
        index, kind = np.unravel_index(at[position], self._shape), found.kinds[position]
        codes = int(found.actual[position]), int(found.expected.given[position])
        ulp = int(found.ulps[position]) if is_finite(kind) else None
        return Mismatch(tuple(map(int, index)), *codes, ulp, KINDS[kind])
