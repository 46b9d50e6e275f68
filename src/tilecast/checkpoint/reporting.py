"""Measuring what formats do to a checkpoint's weights, and the report as JSON, CSV or a plot."""

import csv
import io
import math
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilecast._support.atomic import (
    PathLike,
    refuse_overwriting,
    write_atomically,
)
from tilecast._support.escaping import printable
from tilecast._support.floors import cached_property
from tilecast._support.guesses import Advising
from tilecast.checkpoint.layouts.layers import is_mask
from tilecast.checkpoint.layouts.opening import open_model
from tilecast.checkpoint.quantizing import Quantizer, TensorPlan, tasks_of
from tilecast.checkpoint.scheduling import Progress, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns, select
from tilecast.checkpoint.statistics import Reference, Statistics, for_json
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.control import Flags
from tilecast.errors import ArgumentTypeError
from tilecast.formats import FormatLike
from tilecast.golden.judging.plot import picture_kind
from tilecast.golden.wording import natural_key
from tilecast.ops.blocks.blocking import Slab
from tilecast.placement.shapes import spell_shape
from tilecast.plans.recipe import Defaults, make_recipes, usual_for_weights
from tilecast.plans.scaling import describe_scaling

_FIGURES = (
    "weights",
    "bits_per_weight",
    "snr_db",
    "max_error",
    "clipped_share",
    "flushed_share",
    "non_finite",
)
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


@dataclass(frozen=True)
class Result(Advising):
    """What one format does to each tensor."""

    format: str
    label: str  # the format, with the options that are not its defaults
    scaling: str  # none, tensor, channel, token, group, tile or block
    options: Mapping[str, Any]  # every option, with the defaults filled in
    tensors: Mapping[str, Statistics]

    @cached_property
    def overall(self) -> Statistics:
        return sum(self.tensors.values(), Statistics())

    def describe_scaling(self) -> str:
        """Such as "per channel" or "block of 32"."""
        return describe_scaling(self.scaling, self.options)


@dataclass(frozen=True)
class Report(Advising):
    checkpoint: str
    shapes: Mapping[str, tuple[int, ...]]  # of the tensors that were measured
    results: tuple[Result, ...]  # in the order in which the formats were asked for
    skipped: tuple[str, ...]
    _inputs: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The report for strict JSON, in which an infinite figure is the text "inf" or "-inf"."""

        def figures(statistics: Statistics) -> dict[str, Any]:
            return for_json({name: getattr(statistics, name) for name in _FIGURES})

        formats = [
            {
                "format": result.format,
                "label": result.label,
                "scaling": result.scaling,
                "options": dict(result.options),
                "overall": figures(result.overall),
                "tensors": [
                    {"name": name, "shape": list(self.shapes[name]), **figures(statistics)}
                    for name, statistics in result.tensors.items()
                ],
            }
            for result in self.results
        ]
        return {"checkpoint": self.checkpoint, "formats": formats, "skipped": list(self.skipped)}

    def save_csv(self, path: PathLike) -> None:
        """A row for each tensor and format, and then one of the scope "overall" for each format."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["scope", "tensor", "shape", "format", "scaling", "block_size", *_FIGURES])

        def write(place: list[str], result: Result, statistics: Statistics) -> None:
            how = [result.label, result.scaling, result.options.get("block_size", "")]
            writer.writerow([*place, *how, *(getattr(statistics, name) for name in _FIGURES)])

        for name, shape in self.shapes.items():
            for result in self.results:
                write(["tensor", _as_text(name), spell_shape(shape)], result, result.tensors[name])
        for result in self.results:
            write(["overall", "", ""], result, result.overall)
        refuse_overwriting(path, self._inputs)
        with write_atomically(path) as stream:
            # Without a byte order mark, spreadsheets garble what is not ASCII.
            stream.write(
                text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
            )

    def save_plot(self, path: PathLike, *, title: str | None = None) -> None:
        """A PNG, SVG or PDF picture of every tensor's signal-to-noise ratio. Needs matplotlib."""
        refuse_overwriting(path, self._inputs)
        _save_plot(self, path, self.checkpoint if title is None else title)


def report(
    path: PathLike,
    formats: FormatLike | Iterable[FormatLike],
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    min_ndim: int = 2,
    scheduler: Scheduler = None,
    progress: Progress = None,
    **options: Any,
) -> Report:
    """What each format would do to each tensor of a safetensors file or a model's folder.

    Args:
        formats: Element types and block formats, in a list or between commas. A name may carry
            options of its own, as in "hif8:channel" and "mxfp4:scale_rule=ceil".
        include: Patterns such as "*.mlp.*", of which a tensor's name must match one.
        exclude: Patterns of names to leave out.
        min_ndim: Tensors with fewer axes, such as norms and biases, are left out.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of weights done and the number of all.
        options: Those of `convert`, each for the formats that take it. Here `saturate` is on
            unless it is turned off.
    """
    listed = formats.split(",") if isinstance(formats, str) else formats
    listed = list(listed) if isinstance(listed, Iterable) else [listed]
    recipes = make_recipes(listed, options, Defaults(saturate=True, usual=usual_for_weights))
    checkpoint = open_model(path)
    tensors = select(checkpoint.tensors, include, exclude, min_ndim, is_mask)
    jobs = [TensorPlan(tensor, recipes) for tensor in tensors]
    advance = counting(progress, sum(tensor.size for tensor in tensors))

    sums: dict[str, list[Statistics]] = {}
    with running_on(scheduler) as runner:
        measured = runner.map(_measure, tasks_of(jobs, runner))
        for job in jobs:
            totals = [Statistics(bits=encoding.bits) for encoding in job.encodings]
            for _ in job.slabs():
                more = next(measured)
                totals = [total + part for total, part in zip(totals, more, strict=True)]
                advance(more[0].weights)
            sums[job.tensor.name] = totals
    checkpoint.check_unchanged()

    shapes = {
        tensor.name: tensor.shape for tensor in sorted(tensors, key=lambda x: natural_key(x.name))
    }
    results = tuple(
        Result(
            recipe.format.name,
            recipe.label,
            recipe.scaling.value,
            dict(recipe.options),
            {name: sums[name][place] for name in shapes},
        )
        for place, recipe in enumerate(recipes)
    )
    skipped = tuple(tensor.name for tensor in checkpoint.tensors if tensor.name not in shapes)
    return Report(os.fspath(path), shapes, results, skipped, tuple(checkpoint.paths))


def _measure(tensor: Tensor, slab: Slab, quantizers: list[Quantizer]) -> list[Statistics]:
    weights = tensor.read(slab)
    reference = Reference(weights.to_numpy())

    def measure(quantize: Quantizer) -> Statistics:
        parts = quantize(weights, element_flags=True)
        flags = parts["elements"].element_flags
        assert flags is not None
        values = quantize.encoding.decode(parts).to_numpy()
        return reference.compare(values, flags & Flags.OF.value)

    return [measure(quantize) for quantize in quantizers]


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from reading a name as a formula, a number or a date."""
    # Where the decimal mark is a comma, a spreadsheet starts a new cell at each semicolon.
    name = re.sub(r';(?=[ "]*[-=+@])', ";'", printable(name))
    return name if name[:1].isalpha() or name[:1] == "_" else f"'{name}"


def _save_plot(report: Report, path: PathLike, title: str) -> None:
    kind = picture_kind(path)
    if not isinstance(title, str):
        raise ArgumentTypeError(f"a title must be a str, not {title!r}")
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(10, 1.5 + 0.42 * len(report.results)), layout="constrained")
        _draw(figure.add_subplot(), report.results)
        figure.suptitle(_shortened(title, 90), fontweight="bold")
        with write_atomically(path) as stream:
            figure.savefig(stream, format=kind, dpi=130)


def _draw(axes: Any, results: tuple[Result, ...]) -> None:
    """Draws a row for each format, with a dot for each tensor."""
    rows = range(len(results))
    for row, result in zip(rows, results, strict=True):
        ratios = [each.snr_db for each in result.tensors.values() if math.isfinite(each.snr_db)]
        heights = np.linspace(row - 0.3, row + 0.3, len(ratios) + 2)[1:-1]
        colour = _COLOURS[result.scaling]
        axes.scatter(ratios, heights, s=9, color=colour, alpha=0.55, linewidths=0)
        if math.isfinite(result.overall.snr_db):
            axes.vlines(result.overall.snr_db, row - 0.38, row + 0.38, color="black")

    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_yticks(rows, [_shortened(_row_name(result), 70) for result in results])
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(rows, [_row_figures(result) for result in results])
    for side in (axes, figures):
        side.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.set_xlabel(
        "Signal-to-noise ratio in dB. Dots: tensors, in order from the top. Bar: all weights."
    )


def _row_name(result: Result) -> str:
    return f"{result.label}, scaling: {result.describe_scaling()}"


def _row_figures(result: Result) -> str:
    ratio = result.overall.snr_db
    overall = f"{ratio:.1f} dB" if math.isfinite(ratio) else "exact" if ratio > 0 else "overflows"
    return f"{overall}, {result.overall.bits_per_weight:.2f} bits"


def _shortened(text: str, longest: int) -> str:
    text = printable(text)
    return text if len(text) <= longest else "..." + text[3 - longest :]
