"""Cutting a product into tiles, so that its working memory is bounded and stays in cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tilecast._support.boxes import boxes
from tilecast.ops.matmul.factors import Factor, Shape

SIDE = 512
_LAYER_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Tile:
    """A rectangle of the result, in one or more matrices of the batch."""

    batch: tuple[slice, ...]
    rows: slice
    columns: slice

    @property
    def index(self) -> tuple[slice, ...]:
        return *self.batch, self.rows, self.columns

    def of(self, a: Factor, b: Factor, c: Factor) -> tuple[Factor, Factor, Factor]:
        return *self.operands(a, b), c.rearranged(lambda x: x[self.index])

    def operands(self, a: Factor, b: Factor) -> tuple[Factor, Factor]:
        return (
            a.rearranged(lambda x: x[(*self.batch, self.rows)]),
            b.rearranged(lambda x: x[(*self.batch, slice(None), self.columns)]),
        )


def tiles(shape: Shape, depth: int, side: int = SIDE) -> Iterator[Tile]:
    """Cuts the result into tiles, taking many small matrices at a time.

    `depth` is how much of k is held at once.
    """
    *batch, m, n = shape
    rows, columns, matrices = min(m, side), min(n, side), math.prod(batch)
    count = max(side * side // max(rows * columns, (rows + columns) * depth, 1), 1)
    for first in range(0, matrices, count):
        for box in boxes(tuple(batch), first, min(first + count, matrices)):
            index = tuple(slice(along.start, along.stop) for along in box)
            for row, column in product(range(0, m, side), range(0, n, side)):
                yield Tile(index, slice(row, row + side), slice(column, column + side))


def depth_for(shape: Shape, least: int) -> int:
    """Returns how much of k to take at a time.

    A small result takes more, to spend less time in Python.
    """
    return max(least, _LAYER_ELEMENTS // max(sum(shape[-2:]), 4))


def layers(a: Factor, b: Factor, depth: int) -> Iterator[tuple[Factor, Factor]]:
    """Yields the operands in slices along k, each `depth` long."""

    def layer(ks: slice) -> tuple[Factor, Factor]:
        return a.rearranged(lambda x: x[..., ks]), b.rearranged(lambda x: x[..., ks, :])

    return (layer(slice(k, k + depth)) for k in range(0, a.codes.shape[-1], depth))
