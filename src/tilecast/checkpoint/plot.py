"""A picture of a report: one row a format, one dot a tensor."""

import math
import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from tilecast._support.atomic import PathLike, reporting_os_errors, write_atomically
from tilecast._support.escaping import printable
from tilecast._support.optional import require
from tilecast.errors import ArgumentError, ArgumentTypeError

if TYPE_CHECKING:
    from tilecast.checkpoint.reporting import Report, Result

_KINDS = ("png", "svg", "pdf")
# Readers who are colour-blind can tell these apart too.
_COLOURS = {
    "none": "#7f7f7f",
    "tensor": "#e69f00",
    "channel": "#009e73",
    "token": "#56b4e9",
    "group": "#cc79a7",
    "tile": "#d55e00",
    "block": "#0072b2",
}
# Names come from the file, and must not be read as mathematics or TeX.
_STYLE = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}


def picture_kind(path: PathLike) -> str:
    """Also checks that pictures can be drawn, so that a long run does not fail at its end."""
    with reporting_os_errors("write", path):
        kind = os.path.splitext(path)[1][1:].lower()
    if kind not in _KINDS:
        raise ArgumentError(f"a plot's name must end in .png, .svg or .pdf; got {os.fspath(path)}")
    require("matplotlib", "a plot")
    return kind


def save_plot(report: "Report", path: PathLike, title: str) -> None:
    kind = picture_kind(path)
    if not isinstance(title, str):
        raise ArgumentTypeError(f"a title must be a str, not {title!r}")
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(10, 1.5 + 0.42 * len(report.results)), layout="constrained")
        _draw(figure.add_subplot(), report.results)
        figure.suptitle(_label(title, 90), fontweight="bold")
        with write_atomically(path) as stream:
            figure.savefig(stream, format=kind, dpi=130)


def _draw(axes: Any, results: "tuple[Result, ...]") -> None:
    rows = range(len(results))
    for row, result in zip(rows, results, strict=True):
        ratios = [each.snr_db for each in result.tensors.values() if math.isfinite(each.snr_db)]
        heights = np.linspace(row - 0.3, row + 0.3, len(ratios) + 2)[1:-1]
        colour = _COLOURS[result.scaling]
        axes.scatter(ratios, heights, s=9, color=colour, alpha=0.55, linewidths=0)
        if math.isfinite(result.overall.snr_db):
            axes.vlines(result.overall.snr_db, row - 0.38, row + 0.38, color="black")

    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_yticks(rows, [_label(_name(result), 70) for result in results])
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(rows, [_figures(result) for result in results])
    for side in (axes, figures):
        side.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.set_xlabel(
        "Signal-to-noise ratio in dB. Dots: tensors, in order from the top. Bar: all weights."
    )


def _name(result: "Result") -> str:
    return f"{result.label}, scaling: {result.describe_scaling()}"


def _figures(result: "Result") -> str:
    ratio = result.overall.snr_db
    overall = f"{ratio:.1f} dB" if math.isfinite(ratio) else "exact" if ratio > 0 else "overflows"
    return f"{overall}, {result.overall.bits_per_weight:.2f} bits"


def _label(text: str, longest: int) -> str:
    text = printable(text)
    return text if len(text) <= longest else "..." + text[3 - longest :]
