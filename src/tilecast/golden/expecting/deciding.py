"""Reaching a verdict. The quick model settles most dumps, and slower ones settle the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilecast.golden.expecting import doubts
from tilecast.golden.expecting.allowance import BLIND, Allowance
from tilecast.golden.expecting.bias import bias, ties_away
from tilecast.golden.expecting.doubts import Doubt
from tilecast.golden.expecting.following import Subject, Trial
from tilecast.program.recorded.estimate import Values, squared, wide
from tilecast.program.recorded.model import LostTrack, Run
from tilecast.program.recorded.origins import ALL, NONE, Positions
from tilecast.program.recorded.record import SUMS
from tilecast.program.recorded.replay import EXAGGERATION, replay
from tilecast.program.recorded.rules.roundings import jumps

_EXECUTIONS = 12
_MARGIN = 2.4  # a deviation that is measured from so few executions may be too small
_MOST_BLIND = 0.1  # with a larger share of elements that could be anything, nothing is shown
_GROSS = 100  # errors that agree cannot add up to so many times what the model allows


class Decision(NamedTuple):
    """What was found for one output."""

    allowance: Allowance | None = None  # None if the golden computes none of its elements
    outside: Positions = NONE  # the computed elements that lie outside it
    changed: Positions = NONE  # the other elements that differ, as flat indices of the output
    bias: str | None = None
    doubt: Doubt | None = None

    @property
    def status(self) -> str:
        if self.doubt:
            return "unsure"
        return "fail" if self.outside.size or self.changed.size or self.bias else "pass"


def own_trial(subject: Subject) -> Trial:
    """The golden's own results, as if a kernel had dumped them."""
    return Trial(subject, {name: subject.recording[name].own for name in subject.names})


def decide(trial: Trial) -> dict[str, Decision]:
    """A pass or a failure counts only if the golden's own result fits the model."""
    subject, decisions = trial.subject, {}
    judge, own = Judge(trial), Judge(own_trial(subject))
    with np.errstate(all="ignore"):
        for name in subject.names:
            decisions[name] = decision = judge.decide(name)
            if decision.doubt or not decision.allowance or subject.recording.is_edited:
                continue
            # After a pass a glance will do. With anchors even that would take another replay.
            if decision.status == "pass" and (subject.anchors or own.fits_quickly(name)):
                continue
            if own.decide(name).status == "fail":
                doubt = doubts.sloppy_golden(subject.origins[name].pieces[0].step)
                decisions[name] = decision._replace(doubt=doubt)
    return decisions


@dataclass(frozen=True, eq=False)
class Judge:
    trial: Trial

    def decide(self, name: str) -> Decision:
        try:
            decision = self._each_element(name)
            if not decision.doubt and self._is_written_unseen(name, decision.changed):
                recording = self.trial.subject.recording
                return Decision(doubt=doubts.written_unseen(recording.record[recording[name].step]))
            return self._all_together(name, decision) if decision.status == "pass" else decision
        except LostTrack as lost:
            return Decision(doubt=doubts.lost_track(lost.step))

    def fits_quickly(self, name: str) -> bool:
        return not self.trial.follow().allowances[name].outside(self.trial.computed(name)).size

    def careful(self, name: str) -> Allowance:
        """What the careful model allows, or less if errors cancel."""
        allowance = self.trial.follow(is_careful=True).allowances[name]
        if not self._cancels(name):
            return allowance
        measured = _MARGIN * self._measured(name) / self._exaggeration(name)
        return allowance.with_deviation(np.fmin(allowance.deviation, measured))

    def _each_element(self, name: str) -> Decision:
        subject, quick = self.trial.subject, self.trial.follow()
        allowance, changed = quick.allowances.get(name), self._changed(name)
        outside = allowance.outside(self.trial.computed(name)) if allowance else NONE
        if doubt := doubts.gap(subject, name, quick.run):
            # An operation with no rule does not reach the elements that are not computed.
            if changed.size and doubt.step.operation != "escape":
                return Decision(allowance, NONE, changed)
            return Decision(allowance, outside, changed, doubt=doubt)
        if allowance and (outside.size or self._cancels(name)):
            allowance = self.careful(name)
            outside = allowance.outside(self.trial.computed(name))
        decision = Decision(allowance, outside, changed)
        if decision.status == "fail":
            decision = self._after_near_ties(name, decision)
        return self._after_agreeing_errors(name, decision) if decision.outside.size else decision

    def _all_together(self, name: str, decision: Decision) -> Decision:
        trial, allowance = self.trial, decision.allowance
        if allowance is None:
            output = trial.subject.recording[name]
            if trial.subject.origins[name].unset.size < output.own.size:
                return decision
            return Decision(doubt=doubts.never_set(trial.subject.recording.record[output.step]))
        if allowance.blind_share > _MOST_BLIND or allowance.hides_nan(trial.computed(name)):
            return decision._replace(doubt=doubts.too_wide(trial, name))
        if self._is_idle(name):
            return decision._replace(doubt=doubts.idle(trial.subject.origins[name].pieces[0].step))
        found = ties_away(trial, name, allowance)
        found = found or bias(trial, name, allowance, lambda: self._executed(name))
        return decision._replace(bias=found)

    def _is_idle(self, name: str) -> bool:
        """Whether the dump is all zeros or what the input held, unlike the golden's result."""
        recording, codes = self.trial.subject.recording, self.trial.dumps[name].codes
        if recording.is_edited:
            return False
        output, at = recording[name], self.trial.subject.origins[name].computed
        if not self.trial.computed(name).any():
            return bool(output.own.reshape(-1)[at].to_numpy().any())
        return np.array_equal(codes, output.stale) and not np.array_equal(codes, output.own.codes)

    def _is_written_unseen(self, name: str, changed: Positions) -> bool:
        """Whether the golden's result differs from the record, where that computes nothing.

        The recorder has cleared every array from `empty`.
        """
        recording, unset = self.trial.subject.recording, self.trial.subject.origins[name].unset
        if recording.is_edited or not (changed.size or unset.size):
            return False
        step, own = recording[name].step, recording[name].own.reshape(-1)
        if own.codes[unset].any():
            return True
        if not changed.size:
            return False
        recorded = replay(recording.record, {step}, Run(self.trial.model()))[step].at(changed)
        return not np.array_equal(recorded.value, own[changed].to_numpy(), equal_nan=True)

    def _changed(self, name: str) -> Positions:
        """An untouched element must keep its bits, and one that is copied must keep its value."""
        origins, own = self.trial.subject.origins[name], self.trial.subject.recording[name].own
        if origins.computed is ALL or origins.computed.size == own.size:
            return NONE
        differs = (self.trial.dumps[name].codes != own.codes).reshape(-1)
        differs[origins.computed] = differs[origins.unset] = False
        at = np.flatnonzero(differs)
        got, wanted = self.trial.values(name, at), own.reshape(-1)[at].to_numpy()
        is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        return at[~is_same | origins.untouched[at]]

    def _after_near_ties(self, name: str, decision: Decision) -> Decision:
        """Accepts each row that fits once the near ties go the other way.

        A row that those ties change and that fits neither way may hold a mixture.
        """
        subject, plain = self.trial.subject, self.trial.follow(is_careful=True)
        if doubt := doubts.gap(subject, name, plain.run):
            return decision._replace(doubt=doubt)
        if not plain.run.near_ties:
            return decision
        before = set(subject.steps_before(name))
        doubt = doubts.near_tie(min(plain.run.near_ties, key=lambda step: step not in before))
        try:
            rivals = self.trial.follow(is_careful=True, takes_rivals=True)
        except LostTrack:
            return decision._replace(doubt=doubt)
        if doubts.gap(subject, name, rivals.run):
            return decision._replace(doubt=doubt)
        if decision.changed.size:
            return decision
        dump, rival, outside = self.trial.dumps[name], rivals.allowances[name], decision.outside
        width = dump.shape[-1] if dump.ndim > 1 else 1
        rows = np.arange(dump.size)[subject.origins[name].computed] // width
        first, second = (x.estimate.value.reshape(-1) for x in (plain.allowances[name], rival))
        is_moved = (first != second) & ~(np.isnan(first) & np.isnan(second))
        is_tied = np.isin(rows[outside], rows[is_moved])
        if not is_tied.all():
            return decision._replace(outside=outside[~is_tied])
        misfits = rows[rival.outside(self.trial.computed(name))]
        outside = outside[np.isin(rows[outside], misfits)]
        return decision._replace(outside=outside, doubt=doubt if outside.size else None)

    def _after_agreeing_errors(self, name: str, decision: Decision) -> Decision:
        """The rules take errors to be independent, but all terms of a sum may share one."""
        allowance, dump = decision.allowance, self.trial.computed(name)
        assert allowance is not None
        if decision.changed.size or self._is_gross(name, allowance, decision.outside):
            return decision
        steps = self.trial.subject.steps_before(name)
        if "is_enclosed" in steps[-1].settings and not any(x.operation in SUMS for x in steps):
            return decision  # its bounds are those of the worst case already
        beyond = self._measured(name) / EXAGGERATION - allowance.deviation
        allowance = allowance.with_deviation(np.fmax(allowance.deviation, _MARGIN * beyond))
        outside = np.intersect1d(decision.outside, allowance.outside(dump))
        return Decision(allowance, outside, doubt=decision.doubt if outside.size else None)

    def _is_gross(self, name: str, allowance: Allowance, outside: Positions) -> bool:
        """Whether no agreement of errors could explain it. One that tips a cast explains much."""
        dump = self.trial.computed(name)
        at = outside[allowance.excess(dump, outside) >= _GROSS]
        if not (at.size and self._has_inner_jumps(name)):
            return bool(at.size)
        centre = wide(allowance.centre[at])
        is_small = np.abs(dump[at] - centre) <= BLIND * np.fmax(
            np.abs(centre), allowance.usual_size
        )
        return not is_small.all()

    def _cancels(self, name: str) -> bool:
        """Whether errors cancel, as in an iteration that converges. One execution shows that."""
        allowance = self.trial.follow().allowances[name]
        if not allowance.is_loose:
            return False
        x = allowance.estimate.at(allowance.sample)
        errors = np.abs(self.trial.execute(0)[name][allowance.sample] - x.value)
        deviation = np.broadcast_to(x.deviation(), errors.shape)
        is_overstated = errors / self._exaggeration(name) < deviation / 8
        return bool(is_overstated[deviation != 0].mean() > 0.5)

    def _exaggeration(self, name: str) -> float:
        """How much too large the errors of an execution surely are. A cast's flips do not grow."""
        return 1 if self._has_inner_jumps(name) else EXAGGERATION

    def _has_inner_jumps(self, name: str) -> bool:
        last = {piece.step for piece in self.trial.subject.origins[name].pieces}
        return any(jumps(x) for x in self.trial.subject.steps_before(name) if x not in last)

    def _executed(self, name: str, *, is_lopsided: bool = False) -> list[Values]:
        runs = (self.trial.execute(seed, is_lopsided=is_lopsided) for seed in range(_EXECUTIONS))
        return [run[name] for run in runs]

    def _measured(self, name: str) -> Values:
        """The root mean square of each element's error in the random executions."""
        value = wide(self.trial.follow(is_careful=True).allowances[name].estimate.value).reshape(-1)
        is_lopsided = any(x.operation == "loosen" for x in self.trial.subject.steps_before(name))
        runs = self._executed(name, is_lopsided=is_lopsided)
        return np.sqrt(sum(squared(x - value) for x in runs) / _EXECUTIONS)
