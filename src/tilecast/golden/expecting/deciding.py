"""Reaching a verdict. The quick model settles most dumps, and slower ones settle the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilecast.golden.expecting.allowance import BLIND, Allowance
from tilecast.golden.expecting.bias import bias, ties_away
from tilecast.golden.expecting.following import Subject, Trial
from tilecast.program.recorded.estimate import Estimate, Values, squared, wide
from tilecast.program.recorded.model import LostTrack, Run
from tilecast.program.recorded.origins import ALL, NONE, Positions
from tilecast.program.recorded.record import Recorded
from tilecast.program.recorded.replay import EXAGGERATION, replay, run_step

_EXECUTIONS = 12
_MARGIN = 2.4  # a deviation that is measured from so few executions may be too small
_MOST_BLIND = 0.1  # with a larger share of elements that could be anything, nothing is shown
_GROSS = 100  # errors that agree cannot add up to so many times what the model allows

_KEEP_ARRAYS = (
    "Keep the values in the golden's own tensors or arrays, and use `where` in place of `if`. "
    "Pass every other array that it needs as an input."
)
_USE_RULES = "Write it with simpler operations, or pass its result in as an input."
_DUMP_IT = "Return its result from the golden too, and dump it from the kernel."


class Doubt(NamedTuple):
    """Why there is no verdict."""

    step: Recorded
    reason: str  # it follows the name of the step in a sentence
    remedy: str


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
    with np.errstate(all="ignore"):
        return _decide(trial)


def _decide(trial: Trial) -> dict[str, Decision]:
    judge = Judge(trial)
    own = Judge(own_trial(trial.subject))
    decisions = {}
    for name in trial.subject.names:
        decision = judge.decide(name)
        # With anchors this takes another replay, so it is done only before a failure.
        is_checked = decision.status == "fail" or not (decision.doubt or trial.subject.anchors)
        is_checked &= not trial.subject.recording.is_edited
        if is_checked and decision.allowance and own.decide(name, is_own=True).status == "fail":
            step = trial.subject.origins[name].pieces[0].step
            reason = "gives a result in the golden itself that is less exact than its types state"
            remedy = (
                "Look for a sum or a function that the golden computes in 16 bits, and widen it."
            )
            decision = decision._replace(doubt=Doubt(step, reason, remedy))
        decisions[name] = decision
    return decisions


@dataclass(frozen=True, eq=False)
class Judge:
    trial: Trial

    def decide(self, name: str, *, is_own: bool = False) -> Decision:
        try:
            decision = self._compare(name, is_own)
            if is_own or decision.status != "pass":
                return decision
            if decision.allowance is None:
                return decision._replace(doubt=self._nothing_set(name))
            if decision.allowance.blind_share > _MOST_BLIND:
                return decision._replace(doubt=self._too_wide(name))
            found = ties_away(self.trial, name, decision.allowance) or bias(
                self.trial, name, decision.allowance, lambda: self._executed(name)
            )
            return decision._replace(bias=found)
        except LostTrack as lost:
            reason = (
                "comes to other shapes or indices than in the golden, since rounding decides them"
            )
            return Decision(
                doubt=Doubt(lost.step, reason, "Give the golden results of a fixed shape.")
            )

    def widest(self, name: str) -> Allowance | None:
        """What the careful model allows, which is what a dump must exceed to fail."""
        allowance = self.trial.follow(is_careful=True).allowances.get(name)
        if allowance is None or not self._cancels(name):
            return allowance
        measured = self._measured(name) * (_MARGIN / EXAGGERATION)
        return allowance.with_deviation(np.fmin(allowance.deviation, measured))

    def _compare(self, name: str, is_own: bool) -> Decision:
        quick = self.trial.follow()
        allowance, changed = quick.allowances.get(name), NONE if is_own else self._changed(name)
        doubt = self._gap(name, quick.run)
        if allowance is None:
            return Decision(changed=changed, doubt=doubt)
        if changed.size and doubt and doubt.step.operation != "escape":
            # Whatever that step gives, it does not reach those elements.
            return Decision(allowance, NONE, changed)
        dump = self.trial.computed(name)
        outside = allowance.outside(dump)
        if doubt or not (outside.size or (not is_own and self._cancels(name))):
            return Decision(allowance, outside, changed, doubt=doubt)
        allowance = self.widest(name)
        assert allowance is not None
        outside = allowance.outside(dump)
        if outside.size and not changed.size:
            outside, doubt = self._after_near_ties(name, allowance, outside)
        if outside.size and allowance.excess(dump, outside).max() < _GROSS:
            # Errors may also agree, as when all terms of a sum share one.
            beyond = self._measured(name) / EXAGGERATION - allowance.deviation
            allowance = allowance.with_deviation(np.fmax(allowance.deviation, _MARGIN * beyond))
            outside = np.intersect1d(outside, allowance.outside(dump))
        return Decision(allowance, outside, changed, doubt=doubt if outside.size else None)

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

    def _gap(self, name: str, run: Run) -> Doubt | None:
        """What Python has read may steer anything. Any other gap matters only to what follows."""
        if not run.gaps:
            return None
        before = {step.name for step in self.trial.subject.steps_before(name)}
        steps = [self.trial.subject.recording.record[x] for x in run.gaps]
        for step in sorted(steps, key=lambda x: x.operation != "escape"):
            if step.operation == "escape":
                return Doubt(step, run.gaps[step.name], step.settings.get("remedy", _KEEP_ARRAYS))
            if step.name in before:
                is_unknown = step.operation == "unknown"
                remedy = (
                    _USE_RULES
                    if is_unknown
                    else "Return its operands from the golden too, and dump them."
                )
                return Doubt(step, run.gaps[step.name], remedy)
        return None

    def _after_near_ties(
        self, name: str, allowance: Allowance, outside: Positions
    ) -> tuple[Positions, Doubt | None]:
        """Accepts each row that fits once the near ties go the other way.

        A row that those ties change and that fits neither way may hold a mixture.
        """
        ties = self.trial.follow(is_careful=True).run.near_ties
        if not ties:
            return outside, None
        reason = "has a near tie, which the kernel may have decided the other way"
        doubt = Doubt(ties[0], reason, _DUMP_IT)
        try:
            rivals = self.trial.follow(is_careful=True, takes_rivals=True)
        except LostTrack:
            return outside, doubt
        if self._gap(name, rivals.run):
            return outside, doubt
        dump, computed = self.trial.dumps[name], self.trial.subject.origins[name].computed
        rows = np.arange(dump.size)[computed] // (dump.shape[-1] if dump.ndim > 1 else 1)
        rival, plain = rivals.allowances[name], self.trial.follow(is_careful=True).allowances[name]
        moved = rows[
            (rival.estimate.value != plain.estimate.value).reshape(-1) & ~np.isnan(plain.centre)
        ]
        misfits = rows[rival.outside(self.trial.computed(name))]
        is_tied = np.isin(rows[outside], moved)
        if not is_tied.all():
            return outside[~is_tied], None
        return outside[np.isin(rows[outside], misfits)], doubt

    def _cancels(self, name: str) -> bool:
        """Whether errors cancel, as in an iteration that converges. One execution shows that."""
        allowance = self.trial.follow().allowances[name]
        if not allowance.is_loose:
            return False
        x = allowance.estimate.at(allowance.sample)
        errors = np.abs(self.trial.execute(0)[name][allowance.sample] - x.value) / EXAGGERATION
        deviation = np.broadcast_to(x.deviation(), errors.shape)
        return bool(np.mean((errors < deviation / 8)[deviation != 0]) > 0.5)

    def _executed(self, name: str) -> list[Values]:
        return [self.trial.execute(seed)[name] for seed in range(_EXECUTIONS)]

    def _measured(self, name: str) -> Values:
        """The root mean square of each element's error in the random executions."""
        value = wide(self.trial.follow(is_careful=True).allowances[name].estimate.value).reshape(-1)
        return np.sqrt(sum(squared(x - value) for x in self._executed(name)) / _EXECUTIONS)

    def _nothing_set(self, name: str) -> Doubt | None:
        output = self.trial.subject.recording[name]
        if self.trial.subject.origins[name].unset.size < max(output.own.size, 1):
            return None
        step = self.trial.subject.recording.record[output.step]
        return Doubt(step, "gives an array whose elements are never set", "Set them in the golden.")

    def _too_wide(self, name: str) -> Doubt:
        """Names the first step whose result could be a tenth as far off as a blind element."""
        subject, found = self.trial.subject, []

        def runner(step: Recorded, run: Run, operands: list[Estimate]) -> Estimate:
            x = run_step(step, run, operands)
            if not (found or x.is_exact):
                tenfold = Estimate(x.value, x.relative * 100, x.absolute * 100)
                found.extend(
                    [step] if Allowance(tenfold, step.destination).blind_share > BLIND else []
                )
            return x

        own = [piece.step for piece in subject.origins[name].pieces]
        replay(subject.recording.record, {x.name for x in own}, Run(self.trial.model()), runner)
        step = (found or own)[0]
        reason = "leaves so much to rounding that nearly any result would be legal"
        if not step.settings.get("is_set", True):
            return Doubt(
                step, "gives elements that are read before they are set", "Set them first."
            )
        remedy = "Return and dump a value from shortly before it, or use inputs that cancel less."
        return Doubt(step, reason, remedy)
