"""A coarse map of the differences, which a plot draws."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast.golden.elements import Mask

_MOST_CELLS = (128, 256)


@dataclass
class Grid:
    """Where the differences lie, in at most a picture's worth of cells."""

    size: int
    rows: int
    columns: int
    cell: tuple[int, int]
    failures: NDArray[np.int64]
    marks: NDArray[np.uint8]  # 0 equal, 1 allowed, then 2 + the gravest kind

    @classmethod
    def for_shape(cls, shape: tuple[int, ...]) -> Grid:
        size = math.prod(shape)
        columns = shape[-1]
        if size in (columns, size // columns) and size > 64:  # one long line is wrapped
            columns = max(64, 1 << (size.bit_length() + 1) // 2)
        rows = -(-size // columns)
        cell = (-(-rows // _MOST_CELLS[0]), -(-columns // _MOST_CELLS[1]))
        cells = (-(-rows // cell[0]), -(-columns // cell[1]))
        return cls(size, rows, columns, cell, np.zeros(cells, np.int64), np.zeros(cells, np.uint8))

    def add(self, at: NDArray[np.intp], marks: NDArray[Any], failed: Mask) -> None:
        row, column = np.divmod(at, self.columns)
        cells = row // self.cell[0] * self.marks.shape[1] + column // self.cell[1]
        self.failures.reshape(-1)[:] += np.bincount(
            cells.compress(failed), minlength=self.marks.size
        )
        np.maximum.at(self.marks.reshape(-1), cells, marks.astype(np.uint8))
