"""The rules for sums and matrix products, in any order of addition."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tilecast.program.recorded.estimate import (
    REACH,
    Estimate,
    Values,
    is_nothing,
    plus,
    spread_indices,
    squared,
    wide,
)
from tilecast.program.recorded.model import LostTrack, Run
from tilecast.program.recorded.record import Recorded
from tilecast.program.recorded.rules.arithmetic import finished, wrapped

# The errors of a long sum do not quite cancel. They drift as if its terms had this many values.
_USUAL_VARIETY = 64
_FEW = 8  # the errors of so few terms stay within reach even if they all agree
_VARIETY_SAMPLE = 512
_SHORT = 48  # the errors of a shorter product are too near to those of BLAS
_PIECE = 1 << 19  # so many elements of a product's right operand are widened at a time


def total(step: Recorded, run: Run, x: Estimate) -> Estimate:
    axes, shape = step["axes"], x.value.shape
    count = math.prod(shape[axis] for axis in axes)
    every = list(range(len(shape)))
    kept = [axis for axis in every if axis not in axes]
    result_shape = [1 if axis in axes else shape[axis] for axis in every]

    def add_up(*factors: Values) -> Values:
        """`einsum` is quicker than `sum`, above all along a short axis."""
        whole = (v if np.shape(v) == shape else np.broadcast_to(v, shape) for v in factors)
        operands = [part for v in whole for part in (v, every)]
        return np.einsum(*operands, kept, dtype=np.float64).reshape(result_shape)

    if step.destination.is_integer:
        value = x.value.sum(axes, np.int64, keepdims=True)
        return finished(step, run, value, 0.0, 0.0 if x.is_exact else add_up(x.variance()))
    terms = wide(x.value)
    value, squares = add_up(terms), add_up(terms, terms)
    shared, own = _split(x, axes)
    carried = plus(shared * squares, 0.0 if is_nothing(own) else add_up(own))
    variety = None
    if run.model.is_careful and count > _FEW:
        rows = x.rearranged(lambda v: v.transpose(*kept, *axes).reshape(*value.shape, count))
        variety, repeats = (v[..., 0] for v in _repetition(rows))
        variety, carried = _if_all_equal(variety), carried * repeats
    return _summed(step, run, (x,), Estimate(value, shared, carried), squares, count, variety)


def accumulate(step: Recorded, run: Run, *operands: Estimate) -> Estimate:
    """Any other operation that adds up elements of its data, such as a running or scattered sum."""
    data, indices = operands[: len(step.data)], [x.value for x in operands[len(step.data) :]]

    def add_up(*terms: Values) -> Values:
        whole = (np.broadcast_to(wide(t), x.value.shape) for t, x in zip(terms, data, strict=True))
        try:
            return step["function"](*whole, *indices)
        except (IndexError, RuntimeError, ValueError):
            raise LostTrack(step) from None

    value = add_up(*(x.value for x in data))
    carried = 0.0 if all(x.is_exact for x in data) else add_up(*(x.variance() for x in data))
    squares, count = (
        add_up(*(squared(x.value) for x in data)),
        add_up(*(x.value != 0 for x in data)),
    )
    count = np.where(count > 1, count, 0)  # an element with one term is not rounded
    variety = None
    if run.model.is_careful:
        variety = _least_variety(data[-1].value)
    return _summed(step, run, data, Estimate(value, 0.0, carried), squares, count, variety)


def fold(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """A sum along one axis whose function states every rounding. It grows with each term."""
    (axis,) = step["axes"]

    def add_up(terms: Values) -> Values:
        return np.expand_dims(wide(step["function"](np.moveaxis(terms, axis, -1))), axis)

    value = add_up(x.value)
    if x.is_exact:
        return Estimate(value)
    reach = np.fmax(*(np.abs(add_up(end) - value) for end in x.ends()))
    return Estimate(value, 0.0, np.where(np.isfinite(value), squared(reach / (REACH - 1)), 0))


def contract(step: Recorded, run: Run, *operands: Estimate) -> Estimate:
    """Any other sum of products with one factor from each operand, such as a convolution."""

    def combine(factors: Iterable[Values]) -> Values:
        shaped = zip(factors, operands, strict=True)
        return np.asarray(
            step["function"](*(np.broadcast_to(wide(f), x.value.shape) for f, x in shaped))
        )

    squares = [squared(x.value) for x in operands]
    carried: Values = 0.0
    for at, x in enumerate(operands):
        if not x.is_exact:
            carried = carried + combine([*squares[:at], x.variance(), *squares[at + 1 :]])
    value, count = combine(x.value for x in operands), combine(x.value != 0 for x in operands)
    variety = math.prod(_least_variety(x.value) for x in operands) if run.model.is_careful else None
    result = Estimate(value, 0.0, carried)
    return _summed(step, run, operands, result, combine(squares), count, variety)


def matmul(step: Recorded, run: Run, a: Estimate, b: Estimate) -> Estimate:
    """Both operands have at least two axes."""
    count, columns = b.value.shape[-2:]
    if step.destination.is_integer:
        return _whole_product(step, a, b)
    if not run.model.is_careful and (quick := _in_fp32(step, run, a, b)):
        return quick
    (a_shared, a_own), (b_shared, b_own) = _split(a, (-1,)), _split(b, (-2,))
    left = wide(a.value)
    left_squares = squared(left)
    value, squares = np.empty(step.shape), np.empty(step.shape)
    carried: Values = 0.0 if is_nothing(a_own) and is_nothing(b_own) else np.zeros(step.shape)
    width = max(256, _PIECE * columns // max(b.value.size, 1))
    for start in range(0, columns, width):
        piece = np.s_[..., start : start + width]
        right = b.value[piece].astype(np.float64)
        np.matmul(left, right, out=value[piece])
        np.square(right, out=right)
        np.matmul(left_squares, right, out=squares[piece])
        if not is_nothing(a_own):
            carried[piece] += np.broadcast_to(a_own, left.shape) @ right
        if not is_nothing(b_own):
            carried[piece] += left_squares @ np.broadcast_to(b_own, b.value.shape)[piece]
    shared = plus(a_shared, b_shared)
    carried = carried if is_nothing(shared) else plus(carried, shared * squares)
    variety = None
    if run.model.is_careful:
        a_variety, a_repeats = _repetition(a)
        b_variety, b_repeats = (v.swapaxes(-1, -2) for v in _repetition(b.rearranged(_transposed)))
        variety = _if_all_equal(a_variety * b_variety)
        # Equal errors add up only as far as the factors that they meet have one sign.
        a_gain = 0 if a.is_exact else (a_repeats - 1) * _one_sidedness(b.value, -2)
        b_gain = 0 if b.is_exact else (b_repeats - 1) * _one_sidedness(a.value, -1)
        carried = carried * (1 + np.maximum(a_gain, b_gain))
    return _summed(step, run, (a, b), Estimate(value, shared, carried), squares, count, variety)


def _whole_product(step: Recorded, a: Estimate, b: Estimate) -> Estimate:
    """BLAS is far quicker than NumPy's loop for integers, and exact while floats hold the sums."""
    largest = math.prod(
        max(int(x.value.max(initial=1)), -int(x.value.min(initial=0))) for x in (a, b)
    )
    count = a.value.shape[-1]
    dtype: type = np.float32 if largest <= 2**16 else np.float64 if largest <= 2**45 else np.int64
    length = count if dtype is np.int64 else 2 ** (24 if dtype is np.float32 else 53) // largest
    value, variance = np.zeros(step.shape, np.int64), 0.0
    for start in range(0, count, max(length, 1)):
        columns, rows = np.s_[..., start : start + length], np.s_[..., start : start + length, :]
        left, right = a.value[columns].astype(dtype), b.value[rows].astype(dtype)
        value += (left @ right).astype(np.int64)
        if not a.is_exact:
            own = np.broadcast_to(a.variance(), a.value.shape)[columns]
            variance = variance + own.astype(np.float32) @ np.square(
                right, dtype=np.float32, casting="unsafe"
            )
        if not b.is_exact:
            own = np.broadcast_to(b.variance(), b.value.shape)[rows]
            variance = variance + np.square(left, dtype=np.float32, casting="unsafe") @ own.astype(
                np.float32
            )
    return Estimate(wrapped(value, step), 0.0, variance if is_nothing(variance) else wide(variance))


def _in_fp32(step: Recorded, run: Run, a: Estimate, b: Estimate) -> Estimate | None:
    """The same rule at a third of the cost, for a long product that does not overflow.

    BLAS errs far less than the rule allows. Where that or an underflow makes the result too
    narrow, a dump only goes on to the careful model.
    """
    count = b.value.shape[-2]
    if count < _SHORT or run.model.has_fp64 or _are_whole((a, b)):
        return None
    of_value, of_squares = _noise_of_sum(step, run, count, None)
    (a_shared, a_own), (b_shared, b_own) = _split(a, (-1,)), _split(b, (-2,))
    left, right = (x.value.astype(np.float32, copy=False) for x in (a, b))
    left_squares, right_squares = np.square(left), np.square(right)
    # Variances are counted in units of `of_squares`, so that FP32 holds them.
    weights = left_squares
    if not (is_nothing(a_own) and is_nothing(a_shared)):
        weights = left_squares * np.float32(1 + a_shared / of_squares) + np.float32(
            a_own / of_squares
        )
    squares = weights @ right_squares
    if not (is_nothing(b_own) and is_nothing(b_shared)):
        squares += left_squares @ (
            right_squares * np.float32(b_shared / of_squares) + np.float32(b_own / of_squares)
        )
    if not np.isfinite(squares.sum()):
        return None
    absolute = np.multiply(squares, of_squares, dtype=np.float64)
    return Estimate(left @ right, a_shared + b_shared + of_value, absolute)


def _summed(
    step: Recorded,
    run: Run,
    operands: tuple[Estimate, ...],
    result: Estimate,
    squares: Values,
    count: Values,
    variety: Values | None,
) -> Estimate:
    """Adds the rounding errors of `count` terms whose squares add up to `squares`."""
    value, relative, absolute = result
    # The type holds every partial sum of small whole numbers.
    if step.destination.is_integer or (
        _are_whole(operands) and np.all(count * squares <= run.model.unit(step.destination) ** -2)
    ):
        return finished(step, run, value, relative, absolute)
    of_value, of_squares = _noise_of_sum(step, run, count, variety)
    return finished(step, run, value, relative + of_value, plus(absolute, of_squares * squares))


def _noise_of_sum(
    step: Recorded, run: Run, count: Values, variety: Values | None
) -> tuple[Values, Values]:
    """The variance of a sum, as shares of its square and of the sum of its terms' squares.

    The worst order is a plain loop, in which each partial sum is rounded. If the terms have few
    distinct values (`variety`), the same errors recur, and grow with the count and not its root.
    """
    unit = run.model.unit(step.destination)
    drift = (count * unit / 4) ** 2
    of_value = count * unit**2 / 9 + drift / _USUAL_VARIETY
    # The second part is for a sum of few terms, whose errors may be near their largest size.
    of_squares = count * unit**2 / 6 + (count > 0) * unit**2 / 3
    if variety is not None:
        of_value, of_squares = of_value + drift / variety, of_squares + drift / variety / 2
    return of_value + (step.settings.get("term_bias", 0.0) / REACH) ** 2, of_squares


def _are_whole(operands: tuple[Estimate, ...]) -> bool:
    if not all(x.is_exact for x in operands):
        return False
    for values in ([x.value.flat[:64] for x in operands], [x.value for x in operands]):
        if not all(v.dtype.kind != "f" or np.array_equal(np.rint(v), v) for v in values):
            return False
    return True


def _split(x: Estimate, axes: tuple[int, ...]) -> tuple[Values, Values]:
    """The relative variance that all terms of a sum share, and the variance of each term."""
    shape = (1,) * (x.value.ndim - np.ndim(x.relative)) + np.shape(x.relative)
    if all(shape[axis] == 1 for axis in axes):
        return x.relative, x.absolute
    return 0.0, x.variance()


def _repetition(rows: Estimate) -> tuple[Values, Values]:
    """The variety of each row, and how often each of its inexact values occurs."""
    length = rows.value.shape[-1]
    if rows.is_exact:  # a sample will do, and weights are large
        variety = _variety(rows.value[..., spread_indices(length, _VARIETY_SAMPLE)])
        return variety, np.ones(variety.shape)
    inexact = np.where(rows.variance() > 0, rows.value, 0)
    count = np.count_nonzero(inexact, axis=-1, keepdims=True)
    return _variety(rows.value), np.maximum(count / _variety(inexact), 1)


def _if_all_equal(variety: Values) -> Values:
    """Equal terms err by at most 3/8 of a rounding each, as if they had a greater variety."""
    return np.where(variety == 1, 14, variety)


def _least_variety(values: Values) -> float:
    """The mean variety of the lines along a long axis, for the axis where it is least."""
    axes = [axis for axis, size in enumerate(values.shape) if size >= _USUAL_VARIETY]
    lines = [np.moveaxis(values, axis, -1) for axis in axes] or [values.reshape(-1)]
    return min(float(_variety(x).mean()) for x in lines)


def _variety(rows: Values) -> Values:
    """How many equally common values would repeat as often as those of each row do.

    Zero does not count, since adding it is exact. The result is at least 1.
    """
    ordered, places = np.sort(np.ascontiguousarray(rows), axis=-1), np.arange(rows.shape[-1])
    starts = np.zeros(rows.shape, np.intp)
    starts[..., 1:] = (ordered[..., 1:] != ordered[..., :-1]) * places[1:]
    earlier_equals = places - np.maximum.accumulate(starts, axis=-1)
    count = np.count_nonzero(ordered, axis=-1, keepdims=True)
    pairs = 2 * earlier_equals.sum(-1, keepdims=True, where=ordered != 0) + count
    return np.maximum(count**2 / np.maximum(pairs, 1), 1)


def _one_sidedness(values: Values, axis: int) -> Values:
    """The square of the mean over the mean of the squares: 1 for equal values, 0 for balanced."""
    total = values.sum(axis, np.float64, keepdims=True)
    squares = squared(values).sum(axis, keepdims=True)
    return np.nan_to_num(squared(total) / (squares * values.shape[axis]))


def _transposed(values: Values) -> Values:
    return values.swapaxes(-1, -2)
