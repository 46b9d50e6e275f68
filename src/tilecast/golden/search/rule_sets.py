"""The search for a set of rules, on top of the causes that act on all elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilecast.formats import Codes
from tilecast.golden.causes.catalog import causes_for, removals
from tilecast.golden.causes.cause import Cause, Causes, agree, applied, can_be_stated
from tilecast.golden.causes.rules import Rule, outcome_of, split_rules
from tilecast.golden.causes.settings import MODES
from tilecast.golden.sampling import spread, spread_over
from tilecast.golden.search import evidence
from tilecast.golden.search.beam import beam_search
from tilecast.golden.search.fitting import Fitter
from tilecast.golden.search.search import Candidate, Search, joined
from tilecast.golden.search.storages import Storage
from tilecast.program.elements import differs
from tilecast.program.steps import Step

_WHOLE = 4096  # so many elements are not sampled
_PART = 512
_ROUNDS = 4
_MOST_FITS = 10
_MOST_CAUSES = 4
_LEADS = 2
_BEAM = 3
_STRAYS = 0.02  # of its region, where a rule may be wrong and still be shown as near
_SIMPLE = 45  # the price of about four plain rules


def find_rules(search: Search, storage: Storage, leads: list[Causes]) -> tuple[Candidate, bool]:
    """The causes and rules that come nearest to the dump, and whether chance could explain them.

    The search starts from `leads`, the causes that came near. The rules are fitted to a sample, and
    fitted again after some of the elements that they get wrong have been added to it.
    """
    held, size = storage.read(), search.step.size
    at = np.arange(min(size, _WHOLE))
    if size > _WHOLE:
        wrong = spread(search.wrong(Candidate((), storage)), _PART)
        at = np.unique(np.concatenate([at[:_PART], spread_over(size, _PART), wrong]))
    at, best, fewest = at[storage.is_written(at)], (Candidate((), storage), False), size + 1
    for _ in range(_ROUNDS):
        sample = search.step.select(at)
        causes, is_doubtful = _Exploration(sample, held[at], size).best(leads)
        candidate = Candidate(causes, storage)
        wrong = search.wrong(candidate, to_the_bit=True)
        if wrong.size >= fewest:
            break
        best, fewest = (candidate, is_doubtful), wrong.size
        unseen = np.setdiff1d(spread(wrong, _PART), at)
        if not unseen.size or not candidate.causes:
            break
        at = np.union1d(at, unseen)
        leads = [tuple(cause for cause in candidate.causes if not isinstance(cause, Rule))]
    return best


def nan_rules(step: Step, output: Codes, held: Codes, size: int) -> list[Rule] | None:
    """The rules that give the NaNs the codes `held`, for a step whose results are all NaN."""
    some = np.union1d(spread_over(held.size, _PART), spread(np.flatnonzero(output != held), _PART))
    fitter = Fitter(step.select(some), held[some], size, only_nans=True)
    rules = fitter.grown([], 2)
    return rules if np.array_equal(applied(step, rules).result.codes, held) else None


class _Fit(NamedTuple):
    price: int
    causes: Causes
    rules: list[Rule]
    fitter: Fitter


class _Exploration:
    """Fits rules over one set of causes after another, going on from the best so far."""

    def __init__(self, step: Step, held: Codes, size: int) -> None:
        self.step, self.held, self.size = step, held, size
        self._fits: dict[frozenset[Cause], _Fit] = {}
        self._allowed = _MOST_FITS

    def best(self, leads: list[Causes]) -> tuple[Causes, bool]:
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

    def _nearest_causes(self) -> list[Causes]:
        """The nearest sets of any causes, with no rules. Each must fix a few elements more."""
        at = spread_over(self.held.size, 2 * _PART)
        step, held = self.step.select(at), self.held[at]
        offered = [*removals(step), *causes_for(step)]

        def successors(causes: Causes) -> Iterator[Causes]:
            for more in offered:
                is_new = more not in causes and all(agree(more, cause) for cause in causes)
                if is_new and can_be_stated(applied(step, joined(causes, more))):
                    yield joined(causes, more)

        def distance(causes: Causes) -> float:
            return int(differs(applied(step, causes).result, held).sum())

        start: Causes = ()
        widths = [_BEAM] * _MOST_CAUSES
        wrong = beam_search(
            start, successors, distance, widths, lambda new, old: new < 0.97 * old - 2
        )
        return sorted(wrong, key=lambda causes: wrong[causes] + 3 * len(causes))[:_LEADS]

    def _fit(self, causes: Causes) -> float:
        key = frozenset(causes)
        if key not in self._fits:
            is_sound = len(causes) <= _MOST_CAUSES and can_be_stated(applied(self.step, causes))
            if len(self._fits) >= self._allowed or not is_sound:
                return np.inf
            fitter = Fitter(applied(self.step, causes), self.held, self.size)
            rules = fitter.grown([])
            price = fitter.price(rules) + sum(map(evidence.cost, causes))
            self._fits[key] = _Fit(price, causes, rules, fitter)
        return self._fits[key].price

    def _neighbours(self, fit: _Fit) -> Iterator[Causes]:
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
        fixed = {cause: np.count_nonzero(mask & ~was_right) for cause, mask in right.items()}
        more += leading({cause: count for cause, count in fixed.items() if not harm[cause]})
        more += leading({cause: count - harm[cause] for cause, count in fixed.items()})
        yield from (self._with(fit.causes, cause) for cause in more)
        yield from (_without(fit.causes, cause) for cause in fit.causes)
        if is_left.any() and 4 * np.count_nonzero(~was_right) > was_right.size:
            # An edit of all codes hides the mode under it.
            yield from (self._with(fit.causes, mode) for mode in right if mode in MODES)

    def _with(self, causes: Causes, new: Cause) -> Causes:
        """The set with `new` in place of the causes that it contradicts."""
        kept = tuple(cause for cause in causes if agree(cause, new))
        is_back_to_given = (
            new.has_options and len(kept) < len(causes) and not new.applies(self.step)
        )
        return kept if is_back_to_given else joined(kept, new)

    def _proved(self, causes: Causes) -> tuple[Causes, bool]:
        """Drops the causes that random errors could explain, the weakest first.

        If the causes give every element and one of them is proved, all are kept. The result then
        also says whether they are in doubt.
        """
        while bits := self._evidence(causes):
            weakest = min(bits, key=bits.__getitem__)
            is_whole = not differs(applied(self.step, causes).result, self.held).any()
            if not is_whole and (loose := self._loose_rule(causes)):
                weakest = loose
            elif bits[weakest] >= (evidence.IN_COMPANY if is_whole else evidence.INCOMPLETE):
                return causes, max(bits.values()) < evidence.ALONE
            elif is_whole and bits[weakest] > -np.inf and max(bits.values()) >= evidence.INCOMPLETE:
                rest = _without(causes, weakest)
                if differs(applied(self.step, rest).result, self.held).any():
                    return causes, True
            causes = _without(causes, weakest)
        return causes, False

    def _loose_rule(self, causes: Causes) -> Cause | None:
        """A rule that is often wrong in its own region. It only imitates the fault."""
        step = applied(self.step, causes)
        output, ruled_by = outcome_of(step)
        for number, rule in enumerate(split_rules(step)[1], 1):
            fails = differs(output, self.held)[ruled_by == number]
            if rule in causes and fails.sum() > _STRAYS * fails.size:
                return rule
        return None

    def _evidence(self, causes: Causes) -> dict[Cause, float]:
        """The bits that each cause gains, if the others are valid without it."""
        output, bits = applied(self.step, causes).result, {}
        for cause in causes:
            if can_be_stated(applied(self.step, rest := _without(causes, cause))):
                without = applied(self.step, rest).result.codes
                bits[cause] = evidence.evidence(cause, without, output, self.held, self.size)
        return bits


def _without(causes: Iterable[Cause], dropped: Cause) -> Causes:
    return tuple(cause for cause in causes if cause != dropped)
