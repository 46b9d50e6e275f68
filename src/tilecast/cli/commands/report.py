"""`tilecast report`"""

import os
from typing import Any

from tilecast._support.atomic import all_or_nothing, refuse_overwriting
from tilecast.checkpoint import Report, Result, Statistics, report
from tilecast.checkpoint.store.shards import open_checkpoint
from tilecast.cli.declaring import Argument, Bundle, define, option, switch
from tilecast.cli.options.blocks import BLOCK_SIZE, SCALE_RULE, SEED
from tilecast.cli.options.checkpoint import (
    EXCLUDE,
    INCLUDE,
    MIN_NDIM,
    SCALING,
    SCHEDULER,
    share_done,
)
from tilecast.cli.options.numeric import AXIS, JSON, PROFILE, ROUNDING, SATURATE
from tilecast.cli.output import print_json, print_table
from tilecast.errors import ArgumentError, FileAccessError
from tilecast.golden.judging.plot import picture_kind
from tilecast.placement.shapes import spell_shape

EXAMPLES = """
tilecast report model.safetensors --formats hif8,mxfp4,hif4
tilecast report model/ --formats hif8,hif8:tensor,e4m3:channel --summary --plot snr.png
tilecast report model/ --formats mxfp4,mxfp4:scale_rule=even --include '*.mlp.*' --csv mlp.csv
tilecast report model/ --formats int4:group,int4:group:zero_point,e4m3:tile --preset torchao
tilecast report model/ --json --scheduler tcp://127.0.0.1:8786
"""

_USUAL_FORMATS = "hif8:tensor,e4m3:tensor,mxfp8,mxfp4,nvfp4,hif4"
_COLUMNS = ("Format", "Scaling", "Bits/weight", "SNR dB", "Largest error", "Clipped", "Flushed")


@define(
    Argument("checkpoint", "MODEL", "A safetensors file, or a model's folder or index."),
    options={
        "What to measure": [
            option(
                "--formats",
                "LIST",
                "Types and block formats between commas. Each may have options of its own, as in "
                f"hif8:channel or mxfp4:scale_rule=ceil. By default {_USUAL_FORMATS}.",
                multiple=True,
            ),
            INCLUDE,
            EXCLUDE,
            MIN_NDIM,
            SCHEDULER,
        ],
        "How to quantize": [
            Bundle(
                "recipe",
                [*SCALING, AXIS, BLOCK_SIZE, SCALE_RULE, ROUNDING, SEED, SATURATE, PROFILE],
            )
        ],
        "What to print and write": [
            switch("--summary", "Print only the overall figures."),
            option("--csv", "FILE", "Also write every row as CSV."),
            option("--plot", "FILE", "Also draw a .png, .svg or .pdf picture."),
            option("--title", "TEXT", "The title of the plot."),
            JSON,
        ],
    },
    examples=EXAMPLES,
)
def command(
    checkpoint: str,
    formats: tuple[str, ...],
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    min_ndim: int | None,
    scheduler: str | None,
    recipe: dict[str, Any],
    summary: bool,
    csv: str | None,
    plot: str | None,
    title: str | None,
    json: bool,
) -> None:
    """Measure what formats do to a model's weights, per tensor and overall.

    Clipped is the share of weights that overflowed, and flushed the share that became zero. Bits
    per weight include the scales. Every format saturates, unless --no-saturate is given.
    """
    if title is not None and plot is None:
        raise ArgumentError("--title goes with --plot")
    _check_outputs(checkpoint, csv, plot)
    usual = _USUAL_FORMATS if recipe["scaling"] is None else _USUAL_FORMATS.replace(":tensor", "")
    with share_done(checkpoint) as show:
        measured = report(
            checkpoint,
            ",".join(formats or [usual]),
            include=include,
            exclude=exclude,
            min_ndim=2 if min_ndim is None else min_ndim,
            scheduler=scheduler,
            progress=show,
            **recipe,
        )
    with all_or_nothing():
        if csv is not None:
            measured.save_csv(csv)
        if plot is not None:
            measured.save_plot(plot, title=title)
    if json:
        facts = measured.to_dict()
        if summary:
            for result in facts["formats"]:
                del result["tensors"]
        print_json(facts)
    else:
        _print_tables(measured, summary)


def _check_outputs(checkpoint: str, csv: str | None, plot: str | None) -> None:
    """Refuses a bad output before the work, which may take hours."""
    if plot is not None:
        picture_kind(plot)
    outputs = [path for path in (csv, plot) if path is not None]
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise ArgumentError("--csv and --plot name the same file")
    inputs = open_checkpoint(checkpoint).paths if outputs else []
    for path in outputs:
        refuse_overwriting(path, inputs)
        if os.path.isdir(path or ".") or not os.path.isdir(os.path.dirname(path) or "."):
            raise FileAccessError(f"cannot write {path!r}: name a file in a folder that exists")


def _print_tables(measured: Report, summary: bool) -> None:
    if not summary:
        rows = [
            (name, spell_shape(shape), *_cells(result, result.tensors[name]))
            for name, shape in measured.shapes.items()
            for result in measured.results
        ]
        print_table([("Tensor", "Shape", *_COLUMNS), *rows])
        print()
    overall, count = measured.results[0].overall, len(measured.shapes)
    note = f"; {overall.non_finite:,} NaN or infinite ones left out" if overall.non_finite else ""
    print(
        f"Overall: {overall.weights:,} weights in {count} of {count + len(measured.skipped)} "
        f"tensors{note}"
    )
    print_table([_COLUMNS, *(_cells(result, result.overall) for result in measured.results)])


def _cells(result: Result, figures: Statistics) -> tuple[str, ...]:
    return (
        result.label,
        result.describe_scaling(),
        f"{figures.bits_per_weight:.2f}",
        f"{figures.snr_db:.2f}",
        f"{figures.max_error:.3g}",
        _percent(figures.clipped_share),
        _percent(figures.flushed_share),
    )


def _percent(share: float) -> str:
    """One weight in a million must not read as none."""
    return "0" if share == 0 else "<0.001%" if share < 1e-5 else f"{share:.3%}"
