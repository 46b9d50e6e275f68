"""What `generate` and `explain` share: the options that say what a kernel is meant to compute."""

import click

from tilecast._support.arguments import alternatives, parse_integer
from tilecast.cli.declaring import Bundle, option
from tilecast.cli.options.numeric import declare
from tilecast.errors import ArgumentError
from tilecast.golden.operations.casebooks import CASEBOOKS
from tilecast.ops.matmul.api import MATMUL

_OPTIONS_OF = {name: x.options for name, x in CASEBOOKS.items()} | {MATMUL.name: MATMUL.options}


def _of_every_operation() -> list[click.Option]:
    """One option for each keyword of any operation. Its help names them if they are few."""
    options: dict[str, click.Option] = {}
    for keyword in (keyword for each in _OPTIONS_OF.values() for keyword in each):
        if keyword.name not in options:
            owners = [
                x for x, each in _OPTIONS_OF.items() if keyword.name in (y.name for y in each)
            ]
            note = f"For {alternatives(owners)}." if len(owners) < 4 else ""
            options[keyword.name] = declare(keyword, note)
    return list(options.values())


NUMERICS = Bundle("numerics", _of_every_operation())
TO = option("--to", "TYPE", "The result's type; arithmetic needs none.")
OPERATION = option(
    "--op",
    "NAME",
    f"{alternatives(_OPTIONS_OF)}. By default the first that has the given options.",
    name="operation",
)
QUIRKS = option(
    "--quirk",
    "NAME",
    "A departure from the reference, as explain names it, such as via-fp16 or flush-results. "
    "May be repeated.",
    name="quirks",
    multiple=True,
)
PAD = option(
    "--pad", "CODE", "What the result holds outside the valid region, such as 0x7f.", default="0"
)


def read_pad(text: str) -> int:
    code = parse_integer(text)
    if code is None:
        raise ArgumentError(f"--pad takes a code, such as 0 or 0x7f, not {text[:40]!r}")
    return code
