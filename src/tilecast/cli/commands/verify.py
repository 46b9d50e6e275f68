"""`tilecast verify`"""

import sys
from typing import Annotated

import typer

from tilecast.cli.checkpoints import or_checkpoints
from tilecast.cli.options.blocks import BlockSizeOption, ScaleFileOptions
from tilecast.cli.options.files import FileOptions, Reading, overlay
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import AxisOption, JsonOption
from tilecast.cli.output import print_json, progress
from tilecast.golden.verifying.api import BlockFiles, verify_sides
from tilecast.golden.verifying.distinct import sides
from tilecast.golden.verifying.plot import picture_kind
from tilecast.golden.verifying.tolerance import STANDARDS, Bounds
from tilecast.io.options import ReadOptions
from tilecast.io.writing import refuse_overwriting

EXAMPLES = """
tilecast verify output.bin golden.bin --format hif8
tilecast verify output.bin golden.bin --format fp16 --shape 4x128 --valid 4x65 --plot where.png
tilecast verify output.bin golden.npy --standard ascend-float
tilecast verify output.bin golden.bin --format s8 --shape 32x64 --out-layout nz --max-ulp 1
tilecast verify output.bin golden.bin --format mxfp4 --shape 16x128
tilecast verify model-ascend/ model-mxfp4/ --include "*.mlp.*"
"""
_STEPS = 1 << 20  # of the progress bar


@or_checkpoints("verify")
@with_groups
def command(
    output: Annotated[str, typer.Argument(metavar="OUTPUT", help="What the device wrote.")],
    golden: Annotated[str, typer.Argument(metavar="GOLDEN", help="What it should have written.")],
    *,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="TYPE",
            help="The type or block format, unless one of the files or its name says it.",
        ),
    ] = None,
    max_ulp: Annotated[
        int | None,
        typer.Option("--max-ulp", metavar="N", help="Allow so many steps in value order."),
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option("--rtol", metavar="R", help="Allow |error| <= atol + rtol * |golden|."),
    ] = None,
    atol: Annotated[float | None, typer.Option("--atol", metavar="A", help="See --rtol.")] = None,
    standard: Annotated[
        str | None, typer.Option("--standard", metavar="NAME", help=f"{', '.join(STANDARDS)}.")
    ] = None,
    equal_nan: Annotated[
        bool, typer.Option("--equal-nan", help="Let any NaN match any other NaN.")
    ] = False,
    show: Annotated[
        int, typer.Option("--show", metavar="N", help="How many of the first mismatches to list.")
    ] = 5,
    plot: Annotated[
        str | None,
        typer.Option("--plot", metavar="FILE", help="Draw where they lie, as .png, .svg or .pdf."),
    ] = None,
    axis: AxisOption = None,
    block_size: BlockSizeOption = None,
    json: JsonOption = False,
    reading: Reading,
    of_output: Annotated[
        ReadOptions, FileOptions("out", of="the output alone", without=("valid",))
    ],
    of_golden: Annotated[
        ReadOptions, FileOptions("golden", of="the golden alone", without=("valid",))
    ],
    scale_file: ScaleFileOptions,
) -> None:
    """Compare a device's output with its golden, bit for bit unless a bound is given.

    Exits with 0 if they match and with 1 if not. A file that is missing, empty, of the wrong size,
    or the same as the other exits with 2. No bound lets a NaN or an infinity pass for a number.

    Two checkpoints, in any layouts, are compared by the values of their tensors.
    """
    if plot is not None:
        picture_kind(plot)
        refuse_overwriting(plot, [output, golden])
    with progress(output, _STEPS) as advance:
        comparison = verify_sides(
            *sides(output, golden, overlay(reading, of_output), overlay(reading, of_golden)),
            format,
            Bounds(max_ulp, rtol, atol, equal_nan, standard),
            show,
            BlockFiles(axis, block_size, scale_file),
            lambda share: advance(round(share * _STEPS)),
        )
    if json:
        print_json(comparison.to_dict())
    else:
        print(comparison)
        if not comparison and not comparison.parts and sys.stderr.isatty():
            print("\n`tilecast explain` finds the cause, given the input.", file=sys.stderr)
    if plot is not None:
        comparison.plot(plot)
    raise typer.Exit(0 if comparison else 1)
