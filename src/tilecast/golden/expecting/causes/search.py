"""The search for the edits of a record under which a dump passes.

Every edit is tried on a few of the wrong elements, and the nearest are refined there. Those are
then compared on all elements, and the best are judged as the golden itself was.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.errors import ArgumentError
from tilecast.golden.expecting.causes import reads, slopes
from tilecast.golden.expecting.causes.catalog import KINDS, EditedRecording, with_edits
from tilecast.golden.expecting.causes.distance import Dumps, is_clearly_worse
from tilecast.golden.expecting.causes.edit import Account, Edit, Kind, Scope, edited
from tilecast.golden.expecting.causes.sample import Sample
from tilecast.golden.expecting.causes.sites import Sites
from tilecast.golden.expecting.causes.values import Baseline
from tilecast.golden.expecting.deciding import Decision, decide
from tilecast.golden.expecting.following import Subject, Trial
from tilecast.golden.sampling import choice_bits
from tilecast.golden.search.beam import beam_search
from tilecast.program.recorded.estimate import Values, wide
from tilecast.program.recorded.model import LostTrack
from tilecast.program.recorded.record import Record, Recorded

Progress = Callable[[float, float], None]  # takes the work that is done, and all the work

_MOST_EDITS = 2
_REFINED, _OF_ONE_KIND = 24, 6  # the edits that are refined, and compared on all elements
_HOPEFUL = 8  # of those, so many are refined even if another is far nearer
_MOVED = 3  # the edits that are tried at every other site too
_MOST_JUDGED = 10  # accounts that may fail before the search gives up
_LARGE, _PART = 1 << 19, 1 << 16  # elements
_LONG = 80  # steps
_MOST_FITTED = 1 << 24  # elements of an array in which a shift or a tile is looked for
# A cause leaves at most this share of the wrong elements off, and that share of all elements.
_MOST_LEFT, _STRAYS = 0.2, 0.002
_SLACK = 0.15  # of what the best edit explains, another may leave so much and still be judged
_MARGIN_BITS = 24  # for the choice among all kinds and sites, and odds of a thousand to one
_REAL_BITS = 16  # that a short decimal may cost
_SIMPLER_BITS = 12  # an account that takes so many more bits than an equal one is a coincidence
_UNSUITABLE = (LostTrack, ArgumentError)


class Search:
    """`causes` has the accounts that are proved, and `nearest` the best one that is not."""

    def __init__(self, trial: Trial, decisions: Mapping[str, Decision]) -> None:
        self._trial, recording = trial, trial.subject.recording
        is_edited = isinstance(recording, EditedRecording)
        self.plain = recording.plain if is_edited else recording  # type: ignore[attr-defined]
        self.given: Account = recording.account if is_edited else ()  # type: ignore[attr-defined]
        self.record: Record = self.plain.record
        self.dumps = Dumps(trial, decisions)
        self._needed = {x.name for x in self.record.leading_to(self.dumps.steps)}
        self._unfailed = {name for name, x in decisions.items() if x.status == "unsure"}
        self.start = _Stage(self, ())
        self.sites = Sites(self.record, lambda steps: {steps[-1], *self.start.suspects(steps)})
        self.causes: list[Account] = []
        self.nearest: Account = ()

    def run(self, progress: Progress, most_edits: int = _MOST_EDITS) -> None:
        stage = self.start
        for depth in range(most_edits):
            ranked = stage.rank(lambda share, n=depth: progress(n + share, most_edits))  # type: ignore[misc]
            if not ranked:
                break
            self.causes = self._proved(stage, ranked)
            if self.causes or not is_clearly_worse(stage.costs(), stage.costs(ranked[0]), 0):
                break
            self.nearest = (*stage.account, ranked[0])
            if depth + 1 < most_edits:
                stage = _Stage(self, self.nearest)

    def edits_of(self, kind: Kind, *, with_aliases: bool = False) -> Iterator[Edit]:
        """The kind at each site where it applies, with no amount yet."""
        sites = self.sites
        if kind.scope is Scope.VALUE:
            places = sites.with_aliases if with_aliases else sites.results_and_operands
        else:
            places = sites.lines if kind.scope is Scope.LINES else sites.places
        seen = set()
        for site in places + ([sites.everywhere] if kind.is_habit else []):
            edit = Edit(kind, site)
            steps = tuple(x for x, _ in edit.targets(self.record) if x.name in self._needed)
            if steps and (steps, site.operand) not in seen:
                seen.add((steps, site.operand))
                yield Edit(kind, site._replace(steps=steps) if site.text else site)

    def elsewhere(self, edit: Edit) -> list[Edit]:
        moved = (replace(edit, site=x.site) for x in self.edits_of(edit.kind, with_aliases=True))
        return [x for x in moved if x != edit and any(x.targets(self.record))]

    def passes(self, account: Account) -> bool:
        recording = with_edits(self.plain, (*self.given, *account))
        trial = Trial(Subject(recording, self._trial.subject.names), self._trial.dumps)
        return all(
            x.status == "pass" or (x.status == "unsure" and name in self._unfailed)
            for name, x in decide(trial).items()
        )

    def bits(self, account: Account) -> float:
        return sum(x.bits(self.record) for x in account)

    def _proved(self, stage: _Stage, ranked: list[Edit]) -> list[Account]:
        """The simplest accounts that pass, of those that are about as near to the dump as any."""
        best, proved, failed = stage.costs(ranked[0]), dict[Account, float](), set[Account]()
        # Equal causes at other steps round in other places, so they must not need to do as well.
        slack = _SLACK * float(stage.costs().sum() - best.sum())

        def attempt(account: Account, costs: Values) -> bool:
            bits = self.bits(account)
            if any(_is_covered(account, bits, *other) for other in proved.items()):
                return True
            if account in failed or is_clearly_worse(costs, best, slack + _SIMPLER_BITS):
                return False
            if len(failed) < _MOST_JUDGED and self._is_predicted(account, costs):
                if self.passes(account):
                    proved[account] = bits
                else:
                    failed.add(account)
            return account in proved

        for edit in sorted(ranked, key=lambda x: x.bits(self.record)):
            any(attempt((*stage.account, x), stage.costs(x)) for x in stage.simplest(edit))
        failed.clear()
        for account in list(proved):
            limit = stage.distance(account, [stage.sample]) * (1 - _SLACK)
            limit += _SLACK * stage.distance(stage.account, [stage.sample]) + 4
            for at, edit in enumerate(account):
                for moved in (x for x in self.elsewhere(edit) if x not in account):
                    other = (*account[:at], moved, *account[at + 1 :])
                    if stage.distance(other, [stage.sample]) <= limit:
                        attempt(other, self.start.costs(*other))
        order = {name: n for n, name in enumerate(KINDS)}
        return sorted(proved, key=lambda x: (proved[x], order[x[-1].kind.name]))

    def _is_predicted(self, account: Account, after: Values) -> bool:
        """A cause must give the errors, and not only allow them, and do so beyond chance."""
        before, failing = self.start.costs(), self.dumps.failing
        left, wrong = (np.count_nonzero(x > 1) for x in (after, before))
        if left > _MOST_LEFT * wrong + _STRAYS * before.size:
            return False
        if 2 * after[failing].sum() > before[failing].sum():
            return False
        evidence = float(before.sum() - after.sum())
        if not any(x.region for x in account):  # it has also told which elements fail
            evidence += choice_bits(before.size, failing.size)
        needed = self.bits(account) + _MARGIN_BITS * len(account)
        if evidence < needed:  # a few elements are enough if it gives their last bits too
            baseline = self.start.baseline
            runs = (baseline.run(edited(self.record, (*self.given, *x))) for x in ((), account))
            before, after = (self.dumps.costs(x, in_ulp=True) for x in runs)
            evidence = float(before.sum() - after.sum())
        return evidence >= needed


def _is_covered(account: Account, bits: float, other: Account, other_bits: float) -> bool:
    """Whether a cause that is proved already is far simpler, or says as much about its lines."""
    lines = tuple(map(_line, account))
    is_simpler = other_bits < bits
    is_here = tuple(map(_line, other)) == lines or (None in lines and is_simpler)
    is_alike = [x.kind for x in account] == [x.kind for x in other]
    return (is_here and (is_simpler or is_alike)) or other_bits + _SIMPLER_BITS < bits


def _is_retyped(edit: Edit) -> bool:
    return edit.kind.scope is Scope.LINES and not edit.site.text


def _line(edit: Edit) -> tuple[str, int] | None:
    step = edit.site.steps[-1]
    return (step.file, step.line) if edit.site.text else None


class _Stage:
    """The search for one more edit, after those of an account."""

    def __init__(self, search: Search, account: Account) -> None:
        self._search, self._dumps, self._record = search, search.dumps, search.record
        self.account = account
        self.baseline = Baseline(self._edited(account), self._dumps.steps, self._dumps.anchors)
        self._probed: dict[tuple[Recorded, ...], list[Recorded]] = {}
        self._parts: dict[str, Sample] = {}
        self._costs: dict[Account, Values] = {}
        self._distances: dict[tuple[Account, Sample], float] = {}

    def _edited(self, account: Account) -> Record:
        return edited(self._record, (*self._search.given, *account))

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.baseline, self._dumps.worst(self.costs()))

    def costs(self, *edits: Edit) -> Values:
        """The cost of every element of the dumps, with these further edits."""
        if edits not in self._costs:
            try:
                values = self.baseline.run(self._edited((*self.account, *edits)))
                self._costs[edits] = self._dumps.costs(values)
            except _UNSUITABLE:
                self._costs[edits] = self.costs() + 1
        return self._costs[edits]

    def total(self, edit: Edit) -> float:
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

    def rank(self, progress: Callable[[float], None]) -> list[Edit]:
        """The most promising edits, refined, with the nearest to the whole dump first."""
        before = self.distance(self.account, [self.sample])
        work = [edit for kind in KINDS.values() for edit in self._search.edits_of(kind)]
        proposed: list[Edit] = []
        for done, edit in enumerate(work):
            progress(0.7 * done / len(work))
            proposed += sorted(self._proposals(edit), key=self.near)
        # What the slopes find in a result may be true of the operand that it comes from.
        for edit in sorted(proposed, key=self.near)[:_MOVED]:
            proposed += self._search.elsewhere(edit)
        # Until its options are right, a kernel in another type may be no nearer than the golden.
        nearer = (x for x in proposed if self.near(x) < before * (1.25 if _is_retyped(x) else 1))
        bests: dict[object, Edit] = {}
        for edit in sorted(nearer, key=lambda x: self.near(x) + x.bits(self._record) / 4):
            if edit not in self.account:
                bests.setdefault((edit.kind, edit.site.text, edit.region is None), edit)
        found = list(bests.values())
        chosen, counts = [], Counter[Kind]()
        for edit in found:
            counts[edit.kind] += 1
            is_close = self.near(edit) <= 1.25 * self.near(found[0]) + 4
            is_varied = is_close or counts[edit.kind] <= _OF_ONE_KIND
            if (is_varied and len(chosen) < _REFINED) or _is_retyped(edit):
                chosen.append(edit)
        ranked, least = [], math.inf
        for done, edit in enumerate(chosen):
            progress(0.7 + 0.25 * done / len(chosen))
            is_behind = self.near(edit) - least > (before - least) / 4
            if is_behind and (
                least < _SLACK * before or (done >= _HOPEFUL and not _is_retyped(edit))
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
        if edit.kind.scope is Scope.LINES or not (is_large or len(self._record.steps) > _LONG):
            return True
        steps = edit.site.steps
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
                if short == edit or self.near(short) > 2 * self.near(edit) + _REAL_BITS:
                    continue
                if not is_clearly_worse(self.costs(short), self.costs(edit), _REAL_BITS):
                    yield short
        yield edit


def _nearby(edge: int) -> set[int]:
    """Other places for the edge of a tile."""
    aligned = {edge // n * n + up for n in (8, 16, 32, 64, 128) for up in (0, n)}
    return aligned | {edge + n for n in (-16, -4, -1, 1, 4, 16)}
