"""How far computed values are from a kernel's dumps.

The cost of an element is about the bits that it takes to correct it. It grows only with the
logarithm of the error, so an edit that mends most elements wins even if it leaves a few far off.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilecast.formats import Format
from tilecast.golden.expecting.deciding import Decision
from tilecast.golden.expecting.following import Trial
from tilecast.golden.sampling import spread
from tilecast.placement.shapes import Shape
from tilecast.program.elements import Indices
from tilecast.program.recorded.estimate import Values, wide
from tilecast.program.recorded.origins import ALL
from tilecast.program.recorded.rules.roundings import spacing

_MOST_BITS = 24
_GROSS_BITS = 3
_ROWS, _COLUMNS, _SHORT_ROW = 8, 128, 32  # of a sample
_CLEAR_SHARE, _CLEAR_DEVIATIONS = 0.1, 4


class Dumps:
    """The dumps of a trial, under the names of the steps that give them, and laid end to end."""

    def __init__(self, trial: Trial, decisions: Mapping[str, Decision]) -> None:
        subject, failing = trial.subject, []
        self.values: dict[str, Values] = {}
        self._tolerances: dict[str, Values] = {}
        self.anchors: dict[str, Values] = {}
        self._shapes: dict[str, Shape] = {}
        self._formats: dict[str, Format] = {}
        for name, decision in decisions.items():
            step = subject.recording.record[subject.recording[name].step]
            if decision.doubt or step.name in self.values:
                continue
            origins, values = subject.origins[name], wide(trial.values(name, ALL))
            start = sum(x.size for x in self.values.values())
            self.values[step.name], self._formats[step.name] = values, trial.dumps[name].format
            tolerance = self._half_ulps(step.name)
            if decision.allowance:
                tolerance[origins.computed] += 2 * decision.allowance.deviation
            tolerance[origins.unset] = np.inf
            outside = np.arange(values.size)[origins.computed][decision.outside]
            failing += [start + outside, start + decision.changed]
            self._tolerances[step.name], self._shapes[step.name] = tolerance, step.shape or (1,)
            is_whole = any(piece.source is ALL for _, piece in subject.pieces.get(step.name, ()))
            if step.name in subject.anchors and is_whole and step.operation != "rank":
                self.anchors[step.name] = trial.values(name, ALL).reshape(step.shape)
        self.steps = tuple(self.values)
        self.failing: Indices = np.concatenate(failing)

    def _half_ulps(self, name: str) -> Values:
        return np.nan_to_num(spacing(self.values[name], self._formats[name])) / 2

    def at(self, places: Mapping[str, Indices]) -> tuple[Values, Values]:
        """The values and the tolerances of some elements."""
        values, tolerances = (
            np.concatenate([x[name][at] for name, at in places.items()])
            for x in (self.values, self._tolerances)
        )
        return values, tolerances

    def costs(
        self,
        values: Mapping[str, Values],
        places: Mapping[str, Indices] | None = None,
        *,
        in_ulp: bool = False,
    ) -> Values:
        """An error is measured by what a legal kernel may have, or else by the last place."""
        chosen: Mapping[str, Any] = places or dict.fromkeys(self.steps, ALL)
        dump, tolerance = self.at(chosen)
        if in_ulp:
            tolerance = np.concatenate([self._half_ulps(name) for name in chosen])
        own = np.concatenate([values[name].reshape(-1) for name in chosen])
        costs = np.fmin(np.log2(1 + np.square((own - dump) / tolerance)) / 2, _MOST_BITS)
        is_same = (own == dump) | (np.isnan(own) & np.isnan(dump)) | np.isinf(tolerance)
        return np.where(is_same, 0, costs).astype(np.float32)

    def worst(self, costs: Values) -> dict[str, Indices]:
        """A few rows and columns of the costliest elements, for each dump that has some."""
        is_wrong, start, places = costs >= min(costs.max() / 2, _GROSS_BITS), 0, {}
        for name, shape in self._shapes.items():
            own = is_wrong[start : start + math.prod(shape)].reshape(shape)
            start += own.size
            if own.any():
                places[name] = _box(own)
        return places


def _box(is_wrong: Values) -> Indices:
    shape, chosen = is_wrong.shape, []
    rows = _ROWS if shape[-1] >= _SHORT_ROW else 4 * _ROWS
    for axis in range(len(shape)):
        others = tuple(n for n in range(len(shape)) if n != axis)
        at = np.flatnonzero(is_wrong.any(others))
        is_last = axis == len(shape) - 1
        at = np.unique(spread(at, (_COLUMNS * (1 if axis else _ROWS)) if is_last else max(rows, 2)))
        rows //= at.size
        chosen.append(at)
        is_wrong = is_wrong.take(at, axis)
    return np.asarray(np.ravel_multi_index(np.ix_(*chosen), shape)).reshape(-1)


def is_clearly_worse(costs: Values, others: Values, allowed: float) -> bool:
    """Whether the first costs are higher by more than noise, and than `allowed` bits."""
    excess = wide(costs) - others
    noise = _CLEAR_DEVIATIONS * float(np.linalg.norm(excess))
    return bool(excess.sum() > max(allowed, 0) + max(noise, _CLEAR_SHARE * others.sum()))
