"""Carrying a dump's errors back to every step, to fit a shift, a stride or a tile that is misread.

To first order, a change `d` of some values lowers the squared error by `2 pull . d - weight . d^2`.
So one pass backwards scores any number of changes, even those inside a product. That is only a
guide: what it suggests is then run.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tilecast.golden.expecting.causes.edit import Region
from tilecast.golden.expecting.causes.sample import every, window_of
from tilecast.golden.expecting.causes.values import Baseline, compute, is_pointwise, sources_of
from tilecast.placement.shapes import Shape
from tilecast.program.recorded.estimate import TINY, Values, wide
from tilecast.program.recorded.record import Recorded

_STEP = 1e-6  # of a difference quotient
_LIKELY_SIGNAL, _LEAST_SIGNAL = 3, 5  # standard deviations
_STRIDES = np.arange(-64, 257)  # beside the length of a row
_STRIDE_SAMPLE = 1 << 14
_ROUNDS = 5


class Slopes(NamedTuple):
    pull: Values
    weight: Values

    def plus(self, other: Slopes | None) -> Slopes:
        return self if other is None else Slopes(*map(np.add, self, other))


# The name of a step, and the number of its operand or None for its result.
Place = tuple[str, int | None]


def carry_back(baseline: Baseline, dumps: Mapping[str, Values]) -> dict[Place, Slopes]:
    """`dumps` has the flat values that some steps should have given."""
    found: dict[Place, Slopes] = {}
    for name, dump in dumps.items():
        values = np.atleast_1d(wide(baseline.values[name]))
        sizes = np.nan_to_num(np.abs(values), posinf=0)
        scale = sizes + sizes.mean(-1, keepdims=True) + 1e-6 * sizes.mean()
        errors = np.clip((dump.reshape(values.shape) - values) / scale, -8, 8)
        found[name, None] = _finite(errors / scale, scale**-2, baseline.record[name].shape)
    for step in reversed(baseline.record.steps):
        if (own := found.get((step.name, None))) is None:
            continue
        if step.operation == "write":
            del found[step.name, None]
        for at, slopes in _of_operands(baseline, step, own):
            x = baseline.record[step.inputs[at]]
            if x.operation != "write":
                found[step.name, at] = slopes
            if x.name not in baseline.anchors:
                summed = Slopes(*(_sum_to(part, x.shape) for part in slopes))
                found[x.name, None] = summed.plus(found.get((x.name, None)))
    return found


def _finite(pull: Values, weight: Values, shape: Shape) -> Slopes:
    parts = (np.asarray(x, np.float32).reshape(shape) for x in (pull, weight))
    return Slopes(*(np.nan_to_num(x, posinf=0, neginf=0) for x in parts))


def _sum_to(values: Values, shape: Shape) -> Values:
    padded = (1,) * (values.ndim - len(shape)) + shape
    axes = tuple(n for n, size in enumerate(padded) if size != values.shape[n])
    return values.sum(axes).reshape(shape) if axes else values.reshape(shape)


def _of_operands(baseline: Baseline, step: Recorded, own: Slopes) -> Iterator[tuple[int, Slopes]]:
    operands, data = baseline.operands(step), [baseline.record[x] for x in step.data]
    if step.operation in ("cast", "widen", "loosen", "round"):
        yield 0, own
    elif is_pointwise(step) and not step.destination.is_integer:
        operands = [wide(x) for x in operands]
        result = compute(step, operands, is_smooth=True)
        for at, x in enumerate(operands):
            if data[at].operation != "constant":
                change = _STEP * (np.abs(x) + _STEP)
                moved = [*operands[:at], x + change, *operands[at + 1 :]]
                slope = (compute(step, moved, is_smooth=True) - result) / change
                yield at, _finite(own.pull * slope, own.weight * slope**2, step.shape)
    elif step.operation in ("sum", "fold", "max", "min"):
        is_extreme = step.operation in ("max", "min")
        slope = operands[0] == baseline.values[step.name] if is_extreme else True
        yield 0, Slopes(*(np.broadcast_to(x * slope, data[0].shape) for x in own))
    elif step.operation == "matmul":
        a, b = (np.nan_to_num(x.astype(np.float32)).swapaxes(-1, -2) for x in operands)
        yield 0, Slopes(own.pull @ b, own.weight @ np.square(b))
        yield 1, Slopes(a @ own.pull, np.square(a) @ own.weight)
    elif step.operation == "write":
        written, rest = every(step["window"]), Slopes(*map(np.array, own))
        yield 1, Slopes(*(x[written].reshape(data[1].shape) for x in own))
        rest.pull[written] = rest.weight[written] = 0
        yield 0, rest
    elif step.operation in ("view", "move"):
        if data[0].operation == "given" and step.operation == "view":
            return
        sources, ends = sources_of(step, data, operands[len(data) :]), [1]
        for x in data:
            ends.append(ends[-1] + x.size)
        sums = [np.bincount(sources + 1, part.reshape(-1), ends[-1]) for part in own]
        for at, x in enumerate(data):
            pull, weight = (part[ends[at] : ends[at + 1]] for part in sums)
            yield at, _finite(pull, weight, x.shape)


def fit_region(slopes: Slopes, change: Values) -> Region | None:
    """The box in which some multiple of this change explains the most, if that is beyond chance."""
    change = np.nan_to_num(np.asarray(change, np.float32), posinf=0, neginf=0)
    gains, costs = slopes.pull * change, slopes.weight * np.square(change)
    box = [slice(0, size) for size in change.shape]
    for _ in range(_ROUNDS):
        before = list(box)
        for axis in range(change.ndim):
            band = (*box[:axis], slice(None), *box[axis + 1 :])
            others = tuple(n for n in range(change.ndim) if n != axis)
            gain, cost = (x[band].sum(others, np.float64) for x in (gains, costs))
            for _ in range(_ROUNDS):  # the multiple and the run improve each other
                multiple = max(gain[box[axis]].sum() / (cost[box[axis]].sum() + TINY), 0)
                box[axis] = _best_run(gain - multiple / 2 * cost)
        if box == before:
            break
    inside = gains[tuple(box)].astype(np.float64)
    is_whole = inside.size == change.size
    if is_whole or not inside.sum() > min(_LEAST_SIGNAL, inside.size**0.5 / 2) * np.linalg.norm(
        inside
    ):
        return None
    return tuple((x.start, x.stop) for x in box)


def _best_run(scores: Values) -> slice:
    """The shortest run with the largest sum."""
    sums = np.concatenate([[0], np.cumsum(np.nan_to_num(scores))])
    end = int(np.argmax(sums[1:] - np.minimum.accumulate(sums[:-1]))) + 1
    return slice(end - 1 - int(np.argmin(sums[:end][::-1])), end)


def _centred(values: Values) -> Values:
    values = np.nan_to_num(np.asarray(values, np.float32), posinf=0, neginf=0).reshape(-1)
    return values - values.mean()


def is_suggested(pull: Values, values: Values) -> bool:
    """Whether the pull is toward these values by more than chance."""
    return _signal(pull, values) > min(_LIKELY_SIGNAL, np.count_nonzero(values) ** 0.5 / 4)


def suspicion(slopes: Slopes, values: Values) -> tuple[float, float]:
    """How much of the error a change of these values could explain, and how clearly they lack."""
    explained = np.nansum(np.square(wide(slopes.pull)) / slopes.weight)
    return float(explained), -_signal(slopes.pull, values)


def _signal(pull: Values, change: Values) -> float:
    """Their agreement, in standard deviations."""
    products = np.nan_to_num(wide(pull) * change, posinf=0, neginf=0)
    return float(products.sum() / (np.linalg.norm(products) + TINY))


def fit_shifts(slopes: Slopes, values: Values, region: Region | None) -> set[int]:
    """The flat offsets at which the values best match the pull: of all, and of whole tiles."""
    size, pull = values.size, np.zeros(values.shape, np.float32)
    box = tuple(slice(*side) for side in region or ())
    pull[box] = slopes.pull[box] - slopes.pull[box].mean()
    spectra = (np.fft.rfft(x) for x in (pull.reshape(-1), _centred(values)))
    scores = np.fft.irfft(next(spectra).conj() * next(spectra), size)
    scores[0] = 0
    sides = zip(values.shape, window_of(values.shape).strides, strict=True)
    tiles = [stride << n for side, stride in sides for n in range((side - 1).bit_length())]
    usual = np.array([sign * x for x in tiles for sign in (-1, 1)])
    best = (int(scores.argmax()) + size // 2) % size - size // 2
    noise, likeliest = scores.std(), usual[np.argsort(-scores[usual], kind="stable")[:2]].tolist()
    found = {x for x in likeliest if scores[x] > _LIKELY_SIGNAL * noise or size < 64}
    return found | ({best} if scores[best] > (2 * np.log(size)) ** 0.5 * noise else set())


def fit_stride(slopes: Slopes, values: Values) -> int:
    width, flat = values.shape[-1], _centred(values)
    at = np.arange(width, min(values.size, max(_STRIDE_SAMPLE, 2 * width)))
    pull, rows = slopes.pull.reshape(-1)[at], at // width
    changes = _STRIDES[(_STRIDES != 0) & (-width < _STRIDES)]
    scores = [pull @ flat.take(at + rows * x, mode="wrap") for x in changes]
    return int(width + changes[np.argmax(scores)])
