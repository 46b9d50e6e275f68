"""The options of block formats and of stochastic rounding."""

import click

from tilecast.cli.declaring import option
from tilecast.cli.options.files import file_options
from tilecast.io.options import WriteOptions

SEED = option("--seed", "N", "The seed of --rounding stochastic.", type=int)
BLOCK_SIZE = option("--block-size", "N", "By default 32 for MX and 16 for nvfp4.", type=int)
SCALE_RULE = option(
    "--scale-rule",
    "RULE",
    "MX: floor (the default), ceil, even, rceil, ascend or compressed-tensors. "
    "nvfp4: nearest or ceil. hif4: reference or pto.",
)
TENSOR_SCALE = option(
    "--tensor-scale",
    "X",
    "The scale of a whole nvfp4 tensor. Default: its largest magnitude / 2688.",
)
SCALE_PLACEMENT = file_options(
    "scale_file", WriteOptions, "scale", of="the file of block scales", only=("layout", "fractal")
)


def scale_file_option(
    prefix: str = "", whose: str = "The", name: str | None = None
) -> click.Option:
    help = f"{whose} file of block scales, if it is not NAME.scales.bin beside NAME.bin."
    return option(f"--{prefix}scale-file", "FILE", help, name=name)
