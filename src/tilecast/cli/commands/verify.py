"""`tilecast verify`"""

import os
import sys
from typing import TYPE_CHECKING, Any

from tilecast._support.atomic import refuse_overwriting
from tilecast._support.progress import progress
from tilecast.cli import checkpoints
from tilecast.cli.declaring import (
    Argument,
    Bundle,
    allow_only,
    define,
    option,
    refuse_given,
    switch,
)
from tilecast.cli.options.blocks import BLOCK_SIZE, SCALE_PLACEMENT, scale_file_option
from tilecast.cli.options.checkpoint import INCLUDE, SCHEDULER
from tilecast.cli.options.files import READING, file_options, overlay
from tilecast.cli.options.numeric import AXIS, JSON
from tilecast.cli.output import print_json
from tilecast.cli.reference import REFERENCE, Reference, verify_by_reference
from tilecast.errors import ArgumentError
from tilecast.golden.judging.comparing import Settings
from tilecast.golden.judging.plot import picture_kind
from tilecast.golden.judging.rules import STANDARDS, Bounds
from tilecast.golden.judging.verify import get_ends, verify_operands
from tilecast.golden.operand import Operand, Scales, get_any_format
from tilecast.io.options import ReadOptions, WriteOptions

if TYPE_CHECKING:
    from tilecast.golden.judging.pairing import Selection
    from tilecast.golden.judging.tree import Tree

EXAMPLES = """
tilecast verify output.bin golden.bin --format hif8
tilecast verify output.bin golden.bin --format fp16 --shape 4x128 --valid 4x65 --plot where.png
tilecast verify output.bin golden.npy --standard ascend-float
tilecast verify output.bin golden.bin --format s8 --shape 32x64 --out-layout nz --max-ulp 1
tilecast verify output.bin golden.bin --format mxfp4 --shape 16x128
tilecast verify output.bin golden.bin --format fp16 --golden-format fp64 --rtol 1e-3
tilecast verify output.bin golden.bin --format fp32 --enclosure
tilecast verify output.bin --reference golden.py:softmax --input x.npy
tilecast verify cases/
tilecast verify model-ascend/ model-mxfp4/ --include "*.mlp.*"
"""
_STEPS = 1 << 20  # of the progress bar

_FORMAT = option(
    "--format",
    "TYPE",
    "The type or block format, unless one of the files or its name says it. In a tree, 'folder' "
    "takes it from each folder's name.",
)
_SHOW = option("--show", "N", "How many of the first mismatches to list.", type=int, default=5)
_PLOT = option("--plot", "FILE", "Draw where the mismatches lie, as .png, .svg or .pdf.")
_BOUNDS = [
    option("--max-ulp", "N", "Allow so many steps in value order.", type=int),
    option("--rtol", "R", "Allow |error| <= atol + rtol * |golden|.", type=float),
    option("--atol", "A", "See --rtol.", type=float),
    switch("--equal-nan", "Let any NaN match any other NaN."),
    switch("--allow-zeros", "An output of only zeros may be right, if it meets the bounds."),
]
_EXCLUDE = option(
    "--exclude",
    "PATTERN",
    "Leave out these files of a tree, or these tensors and files of two checkpoints. May be "
    "repeated.",
    multiple=True,
)
_FOR_CHECKPOINTS = Bundle("selection", [INCLUDE, SCHEDULER])
_OF_OUTPUT = file_options("of_output", ReadOptions, "out", of="the output", without=["valid"])


@define(
    Argument("output", "OUTPUT", "What the device wrote, or a tree of case folders."),
    Argument(
        "golden",
        "[GOLDEN]",
        "What it should have written. A tree that holds its own goldens needs none.",
        required=False,
    ),
    options={
        "Options": [
            _FORMAT,
            option("--golden-format", "TYPE", "The golden's type, if it is wider."),
            _SHOW,
            _PLOT,
            JSON,
        ],
        "What counts as a match": [
            *_BOUNDS,
            switch(
                "--enclosure", "Allow all from golden.lower.bin to golden.upper.bin, by element."
            ),
            option("--lower", "FILE", "An enclosure's lower ends, by another name."),
            option("--upper", "FILE", "An enclosure's upper ends, by another name."),
            option(
                "--mismatch-share",
                "SHARE",
                "Let so many elements miss the bounds, such as 0.001 or 0.1%.",
            ),
            option("--standard", "NAME", f"{', '.join(STANDARDS)}."),
            option("--eps", "E", "The bound of pto-resultcmp; 0.001 by default.", type=float),
        ],
        "A whole kernel, against its function": [REFERENCE],
        "Block formats": [
            AXIS,
            BLOCK_SIZE,
            scale_file_option("out-", "The output's"),
            scale_file_option("golden-", "The golden's"),
            SCALE_PLACEMENT,
            switch("--elements-only", "With the elements' own format: leave their scales out."),
        ],
        "A tree of cases": [
            option("--golden-name", "FILE", "The name of the one golden in each case."),
            option("--out-name", "FILE", "The name of that golden's output."),
            _EXCLUDE,
        ],
        "Two checkpoints": [_FOR_CHECKPOINTS],
        "Both files": [READING],
        "One of the two files": [
            _OF_OUTPUT,
            file_options("of_golden", ReadOptions, "golden", of="the golden", without=["valid"]),
        ],
    },
    examples=EXAMPLES,
)
def command(
    output: str,
    golden: str | None,
    format: str | None,
    golden_format: str | None,
    show: int,
    plot: str | None,
    json: bool,
    max_ulp: int | None,
    rtol: float | None,
    atol: float | None,
    equal_nan: bool,
    allow_zeros: bool,
    enclosure: bool,
    lower: str | None,
    upper: str | None,
    mismatch_share: str | None,
    standard: str | None,
    eps: float | None,
    reference: Reference,
    axis: int | None,
    block_size: int | None,
    out_scale_file: str | None,
    golden_scale_file: str | None,
    scale_file: WriteOptions,
    elements_only: bool,
    golden_name: str | None,
    out_name: str | None,
    exclude: tuple[str, ...],
    selection: dict[str, Any],
    reading: ReadOptions,
    of_output: ReadOptions,
    of_golden: ReadOptions,
) -> int:
    """Compare a device's output with its golden, bit for bit unless a bound is given.

    Exits with 0 if they match and with 1 if not. A file that is missing, empty, of the wrong size,
    or the same as the other exits with 2. No bound lets a NaN or an infinity pass for a number.

    Given a folder, it prints a line for each golden in or under it. A golden without an output is a
    failure, and so is an output without a golden.

    Two checkpoints, in any layouts, are compared by the values of their tensors.

    With --reference, it runs your own function on the inputs, and derives from its steps what each
    element may be. It exits with 0 for "pass", and with 1 for "fail" and for "unsure".
    """
    if reference.reference is not None:
        if golden is not None:
            raise ArgumentError(
                f"--reference takes the place of GOLDEN; put --input or --output before {golden}"
            )
        reason = "does not go with --reference"
        allow_only([REFERENCE, _FORMAT, _PLOT, JSON, READING, _OF_OUTPUT], reason)
        placement = overlay(reading, of_output)
        return verify_by_reference(output, reference, format, placement, plot, json)
    refuse_given([REFERENCE], "goes with --reference")
    if golden is None:
        if not os.path.isdir(output):
            raise ArgumentError(
                "GOLDEN is missing; only a folder of cases, or --reference, goes without one"
            )
        golden = output
    are_folders = os.path.isdir(output) and os.path.isdir(golden)
    is_tree = are_folders and not any(selection.values()) and (golden_name or _holds_cases(golden))
    selection["exclude"] = exclude
    if not is_tree and checkpoints.are_checkpoints([output, golden], selection):
        allowed = [_FORMAT, _SHOW, JSON, *_BOUNDS, _EXCLUDE]
        allow_only([*allowed, _FOR_CHECKPOINTS], checkpoints.NOT_FOR_CHECKPOINTS)
        options = selection | {"format": format, "max_ulp": max_ulp, "rtol": rtol, "atol": atol}
        options["allow_zeros"] = allow_zeros
        return checkpoints.compare_checkpoints("verify", [output, golden], options, json, show)
    refuse_given([_FOR_CHECKPOINTS], checkpoints.ONLY_FOR_CHECKPOINTS)

    by_folder = are_folders and format == "folder"
    fmt = None if by_folder else get_any_format(format)
    scales = Scales(axis, block_size, out_scale_file, scale_file)
    got = Operand(output, fmt, overlay(reading, of_output), scales)
    wanted = Operand(
        golden, fmt, overlay(reading, of_golden), scales._replace(file=golden_scale_file)
    )
    bounds = Bounds(max_ulp, rtol, atol, equal_nan, standard, mismatch_share, eps, allow_zeros)
    settings = Settings(bounds, golden_format, show=show, elements_only=elements_only)
    if are_folders:
        from tilecast.golden.judging.pairing import Selection
        from tilecast.golden.judging.tree import Tree

        if plot or lower or upper:
            raise ArgumentError("--plot, --lower and --upper go with one case, not with a tree")
        tree = Tree(got, wanted, settings, enclosure, by_folder)
        return _verify_tree(tree, Selection(golden_name, out_name, exclude), json)
    if golden_name or out_name or exclude:
        raise ArgumentError("--golden-name, --out-name and --exclude go with a tree of folders")
    if (lower is None) != (upper is None):
        raise ArgumentError("an enclosure has two ends; give --lower and --upper")
    ends = get_ends(enclosure if lower is None else (lower, upper), golden)
    return _verify_files(got, wanted, settings._replace(ends=ends), plot, json)


def _holds_cases(folder: str) -> bool:
    """A folder that has a golden is a tree of cases, even if it also looks like a model."""
    from tilecast.golden.judging.pairing import Selection, all_files

    return any(Selection().has_golden(os.path.basename(path)) for path in all_files(folder))


def _verify_files(
    got: Operand, wanted: Operand, settings: Settings, plot: str | None, json: bool
) -> int:
    if plot is not None:
        picture_kind(plot)
        inputs = [got.source, wanted.source, got.scales.file, wanted.scales.file]
        refuse_overwriting(plot, [*inputs, *settings.ends])
    with progress(got.name, _STEPS) as advance:
        settings = settings._replace(advance=lambda share: advance(round(share * _STEPS)))
        comparison = verify_operands(got, wanted, settings)
    if json:
        print_json(comparison.to_dict())
    else:
        print(comparison)
        if not comparison and not comparison.parts and sys.stderr.isatty():
            print("\n`tilecast explain` finds the cause, given the input.", file=sys.stderr)
    if plot is not None:
        comparison.plot(plot)
    return 0 if comparison else 1


def _verify_tree(tree: "Tree", selection: "Selection", json: bool) -> int:
    if json:
        result = tree.verify(selection)
        print_json(result.to_dict())
    else:
        result = tree.verify(selection, lambda case: print(case, flush=True))
        print(f"\n{result._verdict()}")
    counts = result.counts
    return 1 if counts["fail"] or counts["missing"] else 2 if counts["error"] else 0
