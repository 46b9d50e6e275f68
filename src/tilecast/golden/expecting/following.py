"""Replaying a recording beside a kernel's dumps, and going on from those that later steps read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.formats import Format
from tilecast.formats.catalog import FP32, FP64
from tilecast.golden.expecting.allowance import Allowance
from tilecast.program.recorded.capture import Recording
from tilecast.program.recorded.estimate import Estimate, Values
from tilecast.program.recorded.model import Model, Run
from tilecast.program.recorded.origins import (
    ALL,
    Origins,
    Piece,
    Positions,
    find_origins,
    plain_moves,
)
from tilecast.program.recorded.record import Recorded
from tilecast.program.recorded.replay import replay, run_step
from tilecast.program.recorded.rules.arithmetic import noise, wrapped
from tilecast.program.recorded.rules.choices import Ranking, could_swap
from tilecast.program.recorded.rules.roundings import cast_options


class Followed(NamedTuple):
    """The result of one replay."""

    allowances: dict[str, Allowance]  # for each output that has computed elements
    run: Run
    choices: dict[str, Estimate]  # the results of the comparisons and rankings


@dataclass(frozen=True, eq=False)
class Subject:
    """Some outputs of a recording, with all that does not depend on their dumps."""

    recording: Recording
    names: tuple[str, ...]
    replays: dict[Model, Followed] = field(default_factory=dict)  # kept if there is no anchor

    @cached_property
    def origins(self) -> dict[str, Origins]:
        outputs = {name: self.recording[name] for name in self.names}
        record = self.recording.record
        moves = plain_moves(record)
        return {name: find_origins(record, moves, x.step, x.initial) for name, x in outputs.items()}

    @cached_property
    def pieces(self) -> dict[str, list[tuple[str, Piece]]]:
        """For each step that computes elements of outputs, those outputs and elements."""
        found: dict[str, list[tuple[str, Piece]]] = {}
        for name, origins in self.origins.items():
            for piece in origins.pieces:
                found.setdefault(piece.step.name, []).append((name, piece))
        return found

    @cached_property
    def targets(self) -> set[str]:
        steps = self.recording.record.steps
        return {*self.pieces, *(step.name for step in steps if step.operation == "escape")}

    @cached_property
    def anchors(self) -> set[str]:
        """The steps that give elements of an output, and that a later step reads."""
        steps = self.recording.record.leading_to(self.targets)
        return {name for step in steps for name in step.inputs if name in self.pieces}

    def last_rounding(self, name: str) -> tuple[Format, dict[str, Any]] | None:
        """The type and the options of the cast that gives all computed elements, if one does."""
        steps = [piece.step for piece in self.origins[name].pieces]
        if any(x.operation != "cast" or x.destination in (FP32, FP64) for x in steps):
            return None
        first, *others = ((step.destination, cast_options(step)) for step in steps)
        is_modelled = bool(first[1]) or not first[0].is_integer
        return first if is_modelled and all(x == first for x in others) else None

    def steps_before(self, name: str) -> list[Recorded]:
        """The steps on which an output depends, back to the inputs and to whole anchors."""
        own = {piece.step.name for piece in self.origins[name].pieces}
        whole = {x for x in self.anchors - own if any(p.source is ALL for _, p in self.pieces[x])}
        return self.recording.record.leading_to(own, whole)


@dataclass(frozen=True, eq=False)
class Trial:
    """A subject and a dump for each of its outputs."""

    subject: Subject
    dumps: Mapping[str, Array]
    _computed: dict[str, Values] = field(default_factory=dict)
    _replays: dict[Model, Followed] = field(default_factory=dict)

    def values(self, name: str, at: Positions) -> Values:
        """Some values of a dump, by their flat indices."""
        return self.dumps[name].reshape(-1)[at].to_numpy()

    def computed(self, name: str) -> Values:
        """The values of the elements that the golden computes."""
        if name not in self._computed:
            self._computed[name] = self.values(name, self.subject.origins[name].computed)
        return self._computed[name]

    def model(self, **options: Any) -> Model:
        return Model(has_fp64=any(x.format == FP64 for x in self.dumps.values()), **options)

    def follow(self, **options: Any) -> Followed:
        """Replays under the `Model` with these options. It raises LostTrack if it cannot."""
        model = self.model(**options)
        kept = self._replays if self.subject.anchors else self.subject.replays
        if model not in kept:
            kept[model] = self._follow(model)
        return kept[model]

    def execute(self, seed: int, *, is_lopsided: bool = False) -> dict[str, Values]:
        """The computed elements, before their last rounding, with errors drawn at random."""
        allowances = self.follow(is_careful=True, seed=seed, is_lopsided=is_lopsided).allowances
        return {name: x.estimate.value.reshape(-1) for name, x in allowances.items()}

    def _follow(self, model: Model) -> Followed:
        subject = self.subject
        # Near ties are looked into apart, so random errors must not tip them.
        choices = {} if model.seed is None else self.follow().choices
        roundings = {
            x: subject.last_rounding(x) for x in subject.names if subject.origins[x].pieces
        }
        before_anchoring: dict[str, Estimate] = {}

        def runner(step: Recorded, run: Run, operands: list[Estimate]) -> Estimate:
            pieces, is_anchor = subject.pieces.get(step.name, []), step.name in subject.anchors
            is_known = any(piece.source is ALL for _, piece in pieces)
            if is_anchor and is_known and all(roundings[name] for name, _ in pieces):
                result = Estimate(operands[0].value)  # nothing will read the cast's own result
            elif step.name in choices:
                result = choices[step.name]
            else:
                result = run_step(step, run, operands)
                if step.operation == "rank" and pieces:
                    result = self._accepting(step, run, operands[0], result)
                if step.operation == "compare" and pieces:
                    result = self._accepting_mask(step, run, could_swap(*operands), result)
                if step.operation in ("rank", "compare"):
                    choices[step.name] = result
            if not is_anchor or step.operation == "rank":
                return result
            if not all(roundings[name] for name, _ in pieces):
                before_anchoring[step.name] = result
            return self._anchored(step, run, result)

        def source(name: str, piece: Piece) -> str:
            """The step that gives these elements before their last rounding."""
            return str(piece.step.inputs[0]) if roundings[name] else piece.step.name

        def part(name: str, piece: Piece) -> Estimate:
            x = found[source(name, piece)]
            if not roundings[name]:
                x = before_anchoring.get(piece.step.name, x)
            return x if piece.source is ALL else x.at(piece.source)

        targets = {source(*x) for pieces in subject.pieces.values() for x in pieces}
        targets |= subject.targets - subject.pieces.keys()
        run, allowances = Run(model), {}
        found = replay(subject.recording.record, targets, run, runner, subject.anchors)
        for name, rounding in roundings.items():
            own = [part(name, piece) for piece in subject.origins[name].pieces]
            allowances[name] = Allowance(_joined(own), *(rounding or (self.dumps[name].format, {})))
        return Followed(allowances, run, choices)

    def _dumped(self, step: Recorded, others: Values) -> tuple[Values, Values]:
        """What the dumps hold of a step's result, and which elements those are."""
        pieces = self.subject.pieces[step.name]
        for name, piece in pieces:
            if piece.source is ALL:
                return self.values(name, piece.target).reshape(step.shape), np.True_
        values, is_dumped = np.array(others, order="C"), np.zeros(step.shape, bool)
        for name, piece in pieces:
            values.reshape(-1)[piece.source] = self.values(name, piece.target)
            is_dumped.reshape(-1)[piece.source] = True
        return values, is_dumped

    def _anchored(self, step: Recorded, run: Run, x: Estimate) -> Estimate:
        """A kernel may go on from an FP32 value before it is rounded, so that rounding stays."""
        values, is_dumped = self._dumped(step, x.value)
        if step.destination.is_integer:
            values = values.astype(bool) if x.value.dtype == bool else wrapped(values, step)
        relative = noise(step, run) if step.destination == FP32 and not x.is_exact else 0.0
        if is_dumped.all() or x.is_exact:
            return Estimate(values, relative)
        return Estimate(values, relative, np.where(is_dumped, 0, x.variance()))

    def _accepting(self, step: Recorded, run: Run, scores: Estimate, x: Estimate) -> Estimate:
        """The dump's indices in each row where they are a legal choice."""
        proposed, is_dumped = self._settled(step, run, x)
        ranking = Ranking(step, scores)
        if ranking.is_blind():
            run.gaps[step.name] = "ranks scores so uncertain that nearly any choice would be legal"
        return Estimate(ranking.preferring(proposed, x.value, is_dumped))

    def _accepting_mask(self, step: Recorded, run: Run, is_near: Values, x: Estimate) -> Estimate:
        """The dump's outcome of each near tie."""
        proposed, _ = self._settled(step, run, x)
        if np.mean(is_near) > 0.5:
            run.gaps[step.name] = "compares values so close that nearly any mask would be legal"
        return Estimate(np.where(is_near, proposed != 0, x.value))

    def _settled(self, step: Recorded, run: Run, x: Estimate) -> tuple[Values, Values]:
        """What the dumps hold of a choice. If that is all of it, no near tie stays open."""
        proposed, is_dumped = self._dumped(step, x.value)
        if is_dumped.all() and step in run.near_ties:
            run.near_ties.remove(step)
        return proposed, is_dumped


def _joined(parts: list[Estimate]) -> Estimate:
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([x.value.reshape(-1) for x in parts])
    if all(x.is_exact for x in parts):
        return Estimate(values)
    variances = [np.broadcast_to(x.variance(), x.value.shape).reshape(-1) for x in parts]
    return Estimate(values, 0.0, np.concatenate(variances))


class Misfit(NamedTuple):
    """How badly dumps fit a record. Less is better."""

    outside: int  # the computed elements that lie outside what the quick model allows
    distance: float  # the mean of log2(1 + error / allowed error), summed over the outputs


def misfit(trial: Trial) -> Misfit:
    """A quick score for comparing edits of a record. Only `decide` gives a verdict."""
    outside, distance = 0, 0.0
    with np.errstate(all="ignore"):
        for name, allowance in trial.follow().allowances.items():
            dump = trial.computed(name)
            outside += allowance.outside(dump).size
            excess = allowance.excess(dump, np.flatnonzero(dump != allowance.centre))
            distance += float(np.log2(1 + np.minimum(excess, 2.0**32)).sum()) / dump.size
    return Misfit(outside, distance)
