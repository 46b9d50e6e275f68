"""The search for one more edit.

Every edit is tried on a few of the wrong elements, and the nearest are refined there. Those are
then compared on all elements, and refined again where they are still wrong.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.errors import Error
from tilecast.golden.expecting.causes import reads, slopes
from tilecast.golden.expecting.causes.distance import Dumps, is_clearly_worse
from tilecast.golden.expecting.causes.edit import Account, Edit, Kind, Scope, edited
from tilecast.golden.expecting.causes.sample import Sample
from tilecast.golden.expecting.causes.values import Baseline
from tilecast.golden.search.beam import beam_search
from tilecast.program.recorded.estimate import Values, wide
from tilecast.program.recorded.model import LostTrack
from tilecast.program.recorded.record import Record, Recorded

_REFINED, _OF_ONE_KIND = 24, 6  # the edits that are refined, and compared on all elements
_HOPEFUL = 8  # of those, so many are refined even if another is far nearer
_MOVED = 3  # the edits that are tried at every other site too
SLACK = 0.15  # of what the best edit explains, another may leave so much and still be judged
_LARGE, _PART = 1 << 19, 1 << 16  # the elements of a large array, and of the part that is tried
_LONG = 80  # the steps of a long record
_KEPT_COSTS = 1 << 26  # elements
_MOST_FITTED = 1 << 24  # elements of an array in which a shift or a tile is looked for
_DECIMAL_BITS = 16  # that a short decimal may cost
_UNSUITABLE = (LostTrack, Error)  # an edit may give a step what it cannot take


class Stage:
    """It starts from the edits that the user has given, and from `account`, which were found."""

    def __init__(self, record: Record, dumps: Dumps, given: Account, account: Account) -> None:
        self._record, self._dumps, self._given, self.account = record, dumps, given, account
        self.baseline = Baseline(self._edited(account), self._dumps.steps, self._dumps.anchors)
        self._probed: dict[tuple[Recorded, ...], list[Recorded]] = {}
        self._parts: dict[str, Sample] = {}
        size = sum(x.size for x in self._dumps.values.values())
        self.costs = lru_cache(max(_KEPT_COSTS // size, 4))(self._costs)
        self.total = cache(self._total)
        self._distances: dict[tuple[Account, Sample], float] = {}

    def _edited(self, account: Account) -> Record:
        return edited(self._record, (*self._given, *account))

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.baseline, self._dumps.worst(self.costs()))

    def _costs(self, *edits: Edit) -> Values:
        """The cost of every element of the dumps, with these further edits."""
        try:
            return self._dumps.costs(self.baseline.run(self._edited((*self.account, *edits))))
        except _UNSUITABLE:
            return self.costs() + 1

    def _total(self, edit: Edit) -> float:
        return float(self.costs(edit).sum()) + edit.bits(self._record)

    def distance(self, account: Account, samples: Iterable[Sample]) -> float:
        total = 0.0
        for sample in samples:
            if (account, sample) not in self._distances:
                try:
                    values = sample.run(self._edited(account))
                    found = float(self._dumps.costs(values, sample.places).sum())
                except _UNSUITABLE:
                    found = math.inf
                self._distances[account, sample] = found
            total += self._distances[account, sample]
        return total

    def near(self, edit: Edit) -> float:
        return self.distance((*self.account, edit), [self.sample])

    def rank(
        self,
        work: Sequence[Edit],
        elsewhere: Callable[[Edit], list[Edit]],
        progress: Callable[[float], None],
    ) -> list[Edit]:
        """The most promising edits, refined, with the nearest to the whole dump first.

        Args:
            work: Each kind of edit at each of its sites, with no amount yet.
            elsewhere: Gives an edit at all its other sites.
        """
        before = self.distance(self.account, [self.sample])
        proposed: list[Edit] = []
        for done, edit in enumerate(work):
            progress(0.7 * done / len(work))
            proposed += sorted(self._proposals(edit), key=self.near)
        # A length that is nearly right may be further off than a factor is, until it is refined.
        gradual = {x.site.text + x.kind.name: x for x in proposed[::-1] if x.kind.is_gradual}
        for edit in sorted(gradual.values(), key=self.near)[:_MOVED]:
            if self.near(edit) < before:
                proposed.append(self._climb(edit, [self.sample]))
        # What the slopes find in a result may be true of the operand that it comes from.
        for edit in sorted(proposed, key=self.near)[:_MOVED]:
            proposed += elsewhere(edit)
        # Until its options are right, a kernel in another type may be no nearer than the golden.
        nearer = (x for x in proposed if self.near(x) < before * (1.25 if is_retyped(x) else 1))
        bests: dict[object, Edit] = {}
        for edit in sorted(nearer, key=lambda x: self.near(x) + x.bits(self._record) / 4):
            if edit not in self.account:
                bests.setdefault((edit.kind, edit.site.text, edit.region is None), edit)
        found = list(bests.values())
        chosen, counts = list[Edit](), Counter[Kind]()
        for edit in found:
            counts[edit.kind] += 1
            is_close = self.near(edit) <= 1.25 * self.near(found[0]) + 4
            is_varied = is_close or counts[edit.kind] <= _OF_ONE_KIND
            if (is_varied and len(chosen) < _REFINED) or is_retyped(edit):
                chosen.append(edit)
        ranked, least = [], math.inf
        for done, edit in enumerate(chosen):
            progress(0.7 + 0.25 * done / len(chosen))
            is_behind = self.near(edit) - least > (before - least) / 4
            if is_behind and (
                least < SLACK * before or (done >= _HOPEFUL and not is_retyped(edit))
            ):
                continue
            best = self._climb(edit, [self.sample])
            least = min(least, self.near(best))
            if self.near(best) - least <= (before - least) / 4:
                ranked.append(self._settle(best) if 4 * self.near(best) < 3 * before else best)
        return sorted(dict.fromkeys(ranked), key=self.total)

    # Proposing

    def _proposals(self, edit: Edit) -> Iterator[Edit]:
        kind, (_, x) = edit.kind, next(edit.targets(self._record))
        if kind.neutral:
            start = kind.neutral(x)
            if self._is_worth_running(edit.with_amount(start + (abs(start) or 1) / 16)):
                with suppress(*_UNSUITABLE):
                    yield from self._solved(edit.with_amount(start))
            return
        starts = (
            [edit.with_amount(n) for n in kind.amounts(self._record, x)] if kind.amounts else [edit]
        )
        is_line = kind.scope is Scope.LINES and edit.site.text
        for key, values in list(kind.options.items())[: 0 if is_line else kind.tried_options]:
            starts = [start.with_option(key, value) for start in starts for value in values]
        yield from filter(self._is_worth_running, starts)
        if kind in (reads.SHIFT, reads.STRIDE) and (found := self._slopes_at(edit)):
            yield from self._misreadings(edit, *found)

    def _solved(self, edit: Edit) -> Iterator[Edit]:
        """Fits a real amount to the sample by least squares, with the secant method."""
        assert edit.amount is not None
        places = self.sample.places
        dump, tolerance = self._dumps.at(places)

        def run(edit: Edit) -> Values:
            values = self.sample.run(self._edited((*self.account, edit)), is_smooth=True)
            return wide(np.concatenate([values[name] for name in places]))

        last = edit.with_amount(edit.amount + (abs(edit.amount) or 1e-3) * 2**-13)
        before = run(last)
        for _ in range(6):
            assert edit.amount is not None and last.amount is not None
            values = run(edit)
            slope, errors = (values - before) / (edit.amount - last.amount), dump - values
            weights = slope / (tolerance**2 + errors**2 / 16)
            is_used = np.isfinite(weights * errors * slope)
            gain, norm = (weights * errors)[is_used].sum(), (weights * slope)[is_used].sum()
            if not gain**2 > 0.05 * norm * np.nansum(errors**2 / (tolerance**2 + errors**2 / 16)):
                break
            last, before, edit = edit, values, edit.with_amount(edit.amount + gain / norm)
            if edit == last or not math.isfinite(gain / norm):
                break
            yield edit

    @cached_property
    def _slopes(self) -> dict[slopes.Place, slopes.Slopes]:
        return slopes.carry_back(self.baseline, self._dumps.values)

    def _slopes_at(self, edit: Edit) -> tuple[slopes.Slopes, Values] | None:
        """The slopes and the values at the site of an edit, if that is one array."""
        (step, x), *others = edit.targets(self._record)
        found = self._slopes.get((step.name, edit.site.operand))
        values = self.baseline.values.get(x.name)
        if others or found is None or values is None or found.pull.shape != x.shape:
            return None
        if not (1 < x.size <= _MOST_FITTED and found.pull.any()):
            return None
        return found, np.broadcast_to(values, x.shape).astype(np.float32)

    def _misreadings(self, edit: Edit, at: slopes.Slopes, values: Values) -> Iterator[Edit]:
        if edit.kind is reads.STRIDE:
            yield edit.with_amount(slopes.fit_stride(at, values))
            return
        # Whatever a tile holds in place of its own values, those are missing from it.
        missing = slopes.fit_region(at, -values)
        yield Edit(reads.ZEROS, edit.site, region=missing)
        for shift in sorted({n for x in {None, missing} for n in slopes.fit_shifts(at, values, x)}):
            region = slopes.fit_region(at, np.roll(values, -shift) - values)
            yield from (replace(edit, amount=shift, region=x) for x in (None, region or missing))

    def suspects(self, steps: Sequence[Recorded]) -> list[Recorded]:
        """Of some steps, the one that could explain the most, and the one that seems most amiss."""
        scores = {
            x: slopes.suspicion(self._slopes[x.name, None], self.baseline.values[x.name])
            for x in steps
            if (x.name, None) in self._slopes and x.name in self.baseline.values
        }
        return [max(scores, key=lambda x: scores[x][n]) for n in range(2) if scores]

    def _is_worth_running(self, edit: Edit) -> bool:
        """In a long record, or for a large array, an edit is first held against the slopes."""
        is_read = edit.kind in reads.KINDS and edit.kind is not reads.ZEROS
        is_large = is_read and edit.site.operand is None and edit.site.steps[0].size > _LARGE
        steps = edit.site.steps
        # The roundings of a loop act on one another, so one turn says little about all of them.
        is_repeated = len(steps) > 1 and not is_read and edit.amount is None
        if is_repeated or not (is_large or len(self._record.steps) > _LONG):
            return True
        if steps not in self._probed:
            self._probed[steps] = self.suspects(steps)[:1]
        if not self._probed[steps]:
            return True
        (x,) = self._probed[steps]
        if x.name not in self._parts:
            at = np.arange(0, x.size, x.size // _PART | 1)
            self._parts[x.name] = Sample(self.baseline, {x.name: at})
        part, alone = self._parts[x.name], replace(edit, site=edit.site._replace(steps=(x,)))
        try:
            new = wide(part.run(self._edited((*self.account, alone)))[x.name])
        except _UNSUITABLE:
            return False
        arrays = self._slopes[x.name, None].pull, self.baseline.values[x.name]
        pull, old = (array.take(part.places[x.name]) for array in arrays)
        # Every misreading takes the right values away, so only what it brings can tell them apart.
        change = new - np.nanmean(new) if is_read else new - old
        return any(
            slopes.is_suggested(pull, n * change) for n in (1, -1)[: 1 + bool(edit.kind.neutral)]
        )

    # Refining

    def _climb(self, edit: Edit, samples: list[Sample]) -> Edit:
        def distance(edit: Edit) -> float:
            # Of two that the sample cannot tell apart, the one with fewer options is kept.
            return self.distance((*self.account, edit), samples) + len(edit.options) / 4

        def is_progress(new: float, old: float) -> bool:
            return new < 0.998 * old

        tried = beam_search(edit, self._neighbours, distance, [1] * 16, is_progress)
        return min(tried, key=tried.__getitem__)

    def _neighbours(self, edit: Edit) -> Iterator[Edit]:
        kind, (_, x) = edit.kind, next(edit.targets(self._record))
        for key, values in kind.options.items():
            yield from (edit.with_option(key, value) for value in values)
        if edit.amount is not None:
            if kind.neutral:
                steps = [(edit.amount - kind.neutral(x)) / 4**n for n in range(1, 9)]
            else:
                steps = [n for n in (1, 2, 4, 8, 16, 64, 256) if n <= max(abs(edit.amount), 8)]
                steps = steps if kind.is_gradual else []
            amounts = (edit.amount + sign * step for step in steps for sign in (1, -1))
            yield from (edit.with_amount(n) for n in amounts if kind.least <= n <= kind.most)
        for axis, (low, high) in enumerate(edit.region or ()):
            lows, highs = _nearby(low) | {0}, _nearby(high) | {x.shape[axis]}
            for side in (*((n, high) for n in sorted(lows)), *((low, n) for n in sorted(highs))):
                if edit.region and 0 <= side[0] < side[1] <= x.shape[axis]:
                    yield replace(
                        edit, region=(*edit.region[:axis], side, *edit.region[axis + 1 :])
                    )

    def _settle(self, edit: Edit) -> Edit:
        """Refines an edit on the elements that it still gets wrong, wherever those are."""
        share = self.near(edit) / self.distance(self.account, [self.sample])
        if not edit.region and self.costs(edit).sum() > max(2 * share, 0.5) * self.costs().sum():
            edit = min(edit, self._confined(edit), key=self.total)
        samples = [self.sample]
        while len(samples) < 5 and any(x != edit for x in self._neighbours(edit)):
            if not self.costs(edit).any() or self.total(edit) > 2 * self.costs().sum():
                break
            samples.append(Sample(self.baseline, self._dumps.worst(self.costs(edit))))
            better = self._climb(edit, samples)
            if self.total(better) >= self.total(edit):
                break
            edit = better
        return edit

    def _confined(self, edit: Edit) -> Edit:
        """The edit in only that part of its site where the dump shows it."""
        if edit.kind.scope is Scope.LINES or not (found := self._slopes_at(edit)):
            return edit
        record, step = self._edited((*self.account, edit)), edit.site.steps[0]
        name = (
            step.name if edit.site.operand is None else record[step.name].inputs[edit.site.operand]
        )
        try:
            changed = self.baseline.run(record, keeps_all=True)[name]
        except _UNSUITABLE:
            return edit
        return replace(edit, region=slopes.fit_region(found[0], changed - found[1]))

    def simplest(self, edit: Edit) -> Iterator[Edit]:
        """The edit with no options, or with a short decimal, if that does as well. Then itself."""
        plain = replace(edit, options={})
        if edit.options and not is_clearly_worse(self.costs(plain), self.costs(edit), 0):
            yield plain
        if edit.kind.neutral and edit.amount is not None:
            for digits in range(1, 9):
                short = edit.with_amount(float(f"{edit.amount:.{digits}g}"))
                if short == edit or self.near(short) > 2 * self.near(edit) + _DECIMAL_BITS:
                    continue
                if not is_clearly_worse(self.costs(short), self.costs(edit), _DECIMAL_BITS):
                    yield short
        yield edit


def _nearby(edge: int) -> set[int]:
    """Other places for the edge of a tile."""
    aligned = {edge // n * n + up for n in (8, 16, 32, 64, 128) for up in (0, n)}
    return aligned | {edge + n for n in (-16, -4, -1, 1, 4, 16)}


def is_retyped(edit: Edit) -> bool:
    """Whether it gives the whole golden another type."""
    return edit.kind.scope is Scope.LINES and not edit.site.text
