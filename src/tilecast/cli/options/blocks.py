"""The options of block formats and of stochastic rounding."""

from typing import Annotated, Any

import typer

from tilecast.cli.options.files import FileOptions
from tilecast.io.options import WriteOptions

SeedOption = Annotated[
    int | None, typer.Option("--seed", metavar="N", help="For --rounding stochastic.")
]
BlockSizeOption = Annotated[
    int | None,
    typer.Option("--block-size", metavar="N", help="By default 32 for MX and 16 for nvfp4."),
]
ScaleRuleOption = Annotated[
    str | None,
    typer.Option(
        "--scale-rule",
        metavar="RULE",
        help="MX: floor (the default), ceil, even, rceil or ascend. nvfp4: nearest or ceil. "
        "hif4: reference or pto.",
    ),
]
TensorScaleOption = Annotated[
    str | None,
    typer.Option(
        "--tensor-scale",
        metavar="X",
        help="Of nvfp4; by default the largest magnitude over 2688.",
    ),
]
ScaleFileOptions = Annotated[
    WriteOptions, FileOptions("scale", of="the file of block scales", only=("layout", "fractal"))
]


def scale_file_option(prefix: str = "", whose: str = "The") -> Any:
    help = f"{whose} file of block scales, if it is not NAME.scales.bin beside NAME.bin."
    return typer.Option(f"--{prefix}scale-file", metavar="FILE", help=help)
