"""A picture of where a kernel's elements fail, and how far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast._support.atomic import PathLike, write_atomically
from tilecast._support.optional import require
from tilecast.golden.judging.plot import Grid, picture_kind
from tilecast.placement.shapes import Shape
from tilecast.program.recorded.estimate import Values

# An output's name, headline and shape, and the positions and distances of its failing elements.
Panel = tuple[str, str, Shape, Values, Values]
_DECADES = ("under 2", "2 to 9", "10 to 99", "100 to 999", "1,000 or more", "not finite")


def draw(panels: Sequence[Panel], path: PathLike) -> None:
    kind = picture_kind(path)
    figure = require("matplotlib.figure", "a plot").Figure(
        figsize=(12, 4.6 * len(panels)), layout="constrained"
    )
    rows = figure.subfigures(len(panels), 1, squeeze=False)[:, 0]
    for row, (name, headline, shape, positions, distances) in zip(rows, panels, strict=True):
        row.suptitle(f"{name}: {headline}", fontweight="bold", parse_math=False)
        where, how_far = row.subplots(1, 2, width_ratios=(3, 1))
        _draw_map(where, shape or (1,), positions)
        counts = np.bincount(np.digitize(distances, (2, 10, 100, 1000, np.inf)), minlength=6)
        how_far.bar_label(how_far.barh(_DECADES, counts, color="#666666"), fmt="{:,.0f}", padding=3)
        how_far.set(xlim=(0, 1.3 * max(counts.max(), 1)), ylim=(5.6, -0.6), xticks=[])
        how_far.set_title("Distance in ulp", loc="left", fontsize=10)
        how_far.spines[["top", "right", "bottom"]].set_visible(False)
    with write_atomically(path) as stream:
        figure.savefig(stream, format=kind, dpi=110)


def _draw_map(axes: Any, shape: Shape, positions: Values) -> None:
    grid = Grid.for_shape(shape)
    grid.add(positions, np.zeros(positions.size, int), np.ones(positions.size, bool))
    # Even one failing element in a cell stays easy to see.
    strength = np.where(grid.failures, 0.45 + 0.55 * grid.failures / np.prod(grid.cell), 0.03)
    height, width = np.multiply(grid.marks.shape, grid.cell)
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    axes.imshow(
        strength, "Oranges", vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent
    )
    axes.set(xlim=(-0.5, grid.columns - 0.5), ylim=(grid.rows - 0.5, -0.5))
    if grid.columns == shape[-1]:
        axes.set(xlabel="column", ylabel="row (leading axes stacked)" if len(shape) > 2 else "row")
    else:
        axes.set(xlabel=f"index mod {grid.columns}", ylabel=f"index // {grid.columns}")
    axes.set_title("Elements outside what is allowed", loc="left", fontsize=10)
