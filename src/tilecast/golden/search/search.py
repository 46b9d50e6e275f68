"""Trying the causes of one step, alone and together, against a dump in any of its storages.

Each set of causes is first run on a small sample of the elements. Only a set that gives the whole
sample is run on all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.causes.catalog import causes_for, fitted_causes, removals
from tilecast.golden.causes.cause import Cause, Causes, agree, applied, can_be_stated, is_modelled
from tilecast.golden.causes.rules import Outcome, outcome_of
from tilecast.golden.sampling import spread, spread_over
from tilecast.golden.search.beam import EVERY, beam_search
from tilecast.golden.search.storages import Storage
from tilecast.program.elements import Indices, bits_apart, differs
from tilecast.program.steps import Step

_WITNESSES = 16  # elements that are kept of those that refuted a candidate
_KEPT_OUTCOMES = 5


class Measure(NamedTuple):
    """How the distance from a result to a dump is measured, and how widely that lets us search."""

    errors: Callable[[Array, Codes], Any]  # for each element, zero if it is right
    sample_size: int
    widths: tuple[int | None, ...]  # of the beam
    is_progress: Callable[[float, float], bool]
    least_depth: int  # sets of so many causes are tried even if a smaller one fits


# One wrong element says nothing of how near a cause came, so every pair of causes is tried.
WRONG_ELEMENTS = Measure(differs, 768, (1, EVERY, 4), lambda new, old: True, 2)
# The last bits of a product depend on its matrix unit, but each true cause brings it nearer.
WRONG_BITS = Measure(bits_apart, 96, (1, 3, 3), lambda new, old: new < old, 1)


@dataclass(frozen=True)
class Candidate:
    causes: Causes
    storage: Storage

    @property
    def count(self) -> int:
        return len(self.causes) + len(self.storage.departures)

    @cached_property
    def parts(self) -> frozenset[object]:
        return frozenset(self.storage.departures) | _parts(self.causes)


def _parts(causes: Causes) -> frozenset[object]:
    return frozenset().union(*(cause.parts for cause in causes))


def _where_modelled(errors: Any, step: Step) -> Any:
    return errors * is_modelled(step) if any(x.leaves_open for x in step.quirks) else errors


def joined(causes: Causes, more: Cause) -> Causes:
    """The set with one more cause, in the order of the catalog."""
    return tuple(sorted((*causes, more), key=lambda cause: (cause.rank, cause.name)))


class Search:
    """The search for one flat step. `given` is how the user says that the dump is stored."""

    def __init__(self, step: Step, given: Storage, measure: Measure) -> None:
        self.step, self.measure, self._given = step, measure, given
        self._outcomes: dict[Causes, Outcome] = {}
        self._estimates: dict[Candidate, float] = {}
        self._nearest_storages: dict[Causes, Storage] = {}
        self._matches: list[Candidate] = []
        self._witnesses = np.zeros(0, np.intp)
        self._samples: dict[Causes, Step] = {}
        self._sampled: dict[Causes, Array | None] = {}
        self._offered: dict[Causes, list[Cause]] = {}
        self._at, self._weights = self._choose_sample(given)
        self._sample = step.select(self._at)

    def outcome(self, causes: Causes) -> Outcome:
        """The result on all elements."""
        if causes not in self._outcomes:
            while len(self._outcomes) >= _KEPT_OUTCOMES:  # the first, the reference, stays
                self._outcomes.popitem()
            self._outcomes[causes] = outcome_of(applied(self.step, causes))
        return self._outcomes[causes]

    def output(self, causes: Causes) -> Array:
        return self.outcome(causes).output

    def errors(self, candidate: Candidate) -> Any:
        errors = self.measure.errors(self.output(candidate.causes), candidate.storage.read())
        return _where_modelled(errors, applied(self.step, candidate.causes))

    def wrong(self, candidate: Candidate, to_the_bit: bool = False) -> Indices:
        """The elements that the candidate gets wrong. Only `to_the_bit` tells NaNs apart."""
        storage = candidate.storage
        if to_the_bit:
            is_other = self.output(candidate.causes).codes != storage.read()
            at = np.flatnonzero(_where_modelled(is_other, applied(self.step, candidate.causes)))
        else:
            at = np.flatnonzero(self.errors(candidate))
        return at if storage.written is None else at[storage.is_written(at)]

    def find(self, storages: Sequence[Storage], most_causes: int) -> list[Candidate]:
        """The candidates that give every element and hold no smaller one, the simplest first."""
        if storages:
            self._run_beam(storages, self.measure.widths[:most_causes], rare=False)
            if not any(match.count < 2 for match in self._matches):
                self._run_beam(storages, [1], rare=True)

        def complexity(one: Candidate) -> tuple[object, ...]:
            ranks = [(cause.is_rare, cause.rank) for cause in one.causes]
            return one.count, len(one.parts), len(ranks), ranks

        ordered = sorted(self._matches, key=complexity)
        most = max(ordered[0].count, 2) if ordered else 0
        return [
            one
            for one in ordered
            if one.count <= most and not any(other.parts < one.parts for other in ordered)
        ]

    def nearest_storage(self, given: Storage) -> Storage | None:
        """Each departure from the given storage must at least halve the distance."""

        def doubt(one: Candidate) -> tuple[float, bool]:
            storage = one.storage
            return (self._estimates[one] + 2) * 2 ** len(storage.departures), storage is not given

        return min(self._estimates, key=doubt).storage if self._estimates else None

    def leads(self, storage: Storage) -> list[Causes]:
        """The nearest set of each size that is nearer than all smaller ones, the largest first."""
        best: dict[int, tuple[float, Causes]] = {}
        for one, estimate in self._estimates.items():
            count = len(one.causes)
            if one.storage is storage and estimate < best.get(count, (np.inf,))[0]:
                best[count] = estimate, one.causes
        leads: list[Causes] = []
        bar = np.inf
        for _, (estimate, causes) in sorted(best.items()):
            if estimate < bar:
                leads, bar = [causes, *leads], estimate
        return leads

    def _choose_sample(self, given: Storage) -> tuple[Indices, Codes]:
        """Its elements, and for how many right or wrong ones of the whole each of them stands."""
        size, third = self.step.size, self.measure.sample_size // 3
        if size <= 2 * self.measure.sample_size:
            return np.arange(size), np.ones(size, np.int64)
        is_wrong = self.errors(Candidate((), given)) > 0 if given.fits else np.zeros(size, bool)
        wrong = np.flatnonzero(is_wrong)
        parts = np.arange(third), spread_over(size, third), spread(wrong, third)
        at = np.array(sorted(set(np.concatenate(parts).tolist())))
        sampled = np.where(is_wrong[at], is_wrong[at].sum(), (~is_wrong[at]).sum())
        return at, -(-np.where(is_wrong[at], wrong.size, size - wrong.size) // sampled)

    def _run_beam(
        self, storages: Sequence[Storage], widths: Sequence[int | None], rare: bool
    ) -> None:
        dumps = np.stack([storage.read(self._at) for storage in storages])
        weights = np.stack([storage.is_written(self._at) for storage in storages]) * self._weights

        def distance(causes: Causes) -> float:
            if (output := self._sample_output(causes)) is None:
                return np.inf
            errors = self.measure.errors(output, dumps) * weights
            estimates = _where_modelled(errors, self._samples[causes]).sum(axis=1)
            self._nearest_storages[causes] = storages[estimates.argmin()]
            # Worth noting are the storage that was given, and those that come nearest.
            noted = [] if storages[0].departures else [0]
            noted += np.flatnonzero(estimates == estimates.min()).tolist()
            return min(
                self._note(Candidate(causes, storages[at]), float(estimates[at]))
                for at in dict.fromkeys(noted)
            )

        def is_done(depth: int) -> bool:
            return bool(self._matches) and depth >= self.measure.least_depth

        start: Causes = ()
        successors = partial(self._successors, rare=rare)
        beam_search(start, successors, distance, widths, self.measure.is_progress, is_done)

    def _successors(self, causes: Causes, rare: bool) -> Iterator[Causes]:
        if self._sample_output(causes) is None:
            return
        # Dropping a given quirk makes room for the causes that contradict it.
        dropped = tuple(cause for cause in causes if cause.rank < 0)
        if dropped not in self._offered:
            step = applied(self._sample, dropped)
            self._offered[dropped] = [*removals(step), *causes_for(step)]
        for cause in (*self._offered[dropped], *self.fitted(causes, rare)):
            if cause.is_rare == rare and cause not in causes:
                more = joined(causes, cause)
                is_implied = any(match.parts <= _parts(more) for match in self._matches)
                if not is_implied and all(agree(cause, other) for other in causes):
                    yield more

    def fitted(self, causes: Causes, rare: bool = False) -> list[Cause]:
        """The causes whose amounts fit the dump, beside a set that has been tried."""
        # Rare causes are only tried alone, so there is time to fit them to all the elements.
        step, at = (applied(self.step, causes), None) if rare else (self._samples[causes], self._at)

        def dump(storage: Storage) -> Array:
            return Array(storage.read(at), self.step.destination)

        # If nearly all elements are wrong, another storage may be nearest by chance.
        storages = dict.fromkeys(x for x in (self._given, self._nearest_storages[causes]) if x.fits)
        return [x for each in storages for x in fitted_causes(step, partial(dump, each), rare)]

    def _sample_output(self, causes: Causes) -> Array | None:
        """None if the operation does not take these causes' settings together."""
        if causes not in self._sampled:
            step = self._samples[causes] = applied(self._sample, causes)
            self._sampled[causes] = step.result if step.is_offered() else None
        return self._sampled[causes]

    def _note(self, candidate: Candidate, estimate: float) -> float:
        if candidate not in self._estimates:
            if not estimate and not any(m.parts <= candidate.parts for m in self._matches):
                is_stated = can_be_stated(applied(self._sample, candidate.causes))
                if is_stated and self._gives_every_element(candidate):
                    self._matches.append(candidate)
                estimate = 0.5
            self._estimates[candidate] = estimate
        return self._estimates[candidate]

    def _gives_every_element(self, candidate: Candidate) -> bool:
        storage, at = candidate.storage, self._witnesses
        # One stray element at the end is not an unwritten region.
        if storage.written is not None and np.count_nonzero(self.errors(candidate)) < 2:
            return False
        if self._at.size == self.step.size:
            return True
        if at.size:  # what refuted one candidate will refute most that are like it
            step = applied(self.step.select(at), candidate.causes)
            errors = self.measure.errors(step.result, storage.read(at)) * storage.is_written(at)
            if _where_modelled(errors, step).any():
                return False
        wrong = self.wrong(candidate)
        self._witnesses = np.concatenate([at, spread(wrong, _WITNESSES)])
        return not wrong.size
