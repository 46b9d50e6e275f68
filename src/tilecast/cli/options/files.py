"""The file options that commands share, and streaming a file through an operation."""

import functools
import inspect
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar, get_args

import typer

from tilecast._support.escaping import printable
from tilecast.array import Array
from tilecast.cli.output import print_json, progress
from tilecast.errors import FileError
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.placement.shapes import spell_shape
from tilecast.io.source import Source
from tilecast.io.streaming import Streamed, common_shape, stream

Options = TypeVar("Options", ReadOptions, WriteOptions)

_HELP = {
    "shape": ("SHAPE", "The physical shape, such as 4x128. One axis may be -1."),
    "valid": ("SHAPE", "The corner of the shape that holds data, such as 4x65."),
    "row_stride": ("N", "Elements from the start of one stored row to the next."),
    "offset": ("BYTES", "Where the data starts in a raw file."),
    "layout": ("NAME", "ND (the default), DN, NZ, ZN, ZZ or NZT."),
    "fractal": ("SIZE", "A fractal's width (16 for an accumulator), or its shape, such as 16x2."),
    "packing": ("HOW", "Of 4-bit types: flat (the default), rows or unpacked."),
    "nibble_order": ("ORDER", "low-first (the default) or high-first."),
    "tensor": ("NAME", "The tensor's name in a safetensors file."),
    "text_as": ("WHAT", "What text holds: values, codes (decimal or 0x) or hex codes."),
    "separator": ("NAME", "Of text: comma, semicolon, tab, space or |."),
    "decimal": ("MARK", "Of text: point or comma."),
    "skip_rows": ("N", "Lines of text before the numbers."),
    "column": ("NAME", "The one column of text to read, by heading or by number from 1."),
    "kind": ("KIND", "raw, npy, safetensors or text, if the suffix does not say it."),
}


@dataclass(frozen=True)
class FileOptions:
    """Marks a parameter that `with_file_options` turns into one option for each field."""

    prefix: str = ""  # "out" gives --out-layout
    of: str = ""  # whose options the prefixed ones are, for the help
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()


Reading = Annotated[ReadOptions, FileOptions()]
Writing = Annotated[WriteOptions, FileOptions("out", of="the output", without=("valid",))]


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command that has keyword-only parameters such as `reading: Reading`."""
    plain, added, groups = [], [], {}
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        match get_args(parameter.annotation):
            case (options, FileOptions() as marker):
                names = marker.only or [name for name in _HELP if hasattr(options, name)]
                keys = {f"{parameter.name}_{n}": n for n in names if n not in marker.without}
                groups[parameter.name] = options, keys
                added += [_parameter(key, name, marker) for key, name in keys.items()]
            case _:
                plain.append(parameter)

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for group, (options, keys) in groups.items():
            given[group] = options.parse(**{name: given.pop(key) for key, name in keys.items()})
        command(**given)

    run.__signature__ = inspect.Signature(plain + added)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in plain + added}
    return run


def overlay(general: Options, particular: Options) -> Options:
    """The options of one file: those given for it, and else those given for all."""
    return replace(general, **{k: v for k, v in vars(particular).items() if v is not None})


def stream_files(
    function: Callable[..., Array], sources: Sequence[Source], output: str, writing: WriteOptions
) -> Streamed:
    """`io.streaming.stream` with a progress bar. An empty input is taken for a failed run."""
    for source in sources:
        if not math.prod(source.physical_shape):
            raise FileError(f"{source.name} is empty")
    with progress(output, math.prod(common_shape(sources))) as advance:
        return stream(function, sources, output, writing, advance)


def print_summary(
    output: str, result: Streamed, how: str, details: Mapping[str, object], json: bool
) -> None:
    """One line, such as `y.bin: 4x128 HiF8 from FP32, RNA; flags NX`, or JSON with `details`."""
    # The data may be going down standard output itself.
    with redirect_stdout(sys.stderr if _is_standard_output(output) else sys.stdout):
        _print_summary(output, result, how, details, json)


def _is_standard_output(path: str) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno())) and path != os.devnull
    except (OSError, ValueError):
        return False


def _print_summary(
    output: str, result: Streamed, how: str, details: Mapping[str, object], json: bool
) -> None:
    if json:
        facts = {"output": output, "format": result.format.name, "shape": result.shape}
        print_json({**facts, "elements": result.size, **details, "flags": str(result.flags)})
    else:
        shape = spell_shape(result.shape)
        print(printable(f"{output}: {shape} {result.format} {how}; flags {result.flags!s}"))


def _parameter(key: str, name: str, marker: FileOptions) -> inspect.Parameter:
    metavar, help = _HELP[name]
    flag = name.replace("_", "-")
    if marker.prefix:
        flag, help = f"{marker.prefix}-{flag}", f"As --{flag}, for {marker.of or marker.prefix}."
    annotation = Annotated[str | None, typer.Option(f"--{flag}", metavar=metavar, help=help)]
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
