"""Working through large arrays in pieces, so that all temporaries stay in the CPU's cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tilecast.placement.shapes import Shape
from tilecast.program.recorded.estimate import Estimate, Values

_PIECE = 48 << 10  # elements; with fewer, Python's own overhead outweighs the gain
_FEWEST_PIECES = 2
_BUFFER = 1024  # elements
_SPARE_BITS = 13  # these low bits of an FP32 code are zero for every value of FP16 or BF16

Estimates = Mapping[str, Estimate]


class Cut(NamedTuple):
    """The axis along which arrays are divided. It counts from the end, as broadcasting does."""

    axis: int
    length: int

    @classmethod
    def of(cls, shape: Shape) -> Cut | None:
        """The outermost axis that gives small enough pieces, or else the longest."""
        count = math.prod(shape) // _PIECE
        if count < _FEWEST_PIECES:
            return None
        length = next((n for n in shape if n >= count), max(shape))
        return cls(shape.index(length) - len(shape), length)

    def divides(self, shape: Shape) -> bool:
        return len(shape) >= -self.axis and shape[self.axis] == self.length

    def between(self, start: int, end: int) -> tuple[object, ...]:
        return (..., slice(start, end), *[slice(None)] * (-1 - self.axis))

    def piece(self, values: Values, start: int, end: int) -> Values:
        """Values that are broadcast along the axis stay whole."""
        is_divided = self.divides(getattr(values, "shape", ()))
        return values[self.between(start, end)] if is_divided else values


@contextmanager
def small_buffers() -> Iterator[None]:
    """NumPy copies a broadcast operand into a buffer, unless its rows are longer than that."""
    usual = np.setbufsize(_BUFFER)
    try:
        yield
    finally:
        np.setbufsize(usual)


@small_buffers()
def in_pieces(
    compute: Callable[[Estimates], Estimates], given: Estimates, cut: Cut, size: int
) -> Estimates:
    """Applies a function to each piece and joins the results. Its arrays have `size` elements."""
    count = min(cut.length, size // _PIECE)
    joined: dict[str, list[Values]] = {}
    for number in range(count):
        start, end = cut.length * number // count, cut.length * (number + 1) // count
        pieces = {
            name: Estimate(*[cut.piece(part, start, end) for part in x])
            for name, x in given.items()
        }
        for name, x in compute(pieces).items():
            parts = zip(joined.get(name, x), x, strict=True)
            joined[name] = [_extended(whole, part, cut, start, end) for whole, part in parts]
    return {name: Estimate(*parts) for name, parts in joined.items()}


def by_table(compute: Callable[[Estimates], Estimates], given: Estimates) -> Estimates | None:
    """Applies an element-wise function of one exact 16-bit array once to each distinct value."""
    (name, x), *others = ((name, x) for name, x in given.items() if x.value.ndim)
    if others or not x.is_exact or x.value.dtype != np.float32:
        return None
    codes = x.value.view(np.uint32)
    if np.bitwise_or.reduce(codes, axis=None) % (1 << _SPARE_BITS):
        return None
    keys, occurs = (codes >> _SPARE_BITS).astype(np.intp), np.zeros(1 << 32 - _SPARE_BITS, bool)
    occurs[keys] = True
    distinct = np.flatnonzero(occurs)

    def looked_up(part: Values) -> Values:
        if not np.ndim(part):
            return part
        table = np.empty(distinct[-1] + 1, part.dtype)
        table[distinct] = part
        return table.take(keys)

    values = (distinct << _SPARE_BITS).astype(np.uint32).view(np.float32)
    results = compute({**given, name: Estimate(values)})
    return {name: Estimate(*map(looked_up, x)) for name, x in results.items()}


def _extended(whole: Values, part: Values, cut: Cut, start: int, end: int) -> Values:
    """Puts a piece after the earlier ones. A number stays a number while all pieces agree."""
    whole, part = np.asarray(whole), np.asarray(part)
    if not (whole.ndim or part.ndim) and whole == part:
        return part[()]
    shape = [1] * (-cut.axis - part.ndim) + list(part.shape)
    shape[cut.axis] = cut.length
    if not start:
        whole = np.empty(shape, part.dtype)
    elif whole.shape != tuple(shape) or whole.dtype != part.dtype:
        needed = np.broadcast_shapes(whole.shape, shape), np.result_type(whole.dtype, part.dtype)
        if needed != (whole.shape, whole.dtype):
            earlier, whole = cut.piece(whole, 0, start), np.empty(*needed)
            whole[cut.between(0, start)] = earlier
    whole[cut.between(start, end)] = part
    return whole
