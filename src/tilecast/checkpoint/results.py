"""A report, and its forms as JSON and CSV."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tilecast._support.atomic import PathLike, refuse_overwriting, write_atomically
from tilecast._support.escaping import printable
from tilecast.checkpoint.plot import save_plot
from tilecast.checkpoint.recipe import describe_scaling
from tilecast.checkpoint.statistics import Statistics
from tilecast.checkpoint.statistics import for_json as for_json
from tilecast.placement.shapes import spell_shape

_FIGURES = (
    "weights",
    "bits_per_weight",
    "snr_db",
    "max_error",
    "clipped_share",
    "flushed_share",
    "non_finite",
)


@dataclass(frozen=True)
class Result:
    """What one format does."""

    format: str
    label: str  # the format, with the options that are not its defaults
    scaling: str  # none, tensor, channel, group, tile or block
    options: Mapping[str, Any]  # all, with the defaults filled in
    tensors: Mapping[str, Statistics]

    @cached_property
    def overall(self) -> Statistics:
        return sum(self.tensors.values(), Statistics())

    def describe_scaling(self) -> str:
        """Such as "per channel" or "block of 32"."""
        return describe_scaling(self.scaling, self.options)


@dataclass(frozen=True)
class Report:
    checkpoint: str
    shapes: Mapping[str, tuple[int, ...]]  # of the tensors that were measured
    results: tuple[Result, ...]  # in the order in which the formats were asked for
    skipped: tuple[str, ...]
    _inputs: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Fit for strict JSON: an infinite figure is the text "inf" or "-inf"."""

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
        with write_atomically(path) as stream:
            refuse_overwriting(path, self._inputs)
            # Without a byte order mark, spreadsheets garble what is not ASCII.
            stream.write(
                text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
            )

    def save_plot(self, path: PathLike, *, title: str | None = None) -> None:
        """A PNG, SVG or PDF picture of every tensor's signal-to-noise ratio. Needs matplotlib."""
        refuse_overwriting(path, self._inputs)
        save_plot(self, path, self.checkpoint if title is None else title)


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from reading a name as a formula, a number or a date."""
    # Where the decimal mark is a comma, a spreadsheet starts a new cell at each semicolon.
    name = re.sub(r';(?=[ "]*[-=+@])', ";'", printable(name))
    return name if name[:1].isalpha() or name[:1] == "_" else f"'{name}"
