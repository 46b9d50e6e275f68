"""The numeric options that several commands share."""

from typing import Annotated, Any

import typer

from tilecast.ops.convert import PROFILE
from tilecast.ops.options import DEVICE, ROUNDING, SATURATE, Option


def declare(option: Option, note: str = "") -> Any:
    """An operation's option, for Typer."""
    flag, help = option.name.replace("_", "-"), f"{option.help} {note}".strip()
    if option.metavar is None:
        return typer.Option(f"--{flag}/--no-{flag}", help=help)
    return typer.Option(f"--{flag}", metavar=option.metavar, help=help)


FromOption = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="TYPE", help="The input's type, unless the file or its name says it."
    ),
]
AxisOption = Annotated[
    int | None,
    typer.Option(
        "--axis",
        metavar="N",
        help="Of the blocks or channels. Default: the last, or 0 for a checkpoint's --scaling.",
    ),
]
RoundingOption = Annotated[str | None, declare(ROUNDING)]
SaturateOption = Annotated[bool, declare(SATURATE)]
ProfileOption = Annotated[str, declare(PROFILE)]
# Blocks and scaled types refuse these two, and so need to know whether they were given.
OptionalSaturateOption = Annotated[bool | None, declare(SATURATE)]
OptionalProfileOption = Annotated[str | None, declare(PROFILE)]
DeviceOption = Annotated[str | None, declare(DEVICE)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
