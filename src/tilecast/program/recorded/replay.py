"""Running the steps of a record, each by its rule."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from functools import cache
from operator import itemgetter

import numpy as np

from tilecast.program.recorded.estimate import REACH, Estimate, Values, squared, wide
from tilecast.program.recorded.model import Run
from tilecast.program.recorded.record import Record, Recorded, words
from tilecast.program.recorded.rules import RULES

# Random errors are drawn this much too large, so that a few runs flip every doubtful cast.
EXAGGERATION = 4.0
# Over a short interval, each of these is extreme at an end or at zero.
_MONOTONIC = words(
    "add subtract multiply divide square absolute maximum minimum cast round "
    "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log1p sinh cosh tanh erf"
)
_PIECE = 1 << 14
_DIVISORS = {"divide": 1, "reciprocal": 0}

# Takes a step, the run and the operands, and gives what later steps are to read.
Runner = Callable[[Recorded, Run, list[Estimate]], Estimate]


def run_step(step: Recorded, run: Run, operands: list[Estimate]) -> Estimate:
    rule = RULES[step.operation]
    if run.model.seed is not None:
        result = rule(step, run, *operands)
        return result if result.is_exact else _drawn(step, run, result)
    is_enclosed = step.settings.get("is_enclosed") and step.operation in _MONOTONIC
    if is_enclosed and not (step.destination.is_integer or all(x.is_exact for x in operands)):
        return _enclosed_in_pieces(step, run, operands)
    return rule(step, run, *operands)


def replay(
    record: Record, targets: Collection[str], run: Run, runner: Runner = run_step
) -> dict[str, Estimate]:
    """The estimates of the target steps. Only the steps that lead to them are run."""
    steps = record.leading_to(targets)
    last_reader = {name: step for step in steps for name in step.inputs}
    live: dict[str, Estimate] = {}
    with np.errstate(all="ignore"):
        for step in steps:
            live[step.name] = runner(step, run, [live[name] for name in step.inputs])
            for name in step.inputs:
                if last_reader[name] is step and name not in targets:
                    live.pop(name, None)
    return {name: live[name] for name in targets}


def _enclosed_in_pieces(step: Recorded, run: Run, operands: list[Estimate]) -> Estimate:
    """The many temporaries of a piece stay in the cache."""
    shape = np.broadcast_shapes(*(x.value.shape for x in operands))
    if (size := math.prod(shape)) <= _PIECE:
        return _enclosed(step, run, operands)
    flat = [
        x.rearranged(lambda v: np.broadcast_to(v, shape).reshape(-1)) if x.value.ndim else x
        for x in operands
    ]
    value, variance = np.empty(size), np.empty(size)
    for start in range(0, size, _PIECE):
        at = slice(start, start + _PIECE)
        pieces = [x.rearranged(itemgetter(at)) if x.value.ndim else x for x in flat]
        value[at], _, variance[at] = _enclosed(step, run, pieces)
    return Estimate(value.reshape(shape), 0.0, variance.reshape(shape))


def _enclosed(step: Recorded, run: Run, operands: list[Estimate]) -> Estimate:
    """Runs the rule on the ends of each operand's range. The result's reach spans all outcomes."""
    ends = [[x.value] if x.is_exact else list(x.ends()) for x in operands]
    if step.operation in ("square", "absolute", "cosh"):
        ends[0].append(np.clip(0, *ends[0]))
    low: Values = None
    high: Values = None
    for corner in itertools.product(*ends):
        first, last = RULES[step.operation](
            step, run, *map(Estimate, map(np.asarray, corner))
        ).ends()
        low, high = (
            (first, last) if low is None else (np.minimum(low, first), np.maximum(high, last))
        )
    low, high = wide(low), wide(high)
    middle, half = (low + high) / 2, (high - low) / 2
    if step.operation in _DIVISORS:
        divisor = ends[_DIVISORS[step.operation]]
        half = np.where((divisor[0] < 0) & (divisor[-1] > 0), np.inf, half)
    if not (is_bounded := np.isfinite(half)).all():
        centre = RULES[step.operation](step, run, *(Estimate(x.value) for x in operands)).value
        for end in (low, high):  # at the edge of overflow, the result may be finite too
            centre = np.where(np.isinf(centre), np.where(np.isfinite(end), end, centre), centre)
        middle = np.where(is_bounded, middle, centre)
        half = np.where(is_bounded, half, np.where(np.isfinite(centre), np.inf, 0))
    return Estimate(np.asarray(middle), 0.0, squared(half / REACH))


@cache
def _normals() -> Values:
    return np.random.default_rng(0).standard_normal(1 << 16)


def _drawn(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """Half of the variance is drawn for each element, and half for each distinct value."""
    if x.value.dtype.kind != "f":
        return Estimate(x.value)
    random = run.random
    salt = np.uint32(int(random.random() * 2**31) * 2 + 1)
    hashes = (x.value.astype(np.float32).reshape(-1).view(np.uint32) ^ salt) * salt
    normal = _normals()[(hashes ^ hashes >> 15) * salt >> 16].reshape(x.value.shape)
    normal = normal + random.standard_normal(x.value.shape, np.float32)
    is_averaged = "is_averaged" in step.settings
    if run.model.is_lopsided and step.operation == "loosen" and is_averaged:
        normal += random.standard_normal((*x.value.shape[:-1], 1)) * np.sign(x.value)
    # The noise of a long cast is large enough as it is.
    size = 1 if step.operation == "cast" and is_averaged else EXAGGERATION
    error = normal * x.deviation() * (size / 2**0.5)
    return Estimate(np.where(np.isfinite(x.value), x.value + error, x.value))
