"""A run of elements in C order, cut into rectangular boxes: at most two for each axis."""

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

Box = tuple[range, ...]  # the indices along each axis


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Box]:
    """The boxes that cover the flat indices from `start` to `stop`, in order."""
    if not shape and start < stop:
        yield ()
    row_size = math.prod(shape[1:])
    while shape and start < stop:
        row, head = divmod(start, row_size)
        if not head and (rows := (stop - start) // row_size):
            yield (range(row, row + rows), *map(range, shape[1:]))
            start += rows * row_size
        else:
            end = min(stop - row * row_size, row_size)
            yield from ((range(row, row + 1), *box) for box in boxes(shape[1:], head, end))
            start += end - head


def parts(run: NDArray[Any], shape: tuple[int, ...], start: int) -> Iterator[tuple[Box, Any]]:
    """Each box of the flat `run`, which begins at `start`, with its elements in the box's shape."""
    for box in boxes(shape, start, start + run.size):
        sizes = [len(indices) for indices in box]
        yield box, run[: math.prod(sizes)].reshape(sizes)
        run = run[math.prod(sizes) :]
