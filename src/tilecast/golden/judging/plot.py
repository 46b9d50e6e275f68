"""A picture of where the differences lie."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.atomic import PathLike, reporting_os_errors, write_atomically
from tilecast._support.optional import require
from tilecast.errors import ArgumentError
from tilecast.golden.judging.judge import KIND_LABELS, KINDS
from tilecast.program.elements import Mask

if TYPE_CHECKING:
    from tilecast.golden.judging.result import Comparison

_MOST_CELLS = (128, 256)
_KINDS_OF_PICTURE = ("png", "svg", "pdf")
_EQUAL, _ALLOWED = "#f2f2f2", "#bcd9ea"
# In the order of KINDS, from Okabe and Ito's palette for colour-blind readers.
_COLOURS = ("#cc79a7", "#009e73", "#e69f00", "#d55e00", "#0072b2", "#000000", "#7f7f7f")


@dataclass
class Grid:
    """Where the differences lie, in at most a picture's worth of cells."""

    size: int
    rows: int
    columns: int
    cell: tuple[int, int]
    failures: NDArray[np.int64]
    marks: NDArray[np.uint8]  # 0 if equal, 1 if allowed, or else 2 + the gravest kind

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

    def add(self, at: NDArray[np.intp], kinds: NDArray[Any], failed: Mask) -> None:
        row, column = np.divmod(at, self.columns)
        cells = row // self.cell[0] * self.marks.shape[1] + column // self.cell[1]
        self.failures.reshape(-1)[:] += np.bincount(
            cells.compress(failed), minlength=self.marks.size
        )
        np.maximum.at(
            self.marks.reshape(-1), cells, np.where(failed, kinds + 2, 1).astype(np.uint8)
        )


def picture_kind(path: PathLike) -> str:
    """The kind that the name asks for. Call it before long work: it also checks for matplotlib."""
    with reporting_os_errors("write", path):
        kind = os.path.splitext(path)[1].lower().removeprefix(".")
    if kind not in _KINDS_OF_PICTURE:
        raise ArgumentError(
            f"a plot's name must end in .png, .svg or .pdf, not {os.fspath(path)!r}"
        )
    require("matplotlib", "a plot")
    return kind


def draw(comparisons: Mapping[str, Comparison], path: PathLike) -> None:
    """Draws one row of panels for each comparison."""
    kind = picture_kind(path)
    with np.errstate(all="ignore"):
        figure = require("matplotlib.figure", "a plot").Figure(
            figsize=(12, 4.6 * len(comparisons)), layout="constrained"
        )
        rows = figure.subfigures(len(comparisons), 1, squeeze=False)[:, 0]
        for row, (name, comparison) in zip(rows, comparisons.items(), strict=True):
            title = f"{name}: {comparison._headline()}" if name else comparison._headline()
            row.suptitle(title, fontweight="bold", parse_math=False)
            where, how_far = row.subplots(1, 2, width_ratios=(3, 1))
            _draw_map(where, comparison)
            _draw_histogram(how_far, comparison)
        with write_atomically(path) as stream:
            figure.savefig(stream, format=kind, dpi=110)


def _draw_map(axes: Any, comparison: Comparison) -> None:
    from matplotlib.colors import to_rgba_array
    from matplotlib.patches import Patch

    grid = comparison._details.grid or Grid.for_shape(comparison.shape)
    colours = (_EQUAL, _ALLOWED, *_COLOURS)
    image = to_rgba_array(colours)[grid.marks]
    held = _elements_in_cells(grid)
    if grid.cell != (1, 1):  # even one mismatch in a cell stays easy to see
        strength = 0.45 + 0.55 * grid.failures / np.maximum(held, 1)
        image[..., 3] = np.where(grid.failures, strength, 1)
    image[held == 0, 3] = 0
    height, width = np.multiply(grid.marks.shape, grid.cell)
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    axes.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
    axes.set(xlim=(-0.5, grid.columns - 0.5), ylim=(grid.rows - 0.5, -0.5))
    for axis, size in ((axes.xaxis, grid.columns), (axes.yaxis, grid.rows)):
        step = 1 << max((size - 1).bit_length() - 3, 0)  # tiles come in powers of two
        axis.set_ticks(range(0, size, step))
        axis.set_major_formatter("{x:.0f}")

    if grid.columns != comparison.shape[-1]:
        axes.set(xlabel=f"index mod {grid.columns}", ylabel=f"index // {grid.columns}")
    else:
        stacked = " (leading axes stacked)" if len(comparison.shape) > 2 else ""
        axes.set(xlabel="column", ylabel=f"row{stacked}")
    cells = "; a cell is {}x{} elements, darker with more mismatches".format(*grid.cell)
    axes.set_title("Where" if grid.cell == (1, 1) else f"Where{cells}", loc="left", fontsize=10)

    allowed = comparison.different - comparison.mismatches
    failed = comparison._details.failed_kinds.values()
    counts = [comparison.size - comparison.different, allowed, *failed]
    labels = ("equal", "different but allowed", *(KIND_LABELS[kind] for kind in KINDS))
    patches = [
        Patch(facecolor=colour, edgecolor="#999999", label=f"{label}: {count:,}")
        for colour, label, count in zip(colours, labels, counts, strict=True)
        if count
    ]
    axes.figure.legend(handles=patches, loc="outside lower center", ncols=4, frameon=False)


def _elements_in_cells(grid: Grid) -> Any:
    def lengths(size: int, axis: int) -> Any:
        starts = np.arange(grid.marks.shape[axis]) * grid.cell[axis]
        return np.clip(size - starts, 0, grid.cell[axis])

    whole_rows, rest = divmod(grid.size, grid.columns)
    held = np.outer(lengths(whole_rows, 0), lengths(grid.columns, 1))
    held[-1] += lengths(rest, 1)
    return held


def _draw_histogram(axes: Any, comparison: Comparison) -> None:
    buckets = comparison._merged_buckets()
    axes.set_title("Distance in ulp", loc="left", fontsize=10)
    if not buckets:
        axes.text(0.5, 0.5, "no finite values differ", ha="center", transform=axes.transAxes)
        axes.set_axis_off()
        return
    bars = axes.barh(list(buckets), list(buckets.values()), color="#666666")
    axes.bar_label(bars, [f"{count:,}" for count in buckets.values()], padding=3)
    axes.set(xlim=(0, 1.3 * max(buckets.values())), ylim=(7.6, -0.6), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
