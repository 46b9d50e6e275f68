"""Cutting an array into slabs of whole blocks, so that memory does not grow with the array."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

Shape = tuple[int, ...]
Spans = Mapping[int, int]  # how many neighbours form a group along each axis; 1 by default


class Slab(NamedTuple):
    """A box of an array whose elements follow each other in C order."""

    box: tuple[slice, ...]
    within: Shape  # the shape of the whole array

    @classmethod
    def whole(cls, shape: Shape) -> "Slab":
        return cls(tuple(slice(0, length) for length in shape), shape)

    @property
    def shape(self) -> Shape:
        return tuple(side.stop - side.start for side in self.box)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def first(self) -> int:
        """The index of its first element in the flattened array."""
        return sum(side.start * math.prod(self.within[n + 1 :]) for n, side in enumerate(self.box))

    def grouped(self, spans: Spans) -> "Slab":
        """The same region of an array that has one entry for each group, such as the scales."""
        sizes = [spans.get(axis, 1) for axis in range(len(self.box))]
        return Slab(
            tuple(
                slice(x.start // n, -(-x.stop // n)) for x, n in zip(self.box, sizes, strict=True)
            ),
            tuple(-(-length // n) for length, n in zip(self.within, sizes, strict=True)),
        )


def cut(shape: Shape, spans: Spans, elements: int) -> Iterator[Slab]:
    """Slabs in C order that never split a group. There is always at least one.

    A slab has more than `elements` only if one row of groups has.
    """
    if math.prod(shape) <= elements:
        yield Slab.whole(shape)
        return
    axis = next(
        axis
        for axis in range(len(shape))
        if math.prod(shape[axis + 1 :]) <= elements or min(spans.get(axis, 1), shape[axis]) > 1
    )
    length, rest, span = shape[axis], Slab.whole(shape[axis + 1 :]), spans.get(axis, 1)
    step = max(elements // rest.size // span, 1) * span
    for place in itertools.product(*map(range, shape[:axis])):
        fixed = [slice(index, index + 1) for index in place]
        for start in range(0, length, step):
            yield Slab((*fixed, slice(start, min(start + step, length)), *rest.box), shape)
