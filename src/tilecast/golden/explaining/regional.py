"""The search region by region: causes that act on all elements, and rules laid over them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast.formats import Codes
from tilecast.golden.elements import differs
from tilecast.golden.explaining import evidence
from tilecast.golden.explaining.fitting import Fitter
from tilecast.golden.explaining.placements import Storage
from tilecast.golden.explaining.search import (
    Candidate,
    Numeric,
    Search,
    applied,
    can_be_pasted,
    spread,
    spread_over,
)
from tilecast.golden.job import Job, run
from tilecast.golden.operations.causes import MODES, Cause, causes_for, go_together
from tilecast.golden.operations.rules import Rule, outcome_of, without_rules

_WHOLE = 4096  # so many elements are not sampled
_PART = 512
_ROUNDS = 4
_MOST_FITS = 10
_MOST_CAUSES = 4
_LEADS = 2
_BEAM = 3
_STRAYS = 0.02  # of its region, where a rule may be wrong and still be shown as near
_SIMPLE = 45  # the price of about four plain rules


def find_rules(search: Search, storage: Storage, leads: list[Numeric]) -> tuple[Candidate, bool]:
    """The best account of the dump, whole or not, and whether chance could have given it.

    It starts from `leads`, the causes that came near. It is fitted to a sample, which then takes
    in some of the elements that refute it.
    """
    held, size = storage.read(), search.size
    at = np.arange(min(size, _WHOLE))
    if size > _WHOLE:
        wrong = spread(search.wrong(Candidate((), storage)), _PART)
        at = np.unique(np.concatenate([at[:_PART], spread_over(size, _PART), wrong]))
    at, best, fewest = at[storage.is_written(at)], (Candidate((), storage), False), size + 1
    for _ in range(_ROUNDS):
        sample = search.job.select(lambda values, at=at: values[at])  # type: ignore[misc]
        numeric, is_doubtful = _Exploration(sample, held[at], size).best(leads)
        candidate = Candidate(numeric, storage)
        wrong = search.wrong(candidate, to_the_bit=True)
        if wrong.size >= fewest:
            break
        best, fewest = (candidate, is_doubtful), wrong.size
        unseen = np.setdiff1d(spread(wrong, _PART), at)
        if not unseen.size or not candidate.numeric:
            break
        at = np.union1d(at, unseen)
        leads = [tuple(cause for cause in candidate.numeric if not isinstance(cause, Rule))]
    return best


def nan_rules(job: Job, output: Codes, held: Codes, size: int) -> list[Rule] | None:
    """What gives the NaNs the codes `held`, for a job whose results are all NaN."""
    some = np.union1d(spread_over(held.size, _PART), spread(np.flatnonzero(output != held), _PART))
    fitter = Fitter(job.select(lambda values: values[some]), held[some], size, only_nans=True)
    rules = fitter.grown([], 2)
    return rules if np.array_equal(run(applied(job, rules)).codes, held) else None


class _Fit(NamedTuple):
    price: int
    causes: Numeric
    rules: list[Rule]
    fitter: Fitter


class _Exploration:
    """Fits rules over one set of causes after another, going on from the best so far."""

    def __init__(self, job: Job, held: Codes, size: int) -> None:
        self.job, self.held, self.size = job, held, size
        self._fits: dict[frozenset[Cause], _Fit] = {}
        self._allowed = _MOST_FITS

    def best(self, leads: list[Numeric]) -> tuple[Numeric, bool]:
        for causes in (*leads, ()):
            self._fit(causes)
        best = self._climb()
        if best.price > _SIMPLE:  # causes that only help together may have been passed over
            self._allowed = len(self._fits) + _MOST_FITS // 2
            for causes in self._nearest_causes():
                self._fit(causes)
            best = self._climb()
        return self._proved((*best.causes, *best.fitter.simplified(best.rules)))

    def _climb(self) -> _Fit:
        expanded = set()
        while (best := min(self._fits.values(), key=lambda fit: fit.price)).causes not in expanded:
            expanded.add(best.causes)
            for causes in self._neighbours(best):
                if self._fit(causes) < best.price:
                    break
        return best

    def _nearest_causes(self) -> list[Numeric]:
        """A beam search, with no rules, among all causes. Each must mend a few elements more."""
        at = spread_over(self.held.size, 2 * _PART)
        job, held = self.job.select(lambda values: values[at]), self.held[at]
        wrong: dict[Numeric, int] = {(): int(differs(run(job), held).sum())}
        beam: list[Numeric] = [()]
        for _ in range(_MOST_CAUSES):
            better = []
            for causes, more in itertools.product(beam, causes_for(job)):
                joined = self._with(causes, more)
                if len(joined) > len(causes) and joined not in wrong and can_be_pasted(job, joined):
                    wrong[joined] = int(differs(run(applied(job, joined)), held).sum())
                    better += [joined] * (wrong[joined] < 0.97 * wrong[causes] - 2)
            beam = sorted(better, key=wrong.__getitem__)[:_BEAM]
        return sorted(wrong, key=lambda causes: wrong[causes] + 3 * len(causes))[:_LEADS]

    def _fit(self, causes: Numeric) -> float:
        key = frozenset(causes)
        if key not in self._fits:
            is_sound = len(causes) <= _MOST_CAUSES and can_be_pasted(self.job, causes)
            if len(self._fits) >= self._allowed or not is_sound:
                return np.inf
            fitter = Fitter(applied(self.job, causes), self.held, self.size)
            rules = fitter.grown([])
            price = fitter.price(rules) + sum(map(evidence.cost, causes))
            self._fits[key] = _Fit(price, causes, rules, fitter)
        return self._fits[key].price

    def _neighbours(self, fit: _Fit) -> Iterator[Numeric]:
        fitter = fit.fitter
        was_right = fitter.facts.result == fitter.held
        is_left = fitter.results(fit.rules) != fitter.held
        if not fit.rules and not is_left.any():
            return

        def leading(counts: dict[Cause, Any]) -> list[Cause]:
            ranked = sorted(counts, key=lambda cause: -counts[cause])
            return [cause for cause in ranked[:_LEADS] if counts[cause] > 0]

        right = {cause: codes == fitter.held for cause, codes in fitter.alternatives.items()}
        harm = {cause: np.count_nonzero(was_right & ~mask) for cause, mask in right.items()}
        more = leading({c: np.count_nonzero(m & is_left) - harm[c] for c, m in right.items()})
        more += [rule.action.cause for rule in reversed(fit.rules) if rule.action.cause]
        mended = {cause: np.count_nonzero(mask & ~was_right) for cause, mask in right.items()}
        more += leading({cause: count for cause, count in mended.items() if not harm[cause]})
        more += leading({cause: count - harm[cause] for cause, count in mended.items()})
        yield from (self._with(fit.causes, cause) for cause in more)
        yield from (_without(fit.causes, cause) for cause in fit.causes)
        if is_left.any() and 4 * np.count_nonzero(~was_right) > was_right.size:
            # An edit of all codes hides the mode under it.
            yield from (self._with(fit.causes, mode) for mode in MODES if mode in right)

    def _with(self, causes: Numeric, new: Cause) -> Numeric:
        kept = tuple(cause for cause in causes if go_together((cause, new)))
        is_back_to_given = (
            new.step is None and len(kept) < len(causes) and not new.applies(self.job)
        )
        joined = kept if is_back_to_given else (*kept, new)
        return tuple(sorted(joined, key=self.job.book.causes.index))

    def _proved(self, numeric: Numeric) -> tuple[Numeric, bool]:
        """Without what chance could have given, the weakest part going first.

        An account of every element stays whole if some part is proved, but is then doubtful.
        """
        while bits := self._evidence(numeric):
            weakest = min(bits, key=bits.__getitem__)
            is_whole = not differs(run(applied(self.job, numeric)), self.held).any()
            if not is_whole and (loose := self._loose_rule(numeric)):
                weakest = loose
            elif bits[weakest] >= (evidence.IN_COMPANY if is_whole else evidence.INCOMPLETE):
                return numeric, max(bits.values()) < evidence.ALONE
            elif is_whole and bits[weakest] > -np.inf and max(bits.values()) >= evidence.INCOMPLETE:
                rest = _without(numeric, weakest)
                if differs(run(applied(self.job, rest)), self.held).any():
                    return numeric, True
            numeric = _without(numeric, weakest)
        return numeric, False

    def _loose_rule(self, numeric: Numeric) -> Cause | None:
        """One that fails in its own region only imitates the fault, however much it mends."""
        job = applied(self.job, numeric)
        output, ruled_by = outcome_of(job)
        for number, rule in enumerate(without_rules(job)[1], 1):
            fails = differs(output, self.held)[ruled_by == number]
            if rule in numeric and fails.sum() > _STRAYS * fails.size:
                return rule
        return None

    def _evidence(self, numeric: Numeric) -> dict[Cause, float]:
        """For each part that the others can do without."""
        output, bits = run(applied(self.job, numeric)), {}
        for cause in numeric:
            if can_be_pasted(self.job, rest := _without(numeric, cause)):
                without = run(applied(self.job, rest)).codes
                bits[cause] = evidence.evidence(cause, without, output, self.held, self.size)
        return bits


def _without(causes: Iterable[Cause], dropped: Cause) -> Numeric:
    return tuple(cause for cause in causes if cause is not dropped)
