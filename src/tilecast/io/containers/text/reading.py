"""The content of a text file."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilecast.control import Flags
from tilecast.errors import FileError
from tilecast.exact.text import parse_value
from tilecast.formats import Codes, Format, ScaleFormat
from tilecast.formats.catalog import FP64
from tilecast.formats.storage import Bytes
from tilecast.io.containers.content import HOW_TO_GIVE_A_TYPE, Content, format_from_name
from tilecast.io.containers.text.clean import Elements, read_clean
from tilecast.io.containers.text.code import without_code
from tilecast.io.containers.text.decoding import read_text
from tilecast.io.containers.text.dialect import find_dialect
from tilecast.io.containers.text.notation import (
    find_notation,
    plain_numbers,
    read_codes,
    without_suffixes,
)
from tilecast.io.containers.text.printed import check_prints
from tilecast.io.containers.text.rounding import BadWord, round_numbers
from tilecast.io.containers.text.table import Table, read_table
from tilecast.io.containers.text.writing import spell_elements
from tilecast.io.input_file import InputFile
from tilecast.io.names import HEX_SUFFIXES, read_name, suffix_of
from tilecast.io.options import ReadOptions, spell_option
from tilecast.plans.conversion import Conversion, resolve_conversion

_ADDRESS_ZERO = re.compile(r"(\s*)@0+(?!\S)")  # in Verilog; any other would move the data
_MAY_BE_THOUSANDS = re.compile(r"\.\d{3}(?![\deE])")


def text_content(
    file: InputFile,
    fmt: Format | None,
    options: ReadOptions,
    fallback: Format | None,
    text_conversion: Callable[[], Conversion] | None,
    as_printed: bool,
) -> Content:
    facts, conversion = read_name(file.name), None
    if fmt is None and facts.format is None and text_conversion is not None:
        conversion = text_conversion()
    elif fmt is None:
        fmt = format_from_name(file.name, "does not record its type", fallback)
    options = replace(options, shape=facts.shape if options.shape is None else options.shape)
    if options.text_as is None and suffix_of(file.name) in HEX_SUFFIXES:
        options = replace(options, text_as="hex")

    text = without_code(file.name, read_text(file), fmt, options)
    if address := _ADDRESS_ZERO.match(text):
        text = address[1] + text[address.end() :]
    dialect = find_dialect(file.name, text, fmt or FP64, options)
    wanted = conversion or _nearest(fmt or FP64)
    as_printed &= not wanted.destination.is_integer  # which is never rounded
    may_group = fmt and fmt.is_integer and not options.decimal and _MAY_BE_THOUSANDS.search(text)
    elements = None if may_group else read_clean(text, dialect, wanted, options, as_printed)
    if elements is None or (fmt is not None and (elements.flags & _unfit(fmt)).any()):
        table = without_suffixes(read_table(file.name, text, dialect))
        del text, elements
        elements = _read_table(table, fmt, wanted, options, as_printed)
    codes = elements.codes
    return Content(
        wanted.destination,
        lambda start, stop: codes[start:stop],
        codes.size,
        elements.shape,
        packing="unpacked",
        shape_is_recorded=False,
        element_flags=None if conversion is None else elements.flags,
    )


def _nearest(fmt: Format) -> Conversion:
    return resolve_conversion(FP64, fmt, "rne", saturate=isinstance(fmt, ScaleFormat))


def _unfit(fmt: Format) -> int:
    """The flags of a number that the type does not reach, which was hardly meant as one of it."""
    flags = Flags.NV | Flags.OF | Flags.NX * fmt.is_integer
    return int(flags | Flags.UF * isinstance(fmt, ScaleFormat))


def _read_table(
    table: Table, fmt: Format | None, conversion: Conversion, options: ReadOptions, as_printed: bool
) -> Elements:
    notation = options.text_as or find_notation(table, fmt)
    if notation == "values":
        numbers = plain_numbers(table, options.decimal, fmt is not None and fmt.is_integer)
        codes, flags = _round(table, numbers, conversion)
        if fmt is not None:
            _check_values(table, numbers, codes, flags, fmt)
        if as_printed:
            _check_prints(table, numbers, codes, flags, conversion.destination)
    elif fmt is None:
        raise FileError(f"{table.name} holds codes of no known type; {HOW_TO_GIVE_A_TYPE}")
    else:
        codes = read_codes(table, fmt, notation, options)
        flags = np.zeros(codes.size, np.uint8)
    return Elements(codes[table.cells], flags[table.cells], table.shape(options))


def _round(table: Table, numbers: list[str], conversion: Conversion) -> tuple[Codes, Bytes]:
    try:
        return round_numbers(numbers, conversion)
    except BadWord as error:
        if re.fullmatch(r"[0-9a-fA-F]+", numbers[error.position]):
            advice = f"for hex codes say {spell_option('text_as', 'hex')}"
        else:
            advice = (
                f"write it like -1.5e-3, inf or nan, or leave it out with "
                f"{spell_option('skip_rows')} or {spell_option('column')}"
            )
        raise table.error(error.position, f"is not a number; {advice}") from None


def _check_values(
    table: Table, numbers: list[str], codes: Codes, flags: Bytes, fmt: Format
) -> None:
    is_scale = isinstance(fmt, ScaleFormat)
    is_nan = np.array([number[-1] in "nN" for number in numbers])
    refused = np.where(is_nan, fmt.canonical_nan is None, flags & _unfit(fmt) != 0)
    for position in np.flatnonzero(refused).tolist():
        if not (is_scale and _is_printed_limit(numbers[position], int(codes[position]), fmt)):
            raise table.error(
                position,
                f"is no {fmt} value ({_spell_range(fmt)}); for codes say "
                f"{spell_option('text_as', 'codes')}, and to convert it give a wider type",
            )


def _check_prints(
    table: Table, numbers: list[str], codes: Codes, flags: Bytes, fmt: Format
) -> None:
    try:
        check_prints(numbers, codes, flags, fmt)
    except BadWord as error:
        [nearest] = spell_elements(codes[error.position : error.position + 1], fmt, "values")
        raise table.error(
            error.position,
            f"is a number which is no {fmt} value, to the digits written (the nearest is "
            f"{nearest}); check the type, or round the file with tilecast convert",
        ) from None


def _is_printed_limit(number: str, code: int, fmt: Format) -> bool:
    """A scale's range ends at its last value, which printing may have rounded outward."""
    if fmt.is_nan(code) or not re.fullmatch(r"[\d.eE+-]+", number):
        return False
    return abs(parse_value(number).magnitude / fmt.value(code) - 1) * 100 < 1


def _spell_range(fmt: Format) -> str:
    if fmt.is_integer:
        return f"whole numbers from {fmt.min} to {fmt.max}"
    return f"they run from {fmt.min:g} to {fmt.max:g}"
