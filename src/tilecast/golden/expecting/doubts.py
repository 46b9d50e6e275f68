"""Why a verdict may be unsure, and what would settle it."""

from __future__ import annotations

from typing import NamedTuple

from tilecast.golden.expecting.allowance import BLIND, Allowance
from tilecast.golden.expecting.following import Subject, Trial
from tilecast.program.recorded.estimate import Estimate
from tilecast.program.recorded.model import Run
from tilecast.program.recorded.record import Recorded
from tilecast.program.recorded.replay import replay, run_step

_REMEDIES = {
    "escape": "Keep the values in the golden's own tensors or arrays. Cast with `astype` or `to`, "
    "use `where` in place of `if`, and pass every other array that it needs as an input.",
    "unknown": "Write it with simpler operations, or pass its result in as an input.",
}
_DUMP_OPERANDS = "Return its operands from the golden too, and dump them from the kernel."


class Doubt(NamedTuple):
    """Why there is no verdict."""

    step: Recorded
    reason: str  # it follows the name of the step in a sentence
    remedy: str


def gap(subject: Subject, name: str, run: Run) -> Doubt | None:
    """What Python has read may steer anything. Any other gap matters only to what follows it."""
    if not run.gaps:
        return None
    steps = [subject.recording.record[x] for x in run.gaps]
    found = [x for x in steps if x.operation == "escape"]
    found = found or [x for x in subject.steps_before(name) if x.name in run.gaps]
    if not found:
        return None
    step = found[0]
    remedy = step.settings.get("remedy") or _REMEDIES.get(step.operation, _DUMP_OPERANDS)
    return Doubt(step, run.gaps[step.name], remedy)


def near_tie(step: Recorded) -> Doubt:
    reason = "has a near tie, which the kernel may have decided the other way"
    if not step.settings.get("is_sorted", True):
        reason = "leaves the order of its results open, and the kernel may have another"
    return Doubt(
        step, reason, "Return its result from the golden too, and dump it from the kernel."
    )


def lost_track(step: Recorded) -> Doubt:
    reason = "comes to other shapes or indices than in the golden, since rounding decides them"
    return Doubt(step, reason, "Use `where` in place of a mask that selects elements.")


def sloppy_golden(step: Recorded) -> Doubt:
    reason = "gives a result, in the golden itself, that the model of errors does not allow"
    remedy = (
        "If the golden has a sum or a function in 16 bits, compute it in FP32. Otherwise return "
        "and dump an intermediate result too."
    )
    return Doubt(step, reason, remedy)


def never_set(step: Recorded) -> Doubt:
    return Doubt(step, "gives elements that are never set", "Set them in the golden.")


def written_unseen(step: Recorded) -> Doubt:
    reason = "gives elements that were written outside the record"
    return Doubt(step, reason, "Write them in the golden's own thread, and not through a pointer.")


def idle(step: Recorded) -> Doubt:
    reason = "has so small an effect that a kernel that writes nothing would pass"
    return Doubt(
        step, reason, "Use inputs for which its effect is larger than the rounding errors."
    )


def too_wide(trial: Trial, name: str) -> Doubt:
    """Names the first step whose result could be a tenth as far off as a blind element."""
    found: list[Recorded] = []

    def runner(step: Recorded, run: Run, operands: list[Estimate]) -> Estimate:
        x = run_step(step, run, operands)
        if not (found or x.is_exact):
            tenfold = Estimate(x.value, x.relative * 100, x.absolute * 100)
            if Allowance(tenfold, step.destination).blind_share > BLIND:
                found.append(step)
        return x

    own = [piece.step for piece in trial.subject.origins[name].pieces]
    replay(trial.subject.recording.record, {x.name for x in own}, Run(trial.model()), runner)
    step = (found or own)[0]
    if not step.settings.get("is_set", True):
        return never_set(step)
    reason = "leaves so much to rounding that nearly any result would be legal"
    remedy = "Return and dump a value from shortly before it, or use inputs that cancel less."
    return Doubt(step, reason, remedy)
