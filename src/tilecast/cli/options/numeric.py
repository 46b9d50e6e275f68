"""The numeric options that several commands share."""

import click

from tilecast.cli.declaring import option, switch
from tilecast.ops import convert, options


def declare(
    record: options.Option, note: str = "", default: str | bool | None = None
) -> click.Option:
    """The command-line option for a keyword of an operation."""
    flag, help = record.name.replace("_", "-"), f"{record.help} {note}".strip()
    if record.metavar is None:
        return switch(
            f"--{flag}/--no-{flag}", help, default=None if default is None else bool(default)
        )
    return option(f"--{flag}", record.metavar, help, default=default)


FROM = option(
    "--from", "TYPE", "The input's type, unless the file or its name says it.", name="source"
)
AXIS = option(
    "--axis",
    "N",
    "The axis of the blocks or channels. Default: the last, or 0 for a checkpoint's --scaling.",
    type=int,
)
JSON = switch("--json", "Print the result as JSON.")

# Each of these is None unless it is given.
ROUNDING = declare(options.ROUNDING)
SATURATE = declare(options.SATURATE)
PROFILE = declare(convert.PROFILE)
DEVICE = declare(options.DEVICE)
