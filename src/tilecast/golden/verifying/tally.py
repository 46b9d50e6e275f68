"""Counting the differences between two streams of codes, in bounded memory."""

import math

import numpy as np
from numpy.typing import NDArray

from tilecast.formats import Codes, Format
from tilecast.golden.elements import Mask, Sort, distance, place
from tilecast.golden.verifying.closeness import is_close
from tilecast.golden.verifying.kinds import KINDS, Kind
from tilecast.golden.verifying.result import Comparison, Grid, Mismatch
from tilecast.golden.verifying.tolerance import CAP_ULP, Rule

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
_IS_FINITE = np.array([kind in (Kind.ZERO_SIGN, Kind.FLUSHED, Kind.VALUE) for kind in KINDS])


def same_codes(first: Codes, second: Codes) -> bool:
    if first.nbytes % 8 == 0 and first.flags.c_contiguous and second.flags.c_contiguous:
        first, second = first.view(np.uint64), second.view(np.uint64)
    return bool((first == second).all())


class Tally:
    """Takes the elements of `shape` in C order, in flat pieces of any length."""

    def __init__(self, fmt: Format, shape: tuple[int, ...], rule: Rule, show: int) -> None:
        self._format, self._shape, self._rule, self._show = fmt, shape or (1,), rule, show
        self._seen = 0
        self._kinds = np.zeros(len(KINDS), np.int64)
        self._failed_kinds = np.zeros(len(KINDS), np.int64)
        self._buckets = np.zeros(len(_BUCKET_ENDS) + 1, np.int64)
        self._directions = dict.fromkeys(("toward zero", "away from zero", "downward", "upward"), 0)
        self._unforgivable = 0
        self._first: list[Mismatch] = []
        self._worst: list[Mismatch] = []
        self._worst_allowed = 0
        self._bounds = [(size, -1) for size in self._shape]
        self._grid = Grid.for_shape(self._shape)
        self._constant: int | None = None

    def add(self, actual: Codes, golden: Codes) -> None:
        if self._seen == 0 and golden.size:
            self._constant = int(golden[0])
        if self._constant is not None and (golden != self._constant).any():
            self._constant = None
        if not same_codes(actual, golden):
            for start in range(0, golden.size, _PIECE):
                got, wanted = actual[start : start + _PIECE], golden[start : start + _PIECE]
                at = np.flatnonzero(got != wanted)
                if at.size:
                    self._add_differences(at + (self._seen + start), got[at], wanted[at])
        self._seen += golden.size

    def skip(self, count: int) -> None:
        """Passes over elements that are known to be equal."""
        self._seen += count
        self._constant = None

    def result(self) -> Comparison:
        size = math.prod(self._shape)
        assert self._seen == size
        failed = int(self._failed_kinds.sum())
        spared = 0 if self._rule.cap is None else size // 100
        ends = [*_BUCKET_ENDS.tolist(), (1 << 64) - 1]
        return Comparison(
            passed=failed <= spared and not self._unforgivable,
            format=self._format,
            shape=self._shape,
            rule=str(self._rule),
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
            _past_cap=0 if self._rule.cap is None else self._unforgivable,
            _worst_allowed=self._worst_allowed,
            _directions=self._directions,
            _bounds=tuple(self._bounds),
            _grid=self._grid,
            _constant=self._constant,
        )

    def _add_differences(self, at: NDArray[np.intp], actual: Codes, golden: Codes) -> None:
        got, wanted = place(actual, self._format), place(golden, self._format)
        kinds = _KIND_OF_SORTS.take(got.sort * len(Sort) + wanted.sort)
        finite = _IS_FINITE.take(kinds)
        ulps = distance(got.ordinal, wanted.ordinal) * finite
        self._kinds += np.bincount(kinds, minlength=len(KINDS))
        self._buckets += np.bincount(_BUCKET_ENDS.searchsorted(ulps), minlength=self._buckets.size)

        moved, below = ulps != 0, got.ordinal < wanted.ordinal
        smaller = np.abs(got.ordinal).view(np.uint64) < np.abs(wanted.ordinal).view(np.uint64)
        for name, mask in zip(self._directions, (smaller, ~smaller, below, ~below), strict=True):
            self._directions[name] += int(np.count_nonzero(mask & moved))

        failed = ~self._allowed(actual, golden, ulps, finite, kinds)
        self._grid.add(at, np.where(failed, kinds + 2, 1), failed)
        self._worst_allowed = max(self._worst_allowed, int((ulps * ~failed).max()))
        if failed.any():
            self._add_failures(at[failed], *(x[failed] for x in (actual, golden, ulps, kinds)))

    def _allowed(
        self, actual: Codes, golden: Codes, ulps: Codes, finite: Mask, kinds: Codes
    ) -> Mask:
        rule, fmt = self._rule, self._format
        allowed = finite & (not rule.is_bitwise)
        if rule.max_ulp is not None:
            allowed &= ulps <= min(rule.max_ulp, (1 << 64) - 1)
        if rule.tolerance is not None:
            at = np.flatnonzero(allowed)
            allowed[at] = is_close(actual[at], golden[at], ulps[at], fmt, *rule.tolerance)
        if rule.equal_nan:
            allowed |= kinds == KINDS.index(Kind.NAN_BITS)
        if rule.cap is not None:
            at = np.flatnonzero(ulps > CAP_ULP)
            under_cap = is_close(actual[at], golden[at], ulps[at], fmt, 0, rule.cap)
            allowed[at[~under_cap]] = False
            self._unforgivable += int(np.count_nonzero(~under_cap))
            self._unforgivable += int(np.count_nonzero(~finite & ~allowed))
        return allowed

    def _add_failures(
        self, at: NDArray[np.intp], actual: Codes, golden: Codes, ulps: Codes, kinds: Codes
    ) -> None:
        def mismatch(position: int) -> Mismatch:
            index = tuple(map(int, np.unravel_index(at[position], self._shape)))
            kind = kinds[position]
            ulp = int(ulps[position]) if _IS_FINITE[kind] else None
            return Mismatch(index, int(actual[position]), int(golden[position]), ulp, KINDS[kind])

        self._failed_kinds += np.bincount(kinds, minlength=len(KINDS))
        self._first += map(mismatch, range(min(self._show - len(self._first), at.size)))

        # The worst of each kind, so that a flood of NaNs does not hide the worst number.
        worst = {found.kind: found for found in self._worst}
        for kind in np.flatnonzero(np.bincount(kinds)):
            among = np.flatnonzero(kinds == kind)
            found = mismatch(among[ulps[among].argmax()])
            if found.kind not in worst or (found.ulp or 0) > (worst[found.kind].ulp or 0):
                worst[found.kind] = found
        self._worst = [worst[kind] for kind in reversed(KINDS) if kind in worst]

        for axis, along in enumerate(np.unravel_index(at, self._shape)):
            low, high = self._bounds[axis]
            self._bounds[axis] = min(low, int(along.min())), max(high, int(along.max()))
