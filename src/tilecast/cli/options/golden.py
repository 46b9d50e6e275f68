"""What `generate` and `explain` share: the options that say what a kernel is meant to compute."""

from typing import Annotated, Any

import typer

from tilecast._support.arguments import alternatives, parse_integer
from tilecast.cli.options.groups import Group
from tilecast.cli.options.numeric import declare
from tilecast.errors import ArgumentError
from tilecast.golden.operations.casebooks import CASEBOOKS
from tilecast.ops.matmul.api import MATMUL

_OPTIONS_OF = {name: x.options for name, x in CASEBOOKS.items()} | {MATMUL.name: MATMUL.options}


class _OfEveryOperation(Group):
    def options(self, kind: Any) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for option in (option for each in _OPTIONS_OF.values() for option in each):
            owners = [x for x, each in _OPTIONS_OF.items() if option.name in (y.name for y in each)]
            note = f"For {alternatives(owners)}." if len(owners) < 4 else ""
            type_ = str if option.metavar else bool
            options.setdefault(option.name, Annotated[type_ | None, declare(option, note)])
        return options

    def collect(self, kind: Any, given: dict[str, Any]) -> dict[str, Any]:
        return given


NumericOptions = Annotated[dict[str, Any], _OfEveryOperation()]
ToOption = Annotated[
    str | None,
    typer.Option("--to", metavar="TYPE", help="The result's type; arithmetic needs none."),
]
OperationOption = Annotated[
    str | None,
    typer.Option(
        "--op",
        metavar="NAME",
        help=f"{alternatives(_OPTIONS_OF)}. By default the first that has the given options.",
    ),
]
QuirkOption = Annotated[
    list[str] | None,
    typer.Option(
        "--quirk",
        metavar="NAME",
        help="A departure from the reference, as explain names it, such as via-fp16 or "
        "flush-results. May be repeated.",
    ),
]
PadOption = Annotated[
    str,
    typer.Option(
        "--pad",
        metavar="CODE",
        help="What the result holds outside the valid region, such as 0x7f.",
    ),
]


def read_pad(text: str) -> int:
    code = parse_integer(text)
    if code is None:
        raise ArgumentError(f"--pad takes a code, such as 0 or 0x7f, not {text[:40]!r}")
    return code
