"""The result of `Expected.judge`, and its report."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast._support.floors import cached_property
from tilecast._support.guesses import Advising
from tilecast._support.progress import share_done
from tilecast.golden.expecting.causes.findings import Diagnosis, StepFinding, diagnose
from tilecast.golden.expecting.deciding import Decision, Judge
from tilecast.golden.expecting.doubts import Doubt
from tilecast.golden.expecting.following import Trial
from tilecast.golden.wording import counted, narrow_slice, share, spell_index, table
from tilecast.placement.shapes import spell_shape
from tilecast.program.recorded.capture import SOLE_OUTPUT
from tilecast.program.recorded.estimate import Values, wide
from tilecast.program.recorded.origins import Positions
from tilecast.program.recorded.rules.roundings import spacing

_SHOWN = 5


@dataclass(frozen=True)
class Failure:
    """An element that no legal kernel gives."""

    index: tuple[int, ...]
    actual: float
    expected: float  # the most likely value
    lowest: float
    highest: float
    ulp: float  # how far it is from `expected`; infinite if either is not finite


class OutputVerdict:
    """The verdict on one output. `str` gives its report."""

    def __init__(self, name: str, judge: Judge, decision: Decision) -> None:
        self.name, self.status = name, decision.status
        self.doubt: Doubt | None = decision.doubt  # why it is unsure
        self.bias = decision.bias  # what fails in all elements together
        self.mismatches = int(decision.outside.size + decision.changed.size)
        self._judge, self._decision, self._dump = judge, decision, judge.trial.dumps[name]
        self._origins = judge.trial.subject.origins[name]
        self.format, self.shape = self._dump.format, self._dump.shape

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __repr__(self) -> str:
        return f"<OutputVerdict {self.headline}>"

    @cached_property
    def resolution(self) -> float:
        """The least error that would be seen in 9 of 10 elements, in ulp. Infinite if unsure."""
        if self.doubt:
            return math.inf
        if self._decision.allowance is None:
            return 1
        with np.errstate(all="ignore"):
            return max(
                self._judge.careful(self.name).resolution, self._decision.allowance.resolution
            )

    @cached_property
    def positions(self) -> Positions:
        """The flat indices of the elements that fail: the computed ones, and then the others."""
        computed = np.arange(self._dump.size)[self._origins.computed][self._decision.outside]
        return np.concatenate([computed, self._decision.changed])

    @cached_property
    def distances(self) -> Values:
        """How far each of those is from its most likely value, in ulp."""
        actual, expected = self._values[:2]
        with np.errstate(all="ignore"):
            distance = np.abs(wide(actual) - expected) / spacing(expected, self.format)
        if actual.dtype.kind in "iu" and actual.itemsize == 8:  # FP64 would drop their low bits
            distance = wide(np.abs(actual.astype(object) - expected.astype(object)))
        return np.where(np.isnan(distance), np.inf, distance)

    @property
    def first(self) -> tuple[Failure, ...]:
        return tuple(map(self._failure, np.argsort(self.positions)[:_SHOWN]))

    @property
    def worst(self) -> Failure | None:
        """The one that is furthest outside, for what it is allowed."""
        if not self.mismatches:
            return None
        _, expected, low, high = self._values
        with np.errstate(all="ignore"):
            allowed = np.nan_to_num((wide(high) - low) / spacing(expected, self.format))
            return self._failure(int(np.argmax(self.distances / (1 + allowed))))

    @property
    def headline(self) -> str:
        if self.status == "pass":
            return f"PASS: {self._elements} within what the golden allows"
        if self.status == "unsure":
            return f"UNSURE: no verdict on {self._elements}"
        if not self.mismatches:
            return f"FAIL: a bias in {self._elements}"
        portion = share(self.mismatches, self._dump.size)
        count = f"{self.mismatches:,} of {self._elements}"
        return f"FAIL: {count} outside what the golden allows, {portion}"

    def prospect(self) -> str:
        """What a verdict on this output could show."""
        said = self._doubt_lines() if self.doubt else [self._resolution_line("would be")]
        return "\n".join([f"{self.name}: {self._elements}. {said[0]}", *said[1:]])

    def __str__(self) -> str:
        lines = [self.headline, *self._remarks()]
        if self.status == "fail" and (worst := self.worst):
            listed = [("", x) for x in self.first]
            listed[0] = ("All" if self.mismatches <= _SHOWN else "First", listed[0][1])
            listed = listed if self.mismatches <= _SHOWN else [("Worst", worst), *listed]
            rows = [(title, *self._cells(x)) for title, x in listed]
            lines += ["", *table([("", "index", "actual", "allowed", "off by"), *rows], indent="")]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Values are text, and an infinite number is None, since JSON has neither it nor NaN."""

        def record(x: Failure) -> dict[str, Any]:
            values = {
                key: self._spell(getattr(x, key))
                for key in ("actual", "expected", "lowest", "highest")
            }
            return {"index": list(x.index), **values, "ulp": _finite(x.ulp)}

        doubt = self.doubt and {
            **{key: getattr(self.doubt.step, key) for key in ("file", "line")},
            "operation": self.doubt.step.called,
            "reason": self.doubt.reason,
            "remedy": self.doubt.remedy,
        }
        return {
            "status": self.status,
            "format": self.format.name,
            "shape": list(self.shape),
            "size": self._dump.size,
            "resolution": _finite(self.resolution),
            "mismatches": self.mismatches,
            "first": [record(x) for x in self.first],
            "worst": self.worst and record(self.worst),
            "bias": self.bias,
            "doubt": doubt,
            "remarks": self._remarks(),
        }

    @property
    def _elements(self) -> str:
        elements = counted(self._dump.size, f"{self.format} element")
        return f"{elements} ({spell_shape(self.shape)})" if len(self.shape) > 1 else elements

    @cached_property
    def _values(self) -> list[Values]:
        """The actual, most likely, lowest and highest value at each of `positions`."""
        allowance, outside, changed = self._decision[:3]
        own = self._judge.trial.subject.recording[self.name].own.reshape(-1)[changed].to_numpy()
        columns = [own] * 3
        if allowance and outside.size:
            with np.errstate(all="ignore"):
                low, high = allowance.ends(outside)
                columns = [np.concatenate([x, own]) for x in (allowance.centre[outside], low, high)]
        return [self._judge.trial.values(self.name, self.positions), *columns]

    def _failure(self, at: int) -> Failure:
        index = tuple(map(int, np.unravel_index(self.positions[at], self.shape or (1,))))
        actual, expected, low, high = (x[at].item() for x in self._values)
        return Failure(
            index[: len(self.shape)], actual, expected, low, high, float(self.distances[at])
        )

    def _spell(self, value: float) -> str:
        if self.format.is_integer:
            return f"{value:.0f}" if isinstance(value, float) else str(int(value))
        return repr(value) if self.format.bits == 64 else f"{value:.9g}"

    def _cells(self, x: Failure) -> tuple[str, ...]:
        allowed = " to ".join(dict.fromkeys(map(self._spell, (x.lowest, x.highest))))
        return spell_index(x.index), self._spell(x.actual), allowed, _in_ulp(x.ulp)

    def _resolution_line(self, verb: str) -> str:
        if math.isinf(self.resolution):
            return "In over a tenth of the elements, even a large error could go unseen."
        return f"An error of {_in_ulp(self.resolution)} {verb} seen in at least 9 of 10 elements."

    def _doubt_lines(self) -> list[str]:
        assert self.doubt is not None
        step, reason, remedy = self.doubt
        source = [f"    {step.source_line}"] if step.source_line else []
        return [
            f"At {step.file}:{step.line}, {step.called} {reason}.",
            *source,
            f"To settle it: {remedy}",
        ]

    def _remarks(self) -> list[str]:
        decision, remarks = self._decision, []
        if self.doubt:
            if self.mismatches:
                remarks = [
                    f"Taken as the golden ran, {counted(self.mismatches, 'element')} would fail."
                ]
            return [*self._doubt_lines(), *remarks]
        if self.status == "pass":
            remarks.append(self._resolution_line("would have been"))
            with np.errstate(all="ignore"):
                if decision.allowance and (blind := decision.allowance.blind_share) >= 0.005:
                    remarks.append(f"About {blind:.0%} of the elements could be nearly anything.")
            own = self._judge.trial.subject.recording[self.name].own.to_numpy()
            if self._origins.pieces and not np.any(np.isfinite(own) & (own != 0)):
                remarks.append(
                    "The golden gives only zeros, infinities or NaN here, so this proves little."
                )
        remarks += [self.bias] if self.bias else []
        if self.mismatches > 1:
            indices = np.unravel_index(self.positions, self.shape)
            if where := narrow_slice([(x.min(), x.max()) for x in indices], self.shape):
                remarks.append(f"Every such element lies in {where}.")
            if np.isfinite(usual := np.sort(self.distances)[self.mismatches // 2]):
                remarks.append(f"Their median error is {_in_ulp(usual)}.")
        if decision.changed.size and (count := self._origins.untouched[decision.changed].sum()):
            remarks.append(
                f"The kernel changed {counted(count, 'element')} that the golden leaves alone."
            )
        if count := self._origins.unset.size:
            remarks.append(f"Not judged: {counted(count, 'element')} that the golden never sets.")
        return remarks


class Verdict(Advising):
    """Its `status` is "pass", "fail" or "unsure", and it is true for "pass" alone.

    One output that fails makes it fail. `str` gives the report that the command prints.
    """

    def __init__(self, trial: Trial, decisions: Mapping[str, Decision]) -> None:
        self._trial, self._decisions, judge = trial, decisions, Judge(trial)
        self._diagnosis: Diagnosis | None = None
        self.outputs = {name: OutputVerdict(name, judge, x) for name, x in decisions.items()}
        statuses = {x.status for x in self.outputs.values()}
        self.status = next(x for x in ("fail", "unsure", "pass") if x in statuses)
        # The inputs that the golden writes and that had no dump.
        written = trial.subject.recording.written
        self.not_dumped = tuple(x for x in written if x not in decisions and written[x].own.size)

    @property
    def resolution(self) -> dict[str, float]:
        """For each output, the least error that would be seen in 9 of 10 elements, in ulp."""
        return {name: x.resolution for name, x in self.outputs.items()}

    @property
    def causes(self) -> tuple[StepFinding, ...]:
        """Each cause of a failure that the data proves, the simplest first.

        They are searched for when first asked, which takes seconds and shows its progress on a
        terminal. From then on, the report and `to_dict` have them too.
        """
        if self._diagnosis is None and self.status == "fail":
            with share_done("Searching for causes") as progress:
                self._diagnosis = diagnose(self._trial, self._decisions, progress)
        return self._diagnosis.causes if self._diagnosis else ()

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __repr__(self) -> str:
        return f"<Verdict {self._headline()}>"

    def __str__(self) -> str:
        sections = [
            str(x) if name == SOLE_OUTPUT else f"{name}: {x}" for name, x in self.outputs.items()
        ]
        if list(self.outputs) != [SOLE_OUTPUT]:
            sections.insert(0, self._headline())
        if self.not_dumped:
            sections.append(f"Not judged, for lack of a dump: {', '.join(self.not_dumped)}.")
        if self._diagnosis:
            sections.append(str(self._diagnosis))
        return "\n\n".join(sections)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "status": self.status,
            "passed": bool(self),
            "outputs": {name: x.to_dict() for name, x in self.outputs.items()},
            "not_dumped": list(self.not_dumped),
            **(self._diagnosis.to_dict() if self._diagnosis else {}),
        }

    def plot(self, path: PathLike) -> None:
        """Draws where elements fail and how far, as PNG, SVG or PDF by the file's name."""
        from tilecast.golden.expecting.picture import draw

        draw(
            [
                (x.name, x.headline, x.shape, x.positions, x.distances)
                for x in self.outputs.values()
            ],
            path,
        )

    def _headline(self) -> str:
        if list(self.outputs) == [SOLE_OUTPUT]:
            return self.outputs[SOLE_OUTPUT].headline
        names = ", ".join(name for name, x in self.outputs.items() if x.status == self.status)
        return f"{self.status.upper()} for {names}"


def _in_ulp(distance: float) -> str:
    if not math.isfinite(distance):
        return "not finite"
    return f"{distance:.2g} ulp" if distance < 10 or distance > 1e9 else f"{distance:,.0f} ulp"


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
