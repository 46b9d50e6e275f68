"""`tilecast verify`"""

import os
import sys
from dataclasses import replace
from typing import Any

from tilecast.cli import checkpoints
from tilecast.cli.declaring import (
    Argument,
    allow_only,
    define,
    given_flags,
    option,
    refuse_given,
    switch,
)
from tilecast.cli.options.blocks import BLOCK_SIZE, SCALE_PLACEMENT, scale_file_option
from tilecast.cli.options.files import READING, file_options, overlay
from tilecast.cli.options.numeric import AXIS, JSON
from tilecast.cli.output import print_json, progress
from tilecast.errors import ArgumentError
from tilecast.golden.verifying.api import BlockFiles, get_ends, verify_sides
from tilecast.golden.verifying.distinct import Side, sides
from tilecast.golden.verifying.folders import Names
from tilecast.golden.verifying.plot import picture_kind
from tilecast.golden.verifying.tolerance import STANDARDS, Bounds
from tilecast.io.options import ReadOptions, WriteOptions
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

_FORMAT = option(
    "--format",
    "TYPE",
    "The type or block format, unless one of the files or its name says it. In a tree, 'folder' "
    "takes it from each folder's name.",
)
_SHOW = option("--show", "N", "How many of the first mismatches to list.", type=int, default=5)
_BOUNDS = [
    option("--max-ulp", "N", "Allow so many steps in value order.", type=int),
    option("--rtol", "R", "Allow |error| <= atol + rtol * |golden|.", type=float),
    option("--atol", "A", "See --rtol.", type=float),
    switch("--equal-nan", "Let any NaN match any other NaN."),
]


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
            option("--plot", "FILE", "Draw where the mismatches lie, as .png, .svg or .pdf."),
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
        "Block formats": [
            AXIS,
            BLOCK_SIZE,
            scale_file_option("out-", "The output's"),
            scale_file_option("golden-", "The golden's"),
            SCALE_PLACEMENT,
        ],
        "A tree of cases": [
            option("--golden-name", "FILE", "The name of the one golden in each case."),
            option("--out-name", "FILE", "The name of that golden's output."),
        ],
        "Two checkpoints": [checkpoints.SELECTION],
        "Both files": [READING],
        "One of the two files": [
            file_options("of_output", ReadOptions, "out", of="the output", without=["valid"]),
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
    enclosure: bool,
    lower: str | None,
    upper: str | None,
    mismatch_share: str | None,
    standard: str | None,
    eps: float | None,
    axis: int | None,
    block_size: int | None,
    out_scale_file: str | None,
    golden_scale_file: str | None,
    scale_file: WriteOptions,
    golden_name: str | None,
    out_name: str | None,
    selection: dict[str, Any],
    reading: ReadOptions,
    of_output: ReadOptions,
    of_golden: ReadOptions,
) -> int:
    """Compare a device's output with its golden, bit for bit unless a bound is given.

    Exits with 0 if they match and with 1 if not. A file that is missing, empty, of the wrong size,
    or the same as the other exits with 2. No bound lets a NaN or an infinity pass for a number.

    Given a folder, it prints a line for each golden in or under it. A missing output is a failure.
    Two checkpoints, in any layouts, are compared by the values of their tensors.
    """
    if golden is None:
        if not os.path.isdir(output):
            raise ArgumentError("GOLDEN is missing; only a folder of cases can be given alone")
        golden = output
    if checkpoints.are_checkpoints([output, golden], selection):
        allow_only(
            [_FORMAT, _SHOW, JSON, *_BOUNDS, checkpoints.SELECTION], checkpoints.NOT_FOR_CHECKPOINTS
        )
        options = selection | {"format": format, "max_ulp": max_ulp, "rtol": rtol, "atol": atol}
        shown = show if "--show" in given_flags() else None
        return checkpoints.compare_checkpoints("verify", [output, golden], options, json, shown)
    refuse_given([checkpoints.SELECTION], checkpoints.ONLY_FOR_CHECKPOINTS)
    got, wanted = sides(output, golden, overlay(reading, of_output), overlay(reading, of_golden))
    got = replace(got, scale_file=out_scale_file)
    wanted = replace(wanted, scale_file=golden_scale_file, format=golden_format)
    bounds = Bounds(max_ulp, rtol, atol, equal_nan, standard, mismatch_share, eps)
    block_files, names = BlockFiles(axis, block_size, scale_file), Names(golden_name, out_name)
    if os.path.isdir(output) and os.path.isdir(golden):
        if plot or lower or upper:
            raise ArgumentError("--plot, --lower and --upper go with one case, not with a tree")
        settings = format, bounds, show, block_files, enclosure
        return _verify_tree(got, wanted, settings, names, json)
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
    return 0 if comparison else 1


def _verify_tree(
    outputs: Side, goldens: Side, settings: tuple[Any, ...], names: Names, json: bool
) -> int:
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
    return 1 if counts["fail"] or counts["missing"] else 2 if counts["error"] else 0
