"""The multiplier and the zero point on the command line, as numbers or per channel."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, NamedTuple

import typer

from tilecast.array import Array
from tilecast.cli.options.files import stream_files
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Format, IntegerFormat
from tilecast.formats.catalog import FP32, FP64
from tilecast.io.options import WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.source import ArrayReader, array_source
from tilecast.io.streaming import Streamed
from tilecast.io.writing import refuse_overwriting
from tilecast.ops.creation import from_codes
from tilecast.ops.quantize import multiplier_codes, zero_point_codes
from tilecast.placement.shapes import Shape, spell_shape
from tilecast.plans.conversion import resolve_conversion

InputArgument = Annotated[
    str, typer.Argument(metavar="INPUT", help="A raw, npy, safetensors or text file.")
]
OutputArgument = Annotated[
    str, typer.Argument(metavar="OUTPUT", help="The file to write; its suffix gives its kind.")
]
MultiplierOption = Annotated[
    str | None,
    typer.Option(
        "--multiplier",
        metavar="K",
        help="A positive number, rounded to FP32, or an FP32 code such as 0x3f800000. Default: 1.",
    ),
]
MultiplierFileOption = Annotated[
    str | None,
    typer.Option("--multiplier-file", metavar="FILE", help="One multiplier for each channel."),
]
ZeroPointOption = Annotated[
    int | None,
    typer.Option("--zero-point", metavar="Z", help="It must fit the 8-bit type. Default: 0."),
]
ZeroPointFileOption = Annotated[
    str | None,
    typer.Option("--zero-point-file", metavar="FILE", help="One zero point for each channel."),
]
AxisOption = Annotated[
    int | None,
    typer.Option("--axis", metavar="N", help="The axis that counts channels. Default: the last."),
]

_CODE = re.compile(r"0x[\da-f]+", re.IGNORECASE | re.ASCII)


class Parameters(NamedTuple):
    """As the command line gives them."""

    multiplier: str | None
    multiplier_file: str | None
    zero_point: int | None
    zero_point_file: str | None
    axis: int | None


class Done(NamedTuple):
    result: Streamed
    how: str
    details: dict[str, object]


def stream_affine(
    operation: Callable[..., Array],
    source: ArrayReader,
    quantized: IntegerFormat,
    given: Parameters,
    output: str,
    writing: WriteOptions,
) -> Done:
    """Writes `operation(source, multiplier=..., zero_point=...)`."""
    files = [path for path in (given.multiplier_file, given.zero_point_file) if path is not None]
    if given.axis is not None and not files:
        raise ArgumentError("--axis needs --multiplier-file or --zero-point-file")
    refuse_overwriting(output, files)
    scalars: dict[str, object] = {}
    channels: dict[str, ArrayReader] = {}
    details: dict[str, object] = {"input": source.name, "from": source.format.name}
    words = [f"from {source.format}"]

    def add_file(name: str, fallback: Format, check: Callable[[Array], object]) -> None:
        path = getattr(given, f"{name}_file")
        values = read_channels(given, name, fallback, check)(source.shape)
        channels[name] = array_source(values, path)
        details[f"{name}_file"] = path
        words.append(f"{name.replace('_', ' ')}s from {path}")

    if given.multiplier_file is None:
        scalars["multiplier"] = multiplier = read_multiplier(given.multiplier)
        code = FP32.hex(int(multiplier.codes))
        details |= {"multiplier": multiplier.item(), "multiplier_code": code}
        words.append(f"multiplier {multiplier.item():.9g} ({code})")
    else:
        add_file("multiplier", FP32, multiplier_codes)
    if given.zero_point_file is None:
        scalars["zero_point"] = details["zero_point"] = given.zero_point or 0
        words.append(f"zero point {details['zero_point']}")
    else:
        check = partial(zero_point_codes, fmt=quantized)
        add_file("zero_point", quantized, check)

    def run(piece: Array, *parameters: Array) -> Array:
        return operation(piece, **scalars, **dict(zip(channels, parameters, strict=True)))

    result = stream_files(run, [source, *channels.values()], output, writing)
    return Done(result, ", ".join(words), details)


def read_multiplier(text: str | None) -> Array:
    text = "1" if text is None else text
    with naming(f"--multiplier {text[:40]!r}"):
        if _CODE.fullmatch(text.strip()):
            code = int(text, 16)
        else:
            code = convert_value(parse_value(text), resolve_conversion(FP64, FP32)).code
        multiplier = from_codes(code, FP32)
        multiplier_codes(multiplier)
    return multiplier


def read_channels(
    given: Parameters,
    name: str,
    fallback: Format,
    check: Callable[[Array], object] = lambda _: None,
) -> Callable[[Shape], Array]:
    """Reads the file of the parameter `name`. The result fits its values to an input's shape."""
    path = getattr(given, f"{name}_file")
    if getattr(given, name) is not None:
        option = "--" + name.replace("_", "-")
        raise ArgumentError(f"give {option} or {option}-file, not both")
    with open_source(path, fallback=fallback) as file:
        values = file.load()
    with naming(path):
        check(values)

    def for_shape(shape: Shape) -> Array:
        with naming(path):
            return _per_channel(values, shape, given.axis)

    return for_shape


def _per_channel(values: Array, shape: Shape, axis: int | None) -> Array:
    """A vector lies along `axis`. Anything else must broadcast to `shape` as it is."""
    if axis is None and values.size == 1:
        return values.reshape(())
    fits = values.ndim <= len(shape) and all(
        own in (1, other) for own, other in zip(values.shape[::-1], shape[::-1], strict=False)
    )
    is_vector = values.size == max(values.shape, default=1)
    if fits and (axis is None or not is_vector):
        return values
    along = -1 if axis is None else axis
    if not -len(shape) <= along < len(shape):
        raise ArgumentError(f"the input's shape {spell_shape(shape)} has no axis {along}")
    if values.size == 1:
        return values.reshape(())
    if values.size != shape[along] or not is_vector:
        raise ArgumentError(
            f"its shape is {spell_shape(values.shape)}, but axis {along} of the input "
            f"({spell_shape(shape)}) has {shape[along]} channels; see --axis and --shape"
        )
    return values.reshape(-1, *[1] * (len(shape) - 1 - along % len(shape)))


@contextmanager
def naming(subject: str) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, ArgumentTypeError) as error:
        raise ArgumentError(f"{subject}: {error}") from None
