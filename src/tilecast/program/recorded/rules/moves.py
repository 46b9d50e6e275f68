"""The rules for steps that bring data into the record, move it, or take it out."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.placement.shapes import Shape
from tilecast.program.recorded.estimate import Estimate, Values, is_nothing
from tilecast.program.recorded.model import LostTrack, Run
from tilecast.program.recorded.record import Recorded


class Window(NamedTuple):
    """Where the elements of an array lie in a block of memory. All counts are in elements."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, shape: Shape, strides: tuple[int, ...], offset: int) -> Window:
        """An axis of one element has no use for its stride, so equal windows compare equal."""
        if 1 in shape:
            strides = tuple(0 if n == 1 else step for n, step in zip(shape, strides, strict=True))
        return cls(tuple(shape), strides, offset)

    def order_filling(self, size: int) -> tuple[int, ...] | None:
        """Its axes from the outermost, if it covers a block of this size once and entirely."""
        order = sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])
        covered = 1
        for axis in reversed(order):
            if self.shape[axis] != 1 and self.strides[axis] != covered:
                return None
            covered *= self.shape[axis]
        return tuple(order) if (covered, self.offset) == (size, 0) else None

    def onto(self, flat: Values) -> Values:
        if not math.prod(self.shape):
            return np.empty(self.shape, flat.dtype)
        strides = [stride * flat.strides[0] for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides)


def given(step: Recorded, run: Run) -> Estimate:
    """An input, or an array that the golden made. One that was never set may hold anything."""
    values = step["values"]
    values = values.to_numpy() if isinstance(values, Array) else values
    return Estimate(np.broadcast_to(values, step.shape), 0.0, 0.0 if step["is_set"] else np.inf)


def view(step: Recorded, run: Run, block: Estimate) -> Estimate:
    """The block is flat. If a later write changes it in place, the view must be a copy."""
    seen = block.rearranged(step["window"].onto)
    return seen.rearranged(np.array) if step["block_changes"] else seen


def write(step: Recorded, run: Run, block: Estimate, x: Estimate) -> Estimate:
    """The flat block with new values in a window.

    A block that an earlier write gave is changed in place, so that a loop of writes takes linear
    time. That is safe since the steps that read such a block take copies.
    """

    def written(old: Values, new: Values) -> Values:
        dtype = np.result_type(old.dtype, new.dtype)
        if not (step["block_changes"] and old.ndim and old.dtype == dtype):
            old = np.array(np.broadcast_to(old, step.shape), dtype, order="C")
        step["window"].onto(old)[...] = new
        return old

    if block.is_exact and x.is_exact:
        return Estimate(written(block.value, x.value))
    variance = written(np.asarray(block.variance()), np.asarray(x.variance()))
    return Estimate(written(block.value, x.value), 0.0, variance)


def move(step: Recorded, run: Run, *operands: Estimate) -> Estimate:
    """Any operation that places elements of its data, or zeros. It moves the variances too."""
    data, indices = operands[: len(step.data)], operands[len(step.data) :]
    if any(np.any(x.variance()) for x in indices):
        run.gaps[step.name] = "takes indices that rounding may change"

    def moved(*arrays: Values) -> Values:
        dtype = np.result_type(*(np.asarray(x).dtype for x in arrays))
        whole = (
            np.broadcast_to(np.asarray(array, dtype), x.value.shape)
            for array, x in zip(arrays, data, strict=True)
        )
        try:
            return np.asarray(step["function"](*whole, *(x.value for x in indices)))
        except (IndexError, RuntimeError, ValueError):
            raise LostTrack(step) from None

    value = moved(*(x.value for x in data))
    if value.shape != step.shape:
        raise LostTrack(step)
    is_uniform = all(is_nothing(x.absolute) and np.ndim(x.relative) == 0 for x in data)
    if is_uniform and len({float(x.relative) for x in data}) == 1:
        return Estimate(value, data[0].relative)
    return Estimate(value, 0.0, moved(*(x.variance() for x in data)))


def widen(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """A cast to a type that holds every value of the operand's type."""
    if step.destination.is_integer or x.value.dtype.kind == "f":
        return x
    return x._replace(value=x.value.astype(np.float32 if x.value.itemsize < 4 else np.float64))


def escape(step: Recorded, run: Run, x: Estimate) -> Estimate:
    """Python has read these values. The later steps hold only if no kernel could get others."""
    if "reason" in step.settings:
        run.gaps[step.name] = step["reason"]
    elif np.any(x.variance()) or not np.array_equal(x.value, step["values"]):
        run.gaps[step.name] = "hands Python a value that may be another in the kernel"
    return x


def unknown(step: Recorded, run: Run, *operands: Estimate) -> Estimate:
    """An operation with no rule. Later steps go on from what it gave in the golden."""
    run.gaps[step.name] = step.settings.get("reason", "has no rule")
    return given(step, run)
