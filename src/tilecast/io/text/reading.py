"""The content of a text file."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tilecast.control import Flags
from tilecast.conversion import Conversion, resolve_conversion
from tilecast.errors import FileError
from tilecast.exact.text import parse_value
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.formats.catalog import FP64
from tilecast.io.containers import HOW_TO_GIVE_A_TYPE, Content, format_from_name
from tilecast.io.input_file import InputFile
from tilecast.io.names import HEX_SUFFIXES, read_name, suffix_of
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.text.decoding import read_text
from tilecast.io.text.dialect import find_dialect
from tilecast.io.text.notation import find_notation, plain_numbers, read_codes
from tilecast.io.text.rounding import NotANumber, round_numbers
from tilecast.io.text.table import Table, read_table


def text_content(
    file: InputFile,
    fmt: Format | None,
    options: ReadOptions,
    fallback: Format | None,
    text_conversion: Callable[[], Conversion] | None,
) -> Content:
    facts, conversion = read_name(file.name), None
    if fmt is None and facts.format is None and text_conversion is not None:
        conversion = text_conversion()
    elif fmt is None:
        fmt = format_from_name(file.name, "does not record its type", fallback)
    options = replace(options, shape=facts.shape if options.shape is None else options.shape)
    if options.text_as is None and suffix_of(file.name) in HEX_SUFFIXES:
        options = replace(options, text_as="hex")

    text, written = read_text(file), fmt or FP64
    table = read_table(file.name, text, find_dialect(file.name, text, written, options))
    del text
    notation, flags = options.text_as or find_notation(table, fmt), None
    if conversion is not None:
        if notation != "values":
            raise FileError(f"{file.name} holds codes of no known type; {HOW_TO_GIVE_A_TYPE}")
        codes, flags = _round(table, plain_numbers(table, options.decimal), conversion)
    elif notation == "values":
        codes = _read_values(table, plain_numbers(table, options.decimal), written)
    else:
        codes = read_codes(table, written, notation)

    elements = codes[table.cells]
    return Content(
        written if conversion is None else conversion.destination,
        lambda start, stop: elements[start:stop],
        elements.size,
        table.shape(options),
        packing="unpacked",
        shape_is_recorded=False,
        element_flags=None if flags is None else flags[table.cells],
    )


def _round(
    table: Table, numbers: list[str], conversion: Conversion
) -> tuple[Codes, NDArray[np.uint8]]:
    try:
        return round_numbers(numbers, conversion)
    except NotANumber as error:
        if re.fullmatch(r"[0-9a-fA-F]+", numbers[error.position]):
            advice = f"for hex codes say {spell_option('text_as', 'hex')}"
        else:
            advice = (
                f"write it like -1.5e-3, inf or nan, or leave it out with "
                f"{spell_option('skip_rows')} or {spell_option('column')}"
            )
        raise table.error(error.position, f"is not a number; {advice}") from None


def _read_values(table: Table, numbers: list[str], fmt: Format) -> Codes:
    """The nearest codes. A number that the type does not reach was hardly meant as one of it."""
    is_scale = not (fmt.is_integer or isinstance(fmt, FloatFormat))
    conversion = resolve_conversion(FP64, fmt, "rne", saturate=is_scale)
    codes, flags = _round(table, numbers, conversion)
    is_nan = np.array([number[-1] in "nN" for number in numbers])
    unfit = Flags.NV | Flags.OF | Flags.NX * fmt.is_integer | Flags.UF * is_scale
    refused = np.where(is_nan, fmt.canonical_nan is None, flags & int(unfit) != 0)
    for position in np.flatnonzero(refused).tolist():
        if not (is_scale and _is_printed_limit(numbers[position], int(codes[position]), fmt)):
            raise table.error(
                position,
                f"is no {fmt} value ({_spell_range(fmt)}); for codes say "
                f"{spell_option('text_as', 'codes')}, and to convert it give a wider type",
            )
    return codes


def _is_printed_limit(number: str, code: int, fmt: Format) -> bool:
    """A scale's range ends at its last value, which printing may have rounded outward."""
    if fmt.is_nan(code) or not re.fullmatch(r"[\d.eE+-]+", number):
        return False
    return abs(parse_value(number).magnitude / fmt.value(code) - 1) * 100 < 1


def _spell_range(fmt: Format) -> str:
    if fmt.is_integer:
        return f"whole numbers from {fmt.min} to {fmt.max}"
    return f"they run from {fmt.min:g} to {fmt.max:g}"
