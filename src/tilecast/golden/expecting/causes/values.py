"""The values that a record most likely gives, with no variances, which is what the search compares.

Every cast is carried out and FP32 steps are done in FP32, as in one particular kernel.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from tilecast.formats.catalog import FP32, FP64
from tilecast.program.recorded.estimate import Estimate, Values
from tilecast.program.recorded.model import Model, Run
from tilecast.program.recorded.record import Record, Recorded, words
from tilecast.program.recorded.rules import RULES
from tilecast.program.recorded.rules.arithmetic import FUNCTIONS
from tilecast.program.recorded.rules.roundings import cast_options, nearest

_IN_NUMPY = words(
    "add subtract multiply divide square negative absolute exp sqrt reciprocal maximum minimum "
    "tanh log sin cos"
)
_POINTWISE = {*_IN_NUMPY, *FUNCTIONS, *words("rsqrt power pointwise compare")}
ROUNDINGS = words("cast round loosen widen")


def is_pointwise(step: Recorded) -> bool:
    is_listed = step.operation in _POINTWISE or step.operation in ROUNDINGS
    return is_listed or bool(step.settings.get("is_elementwise"))


def compute(step: Recorded, operands: list[Values], *, is_smooth: bool = False) -> Values:
    """A smooth result is computed in FP64 and is never rounded, so it has a slope."""
    operation, fmt = step.operation, step.destination
    dtype = np.float64 if is_smooth or fmt == FP64 else np.float32
    if is_smooth and operation in ROUNDINGS:
        return operands[0]
    if fmt.is_integer:
        return _by_rule(step, operands)
    if operation in _IN_NUMPY or operation == "matmul":
        result = getattr(np, operation)(*(np.asarray(x, dtype) for x in operands))
    elif operation == "sum":
        result = operands[0].sum(step["axes"], np.float64, keepdims=True)
    elif operation == "constant":
        result = step["number"] if is_smooth or fmt == FP32 else nearest(1.0 * step["number"], fmt)
    elif operation == "cast":
        result = nearest(operands[0], fmt, **cast_options(step))
    else:
        result = operands[0] if operation in ("widen", "loosen") else _by_rule(step, operands)
    return np.asarray(result, dtype)


def _by_rule(step: Recorded, operands: list[Values]) -> Values:
    if step.settings.get("is_elementwise"):
        step = replace(step, result_shape=np.broadcast_shapes(*(x.shape for x in operands)))
    return np.asarray(RULES[step.operation](step, Run(Model()), *map(Estimate, operands)).value)


def sources_of(step: Recorded, data: list[Recorded], indices: list[Values]) -> Values:
    """For a move, where each element lies in its data operands laid end to end, or -1."""
    starts = np.cumsum([1, *(x.size for x in data)])
    labels = [np.arange(n, n + x.size).reshape(x.shape) for n, x in zip(starts, data, strict=False)]
    return _by_rule(step, labels + indices).reshape(-1) - 1


def identity(step: Recorded) -> Hashable:
    """What a step does. An edit may rename a step or change its inputs, and this stays the same."""
    return step.settings.get("added_by") or id(step.settings)


class Baseline:
    """The values of all steps of a record, from which those of an edited record follow quickly.

    Args:
        anchors: The dumps of some steps, which later steps read in place of their results.
    """

    def __init__(self, record: Record, targets: Iterable[str], anchors: Mapping[str, Values]):
        self.record, self.targets, self.anchors = record, tuple(targets), anchors
        self._names: dict[Hashable, str] = {}
        self.values: dict[str, Values] = {}
        self.values = self.run(record, keeps_all=True)
        for step in record.steps:
            if step.name in self.values:
                self._names[identity(step), step.inputs] = step.name

    def changes(
        self, record: Record, targets: Iterable[str]
    ) -> tuple[list[Recorded], dict[str, Values]]:
        """The steps of an edited record that must be run, and what is known of the others.

        A block of memory is written in place, so its states are not kept and are run again.
        """
        same: dict[str, str] = {name: name for name in self.anchors}
        known, steps = {}, []
        for step in record.leading_to(targets):
            own = self._names.get((identity(step), tuple(map(same.get, step.inputs))))
            if own is not None:
                same.setdefault(step.name, own)
            if own is None or step.operation == "write":
                steps.append(step)
            else:
                known[step.name] = self.values[own]
        needed = set(targets)
        for step in reversed(steps):
            if step.name in needed:
                needed.update(step.inputs)
        return [x for x in steps if x.name in needed], known

    def run(self, record: Record, *, keeps_all: bool = False) -> dict[str, Values]:
        """The whole values of the targets."""
        steps, values = self.changes(record, self.targets)
        last_reader = {name: step for step in steps for name in step.inputs}
        for step in steps:
            operands = [self.anchors[x] if x in self.anchors else values[x] for x in step.inputs]
            result = compute(step, operands)
            values[step.name] = np.asarray(result, order="C")
            for name in step.inputs:
                if last_reader[name] is step and not (keeps_all or name in self.targets):
                    values.pop(name, None)
        return values

    def operands(self, step: Recorded) -> list[Values]:
        return [self.anchors.get(name, self.values[name]) for name in step.inputs]
