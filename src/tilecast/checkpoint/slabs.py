"""Cutting a tensor into slabs, so that memory does not grow with the tensor."""

import itertools
import math
from collections.abc import Iterator, Mapping

Shape = tuple[int, ...]
# One slice an axis. The slabs of a tensor are runs of its elements in C order, one after another.
Slab = tuple[slice, ...]

SLAB_ELEMENTS = 1 << 20


def whole(shape: Shape) -> Slab:
    return tuple(slice(0, length) for length in shape)


def slab_shape(slab: Slab) -> Shape:
    return tuple(span.stop - span.start for span in slab)


def first_element(slab: Slab, shape: Shape) -> int:
    return sum(span.start * math.prod(shape[axis + 1 :]) for axis, span in enumerate(slab))


def cut(shape: Shape, units: Mapping[int, int]) -> Iterator[Slab]:
    """Slabs that never part a group of `units[axis]` neighbours along an axis.

    There is always at least one. It is larger than SLAB_ELEMENTS only if one row of groups is.
    """
    if math.prod(shape) <= SLAB_ELEMENTS:
        yield whole(shape)
        return
    axis = next(
        axis
        for axis in range(len(shape))
        if math.prod(shape[axis + 1 :]) <= SLAB_ELEMENTS or min(units.get(axis, 1), shape[axis]) > 1
    )
    length, rest, unit = shape[axis], shape[axis + 1 :], units.get(axis, 1)
    step = max(SLAB_ELEMENTS // math.prod(rest) // unit, 1) * unit
    for place in itertools.product(*map(range, shape[:axis])):
        fixed = [slice(index, index + 1) for index in place]
        for start in range(0, length, step):
            yield (*fixed, slice(start, min(start + step, length)), *whole(rest))


def coarsen(slab: Slab, groups: Shape) -> Slab:
    """The slab in an array that has one entry for every `groups[axis]` elements."""
    return tuple(
        slice(span.start // group, -(-span.stop // group))
        for span, group in zip(slab, groups, strict=True)
    )
