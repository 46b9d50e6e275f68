"""`tilecast dump`"""

from collections.abc import Iterator
from functools import partial

import click
import numpy as np

from tilecast._support.escaping import printable
from tilecast.cli.declaring import Argument, define, option, switch
from tilecast.cli.options.files import READING
from tilecast.cli.options.numeric import JSON
from tilecast.cli.output import print_json, print_long_json, print_table
from tilecast.errors import ArgumentError
from tilecast.formats.catalog import FP64
from tilecast.io.names import kind_of_name
from tilecast.io.options import ReadOptions
from tilecast.io.reading import open_source
from tilecast.io.safetensors import Header, read_header
from tilecast.io.source import ArrayReader
from tilecast.io.text.writing import spell_elements
from tilecast.placement.shapes import spell_shape
from tilecast.plans.conversion import resolve_conversion

EXAMPLES = """
tilecast dump golden.bin --format hif8 --shape 4x128 --valid 4x65
tilecast dump golden_0_bfloat16__shape_2x8x128.bin --codes --all
tilecast dump model.safetensors
tilecast dump model.safetensors --tensor model.norm.weight --start 512 --count 8 --json
"""

_DEFAULT_COUNT = 256
_LINE_WIDTH = 96
_ELEMENTS_AT_ONCE = 1 << 14


@define(
    Argument("path", "FILE", "A raw, npy, safetensors or text file."),
    options={
        "Options": [
            option(
                "--format --from", "TYPE", "The element type, unless the file or its name says it."
            ),
            switch("--codes", "Print codes, not values."),
            option("--start", "N", "Elements to skip.", type=click.IntRange(0), default=0),
            option(
                "--count", "N", "Elements to print.", type=click.IntRange(0), default=_DEFAULT_COUNT
            ),
            switch("--all", "Print every element.", name="everything"),
            JSON,
        ],
        "The file": [READING],
    },
    examples=EXAMPLES,
)
def command(
    path: str,
    format: str | None,
    codes: bool,
    start: int,
    count: int,
    everything: bool,
    json: bool,
    reading: ReadOptions,
) -> None:
    """Print the elements of a file by rows, or list the tensors of a safetensors file."""
    if (reading.kind or kind_of_name(path)) == "safetensors" and reading.tensor is None:
        header = read_header(path)
        if len(header.tensors) != 1:
            _list_tensors(header, json)
            return
    as_doubles = partial(resolve_conversion, FP64, FP64)
    with open_source(path, format, reading, text_conversion=as_doubles) as source:
        if start and start >= source.size:
            raise ArgumentError(f"--start {start} is past the {source.size:,} elements of {path}")
        stop = source.size if everything else min(start + count, source.size)
        if json:
            _print_record(source, start, stop)
            return
        shape = spell_shape(source.shape)
        if source.shape != source.physical_shape:
            shape += f" of {spell_shape(source.physical_shape)}"
        print(printable(f"{path}: {shape} {source.format}"))
        for run in _runs(start, stop):
            _print_rows(source, *run, codes)
        if stop < source.size:
            print(f"... and {source.size - stop:,} more; --all prints them")


def _list_tensors(header: Header, json: bool) -> None:
    rows = []
    for name, tensor in header.tensors.items():
        type_name, shape = header.noted(name) or (str(tensor.format or tensor.dtype), tensor.shape)
        rows.append((name, type_name, shape))
    if json:
        tensors = [dict(zip(("name", "format", "shape"), row, strict=True)) for row in rows]
        print_json({"tensors": tensors, "metadata": header.metadata})
    else:
        print_table([("Tensor", "Type", "Shape"), *((*r[:2], spell_shape(r[2])) for r in rows)])


def _runs(start: int, stop: int) -> Iterator[tuple[int, int]]:
    for first in range(start, stop, _ELEMENTS_AT_ONCE):
        yield first, min(first + _ELEMENTS_AT_ONCE, stop)


def _print_record(source: ArrayReader, start: int, stop: int) -> None:
    """Values are strings, since JSON has no NaN and its readers round large integers."""

    def spelled(notation: str) -> Iterator[list[str]]:
        for run in _runs(start, stop):
            yield spell_elements(source.read(*run), source.format, notation)

    facts = {
        "file": source.name,
        "format": source.format.name,
        "shape": source.shape,
        "physical_shape": source.physical_shape,
        "start": start,
    }
    print_long_json(facts, codes=spelled("codes"), values=spelled("values"))


def _print_rows(source: ArrayReader, start: int, stop: int, as_codes: bool) -> None:
    """Each line starts with the coordinates of its first element."""
    words = spell_elements(
        source.read(start, stop), source.format, "codes" if as_codes else "values"
    )
    shape, width = source.shape or (1,), max(map(len, words))
    per_line = 1 << (_LINE_WIDTH // (width + 1)).bit_length() - 1
    digits = [len(str(size - 1)) for size in shape]
    position = start
    while position < stop:
        index = [int(axis) for axis in np.unravel_index(position, shape)]
        length = min(per_line - index[-1] % per_line, shape[-1] - index[-1], stop - position)
        label = ", ".join(f"{axis:{room}}" for axis, room in zip(index, digits, strict=True))
        line = words[position - start : position - start + length]
        print(f"[{label}]", " ".join(word.rjust(width) for word in line))
        position += length
