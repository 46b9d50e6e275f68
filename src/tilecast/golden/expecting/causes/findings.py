"""The causes of a failed verdict, and what can be said where there is none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilecast.golden.expecting.causes.catalog import KINDS
from tilecast.golden.expecting.causes.edit import Account, Edit
from tilecast.golden.expecting.causes.search import MOST_EDITS, Progress, Search
from tilecast.golden.expecting.causes.sites import Site, subject
from tilecast.golden.expecting.deciding import Decision
from tilecast.golden.expecting.following import Trial
from tilecast.golden.moves.proof import FILL
from tilecast.golden.moves.result import Whereabouts
from tilecast.golden.moves.search import MOST_ELEMENTS, locate_within
from tilecast.golden.report import Finding
from tilecast.program.recorded.capture import SOLE_OUTPUT
from tilecast.program.recorded.estimate import wide
from tilecast.program.recorded.model import LostTrack
from tilecast.program.recorded.record import MOVES, Recorded

_SHOWN = 6
_ALIKE = 1.5  # two independent errors of one size cost less than this many times one
_FEWEST_ALIKE = 8
_PURITY = 0.9  # the share of the elements in a range that must fail, for the range to be a trait


@dataclass(frozen=True)
class StepFinding(Finding):
    """A cause of a kernel's failure. Given as `quirks`, its options make the dump pass."""

    _places: tuple[tuple[Recorded, ...], ...] = field(default=((),), repr=False)  # of each edit

    @property
    def steps(self) -> tuple[Recorded, ...]:
        """A step for each line at fault."""
        return tuple(step for steps in self._places for step in steps)

    @property
    def step(self) -> Recorded | None:
        return next(iter(self.steps), None)

    def to_dict(self) -> dict[str, Any]:
        steps = [{"file": x.file, "line": x.line, "operation": x.operation} for x in self.steps]
        shown = {key: x for key, x in super().to_dict().items() if key != "_places"}
        return shown | {"step": next(iter(steps), None), "steps": steps}

    def lines(self) -> Iterator[str]:
        for steps, text in zip(self._places, self.rules or (self.text,), strict=True):
            if len(steps) == 1:
                yield f"At {steps[0].file}:{steps[0].line}, {text}."
                yield from (f"    {x.source_line}" for x in steps if x.source_line)
            else:
                yield f"{text[0].upper()}{text[1:]}."
                yield from (f"    {x.file}:{x.line}: {x.source_line}" for x in steps[:_SHOWN])
        if self.options:
            yield f"quirks={list(self.options)}".replace("'", '"')


class Diagnosis(NamedTuple):
    causes: tuple[StepFinding, ...] = ()
    nearest: StepFinding | None = None  # if there is no cause, what explains a part of the errors
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        count = len(self.causes)
        if not count:
            return "\n".join(["No known cause accounts for the dump.", *self.notes])
        if count == 1:
            return "\n  ".join(["The cause:", *self.causes[0].lines()])
        lines = [f"The data cannot tell {count} causes apart. Simplest first:"]
        for number, cause in enumerate(self.causes[:_SHOWN], 1):
            lines.append(f"{number}. " + "\n   ".join(cause.lines()))
        if count > _SHOWN:
            lines.append(f"The other {count - _SHOWN} are in `verdict.causes`, and in the JSON.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {
            "causes": [x.to_dict() for x in self.causes],
            "nearest": self.nearest and self.nearest.to_dict(),
            "notes": list(self.notes),
        }


@np.errstate(all="ignore")
def diagnose(trial: Trial, decisions: Mapping[str, Decision], progress: Progress) -> Diagnosis:
    failed = {name: x for name, x in decisions.items() if x.status == "fail"}
    if blank := _blank(trial, failed):
        return Diagnosis((blank,))
    located = {name: _locate(trial, name, x) for name, x in failed.items()}
    try:
        search = Search(trial, decisions)
    except LostTrack as lost:
        return Diagnosis(notes=(f"Rounding decides the shape that {lost.step} gives.",))
    is_moved = all(x is not None and x.moves and x._is_complete for x in located.values())
    search.run(progress, 1 if is_moved else MOST_EDITS)
    causes = [_finding(search, x) for x in search.causes]
    if is_moved:
        misplaced = _misplaced(located)
        if misplaced.names != (FILL,):
            causes.insert(0, misplaced)
        else:  # every step that could give such a tile would fit it, and none is likely
            causes = [_finding(search, x) for x in search.causes if not x[0].region] or [misplaced]
    if causes:
        return Diagnosis(tuple(causes))
    notes = []
    for name, found in located.items():
        said = [
            *(_traced(found) if found is not None else ()),
            *_shared(search, trial, name, failed[name]),
        ]
        notes += [x if name == SOLE_OUTPUT else f"{name}: {x}" for x in said]
    nearest = _finding(search, search.nearest) if search.nearest else None
    if nearest:
        notes.append("\n  ".join(["This comes nearer, but is not proved:", *nearest.lines()]))
    notes += _narrow_type(search)
    notes += _next_dump(search, trial, next(iter(failed)), located, nearest)
    return Diagnosis((), nearest, tuple(notes))


def _finding(search: Search, account: Account) -> StepFinding:
    texts = tuple(x.describe(search.record) for x in account)
    return StepFinding(
        tuple(x.kind.name for x in account),
        ", and ".join(texts),
        tuple(map(str, (*search.given, *account))),
        rules=texts if len(texts) > 1 else (),
        _places=tuple(x.places(search.record) for x in account),
    )


def _blank(trial: Trial, failed: Mapping[str, Decision]) -> StepFinding | None:
    """Nearly any step could make a whole output zero, so none is named."""
    if any(trial.dumps[x].size < 2 or trial.dumps[x].codes.any() for x in failed):
        return None
    text = f"every bit of {' and '.join(map(_called, failed))} is zero, as if it was never written"
    return StepFinding((FILL,), text, ())


def _called(output: str) -> str:
    return "the output" if output == SOLE_OUTPUT else f"the output {output}"


def _locate(trial: Trial, name: str, decision: Decision) -> Whereabouts | None:
    dump, origins = trial.dumps[name], trial.subject.origins[name]
    if dump.size > MOST_ELEMENTS or not (decision.outside.size or decision.changed.size):
        return None
    expected = wide(trial.subject.recording[name].own.to_numpy()).reshape(-1).copy()
    tolerance = np.zeros(dump.size)
    if allowance := decision.allowance:
        expected[origins.computed] = allowance.centre
        low, high = allowance.ends(np.arange(allowance.size))
        tolerance[origins.computed] = np.fmax(
            wide(high) - allowance.centre, allowance.centre - wide(low)
        )
    tolerance[origins.unset] = np.inf
    return locate_within(
        dump, expected.reshape(dump.shape), np.nan_to_num(tolerance).reshape(dump.shape)
    )


def _misplaced(located: Mapping[str, Any]) -> StepFinding:
    moves = [(name, move) for name, found in located.items() for move in found.moves]
    text = "; ".join(
        f"{x.count:,} elements of {_called(name)} {x.where}: {x.text}" for name, x in moves
    )
    names = tuple(dict.fromkeys(x.name for _, x in moves))
    return StepFinding(names, text, (), moves=tuple(x for _, x in moves))


def _traced(found: Whereabouts) -> Iterator[str]:
    yield from (f"{x.count:,} elements {x.where}: {x.text}." for x in found.moves)
    for note in found._notes:
        # The verdict has said how many fail and where, and `explain` does not take a function.
        is_known = " left" in note and not (found.left and (found.moves or found.fit))
        if not (is_known or "`explain`" in note):
            yield note


def _shared(search: Search, trial: Trial, name: str, decision: Decision) -> Iterator[str]:
    """The first step whose values tell the failing elements from the others."""
    shape, values = trial.dumps[name].shape, search.start.baseline.values
    fails = np.zeros(trial.dumps[name].size, bool)
    fails[np.arange(fails.size)[trial.subject.origins[name].computed][decision.outside]] = True
    if not _FEWEST_ALIKE <= np.count_nonzero(fails) <= _PURITY * fails.size:
        return
    for step in search.record.leading_to([search.plain[name].step]):
        if step.shape != shape or step.name not in values or not step.line:
            continue
        own = wide(values[step.name]).reshape(-1)
        for what, x in (("lies", own), ("has a magnitude", np.abs(own))):
            low, high = x[fails].min(), x[fails].max()
            inside = (low <= x) & (x <= high)
            if (
                low <= high
                and fails[inside].mean() >= _PURITY
                and 2 * inside.sum() < x.size + fails.sum()
            ):
                it = subject(search.record, Site("", (step,)))
                yield (
                    f"The failing elements are those where {it} "
                    f"{what} from {low:.6g} to {high:.6g}, at {step.file}:{step.line}."
                )
                return


def _narrow_type(search: Search) -> Iterator[str]:
    """A kernel in a narrow type that orders its work otherwise has errors that no edit predicts."""
    for name in ("FP16", "BF16"):
        edit = Edit(KINDS[f"all-in-{name.lower()}"], search.sites.everywhere)
        is_alike = search.start.costs(edit).sum() < _ALIKE * search.start.costs().sum()
        if is_alike and any(edit.targets(search.record)) and search.passes((edit,)):
            yield (
                f"The errors are as large as if every step were done in {name}, which does not "
                f'prove that it is. With quirks=["{edit}"] the dump passes.'
            )
            return


def _next_dump(
    search: Search,
    trial: Trial,
    name: str,
    located: Mapping[str, Whereabouts | None],
    nearest: StepFinding | None,
) -> Iterator[str]:
    """The last result of a line that best divides the steps that may be at fault."""
    dumped = {*trial.subject.pieces, *search.dumps.steps}
    before = search.record.leading_to([search.plain[name].step], search.dumps.anchors)
    work = [x for x in before if x.inputs and x.operation not in MOVES]
    ends = [x for x in {(x.file, x.line): x for x in work}.values() if x.name not in dumped]
    found = located[name]
    if found is not None and found.fit and found.fit.group == "row":
        ends = [x for x in ends if x.shape[-1:] == (1,)] or ends
    elif nearest and nearest.step:
        ends = [x for x in ends if x.line == nearest.step.line] or ends
    if ends:
        step = ends[len(ends) // 2]
        yield (
            f"To narrow it down, also return and dump the result of {step.file}:{step.line}."
            + (f"\n    {step.source_line}" if step.source_line else "")
        )
