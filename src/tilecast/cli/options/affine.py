"""The multiplier and the zero point on the command line, as numbers or per channel."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from tilecast.array import Array
from tilecast.cli.declaring import Argument, Bundle, option
from tilecast.cli.options.files import print_summary, stream_files
from tilecast.cli.options.numeric import AXIS
from tilecast.errors import ArgumentError, naming
from tilecast.formats.catalog import FP32, U64
from tilecast.io.channels import Channels
from tilecast.io.literals import parse_item
from tilecast.io.options import WriteOptions
from tilecast.io.source import ArrayReader, array_source
from tilecast.ops.creation import from_codes
from tilecast.ops.operation import Operation
from tilecast.ops.quantize import QUANTIZE, multiplier_codes

INPUT = Argument("input", "INPUT", "A raw, npy, safetensors or text file.")
OUTPUT = Argument("output", "OUTPUT", "The file to write; its suffix gives its kind.")
_NUMBERS = {
    "multiplier": (
        "K",
        "A positive number, rounded to FP32, or an FP32 code such as 0x3f800000. "
        "The command quantize needs one; elsewhere the default is 1.",
    ),
    "zero_point": ("Z", "It must fit the 8-bit type; with --device, any FP32. Default: 0."),
}
_WORDS = {"words": ("WORD", "The fixpipe's 64-bit word, such as 0x40003f800000.")}


class Affine(NamedTuple):
    parameters: dict[str, Any]  # those that were given: a number, or Channels
    axis: int | None

    @property
    def files(self) -> list[str]:
        return [given.path for given in self.parameters.values() if isinstance(given, Channels)]

    def refuse_idle_axis(self, also: str = "") -> None:
        if self.axis is not None and not self.files:
            raise ArgumentError(f"--axis needs {also}--multiplier-file or --zero-point-file")


def _bundle(numbers: Mapping[str, tuple[str, str]]) -> Bundle:
    """Each number may be given once for all, or in a file that has one for each channel."""
    options = []
    for name, (metavar, help) in numbers.items():
        each = f"One {name.replace('_', ' ').removesuffix('s')} for each channel."
        options += [option(_flag(name), metavar, help), option(f"{_flag(name)}-file", "FILE", each)]
    return Bundle("given", [*options, AXIS], partial(_collect, list(numbers)))


def _collect(names: list[str], axis: int | None, **given: str | None) -> Affine:
    parameters: dict[str, Any] = {}
    for name in names:
        text, path = given[name], given[f"{name}_file"]
        if text is not None and path is not None:
            raise ArgumentError(f"give {_flag(name)} or {_flag(name)}-file, not both")
        if text is not None:
            with naming(f"{_flag(name)} {text[:40]!r}"):
                parameters[name] = _number(name, text)
        elif path is not None:
            parameters[name] = Channels(path, axis)
    return Affine(parameters, axis)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


AFFINE = _bundle(_NUMBERS)
PARAMETERS = _bundle(_NUMBERS | _WORDS)  # those of any operation


def _number(name: str, text: str) -> Array | int:
    if name in _WORDS:
        return from_codes(parse_item(text, U64), U64)
    is_whole = name == "zero_point" and re.fullmatch(r"[+-]?\d{1,9}", text)
    return int(text) if is_whole else _fp32(text)


def _fp32(text: str) -> Array:
    number = from_codes(parse_item(text, FP32), FP32)
    if int(number.codes) & 0x7FFFFFFF > FP32.max_code:
        raise ArgumentError(f"it must be finite in FP32, not {number.item()}")
    return number


def read_multiplier(text: str) -> Array:
    with naming(f"--multiplier {text[:40]!r}"):
        multiplier = _fp32(text)
        multiplier_codes(multiplier)
    return multiplier


def write_affine(
    operation: Operation,
    source: ArrayReader,
    format: str | None,
    options: Mapping[str, Any],
    given: Affine,
    output: str,
    writing: WriteOptions,
    json: bool,
) -> None:
    """Writes the result of quantize or dequantize, and prints its summary."""
    given.refuse_idle_axis()
    lacks_multiplier = operation is QUANTIZE and "multiplier" not in given.parameters
    if options["device"] is not None:
        from tilecast.program.devices import RECORDS

        operation = RECORDS[operation.name].record(options)
    values = [options[option.name] for option in operation.options]
    plan = operation.prepare(source.format, format, *values).plan
    details: dict[str, object] = {"input": source.name, "from": source.format.name}
    words, sources = [f"from {source.format}"], [source]
    for parameter in operation.parameters:
        name, fmt = parameter.name, parameter.format(plan)
        value, spoken = given.parameters.get(name, parameter.default), name.replace("_", " ")
        if isinstance(value, Channels):
            sources.append(array_source(value.load(parameter, plan, source.shape), value.path))
            details[f"{name}_file"] = value.path
            words.append(f"{spoken}s from {value.path}")
            continue
        number = from_codes(parameter.codes(value, plan), fmt)
        sources.append(array_source(number))
        details[name] = number.item()
        words.append(f"{spoken} {number.item():.9g}")
        if not fmt.is_integer:
            details[f"{name}_code"] = fmt.hex(int(number.codes))
            words[-1] += f" ({details[f'{name}_code']})"
    for keyword in operation.options:
        value = getattr(plan, keyword.name, None)
        value = keyword.parse(options[keyword.name]) if value is None else value
        details[keyword.name] = value if isinstance(value, bool) else str(value)
        words.append(keyword.describe(value))

    if lacks_multiplier:
        raise ArgumentError(_ask_for_multiplier(source))

    def compute(x: Array, *parameters: Array) -> Array:
        return operation([x], format, values, parameters)

    result = stream_files(compute, sources, output, writing)
    print_summary(output, result, ", ".join(words), details, json)


def _ask_for_multiplier(source: ArrayReader) -> str:
    """The output does not record the multiplier, so one that we chose would be lost."""
    from tilecast.ops.blocks.tensor_scale import largest_finite

    pieces = (Array(codes, source.format) for codes in source.checked().pieces())
    largest = max((largest_finite(piece).item() for piece in pieces), default=0)
    message = "quantize needs --multiplier or --multiplier-file"
    if largest:
        message += (
            f". The largest magnitude in {source.name} is {largest:.6g}, which --multiplier "
            f"{127 / largest:.6g} takes to 127"
        )
    return f"{message}. To round the values as they are, give --multiplier 1"
