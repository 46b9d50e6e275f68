"""The order in which `explain` looks for an account of a dump, and what it then reports."""

import numpy as np

from tilecast.errors import FileError
from tilecast.golden.elements import differs
from tilecast.golden.explaining.bounds import within_bound
from tilecast.golden.explaining.findings import NAN_BITS, Describer, Finding
from tilecast.golden.explaining.misplaced import misplacement
from tilecast.golden.explaining.placements import (
    Indices,
    Storage,
    likely_storages,
    unlikely_storages,
)
from tilecast.golden.explaining.regional import find_rules
from tilecast.golden.explaining.result import Explanation, Residue, examples_of
from tilecast.golden.explaining.search import Candidate, Search, applied
from tilecast.golden.explaining.traits import shared_traits
from tilecast.golden.job import Job, run
from tilecast.golden.operations.trials import edge_trial, showable_causes, unseen_causes
from tilecast.placement.shapes import spell_shape


class Diagnosis:
    """`job` holds flat inputs, and `name` is what an error calls the dump."""

    def __init__(self, job: Job, given: Storage, describer: Describer, name: str) -> None:
        self.job, self.given, self.describer, self.name = job, given, describer, name
        self.search = Search(job, given if given.fits else None)

    def candidates(self, input_is_plain: bool) -> tuple[list[Candidate], Candidate]:
        """Those that give every element, and the first of them or else the nearest."""
        job, search, given = self.job, self.search, self.given
        found = search.find(likely_storages(given))
        if not found:
            is_uniform = not any(parameter.ndim for parameter in job.parameters.values())
            others = unlikely_storages(given, job.source, input_is_plain and is_uniform)
            found = search.find(others) or search.extend()
        if found:
            found = self._subtlest_first(found)
            return found, found[0]

        nearest = search.nearest_storage(given)
        if nearest is None:
            raise self._wrong_size()
        # A rule that gives one code for the last elements looks like an unwritten region.
        storages = [given, nearest] if nearest.written and given.fits else [nearest]
        for storage in storages:
            best, is_doubtful = find_rules(search, storage, search.leads(storage))
            if not (left := search.wrong(best).size):
                return [] if is_doubtful else [best], best
        if not given.fits and 2 * left > job.x.size:
            raise self._wrong_size()
        return [], best

    def result(self, input_is_plain: bool) -> Explanation:
        job, search, given = self.job, self.search, self.given
        found, best = self.candidates(input_is_plain)
        causes = self._findings(found)
        matches = any(not finding.names for finding in causes)
        nearest, remaining = None, None
        notes: list[str] = []
        blind_spots = self._blind_spots(found, notes) if found else ()
        if not matches:
            notes += self._hints()
        if not found:
            outcome = search.outcome(best.numeric)
            nearest = self.describer.finding(best, outcome, False) if best.count else None
            if allowed := self._allowed(best):
                causes, nearest = [_as_cause(allowed, nearest)], None
            elif nearest:
                wrong = search.wrong(best, to_the_bit=True)
                remaining = self.residue(best, wrong, with_places=True)
            if not causes:
                notes += self.misplacement(best)
        elif not matches and given.fits and (allowed := self._allowed(Candidate((), given))):
            notes.append(f"Also, {allowed.text}.")
        return Explanation(
            matches=matches,
            size=job.x.size,
            causes=() if matches else tuple(causes),
            nearest=nearest,
            blind_spots=blind_spots,
            _reference=str(job),
            _difference=self._difference(found) if given.fits else None,
            _remaining=remaining,
            _notes=tuple(notes),
            _roles=job.book.roles,
        )

    def _subtlest_first(self, found: list[Candidate]) -> list[Candidate]:
        """Of idioms that fit alike, one that spoils most inputs would have been noticed before."""
        if len(found) == 1 or not any(cause.is_rare for cause in found[0].numeric):
            return found
        trial = edge_trial(self.job)
        right = run(trial).codes
        return sorted(found, key=lambda one: differs(run(applied(trial, one.numeric)), right).sum())

    def _findings(self, found: list[Candidate]) -> list[Finding]:
        """One that gives the NaNs too outranks those that need a word about them."""
        findings = [
            self.describer.finding(one, self.search.outcome(one.numeric), True) for one in found
        ]
        about_nans = ("nan=", "nan-result=", NAN_BITS)
        whole = [f for f in findings if not any(n.startswith(about_nans) for n in f.names)]
        return sorted(whole or findings, key=lambda finding: len(finding.names))

    def _allowed(self, candidate: Candidate) -> Finding | None:
        job, output = applied(self.job, candidate.numeric), self.search.output(candidate.numeric)
        return within_bound(job, output, candidate.storage.read())

    def _difference(self, found: list[Candidate]) -> Residue:
        wrong = np.flatnonzero(self.search.output(()).codes != self.given.read())
        if found and found[0].storage.causes:  # single elements say nothing about a layout
            return Residue(wrong.size, (), ())
        return self.residue(Candidate((), self.given), wrong, with_places=not found)

    def residue(self, candidate: Candidate, wrong: Indices, with_places: bool) -> Residue:
        job, storage = applied(self.job, candidate.numeric), candidate.storage
        expected, dump = self.search.output(candidate.numeric), storage.read()
        examples = examples_of(wrong, storage.region, job.inputs, expected, dump)
        shape = storage.region if with_places else None
        traits = shared_traits(job, expected.codes, dump, wrong, shape)
        return Residue(wrong.size, traits, examples)

    def _blind_spots(self, found: list[Candidate], notes: list[str]) -> tuple[str, ...]:
        """Also notes whether other inputs would tell the causes apart."""
        best, trial = found[0].numeric, edge_trial(self.job)
        if len(found) > 1 and all(one.storage is found[0].storage for one in found):
            first, *others = (run(applied(trial, one.numeric)) for one in found)
            if any(differs(first, other.codes).any() for other in others):
                notes.append("The inputs of `tilecast generate` tell some of them apart.")
        rivals = {cause for one in found for cause in one.numeric}
        showable = [c for c in showable_causes(applied(trial, best)) if c not in rivals]
        unseen = unseen_causes(applied(self.job, best), self.search.output(best).codes, showable)
        return tuple(cause.name for cause in unseen)

    def misplacement(self, best: Candidate) -> list[str]:
        storage = self.given if best.storage.written and self.given.fits else best.storage
        job, output = applied(self.job, best.numeric), self.search.output(best.numeric).codes
        return misplacement(job, output, storage.read(), storage.region)

    def _hints(self) -> list[str]:
        words = self.given.dump.words
        if words.size > 1 and (words == words[0]).all():
            return ["The dump holds one code throughout: the kernel may not have written it."]
        return []

    def _wrong_size(self) -> FileError:
        dump, given = self.given.dump, self.given
        needed = given.needed_words * dump.words.itemsize
        return FileError(
            f"{self.name} holds {dump.words.nbytes:,} bytes, but "
            f"{spell_shape(given.options.shape or ())} {dump.format} elements take {needed:,}, "
            "and no layout, row stride or packing accounts for that; check the types and the shape"
        )


def _as_cause(allowed: Finding, nearest: Finding | None) -> Finding:
    if nearest is None:
        return allowed
    names, text = (*nearest.names, *allowed.names), f"{nearest.text}; {allowed.text}"
    return Finding(names, text, nearest.options, None, allowed.caveats)
