"""What `generate` and `explain` share: the options that say what a kernel is meant to compute."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from tilecast.cli.options import affine
from tilecast.errors import ArgumentError
from tilecast.formats.catalog import FP32, S8, U8
from tilecast.formats.names import find_format
from tilecast.golden.job import Settings

ToOption = Annotated[
    str | None, typer.Option("--to", metavar="TYPE", help="The result's type; divide needs none.")
]
OperationOption = Annotated[
    str | None,
    typer.Option(
        "--op",
        metavar="NAME",
        help="convert, quantize or divide. By default the one whose options are given.",
    ),
]
SaturateOption = Annotated[
    bool | None,
    typer.Option(
        "--saturate/--no-saturate",
        help="Clamp on overflow. By default quantize does, and convert does not.",
        show_default=False,
    ),
]
ProfileOption = Annotated[
    str | None,
    typer.Option("--profile", metavar="NAME", help="Of convert: pto (the default), ocp or ascend."),
]
FlushOption = Annotated[
    bool | None,
    typer.Option(
        "--flush-subnormals/--no-flush-subnormals",
        help="Of divide: subnormal operands and results become zero.",
        show_default=False,
    ),
]
AlgoOption = Annotated[
    str | None,
    typer.Option("--algo", metavar="NAME", help="Divide as Ascend's Div does with this DivAlgo."),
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
    try:
        return int(text, 16 if text.lower().startswith("0x") else 10)
    except ValueError:
        raise ArgumentError(f"--pad takes a code, such as 0 or 0x7f, not {text[:40]!r}") from None


def read_settings(
    operation: str | None,
    rounding: str | None,
    saturate: bool | None,
    profile: str | None,
    flush_subnormals: bool | None,
    algo: str | None,
    given: affine.Parameters,
    to: str | None,
) -> Settings:
    if algo is not None and algo.strip().lower() == "none":  # undoes an earlier --algo
        algo = None
    settings = Settings(operation, rounding, saturate, profile, **_read_parameters(given, to))
    return replace(settings, flush_subnormals=flush_subnormals, algo=algo)


def _read_parameters(given: affine.Parameters, to: str | None) -> dict[str, Any]:
    """The multiplier and the zero point, as `Settings` takes them."""
    parameters: dict[str, Any] = {"zero_point": given.zero_point}
    if given.multiplier is not None:
        parameters["multiplier"] = affine.read_multiplier(given.multiplier)
    whole = U8 if find_format(to or "") == U8 else S8
    for name, fallback in (("multiplier", FP32), ("zero_point", whole)):
        if getattr(given, f"{name}_file") is not None:
            parameters[name] = affine.read_channels(given, name, fallback)
    if given.axis is not None and not parameter_files(given).keys() - {"--axis"}:
        raise ArgumentError("--axis needs a block format, --multiplier-file or --zero-point-file")
    return parameters


def parameter_files(given: affine.Parameters) -> dict[str, str]:
    options = {
        "--multiplier-file": given.multiplier_file,
        "--zero-point-file": given.zero_point_file,
        "--axis": given.axis,
    }
    return {option: str(value) for option, value in options.items() if value is not None}
