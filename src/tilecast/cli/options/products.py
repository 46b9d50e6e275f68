"""The options of `--op matmul` that are not the operation's own."""

from typing import Annotated, Any

import typer

from tilecast.cli.options.files import FileOptions
from tilecast.cli.options.groups import Group
from tilecast.io.options import WriteOptions

_PLACEMENT = ("layout", "fractal")


class _OfTheRightOperand(Group):
    def options(self, kind: Any) -> dict[str, Any]:
        files = {"b": "a product's operand B", "b-scale": "the block scales of B"}
        return {
            f"{prefix.replace('-', '_')}_{name}": annotation
            for prefix, of in files.items()
            for name, annotation in FileOptions(prefix, of, _PLACEMENT).options(kind).items()
        }

    def collect(self, kind: Any, given: dict[str, Any]) -> dict[str, Any]:
        return given


RightOperandOptions = Annotated[dict[str, Any], _OfTheRightOperand()]
ProbeOption = Annotated[
    bool,
    typer.Option(
        "--probe", help="Inputs from whose product explain finds how a matrix unit accumulates."
    ),
]
StartOption = Annotated[
    str | None,
    typer.Option(
        "--start",
        metavar="WHAT",
        help="Let a product's sums start from input_c.bin, in FP32: a matrix, or a bias.",
    ),
]
KeptBitsOption = Annotated[
    int | None,
    typer.Option(
        "--kept-bits",
        metavar="N",
        help="The fraction bits that a matrix unit keeps at least. By default 13 for generated "
        "inputs, and 23 for the enclosure of your own.",
    ),
]


def scale_settings(scale_file: WriteOptions) -> dict[str, Any]:
    return {f"scale_{name}": getattr(scale_file, name) for name in _PLACEMENT}
