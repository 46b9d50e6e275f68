"""`tilecast explain` on a dump and its golden alone."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tilecast.cli.options.files import overlay
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError
from tilecast.io.options import ReadOptions

Command = Callable[..., None]

_ADDED = {
    "golden": Annotated[
        str | None,
        typer.Option(
            "--golden", metavar="FILE", help="Trace the output's values to their places in this."
        ),
    ],
    "format": Annotated[
        str | None,
        typer.Option("--format", metavar="TYPE", help="The type of an output and its golden."),
    ],
}
_OF_FILES = ("json", "reading_", "dump_")
_TYPES = ("format", "source", "to")


def or_misplaced(command: Command) -> Command:
    """Lets `explain` take a golden in place of the inputs and the operation."""
    own = inspect.signature(command).parameters
    added = [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=x)
        for key, x in _ADDED.items()
    ]

    @functools.wraps(command)
    def run(golden: str | None, format: str | None, **given: Any) -> None:
        files = given["files"]
        options = {k: x for k, x in given.items() if k != "files" and x not in (own[k].default, [])}
        if golden is None and len(files) == 2 and format:
            # The golden comes last, as for verify, unless its name says otherwise.
            output, golden = sorted(files, key=lambda x: "golden" in os.path.basename(x).lower())
            files = [output]
        if golden is not None:
            _locate(files, golden, options | ({"format": format} if format else {}))
        elif format is not None:
            raise ArgumentError("--format goes with --golden; an operation takes --from and --to")
        else:
            command(**given)

    run.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | _ADDED
    return run


def _locate(files: list[str], golden: str, options: dict[str, Any]) -> None:
    from tilecast.golden.locating import locate_sides
    from tilecast.golden.verifying.distinct import sides

    types = {options.pop(key) for key in _TYPES if key in options}
    if len(files) != 1 or len(types) > 1 or not all(x.startswith(_OF_FILES) for x in options):
        raise ArgumentError(
            "with a golden, explain takes one output, one --format and file options, and no "
            "input and no option of an operation"
        )
    reading, of_output = (
        ReadOptions.parse(**{k.removeprefix(x): v for k, v in options.items() if k.startswith(x)})
        for x in ("reading_", "dump_")
    )
    pair = sides(files[0], golden, overlay(reading, of_output), reading)
    result = locate_sides(*pair, min(types, default=None))
    if options.get("json"):
        print_json(result.to_dict())
    else:
        print(result)
    raise typer.Exit(0 if result else 1)
