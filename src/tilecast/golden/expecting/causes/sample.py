"""Running an edited record for a few elements of its outputs.

A pass from the outputs backwards finds which elements of each step those need, and only these are
computed. So a few rows of a kernel cost a few rows of every step, whatever the golden looks like.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tilecast.golden.expecting.causes.values import (
    Baseline,
    compute,
    identity,
    is_pointwise,
    sources_of,
)
from tilecast.placement.shapes import Shape
from tilecast.program.elements import Indices
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.record import Record, Recorded
from tilecast.program.recorded.rules.moves import Window

T = TypeVar("T")
_FIRST = np.zeros(1, np.intp)


class _Plan(NamedTuple):
    """How to get some elements of a step's result."""

    reads: list[Indices]  # for each operand, the flat indices of the array to take from it
    step: Recorded | None  # what to run on those arrays, unless they are only moved
    finish: Callable[..., Values] = np.ravel  # takes its result, or else the arrays


class Sample:
    """Some elements of some steps, as sorted flat indices for each step's name."""

    def __init__(self, baseline: Baseline, places: Mapping[str, Indices]) -> None:
        self._baseline, self.places = baseline, places
        # What follows from these arrays is the same for most edits, and is kept by their ids.
        self._lasting: dict[int, Any] = {id(x): x for x in (*places.values(), _FIRST)}
        self._lasting |= {id(x): x for x in (*baseline.values.values(), *baseline.anchors.values())}
        self._kept: dict[Hashable, Any] = {}

    def run(self, record: Record, *, is_smooth: bool = False) -> dict[str, Values]:
        steps, known = self._baseline.changes(record, self.places)
        readable = {**known, **self._baseline.anchors}
        wanted: dict[str, list[Indices]] = {name: [at] for name, at in self.places.items()}
        places, plans = {}, {}
        for step in reversed(steps):
            if not (asked := wanted.get(step.name)):
                continue
            at = places[step.name] = self._union(step, asked)
            plan = plans[step.name] = self._plan(record, step, at, readable)
            for name, indices in zip(step.inputs, plan.reads, strict=False):
                if name not in readable and indices.size:
                    wanted.setdefault(name, []).append(indices)

        values: dict[str, Values] = {}

        def read(name: str, at: Indices, whole: Mapping[str, Values]) -> Values:
            if name in whole:
                return self._keep(np.take, whole[name], at)
            if not at.size:
                return np.zeros(at.shape, bool)
            own = places[name]
            return values[name] if at is own else values[name][self._keep(_ranks, own, at)]

        for step in (x for x in steps if x.name in plans):
            reads, small, finish = plans[step.name]
            arrays = [read(x, at, readable) for x, at in zip(step.inputs, reads, strict=False)]
            results = [compute(small, arrays, is_smooth=is_smooth)] if small else arrays
            values[step.name] = finish(*results)
        return {name: read(name, at, known) for name, at in self.places.items()}

    def _keep(self, function: Callable[..., T], *arrays: Values) -> T:
        key = function, *map(id, arrays)
        if key in self._kept:
            return self._kept[key]  # type: ignore[no-any-return]
        result = function(*arrays)
        if all(id(x) in self._lasting for x in arrays):
            self._kept[key] = self._lasting[id(result)] = result
        return result

    def _union(self, step: Recorded, asked: list[Indices]) -> Indices:
        if all(x is asked[0] for x in asked) and self._keep(_is_ordered, asked[0]):
            return asked[0]
        return self._keep(_distinct, *asked)

    def _plan(
        self, record: Record, step: Recorded, at: Indices, known: Mapping[str, Values]
    ) -> _Plan:
        operands = [record[name] for name in step.inputs]
        indices = [known.get(name) for name in step.inputs[len(step.data) :]]
        key = identity(step), id(at), *(x.shape for x in operands), *map(id, indices)
        if key in self._kept:
            return self._kept[key]  # type: ignore[no-any-return]
        plan = _plan(step, operands, indices, at)
        if id(at) in self._lasting and "added_by" not in step.settings:
            self._kept[key] = plan
            self._lasting |= {id(x): x for x in plan.reads}
        return plan


def _is_ordered(at: Indices) -> bool:
    return at.ndim == 1 and bool((at[1:] > at[:-1]).all())


def _distinct(*asked: Indices) -> Indices:
    count, end = sum(x.size for x in asked), max(int(x.max()) for x in asked) + 1
    if 64 * count < end:
        return np.unique(np.concatenate([x.ravel() for x in asked]))
    is_asked = np.zeros(end, bool)
    for at in asked:
        is_asked[at] = True
    return np.flatnonzero(is_asked)


def _ranks(ordered: Indices, at: Indices) -> Indices:
    if 16 * at.size < ordered[-1]:
        return np.searchsorted(ordered, at)
    ranks = np.empty(ordered[-1] + 1, np.intp)
    ranks[ordered] = np.arange(ordered.size)
    return ranks[at]


def in_window(window: Window, at: Indices) -> Indices:
    """Where the elements of a window that have these flat indices lie in its block."""
    found = np.full(at.shape, window.offset)
    for size, stride in zip(window.shape[::-1], window.strides[::-1], strict=True):
        at, index = np.divmod(at, size)
        found += index * stride
    return found


def window_of(shape: Shape, spread_to: Shape | None = None) -> Window:
    """That of an array in C order, which may be broadcast to a larger shape."""
    whole = shape if spread_to is None else spread_to
    shape = (1,) * (len(whole) - len(shape)) + shape
    strides = (math.prod(shape[axis + 1 :]) if n > 1 else 0 for axis, n in enumerate(shape))
    return Window(whole, tuple(strides))


def terms_of(shape: Shape, axes: tuple[int, ...]) -> tuple[Window, Window]:
    """Where the first term of each reduction lies, and how far from it each term does."""
    strides = window_of(shape).strides
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    reduced = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return Window(kept, strides), Window(reduced, strides)


def every(window: Window) -> Indices:
    return in_window(window, np.arange(math.prod(window.shape)))


def _spread(x: Recorded, shape: Shape, at: Indices) -> Indices:
    if x.shape == shape:
        return at
    return _FIRST if x.size == 1 else in_window(window_of(x.shape, shape), at)


def _plan(step: Recorded, operands: list[Recorded], indices: list[Any], at: Indices) -> _Plan:
    if is_pointwise(step):
        return _Plan([_spread(x, step.shape, at) for x in operands], step)
    if "axes" in step.settings:
        firsts, terms = terms_of(operands[0].shape, step["axes"])
        return _Plan([in_window(firsts, at)[:, None] + every(terms)], step.but(axes=(1,)))
    if step.operation == "matmul":
        return _of_product(step, *operands, at=at)
    if step.operation == "view":
        return _Plan([in_window(step["window"], at)], None)
    if "sources" in step.settings:
        sources = step["sources"](at)
        reads = [sources.clip(0), _spread(operands[1], step.shape, at)]
        return _Plan(reads, None, lambda x, other: np.where(sources < 0, other, x))
    if step.operation == "write":
        sources, written = at.copy(), every(step["window"])
        _, here, there = np.intersect1d(at, written, return_indices=True)
        sources[here] = step.size + there
        return _of_move(operands, sources)
    if step.operation == "move" and all(x is not None for x in indices):
        data = operands[: len(step.data)]
        return _of_move(data, sources_of(step, data, indices)[at])
    whole = [np.arange(x.size).reshape(x.shape) for x in operands]
    return _Plan(whole, step, lambda result: np.take(result, at))


def _of_product(step: Recorded, a: Recorded, b: Recorded, *, at: Indices) -> _Plan:
    """Every row that is needed is multiplied by every column that is needed."""
    (count, length), width = a.shape[-2:], b.shape[-1]
    wanted = np.unravel_index(at, (step.size // (count * width), count, width))
    found = [np.unique(x, return_inverse=True) for x in wanted]
    (batches, rows, columns), ranks = zip(*found, strict=True)
    left, right = (
        in_window(window_of(x.shape[:-2], step.shape[:-2]), batches)[:, None, None] for x in (a, b)
    )
    terms = np.arange(length)
    left = (left * count + rows[:, None]) * length + terms
    right = (right * length + terms[:, None]) * width + columns
    small = replace(step, result_shape=(batches.size, rows.size, columns.size))
    return _Plan([left, right], small, lambda result: result[ranks])


def _of_move(data: list[Recorded], sources: Indices) -> _Plan:
    starts = np.cumsum([0, *(x.size for x in data)])
    owners = starts.searchsorted(sources, "right") - 1
    targets = [np.flatnonzero(owners == n) for n in range(len(data))]

    def finish(*arrays: Values) -> Values:
        result = np.zeros(sources.size, np.result_type(*arrays))
        for target, array in zip(targets, arrays, strict=True):
            result[target] = array
        return result

    return _Plan(
        [sources[x] - start for x, start in zip(targets, starts, strict=False)], None, finish
    )
