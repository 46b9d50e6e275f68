"""What the model knows about an array: its values, and how far a legal kernel may be from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Values = Any  # a NumPy array, or a number that stands for an array of equal elements
REACH = 6.0  # no legal error is more than this many standard deviations
TINY = 1e-300  # keeps a division by zero from giving NaN


class Estimate(NamedTuple):
    """Each element's error has the variance `relative * value**2 + absolute`.

    Both parts broadcast to the shape of `value`. Keeping them apart lets a chain of products
    update one number in place of an array. Errors count as independent, except that a relative
    part with one number for a whole row may be an error that the row shares.

    `value` is FP64, or any narrower dtype that holds it exactly.
    """

    value: Values
    relative: Values = 0.0
    absolute: Values = 0.0

    @property
    def is_exact(self) -> bool:
        return is_nothing(self.relative) and is_nothing(self.absolute)

    def variance(self) -> Values:
        if is_nothing(self.relative):
            return self.absolute
        total = squared(self.value)
        total *= self.relative
        if not is_nothing(self.absolute):
            total += self.absolute
        return total

    def deviation(self) -> Values:
        """The standard deviation."""
        if is_nothing(self.absolute) and not is_nothing(self.relative):
            return np.abs(self.value, dtype=np.float64) * np.sqrt(self.relative)
        return np.sqrt(self.variance())

    def ends(self) -> tuple[Values, Values]:
        """The lowest and the highest legal value."""
        if self.is_exact:
            return self.value, self.value
        reach = REACH * self.deviation()
        if self.value.dtype.kind in "iu":  # FP64 would not hold every such number
            whole = np.uint64 if self.value.dtype == np.uint64 else np.int64
            value, steps = self.value.astype(whole), np.fmin(reach, 2.0**61).astype(whole)
            return value - steps, value + steps
        if not np.isfinite(reach).all():
            reach = np.where(
                np.isfinite(self.value), np.nan_to_num(reach, nan=np.inf, posinf=np.inf), 0
            )
        value = wide(self.value)
        return value - reach, value + reach

    def relative_variance(self) -> Values:
        """The whole variance, over the square of the value."""
        if is_nothing(self.absolute):
            return self.relative
        return self.relative + self.absolute / (squared(self.value) + TINY)

    def rearranged(self, move: Callable[[Values], Values]) -> Estimate:
        """Applies a function that only moves or picks elements."""
        shape = np.shape(self.value)
        parts = (move(np.broadcast_to(x, shape)) if np.ndim(x) else x for x in self[1:])
        return Estimate(move(np.asarray(self.value)), *parts)

    def at(self, flat_indices: Any) -> Estimate:
        """The elements at these indices in C order."""
        if not np.ndim(self.value):
            return self.rearranged(lambda x: x.reshape(1)[flat_indices])
        return self.rearranged(lambda x: pick(x, flat_indices))


def pick(values: Values, flat_indices: Any) -> Values:
    if values.flags.c_contiguous:
        return values.reshape(-1)[flat_indices]
    return values[np.unravel_index(flat_indices, values.shape)]


def spread_indices(size: int, most: int) -> Values:
    """A sample that is spread evenly, in a way that keeps to no row or column."""
    if size <= most:
        return np.arange(size)
    return (np.arange(most) * (5**0.5 - 1) / 2 % 1 * size).astype(np.intp)


def is_nothing(variance: Values) -> bool:
    return not getattr(variance, "ndim", 0) and not variance


def wide(values: Values) -> Values:
    return np.asarray(values, np.float64)


def squared(values: Values) -> Values:
    return np.square(values, dtype=np.float64)


def plus(first: Values, second: Values) -> Values:
    """The sum of two variances, with no pass over an array if one of them is zero."""
    if is_nothing(first):
        return second
    return first if is_nothing(second) else first + second
