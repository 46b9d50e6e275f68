"""The file options that commands share, and streaming a file through an operation."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import TypeVar

import click

from tilecast._support.escaping import printable
from tilecast._support.progress import progress
from tilecast.array import Array
from tilecast.cli.declaring import Bundle, option
from tilecast.cli.output import print_json
from tilecast.errors import FileError
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.safetensors import DEFAULT_TENSOR
from tilecast.io.source import ArrayReader
from tilecast.io.streaming import Streamed, common_shape, stream
from tilecast.placement.shapes import spell_shape

Options = TypeVar("Options", ReadOptions, WriteOptions)

_HELP = {
    "shape": ("SHAPE", "The physical shape, such as 4x128. One axis may be -1."),
    "valid": ("SHAPE", "The corner of the shape that holds data, such as 4x65."),
    "row_stride": ("N", "Elements from the start of one stored row to the next."),
    "offset": ("BYTES", "Where the data starts in a raw file."),
    "layout": ("NAME", "ND (the default), DN, NZ, ZN, ZZ, NZT or NN."),
    "fractal": ("SIZE", "A fractal's width (16 for an accumulator), or its shape, such as 16x2."),
    "packing": ("HOW", "For 4-bit types: flat (the default), rows or unpacked."),
    "nibble_order": ("ORDER", "low-first (the default) or high-first."),
    "tensor": ("NAME", "The tensor's name in a safetensors file."),
    "text_as": ("WHAT", "What text holds: values, codes (decimal or 0x) or hex codes."),
    "separator": ("NAME", "What separates numbers in text: comma, semicolon, tab, space or |."),
    "decimal": ("MARK", "The decimal mark in text: point or comma."),
    "skip_rows": ("N", "Lines of text before the numbers."),
    "column": ("NAME", "The one column of text to read, by heading or by number from 1."),
    "kind": ("KIND", "raw, npy, safetensors or text, if the suffix does not say it."),
}


def file_option(field: str, prefix: str = "", of: str = "") -> click.Option:
    """The option for one field. The prefix "out" gives --out-layout; `of` names its file."""
    metavar, help = _HELP[field]
    flag = field.replace("_", "-")
    if prefix:
        flag, help = f"{prefix}-{flag}", f"As --{flag}, for {of}."
    return option(f"--{flag}", metavar, help)


def file_options(
    name: str,
    kind: type[ReadOptions | WriteOptions],
    prefix: str = "",
    of: str = "",
    only: Sequence[str] = (),
    without: Sequence[str] = (),
) -> Bundle:
    """One option for each field of `kind`. The command receives a `kind` that is called `name`."""
    fields = only or [field for field in _HELP if hasattr(kind, field) and field not in without]
    options = [file_option(field, prefix, of) for field in fields]
    return Bundle(name, options, kind.parse, f"{prefix}_")


READING = file_options("reading", ReadOptions)
WRITING = file_options("writing", WriteOptions, "out", of="the output", without=["valid"])


def overlay(general: Options, particular: Options) -> Options:
    """The options of one file: those given for it, and else those given for all."""
    return replace(general, **{k: v for k, v in vars(particular).items() if v is not None})


def stream_files(
    function: Callable[..., Array],
    sources: Sequence[ArrayReader],
    output: str,
    writing: WriteOptions,
    default_tensor: str = DEFAULT_TENSOR,
) -> Streamed:
    """Runs `io.streaming.stream` with a progress bar."""
    for source in sources:
        refuse_empty(source)
    with progress(output, math.prod(common_shape(sources))) as advance:
        return stream(function, sources, output, writing, advance, default_tensor)


def refuse_empty(source: ArrayReader) -> None:
    """An empty input is most likely left by a run that failed."""
    if not math.prod(source.physical_shape):
        raise FileError(f"{source.name} is empty")


def print_summary(
    output: str, result: Streamed, how: str, details: Mapping[str, object], json: bool
) -> None:
    """Prints a line like `y.bin: 4x128 HiF8 from FP32, RNA; flags NX`, or JSON with `details`."""
    # The data may be going down standard output itself.
    with redirect_stdout(sys.stderr if _is_standard_output(output) else sys.stdout):
        if json:
            facts = {"output": output, "format": result.format.name, "shape": result.shape}
            print_json({**facts, "elements": result.size, **details, "flags": str(result.flags)})
        else:
            shape = spell_shape(result.shape)
            print(printable(f"{output}: {shape} {result.format} {how}; flags {result.flags!s}"))


def _is_standard_output(path: str) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno())) and path != os.devnull
    except (OSError, ValueError):
        return False
