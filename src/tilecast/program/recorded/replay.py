"""Running the steps of a record, each by its rule."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Container, Iterator
from functools import cache, partial

import numpy as np

from tilecast.program.recorded.estimate import REACH, Estimate, Values, squared, wide
from tilecast.program.recorded.model import Run
from tilecast.program.recorded.pieces import Cut, Estimates, by_table, in_pieces, small_buffers
from tilecast.program.recorded.record import Record, Recorded, words
from tilecast.program.recorded.rules import RULES
from tilecast.program.recorded.rules.arithmetic import FUNCTIONS

# Random errors are drawn this much too large, so that a few runs flip every doubtful cast.
EXAGGERATION = 4.0
# Over a short interval, each of these is extreme at an end or at zero.
_MONOTONIC = words(
    "add subtract multiply divide square absolute maximum minimum cast round "
    "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log1p sinh cosh tanh erf"
)
# These work on single elements, or only along the axes that their setting `axes` lists.
_DIVISIBLE = _MONOTONIC | words("negative widen loosen power sum max min") | set(FUNCTIONS)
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
        return _enclosed(step, run, operands)
    return rule(step, run, *operands)


def replay(
    record: Record,
    targets: Collection[str],
    run: Run,
    runner: Runner = run_step,
    watched: Container[str] | None = None,
) -> Estimates:
    """The estimates of the target steps. Only the steps that lead to them are run.

    If `watched` is given, large steps that it does not name may be run in pieces, without `runner`.
    """

    def may_divide(step: Recorded) -> bool:
        if watched is None or step.name in watched or run.model.seed is not None:
            return False
        # The careful model counts how often values repeat in a whole array, if a sum follows.
        is_local = not run.model.is_careful or "is_enclosed" in step.settings
        return is_local and step.operation in _DIVISIBLE

    batches = list(_batches(record, record.leading_to(targets), may_divide))
    last_reader = {name: step for steps, _ in batches for step in steps for name in step.inputs}

    def drop_operands(step: Recorded, live: dict[str, Estimate]) -> None:
        for name in step.inputs:
            if last_reader[name] is step and name not in targets:
                live.pop(name, None)

    def run_piece(steps: list[Recorded], given: Estimates) -> Estimates:
        own = dict(given)
        for step in steps:
            own[step.name] = run_step(step, run, [own[name] for name in step.inputs])
            drop_operands(step, own)
        return {name: x for name, x in own.items() if name not in given}

    def run_batch(steps: list[Recorded], cut: Cut) -> Estimates:
        given = {x: live[x] for step in steps for x in step.inputs if x in live}
        compute = partial(run_piece, steps)
        is_elementwise = all("axes" not in step.settings for step in steps)
        is_costly = "is_enclosed" in steps[-1].settings  # or else a table would gain little
        if is_elementwise and is_costly and (results := by_table(compute, given)) is not None:
            return results
        size = max(record[x].size for step in steps for x in (step.name, *step.inputs))
        return in_pieces(compute, given, cut, size)

    live: dict[str, Estimate] = {}
    with np.errstate(all="ignore"), small_buffers():
        for steps, cut in batches:
            if cut:
                live.update(run_batch(steps, cut))
            else:
                live[steps[0].name] = runner(steps[0], run, [live[x] for x in steps[0].inputs])
            for step in steps:
                drop_operands(step, live)
    return {name: live[name] for name in targets}


def _batches(
    record: Record, steps: list[Recorded], may_divide: Callable[[Recorded], bool]
) -> Iterator[tuple[list[Recorded], Cut | None]]:
    """Gathers runs of large steps that one cut divides. Any other step is a batch of its own."""
    batch: dict[str, Recorded] = {}
    batch_cut = None
    for step in steps:
        reads_batch = not batch.keys().isdisjoint(step.inputs)
        cut = None
        if may_divide(step) and (reads_batch or step.operation != "widen"):  # widening is free
            cut = Cut.of(record[step.inputs[0]].shape if "axes" in step.settings else step.shape)
        if cut and not cut.divides(step.shape):  # it reduces that axis
            cut = None
        if batch and cut != batch_cut and (cut or reads_batch):
            yield list(batch.values()), batch_cut
            batch = {}
        if cut:
            batch[step.name], batch_cut = step, cut
        else:
            yield [step], None
    if batch:
        yield list(batch.values()), batch_cut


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
