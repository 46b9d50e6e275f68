"""Trying causes, alone and together, against a dump.

Every candidate is first run on a small probe of the elements, and only one that survives is run on
all of them. NaN codes and padding are no part of the search: `findings.py` settles them afterwards.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.elements import differs
from tilecast.golden.explaining.placements import Indices, Storage
from tilecast.golden.job import Job, run
from tilecast.golden.operations.causes import Cause, causes_for, go_together
from tilecast.golden.operations.rules import Outcome, Rule, outcome_of

_PROBE = 256  # elements in each of its three parts
_WITNESSES = 16
_FINALISTS = 4

Numeric = tuple[Cause, ...]


@dataclass(frozen=True, eq=False)
class Candidate:
    numeric: Numeric
    storage: Storage

    @property
    def count(self) -> int:
        return len(self.numeric) + len(self.storage.causes)

    @cached_property
    def parts(self) -> frozenset[object]:
        return frozenset(self.storage.causes).union(*(cause.parts for cause in self.numeric))


def applied(job: Job, causes: Iterable[Cause]) -> Job:
    for cause in causes:
        job = cause.apply(job)
    return job


def can_be_pasted(job: Job, causes: Numeric) -> bool:
    """Whether its quirks are still accepted once its options are in force."""
    settled = applied(job, (cause for cause in causes if cause.change))
    quirks = (cause for cause in causes if cause.step or isinstance(cause, Rule))
    return all(cause.applies(replace(settled, quirks=())) for cause in quirks)


def spread(indices: Indices, count: int) -> Indices:
    return indices.take(spread_over(indices.size, count))


def spread_over(size: int, count: int) -> Indices:
    """A sample that no tile's period lines up with: multiples of the golden ratio."""
    if size <= count:
        return np.arange(size)
    return np.asarray((np.arange(count) * 40503 % 65536 * size) >> 16)


class Search:
    """`job` holds flat inputs."""

    def __init__(self, job: Job, given: Storage | None) -> None:
        self.job, self.size = job, job.x.size
        self._rare = [cause for cause in causes_for(job) if cause.is_rare]
        self.causes = [cause for cause in causes_for(job) if not cause.is_rare]
        self._outputs: dict[Numeric, Outcome] = {}
        self._tried: list[tuple[float, Candidate]] = []
        self._matches: list[Candidate] = []
        self._witnesses = np.zeros(0, np.intp)
        self._probed: dict[Numeric, Array] = {}

        self._at, self._weights = self._choose_probe(given)
        self._probe = job.select(lambda values: values[self._at])

    def _choose_probe(self, given: Storage | None) -> tuple[Indices, Codes]:
        """Its elements, and for how many right or wrong ones of the whole each stands."""
        if self.size <= 6 * _PROBE:
            return np.arange(self.size), np.ones(self.size, np.int64)
        is_wrong = (
            np.zeros(self.size, bool) if given is None else differs(self.output(()), given.read())
        )
        wrong = np.flatnonzero(is_wrong)
        parts = np.arange(_PROBE), spread_over(self.size, _PROBE), spread(wrong, _PROBE)
        at = np.array(sorted(set(np.concatenate(parts).tolist())))
        probed = np.where(is_wrong[at], is_wrong[at].sum(), (~is_wrong[at]).sum())
        return at, -(-np.where(is_wrong[at], wrong.size, self.size - wrong.size) // probed)

    def outcome(self, numeric: Numeric) -> Outcome:
        if numeric not in self._outputs:
            while len(self._outputs) > _FINALISTS:  # the first, the reference, stays
                self._outputs.popitem()
            self._outputs[numeric] = outcome_of(applied(self.job, numeric))
        return self._outputs[numeric]

    def output(self, numeric: Numeric) -> Array:
        return self.outcome(numeric).output

    def wrong(self, candidate: Candidate, to_the_bit: bool = False) -> Indices:
        storage, output = candidate.storage, self.output(candidate.numeric)
        held = storage.read()
        at = np.flatnonzero(output.codes != held if to_the_bit else differs(output, held))
        return at if storage.written is None else at[storage.is_written(at)]

    def find(self, storages: Sequence[Storage]) -> list[Candidate]:
        """The matches that hold no smaller one, simplest first."""
        pairs = itertools.combinations(self.causes, 2)
        singles: list[Numeric] = [(), *((cause,) for cause in self.causes)]
        self._try(singles, storages)
        self._try(filter(go_together, pairs), storages)
        if not any(match.count < 2 for match in self._matches):
            self._try(((cause,) for cause in self._rare), storages)
        return self._simplest()

    def extend(self) -> list[Candidate]:
        """Adds a third cause to the pairs that came nearest."""
        pairs = [one for _, one in sorted(self._tried, key=lambda t: t[0]) if len(one.numeric) == 2]
        for pair in pairs[:_FINALISTS]:
            triples = (sorted((*pair.numeric, more), key=self.causes.index) for more in self.causes)
            self._try(filter(go_together, map(tuple, triples)), [pair.storage])
        return self._simplest()

    def nearest_storage(self, given: Storage) -> Storage | None:
        """Another than the given one must leave less than half as many elements wrong."""

        def doubt(tried: tuple[float, Candidate]) -> tuple[float, int]:
            estimate, departures = tried[0], len(tried[1].storage.causes)
            return (estimate + 2) * 2**departures, tried[1].storage is not given

        return min(self._tried, key=doubt)[1].storage if self._tried else None

    def leads(self, storage: Storage) -> list[Numeric]:
        """The nearest pair of causes and the nearest single one, if each cause earns its place."""
        best: dict[int, tuple[float, Numeric]] = {}
        for estimate, one in self._tried:
            count = len(one.numeric)
            if one.storage is storage and estimate < best.get(count, (np.inf,))[0]:
                best[count] = estimate, one.numeric
        leads: list[Numeric] = []
        bar = np.inf
        for _, (estimate, numeric) in sorted(best.items()):
            if estimate < bar:
                leads, bar = [numeric, *leads], estimate
        return leads

    def _simplest(self) -> list[Candidate]:
        ordered = sorted(self._matches, key=lambda one: (one.count, len(one.parts)))
        most = max(ordered[0].count, 2) if ordered else 0
        return [
            one
            for one in ordered
            if one.count <= most and not any(other.parts < one.parts for other in ordered)
        ]

    def _try(self, numerics: Iterable[Numeric], storages: Sequence[Storage]) -> None:
        if not storages:
            return
        dumps = np.stack([storage.read(self._at) for storage in storages])
        counted = np.stack([storage.is_written(self._at) for storage in storages])
        for numeric in numerics:
            parts = frozenset().union(*(cause.parts for cause in numeric))
            if any(match.parts <= parts for match in self._matches):
                continue
            if numeric not in self._probed:
                self._probed[numeric] = run(applied(self._probe, numeric))
            wrong = differs(self._probed[numeric], dumps) & counted
            estimates = np.where(wrong, self._weights, 0).sum(axis=1)
            for position in self._worth_a_look(estimates, storages):
                candidate = Candidate(numeric, storages[position])
                estimate = float(estimates[position])
                if not estimate and not any(m.parts <= candidate.parts for m in self._matches):
                    if can_be_pasted(self.job, numeric) and self._holds(candidate):
                        self._matches.append(candidate)
                    estimate = 0.5
                self._tried.append((estimate, candidate))

    def _worth_a_look(self, estimates: Codes, storages: Sequence[Storage]) -> Iterator[int]:
        """Those that fit the probe, the best of the others, and the one that was given."""
        given = [0] if not storages[0].causes else []
        return iter(dict.fromkeys([*given, *np.flatnonzero(estimates == estimates.min()).tolist()]))

    def _holds(self, candidate: Candidate) -> bool:
        storage, at = candidate.storage, self._witnesses
        if storage.written is not None and self._mends_too_few(candidate):
            return False
        if self._at.size == self.size:
            return True
        if at.size:  # what refuted one candidate will refute most of its kin
            job = applied(self.job.select(lambda values: values[at]), candidate.numeric)
            if (differs(run(job), storage.read(at)) & storage.is_written(at)).any():
                return False
        wrong = self.wrong(candidate)
        self._witnesses = np.concatenate([at, spread(wrong, _WITNESSES)])
        return not wrong.size

    def _mends_too_few(self, candidate: Candidate) -> bool:
        """One stray element at the end is no unwritten region."""
        output, storage = self.output(candidate.numeric), candidate.storage
        return int(np.count_nonzero(differs(output, storage.read()))) < 2
