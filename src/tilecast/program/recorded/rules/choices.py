"""The rules for steps that compare: maxima, comparisons, and the indices of a sort or top-k."""

from __future__ import annotations

import numpy as np

from tilecast.program.recorded.estimate import REACH, Estimate, Values, is_nothing, plus, wide
from tilecast.program.recorded.model import Run
from tilecast.program.recorded.record import Recorded


def larger_or_smaller(step: Recorded, run: Run, a: Estimate, b: Estimate) -> Estimate:
    """The result has the variance of the winner, or the larger one if either could win."""
    value = np.asarray(getattr(np, step.operation)(a.value, b.value))
    if a.is_exact and b.is_exact:
        return Estimate(value)
    variance: Values = 0.0
    for x, other in ((a, b), (b, a)):
        if not x.is_exact:
            own = x.variance()
            if np.any(x.value != value):  # a clamp seldom takes effect
                is_beaten = (wide(x.value) - value) ** 2 > REACH**2 * plus(own, other.variance())
                own = np.where(is_beaten, 0.0, own)
            variance = own if is_nothing(variance) else np.maximum(variance, own)
    return Estimate(value, 0.0, variance)


def extreme(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """The result has the largest variance among the elements that could be the extreme."""
    axes = step["axes"]
    value = np.asarray(getattr(np, step.operation)(x.value, axes, keepdims=True))
    if is_nothing(x.absolute) and np.ndim(x.relative) == 0:
        return x._replace(value=value)
    variance = np.broadcast_to(x.variance(), x.value.shape)
    could_win = ~((wide(x.value) - value) ** 2 > (2 * REACH) ** 2 * variance)
    return Estimate(value, 0.0, variance.max(axes, keepdims=True, where=could_win, initial=0))


def compare(step: Recorded, run: Run, a: Estimate, b: Estimate) -> Estimate:
    outcome = np.asarray(step["function"](a.value, b.value))
    is_near = could_swap(a, b)
    if is_near.any():
        run.near_ties.append(step)
    return Estimate(outcome ^ is_near if run.model.takes_rivals else outcome)


def could_swap(a: Estimate, b: Estimate) -> Values:
    """Equal values are taken to be one quantity, as in `x == x.max()`, and not a near tie."""
    if a.is_exact and b.is_exact:
        return np.False_
    is_near = (wide(a.value) - b.value) ** 2 < REACH**2 * plus(a.variance(), b.variance())
    return is_near if a.is_exact or b.is_exact else is_near & (a.value != b.value)


def rank(step: Recorded, run: Run, scores: Estimate) -> Estimate:
    """The indices of the best scores along an axis. At a near tie they are the golden's own."""
    ranking = Ranking(step, scores)
    chosen = ranking.preferring(step["chosen"], ranking.best())
    is_tied = ranking.is_tied[..., : ranking.count].any(-1, keepdims=True)
    if is_tied.any() or not step["is_sorted"]:
        run.near_ties.append(step)
        if run.model.takes_rivals:
            axis = step["axis"]
            others = chosen if step["is_sorted"] else np.roll(chosen, 1, axis)
            return Estimate(np.where(np.moveaxis(is_tied, -1, axis), ranking.rivals(), others))
    return Estimate(chosen)


class Ranking:
    """The order of some scores, and which other orders their errors allow.

    Indices go in and out in the shape of the step. Inside, the ranked axis is last.
    """

    def __init__(self, step: Recorded, scores: Estimate) -> None:
        self._axis, self._is_sorted = step["axis"], step["is_sorted"]
        self.count = step.shape[self._axis]
        scores = scores.rearranged(lambda x: np.moveaxis(x, self._axis, -1))
        keys = np.nan_to_num(wide(scores.value), nan=np.inf, posinf=1e308, neginf=-1e308)
        if scores.is_exact and scores.value.dtype.kind in "iu" and scores.value.itemsize == 8:
            # FP64 would merge large integers, but it holds their ranks.
            keys = wide(np.unique(scores.value, return_inverse=True)[1]).reshape(keys.shape)
        self._keys = -keys if step["is_descending"] else keys
        self._reach = np.broadcast_to(REACH * scores.deviation(), keys.shape)
        # The order of equal integers is part of the result, if the golden's sort defines it.
        self._is_strict = step["is_stable"] and scores.value.dtype.kind != "f" and scores.is_exact
        self._order = np.argsort(self._keys, axis=-1, kind="stable")
        self.is_tied = self._are_near(self._order[..., :-1], self._order[..., 1:])

    def best(self) -> Values:
        return np.moveaxis(self._order[..., : self.count], -1, self._axis)

    def is_blind(self) -> bool:
        """Whether the errors in most rows are larger than the differences between their scores."""
        is_masked = np.abs(self._keys) > 1e30
        spread = np.ma.array(self._keys, mask=is_masked).std(-1, keepdims=True).filled(0)
        reach = np.ma.array(self._reach, mask=is_masked).mean(-1, keepdims=True).filled(0)
        return bool(np.mean((reach > spread) & (spread > 0)) > 0.5)

    def rivals(self) -> Values:
        """The best indices, if each run of near ties were in reverse."""
        runs = np.zeros(self._order.shape, np.intp)
        runs[..., 1:] = np.cumsum(~self.is_tied, axis=-1)
        backwards = np.argsort(runs[..., ::-1], axis=-1, kind="stable")
        order = np.take_along_axis(self._order[..., ::-1], backwards, -1)
        return np.moveaxis(order[..., : self.count], -1, self._axis)

    def preferring(self, proposed: Values, fallback: Values, is_given: Values = True) -> Values:
        """The proposed indices in each row where they are legal, and else the fallback.

        `is_given` marks the places that were proposed, if not all were.
        """
        proposed, fallback, is_given = (
            np.moveaxis(np.broadcast_to(x, fallback.shape), self._axis, -1)
            for x in (proposed.astype(np.int64), fallback, is_given)
        )
        indices = proposed.clip(0, self._keys.shape[-1] - 1)
        is_legal = indices == proposed
        apart = np.sort(np.where(is_given, indices, -1 - np.arange(self.count)), axis=-1)
        are_distinct = (apart[..., 1:] != apart[..., :-1]).all(-1, keepdims=True)
        if not self._is_sorted:
            by_score = np.argsort(np.take_along_axis(self._keys, indices, -1), axis=-1)
            indices = np.take_along_axis(indices, by_score, -1)
        best = self._order[..., : self.count]
        is_legal &= (indices == best) | self._are_near(indices, best) | ~is_given
        chosen: Values = np.where(
            is_legal.all(-1, keepdims=True) & are_distinct, proposed, fallback
        )
        return np.moveaxis(chosen, -1, self._axis)

    def _are_near(self, first: Values, second: Values) -> Values:
        keys, reach = (
            [np.take_along_axis(x, at, -1) for at in (first, second)]
            for x in (self._keys, self._reach)
        )
        is_near = (np.abs(keys[0] - keys[1]) <= np.hypot(*reach)) | (keys[0] == keys[1])
        return is_near & (not self._is_strict)
