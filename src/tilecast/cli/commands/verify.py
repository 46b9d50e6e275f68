"""`tilecast verify`"""

import os
import sys
from dataclasses import replace
from typing import Annotated, Any, NoReturn

import typer

from tilecast.cli.checkpoints import or_checkpoints
from tilecast.cli.options.blocks import BlockSizeOption, ScaleFileOptions, scale_file_option
from tilecast.cli.options.files import FileOptions, Reading, overlay
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import AxisOption, JsonOption
from tilecast.cli.output import print_json, progress
from tilecast.cli.plain import for_missing_arguments
from tilecast.errors import ArgumentError
from tilecast.golden.verifying.api import BlockFiles, get_ends, verify_sides
from tilecast.golden.verifying.distinct import Side, sides
from tilecast.golden.verifying.folders import Names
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
tilecast verify output.bin golden.bin --format fp16 --golden-format fp64 --rtol 1e-3
tilecast verify output.bin golden.bin --format fp32 --enclosure
tilecast verify cases/
tilecast verify model-ascend/ model-mxfp4/ --include "*.mlp.*"
"""
_STEPS = 1 << 20  # of the progress bar


@for_missing_arguments
def _goldens_beside(context: typer.Context, output: str) -> str:
    """Only a folder may come without GOLDEN."""
    if os.path.isdir(output):
        context.default_map = {"golden": output}
    return output


@or_checkpoints("verify")
@with_groups
def command(
    output: Annotated[
        str,
        typer.Argument(
            metavar="OUTPUT",
            callback=_goldens_beside,
            help="What the device wrote, or a tree of case folders.",
        ),
    ],
    golden: Annotated[
        str,
        typer.Argument(
            metavar="GOLDEN",
            help="What it should have written. A tree that holds its own goldens needs none.",
        ),
    ],
    *,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="TYPE",
            help="The type or block format, unless one of the files or its name says it. "
            "In a tree, 'folder' takes it from each folder's name.",
        ),
    ] = None,
    golden_format: Annotated[
        str | None,
        typer.Option("--golden-format", metavar="TYPE", help="The golden's type, if it is wider."),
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
    enclosure: Annotated[
        bool,
        typer.Option(
            "--enclosure", help="Allow all from golden.lower.bin to golden.upper.bin, by element."
        ),
    ] = False,
    lower: Annotated[
        str | None,
        typer.Option("--lower", metavar="FILE", help="An enclosure's lower ends, by another name."),
    ] = None,
    upper: Annotated[
        str | None, typer.Option("--upper", metavar="FILE", help="Its upper ends.")
    ] = None,
    mismatch_share: Annotated[
        str | None,
        typer.Option(
            "--mismatch-share",
            metavar="SHARE",
            help="Let so many elements miss the bounds, such as 0.001 or 0.1%.",
        ),
    ] = None,
    standard: Annotated[
        str | None, typer.Option("--standard", metavar="NAME", help=f"{', '.join(STANDARDS)}.")
    ] = None,
    eps: Annotated[
        float | None, typer.Option("--eps", metavar="E", help="Of pto-resultcmp; 0.001 by default.")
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
    out_scale_file: Annotated[str | None, scale_file_option("out-", "The output's")] = None,
    golden_scale_file: Annotated[str | None, scale_file_option("golden-", "The golden's")] = None,
    golden_name: Annotated[
        str | None,
        typer.Option("--golden-name", metavar="FILE", help="In a tree, the one golden of a case."),
    ] = None,
    out_name: Annotated[
        str | None, typer.Option("--out-name", metavar="FILE", help="And the name of its output.")
    ] = None,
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

    Given a folder, it prints a line for each golden in or under it. A missing output is a failure.
    Two checkpoints, in any layouts, are compared by the values of their tensors.
    """
    got, wanted = sides(output, golden, overlay(reading, of_output), overlay(reading, of_golden))
    got = replace(got, scale_file=out_scale_file)
    wanted = replace(wanted, scale_file=golden_scale_file, format=golden_format)
    bounds = Bounds(max_ulp, rtol, atol, equal_nan, standard, mismatch_share, eps)
    block_files, names = BlockFiles(axis, block_size, scale_file), Names(golden_name, out_name)
    if os.path.isdir(output) and os.path.isdir(golden):
        if plot or lower or upper:
            raise ArgumentError("--plot, --lower and --upper go with one case, not with a tree")
        _verify_tree(got, wanted, (format, bounds, show, block_files, enclosure), names, json)
    if names != Names():
        raise ArgumentError("--golden-name and --out-name go with a tree of folders")
    if (lower is None) != (upper is None):
        raise ArgumentError("an enclosure has two ends; give --lower and --upper")
    wanted = replace(wanted, ends=get_ends(enclosure if lower is None else (lower, upper), golden))
    if plot is not None:
        picture_kind(plot)
        refuse_overwriting(plot, [output, golden, *wanted.ends])
    with progress(output, _STEPS) as advance:
        comparison = verify_sides(
            got, wanted, format, bounds, show, block_files, lambda x: advance(round(x * _STEPS))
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


def _verify_tree(
    outputs: Side, goldens: Side, settings: tuple[Any, ...], names: Names, json: bool
) -> NoReturn:
    from tilecast.golden.verifying.tree import Tree, TreeComparison

    cases = []
    for case in Tree(outputs, goldens, *settings).cases(names):
        cases.append(case)
        if not json:
            print(case, flush=True)
    result = TreeComparison(tuple(cases))
    if json:
        print_json(result.to_dict())
    else:
        print(f"\n{result._headline()}")
    counts = result.counts
    raise typer.Exit(1 if counts["fail"] or counts["missing"] else 2 if counts["error"] else 0)
