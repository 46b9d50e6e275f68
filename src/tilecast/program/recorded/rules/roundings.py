"""The rules for steps whose result jumps: casts, rounding to integers, and work on bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Format
from tilecast.formats.catalog import FP32, FP64, fits_fp32
from tilecast.ops.convert import convert
from tilecast.program.recorded.estimate import (
    REACH,
    Estimate,
    Values,
    is_nothing,
    pick,
    plus,
    spread_indices,
    squared,
    wide,
)
from tilecast.program.recorded.model import LostTrack, Run
from tilecast.program.recorded.record import Recorded
from tilecast.program.recorded.rules.arithmetic import finished, in_fp32, noise, wrapped

# An error of so many deviations in the operand counts as one of so many in the result.
_LIKELY, _RARE = (2.0, 2.0), (REACH, REACH - 1)


def nearest(values: Values, fmt: Format, **options: Any) -> Values:
    """The values after a cast to `fmt`, in a dtype that NumPy computes with."""
    values = np.asarray(values)
    if fmt in (FP32, FP64) and not options:
        return values.astype(np.float32 if fmt == FP32 else np.float64, copy=False)
    rounded = convert(values.view(np.uint8) if values.dtype == bool else values, fmt, **options)
    # `convert` has the native entry, which `to_numpy` would not use to widen.
    return (rounded if fmt.is_integer or not fits_fp32(fmt) else convert(rounded, FP32)).to_numpy()


def spacing(values: Values, fmt: Format) -> Values:
    """The distance between the two values of `fmt` that enclose each of these."""
    if fmt.is_integer:
        return np.ones(np.shape(values))
    if isinstance(fmt, BinaryFormat):
        binade = (wide(values).view(np.int64) & (0x7FF << 52)).view(np.float64)
        return np.clip(binade, fmt.smallest_normal, 2.0**fmt.max_exponent) * 2.0 ** (
            1 - fmt.precision
        )
    grid = np.unique(np.abs(Array(np.arange(1 << fmt.bits, dtype=fmt.code_dtype), fmt).to_numpy()))
    grid = wide(grid[np.isfinite(grid)])
    return np.diff(grid).take(grid.searchsorted(np.abs(values), "right") - 1, mode="clip")


def jumps(step: Recorded) -> bool:
    """Whether the step rounds far more coarsely than FP32."""
    is_narrow = step.operation == "cast" and step.destination not in (FP32, FP64)
    return is_narrow or step.operation in ("round", "call", "reinterpret")


def stepwise(
    step: Recorded, run: Run, jump: Callable[..., Values], x: Estimate, *others: Values
) -> Estimate:
    """Applies a function that is constant between its jumps, element by element.

    The result is exact wherever no jump is within reach of the operand. Elsewhere its deviation
    is such that a legal error in the operand is still a legal error in the result. Unless the
    result is final, a jump that is likely counts for more, since several may then add up.
    """
    value = np.asarray(jump(x.value, *others))
    if x.is_exact:
        return Estimate(value)
    reach = REACH * x.deviation()
    low, high = jump(x.value - reach, *others), jump(x.value + reach, *others)
    is_doubtful = low != high
    count = np.count_nonzero(is_doubtful)
    if not count:
        return Estimate(value)
    at = np.flatnonzero(is_doubtful) if 3 * count < value.size else None
    centre, reach, result, low, high, *rest = (
        array if at is None else pick(np.broadcast_to(array, value.shape), at)
        for array in (x.value, reach, value, low, high, *others)
    )

    def distance(*ends: Values) -> Values:
        kind = result.dtype if result.dtype.kind == "f" else np.float64
        return np.maximum(*(np.abs(np.subtract(end, result, dtype=kind)) for end in ends))

    furthest = distance(low, high)
    deviation = furthest / _RARE[1]
    if "is_final" not in step.settings:
        near = reach * (_LIKELY[0] / REACH)
        likely = distance(jump(centre - near, *rest), jump(centre + near, *rest))
        deviation = np.maximum(deviation, likely / _LIKELY[1])
        if run.model.is_careful and "is_averaged" in step.settings:
            # An error that a row shares makes many rare jumps, and equal values jump as one.
            deviation = np.where(likely == 0, furthest / _LIKELY[1], deviation)
            deviation = np.minimum(deviation * np.sqrt(_occurrences(centre)), furthest)
    variance = np.asarray(squared(deviation))
    variance[~np.isfinite(result)] = 0
    if at is None:
        return Estimate(value, 0.0, variance)
    whole = np.zeros(value.shape)
    whole.reshape(-1)[at] = variance
    return Estimate(value, 0.0, whole)


def _occurrences(values: Values) -> Values:
    """How often each value occurs, whatever its sign and its exponent."""
    significands = np.abs(np.frexp(values)[0]).reshape(-1)
    _, inverse, counts = np.unique(significands, return_inverse=True, return_counts=True)
    return counts[inverse].reshape(np.shape(values))


@lru_cache(maxsize=256)
def _nearest_number(number: float, fmt: Format) -> float:
    return float(nearest(number, fmt))


def constant(step: Recorded, run: Run) -> Estimate:
    """A kernel may round a number to the step's type, or keep it in FP32 as torch does."""
    number, fmt = step["number"], step.destination
    if fmt.is_integer:
        return Estimate(np.asarray(number))
    number = float(number)
    rounded = _nearest_number(number, fmt)
    if rounded == number:  # which keeps the sign of a zero, although the cache does not
        return Estimate(np.asarray(number))
    if step["is_rounded"] or not np.isfinite(number):
        return Estimate(np.asarray(rounded))
    middle = (number + rounded) / 2 if np.isfinite(rounded) else number
    return Estimate(
        np.asarray(middle), (number / middle - 1) ** 2 / 4 + run.model.unit(FP64) ** 2 / 3
    )


def loosen(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """A function in a narrow type need not give the nearest value of that type."""
    if run.model.is_systematic and step.settings.get("is_averaged"):
        return x  # the sum that follows allows for its bias
    fmt, roundings = step["format"], step["roundings"]
    share = roundings * run.model.unit(fmt)
    if roundings == 1:  # half a step more lets the cast give either neighbour
        slack = spacing(x.value, fmt) / 2
    else:
        slack = np.maximum(share * np.abs(x.value), roundings * fmt.smallest_positive / 2)
    slack = np.where(np.isfinite(x.value) & (x.value != 0), slack, 0)
    if step.settings.get("is_enclosed"):
        return Estimate(x.value, 0.0, squared(x.deviation() * (1 + share) + slack / REACH))
    return Estimate(x.value, x.relative, x.absolute + squared(slack) / 3)


def cast_options(step: Recorded) -> dict[str, Any]:
    """The settings of a cast that are options of `convert`."""
    return {x: step[x] for x in ("rounding", "saturate", "profile") if x in step.settings}


def cast(step: Recorded, run: Run, x: Estimate) -> Estimate:
    fmt, settings = step.destination, step.settings
    options = cast_options(step)
    if fmt.is_integer:
        return _to_integer(step, run, x, options)
    if fmt in (FP32, FP64) and "rounding" not in options:
        if x.value.dtype.itemsize < 8 and (held := in_fp32(x.value)) is not None:
            return x._replace(value=held)
        if x.is_exact and x.value.dtype.kind in "iu" and "is_final" in settings:
            return Estimate(nearest(x.value, fmt))
        return finished(step, run, wide(x.value), x.relative + noise(step, run), x.absolute)
    if run.model.is_systematic and settings.get("is_averaged"):
        is_kept = not settings.get("is_rescaled")
        return x._replace(value=nearest(x.value, fmt, **options)) if is_kept else x
    # Online softmax rounds these values times another factor, so any rounding error may occur.
    if settings.get("is_rescaled") or _is_mostly_doubtful(step, run, x):
        variance = squared(x.value)
        variance *= x.relative + run.model.unit(fmt) ** 2 / 4
        variance += (x.value != 0) * (fmt.smallest_positive**2 / 12)
        # A directed rounding of a positive value is half an ulp off, on average.
        side = {"rtz": -1, "rtm": -1, "rtp": 1}.get(str(options.get("rounding")).lower())
        value = x.value * (1 + side * run.model.unit(fmt) / math.log(4)) if side else x.value
        return finished(step, run, value, 0.0, plus(variance, x.absolute))
    result = stepwise(step, run, lambda values: nearest(values, fmt, **options), x)
    if not (settings.get("is_optional") or settings.get("is_number")):
        return result
    half = np.nan_to_num((wide(result.value) - x.value) / 2, posinf=0, neginf=0)
    spread = half / (REACH if settings.get("is_enclosed") else 1)
    variance = plus(plus(result.absolute, x.variance()), squared(spread) if half.any() else 0.0)
    return finished(step, run, result.value - half, 0.0, variance)


def _is_mostly_doubtful(step: Recorded, run: Run, x: Estimate) -> bool:
    """Then the quick model takes the rounding for noise, which is cheaper and no wider."""
    if (
        run.model.is_careful
        or x.is_exact
        or "is_averaged" not in step.settings
        or cast_options(step)
    ):
        return False
    some = x.at(spread_indices(x.value.size, 128))
    return bool(np.mean(4 * some.deviation() > spacing(some.value, step.destination)) > 0.5)


def _to_integer(step: Recorded, run: Run, x: Estimate, options: dict[str, Any]) -> Estimate:
    """With no options, it truncates and wraps around, as torch and NumPy do."""
    if options:
        return _whole(step, run, x, lambda values: nearest(values, step.destination, **options))
    is_rounded = is_nothing(x.relative) and np.array_equal(np.trunc(x.value), x.value)
    if x.value.dtype.kind == "f" and not is_rounded:
        x = _whole(step, run, x, np.trunc)
    return Estimate(wrapped(x.value, step), 0.0, x.variance())


def to_whole(step: Recorded, run: Run, x: Estimate) -> Estimate:
    return _whole(step, run, x, step["function"])


def _whole(step: Recorded, run: Run, x: Estimate, jump: Callable[[Values], Values]) -> Estimate:
    if run.model.is_systematic and step.settings.get("is_averaged"):
        return Estimate(np.asarray(jump(x.value)), 0.0, x.variance())
    return stepwise(step, run, jump, x)


def reinterpret(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """Reads the bytes of a flat array as another type."""
    source, fmt = step["source"], step.destination

    def as_other_type(values: Values) -> Values:
        whole = (
            np.rint(values).astype(np.int64)
            if values.dtype.kind == "f" and source.is_integer
            else values
        )
        codes = (
            whole.astype(source.code_dtype) if source.is_integer else convert(whole, source).codes
        )
        return Array(np.ascontiguousarray(codes).view(fmt.code_dtype), fmt).to_numpy()

    if source.bits == fmt.bits:
        return stepwise(step, run, as_other_type, x)
    if np.any(x.variance()):
        run.gaps[step.name] = "reads rounded values as a type of another width"
    return Estimate(as_other_type(x.value))


def call(step: Recorded, run: Run, *operands: Estimate) -> Estimate:
    """One of tilecast's own operations that states every bit, such as a block quantization.

    It is run again with each operand moved outward, inward, and both ways in a random pattern. An
    element of its result may depend on a few elements of an operand, but not on a sum of many.
    """
    values, compute = [x.value for x in operands], step["function"]
    result = Estimate(compute(*values))
    for at, x in enumerate(operands):
        if x.is_exact:
            continue
        outward = np.copysign(np.nan_to_num(x.deviation(), posinf=0), x.value)
        mixed = outward * np.random.default_rng(0).choice((-1, 1), outward.shape)
        deviation: Values = 0.0
        for far, counted in (_LIKELY, _RARE):
            for error in (outward, -outward, mixed, -mixed):
                varied = compute(*values[:at], x.value + far * error, *values[at + 1 :])
                deviation = np.fmax(deviation, np.abs(wide(varied) - result.value) / counted)
        result = result._replace(absolute=plus(result.absolute, squared(deviation)))
    return result


def exact(step: Recorded, run: Run, *operands: Estimate) -> Estimate:
    """An operation that does not round, such as one on integers. Its own library computes it."""
    values, compute = [x.value for x in operands], step["function"]
    doubtful = [at for at, x in enumerate(operands) if np.any(x.variance())]
    try:
        result = Estimate(np.asarray(compute(*values)))
    except (IndexError, RuntimeError, ValueError):
        raise LostTrack(step) from None
    if result.value.shape != step.shape:
        raise LostTrack(step)
    if doubtful and not step["is_elementwise"]:
        run.gaps[step.name] = "has no rule for operands that rounding may change"
        return result
    for at in doubtful:

        def jump(varied: Values, *others: Values, at: int = at) -> Values:
            varied = varied if values[at].dtype.kind == "f" else np.rint(varied)
            return compute(*others[:at], varied, *others[at:])

        moved = stepwise(step, run, jump, operands[at], *values[:at], *values[at + 1 :])
        result = result._replace(absolute=plus(result.absolute, moved.absolute))
    return result
