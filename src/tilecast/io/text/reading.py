"""Reading a text file: from its bytes through its cells to the codes of its elements."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast.control import Flags
from tilecast.errors import FileError, TypeNeededError
from tilecast.exact.text import parse_value
from tilecast.formats import Codes, Format, ScaleFormat
from tilecast.formats.catalog import FP64
from tilecast.formats.storage import Bytes
from tilecast.io.content import Content, format_from_name
from tilecast.io.input_file import InputFile
from tilecast.io.names import HEX_SUFFIXES, read_name, suffix_of
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.text import decimals, dumps, notation
from tilecast.io.text.decimals import BadWord, Integers, Truths
from tilecast.io.text.lines import TextFile, read_text
from tilecast.io.text.source_code import check_declared_type, without_source_code
from tilecast.io.text.table import Dialect, Table, find_dialect, read_table
from tilecast.io.text.writing import spell_elements
from tilecast.placement.shapes import Shape
from tilecast.plans.conversion import Conversion, resolve_conversion

_PIECE_CHARACTERS = 1 << 18
_WORD_START = re.compile(r"(?<![^ \t\n,|])[^ \t\n,|]")
_MAY_BE_THOUSANDS = re.compile(r"\.\d{3}(?![\deE])")


class _Elements(NamedTuple):
    codes: Codes
    flags: Bytes  # of rounding each
    shape: Shape


def text_content(
    source: InputFile,
    fmt: Format | None,
    options: ReadOptions,
    fallback: Format | None,
    text_conversion: Callable[[], Conversion] | None,
    as_printed: bool,
) -> Content:
    """The arguments are those of `open_source`."""
    facts = read_name(source.name)
    if fmt is None and facts.format is None and text_conversion is not None:
        conversion = text_conversion()
    else:
        fmt = fmt or format_from_name(source.name, "does not record its type", fallback)
        conversion = resolve_conversion(FP64, fmt, "rne", saturate=isinstance(fmt, ScaleFormat))
    as_printed &= not conversion.destination.is_integer  # which is never rounded
    options = replace(options, shape=facts.shape if options.shape is None else options.shape)
    if options.text_as is None and suffix_of(source.name) in HEX_SUFFIXES:
        options = replace(options, text_as="hex")

    text = _without_skipped_rows(read_text(source), options)
    is_marked = text.startswith((f"# {dumps.ONLY_ELEMENTS}", f"// {dumps.ONLY_ELEMENTS}"))
    file = TextFile(source.name, fmt, options, options.has_whole_shape or is_marked)
    text, declared = without_source_code(file, text)
    if (data := dumps.bytes_of_xxd(file, text)) is not None:
        return _raw_content(file, data)
    dumps.refuse_octal(file, text)
    text = dumps.without_addresses(file, text)
    dialect = find_dialect(file, text)
    if elements := _read_clean(file, text, dialect, conversion, as_printed):
        check_declared_type(file, declared.type, "values")
    else:
        table = notation.without_suffixes(read_table(file, text, dialect))
        del text
        text_as = options.text_as or notation.find_notation(table, fmt)
        check_declared_type(file, declared.type, text_as)
        if text_as == "values":
            codes, flags = _read_values(table, conversion, as_printed)
        else:
            codes = notation.read_codes(table, _type_of_codes(file), text_as)
            flags = np.zeros(codes.size, np.uint8)
        if declared.wrong_size:
            raise declared.wrong_size
        elements = _Elements(codes[table.cells], flags[table.cells], table.shape())
    codes = elements.codes
    return Content(
        conversion.destination,
        lambda start, stop: codes[start:stop],
        codes.size,
        elements.shape,
        packing="unpacked",
        shape_is_recorded=False,
        element_flags=elements.flags if fmt is None else None,
    )


def _without_skipped_rows(text: str, options: ReadOptions) -> str:
    """Empties them, unless they may hold the heading of the chosen column."""
    if not options.skip_rows or not (options.column is None or options.column.isdecimal()):
        return text
    *skipped, rest = text.split("\n", options.skip_rows)
    return "\n" * len(skipped) + rest if len(skipped) == options.skip_rows else ""


def _type_of_codes(file: TextFile) -> Format:
    if file.format is None:
        raise TypeNeededError(f"{file.name} holds codes of no known type")
    return file.format


def _raw_content(file: TextFile, data: bytes) -> Content:
    fmt = _type_of_codes(file)
    if len(data) % fmt.code_dtype.itemsize:
        raise FileError(
            f"{file.name} lists {len(data):,} bytes, which is not a whole number of {fmt} elements"
        )
    words = np.frombuffer(data, fmt.code_dtype.newbyteorder("<")).astype(fmt.code_dtype)
    return Content(fmt, lambda start, stop: words[start:stop], words.size)


def _read_values(table: Table, conversion: Conversion, as_printed: bool) -> tuple[Codes, Bytes]:
    """The code and the flags of each distinct word."""
    fmt, options = table.file.format, table.file.options
    numbers = notation.plain_numbers(table, options.decimal, fmt is not None and fmt.is_integer)
    try:
        codes, flags = decimals.round_numbers(numbers, conversion)
    except BadWord as error:
        advice = _advice(numbers[error.position])
        raise table.error(error.position, f"is not a number; {advice}") from None
    if fmt is not None:
        _check_range(table, numbers, codes, flags, fmt)
    try:
        if as_printed:
            decimals.check_prints(numbers, codes, flags, conversion.destination)
    except BadWord as error:
        [nearest] = spell_elements(codes[[error.position]], conversion.destination, "values")
        raise table.error(
            error.position,
            f"is not a value of {conversion.destination}, to the digits written (the nearest is "
            f"{nearest}); check the type, or round the file with tilecast convert",
        ) from None
    return codes, flags


def _advice(word: str) -> str:
    if re.fullmatch(r"[0-9a-fA-F]+", word):
        return f"for hex codes say {spell_option('text_as', 'hex')}"
    if "\N{REPLACEMENT CHARACTER}" in word:
        return "it has a character of a legacy encoding, so save the file as UTF-8"
    return (
        f"write it like -1.5e-3, inf or nan, or leave it out with {spell_option('skip_rows')} or "
        + spell_option("column")
    )


def _unfit(fmt: Format) -> int:
    """The flags which show that a number was not meant as a value of the type."""
    if fmt.is_integer:
        return int(Flags.NV | Flags.OF | Flags.NX)
    if isinstance(fmt, ScaleFormat):
        return int(Flags.NV | Flags.OF | Flags.UF)
    return int(Flags.NV | Flags.OF)


def _check_range(table: Table, numbers: list[str], codes: Codes, flags: Bytes, fmt: Format) -> None:
    is_nan = np.array([number[-1] in "nN" for number in numbers])
    refused = np.where(is_nan, fmt.canonical_nan is None, flags & _unfit(fmt) != 0)
    for position in np.flatnonzero(refused).tolist():
        if _is_printed_limit(numbers[position], int(codes[position]), fmt):
            continue
        if fmt.is_integer:
            values = f"whole numbers from {fmt.min} to {fmt.max}"
        else:
            values = f"they run from {fmt.min:g} to {fmt.max:g}"
        raise table.error(
            position,
            f"is not a value of {fmt} ({values}); for codes say "
            f"{spell_option('text_as', 'codes')}, and to convert it give a wider type",
        )


def _is_printed_limit(number: str, code: int, fmt: Format) -> bool:
    """A scale's range ends at its last value, which printing may have rounded outward."""
    if not isinstance(fmt, ScaleFormat) or fmt.is_nan(code) or re.search(r"[^\d.eE+-]", number):
        return False
    return abs(parse_value(number).magnitude / fmt.value(code) - 1) * 100 < 1


def _read_clean(
    file: TextFile, text: str, dialect: Dialect, conversion: Conversion, as_printed: bool
) -> _Elements | None:
    """The quick way through a clean table of decimals, with no Python object for a number.

    It returns None for anything else, faults included, and leaves that to the general reader.
    """
    fmt, options = file.format, file.options
    if options.text_as not in (None, "values") or dialect.columns.start or dialect.columns.stop:
        return None
    # Between semicolons, or in whole numbers, a point may group thousands.
    if options.decimal == "," or dialect.separator == ";":
        return None
    if fmt and fmt.is_integer and not options.decimal and _MAY_BE_THOUSANDS.search(text):
        return None
    results: list[tuple[Codes, Bytes, Truths]] = []
    for piece in _pieces(text, dialect):
        data = np.frombuffer(piece.encode(errors="replace"), np.uint8)
        words = _find_words(data, dialect.separator) if piece.isascii() else None
        if words is None:
            return None
        starts, stops, ends_row = words
        may_be_hex = np.ptp(stops - starts) == 0 and "." not in piece and "-" not in piece
        if may_be_hex and not results and options.text_as is None:
            return None
        if conversion.destination.canonical_nan is None and ("a" in piece or "A" in piece):
            return None  # no flag would tell of a nan that the type cannot hold
        try:
            codes, flags = decimals.round_spans(piece, data, starts, stops, conversion, as_printed)
        except BadWord:
            return None
        if fmt is not None and (flags & _unfit(fmt)).any():
            return None
        results.append((codes, flags, ends_row))
    if not results:
        return None
    codes, flags, ends_row = map(np.concatenate, zip(*results, strict=True))
    width = int(ends_row.argmax()) + 1
    if np.count_nonzero(ends_row) * width != codes.size or not ends_row[width - 1 :: width].all():
        return None if options.shape is None else _Elements(codes, flags, (codes.size,))
    is_vector = width in (1, codes.size)
    return _Elements(codes, flags, (codes.size,) if is_vector else (codes.size // width, width))


def _pieces(text: str, dialect: Dialect) -> Iterator[str]:
    """Pieces of the data, each of which ends before a word or with a newline."""
    start = 0
    for _ in range(dialect.first_line - 1):
        start = text.find("\n", start) + 1
        if not start:
            return
    while start < len(text):
        word = _WORD_START.search(text, start + _PIECE_CHARACTERS)
        yield text[start:] + "\n" if word is None else text[start : word.start()]
        start = len(text) if word is None else word.start()


def _find_words(data: Bytes, separator: str) -> tuple[Integers, Integers, Truths] | None:
    """Where the words start and stop, and which end a row. None unless each fills one cell."""
    is_newline, is_separator = data == ord("\n"), data == ord(separator)
    is_gap = is_newline | is_separator | (data == ord(" ")) | (data == ord("\t"))
    edges = np.flatnonzero(np.diff(is_gap, prepend=True))
    if not edges.size or not is_gap[-1]:
        return None
    starts, stops = edges[::2].copy(), edges[1::2].copy()
    ends_row = np.zeros(starts.size + 1, bool)
    ends_row[np.searchsorted(starts, np.flatnonzero(is_newline))] = True
    ends_row = ends_row[1:]
    if separator != " ":
        separated = is_separator.take(stops)
        if np.count_nonzero(separated) != np.count_nonzero(is_separator):
            return None
        if not (separated | ends_row).all():
            return None
    return starts, stops, ends_row
