"""The options of `--op matmul` that are not the operation's own."""

from typing import Any

from tilecast.cli.declaring import Bundle, option, switch
from tilecast.cli.options.files import file_option
from tilecast.io.options import WriteOptions

_PLACEMENT = ("layout", "fractal")

RIGHT_OPERAND = Bundle(
    "right",
    [
        *(file_option(name, "b", "a product's operand B") for name in _PLACEMENT),
        *(file_option(name, "b-scale", "the block scales of B") for name in _PLACEMENT),
    ],
)
PROBE = switch("--probe", "Inputs from whose product explain finds how a matrix unit accumulates.")
START = option(
    "--start", "WHAT", "Let a product's sums start from input_c.bin, in FP32: a matrix, or a bias."
)
KEPT_BITS = option(
    "--kept-bits",
    "N",
    "The fraction bits that a matrix unit keeps at least. By default 13 for generated inputs, and "
    "23 for the enclosure of your own.",
    type=int,
)


def scale_settings(scale_file: WriteOptions) -> dict[str, Any]:
    return {f"scale_{name}": getattr(scale_file, name) for name in _PLACEMENT}
