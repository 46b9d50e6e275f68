"""How a text file separates its cells, and where its data starts."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.io.containers.text.code import is_list
from tilecast.io.containers.text.decoding import numbered_lines
from tilecast.io.containers.text.headings import Row, find_column, skip_headings
from tilecast.io.containers.text.hexdumps import refuse_lettered_heading, refuse_offsets
from tilecast.io.containers.text.titles import NUMBER
from tilecast.io.options import ReadOptions, spell_option

_SAMPLE = 1000  # lines, and words of each
_SHORTEST_SAMPLE = 16  # lines, if they are long
_SAMPLE_CHARACTERS = 1 << 17

_ANY_SEPARATOR = re.compile(r"[\s,;|\"']+")
_HEX = re.compile(r"[\da-f]+(?:_[\da-f]+)*", re.IGNORECASE | re.ASCII)
_TAB_BETWEEN_CELLS = re.compile(r"[^\s,] *\t[\t ]*[^\s,]")
_SEPARATING_COMMA = re.compile(r',[ \t"]|[ \t"],')
_SPACE_BETWEEN_NUMBERS = re.compile(r"\d +[+-]?\d")
_ONE_DECIMAL_COMMA = re.compile(r"[+-]?(?:\d+(?:,\d+)?(?:e[+-]?\d+)?|inf|infinity|nan)", re.I)
_TWO_HEADINGS = re.compile(r"[^,]+,[^,\s][^,]*")
_ZERO_AFTER_COMMA = re.compile(r",0\d")
_ZERO_AFTER_GAP = re.compile(r"\d([, ])0\d\d")
_ONE_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}(?:[, ]\d{3})*(?:[.,]\d+)?")
_ZERO_BEFORE_DIGIT = re.compile(r"^[+-]?0\d", re.MULTILINE)


class Dialect(NamedTuple):
    separator: str
    first_line: int  # of the data
    columns: slice  # those that hold it


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        # Not str.split: a no-break space groups digits.
        return [cell.strip("\"'\xa0") for cell in line.replace("\t", " ").split(" ") if cell]
    cells = line.split(separator)
    if '"' in line:
        with suppress(csv.Error):  # the cell with the stray quote is refused later, by its line
            cells = next(
                csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
            )
    return [cell.strip().strip("'") for cell in cells]


def find_dialect(name: str, text: str, fmt: Format, options: ReadOptions) -> Dialect:
    lines = numbered_lines(text)
    if is_list(text):
        options = replace(options, decimal=options.decimal or ".")
    if options.column is None or options.column.isdecimal():
        lines = itertools.dropwhile(lambda line: line[0] <= (options.skip_rows or 0), lines)
    sample = _sample(lines)
    if len(sample) == 1 and options.column is None:  # a whole array on one line
        sample = [(number, line[:_SAMPLE_CHARACTERS]) for number, line in sample]
    last_line = sample[-1][1] if sample else ""
    is_number = _number_test(last_line, fmt, options)
    words = [_words(line) for _, line in sample]
    if not any(is_number(word) or _HEX.fullmatch(word) for line in words for word in line):
        first = f"; line {sample[0][0]} is {sample[0][1].strip()!r:.60}" if sample else ""
        raise FileError(f"{name} holds no numbers{first}")

    numeric = [bool(line) and all(map(is_number, line)) for line in words]
    start = numeric.index(True) if True in numeric else min(1, len(sample) - 1)
    body = list(itertools.compress(sample, numeric)) or sample[start:]
    heading = sample[start - 1][1] if start else ""
    separator = options.separator or _separator(name, body, heading, fmt, options)
    rows = [Row(number, split(line, separator)) for number, line in sample]
    is_hex = options.text_as == "hex" or _holds_hex_codes(last_line, fmt, options)
    if options.column is not None:
        return Dialect(separator, *find_column(name, rows, separator, options, is_hex))
    dialect = Dialect(separator, rows[0].number, slice(None))
    all_hex = sum(bool(line) and all(map(_HEX.fullmatch, line)) for line in words[:start])
    if options.skip_rows is None and all_hex <= 1:  # several such lines are no titles
        dialect = Dialect(separator, *skip_headings(name, rows, start, options, is_hex))
    refuse_offsets(name, [line for line in sample if line[0] >= dialect.first_line], fmt, options)
    if is_hex and options.skip_rows is None and not options.has_whole_shape:
        data = [row.cells for row in rows if row.number >= dialect.first_line]
        refuse_lettered_heading(name, dialect.first_line, data, fmt, options)
    return dialect


def _sample(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    sample, characters = [], 0
    for number, line in itertools.islice(lines, _SAMPLE):
        sample.append((number, line))
        characters += len(line)
        if characters > _SAMPLE_CHARACTERS and len(sample) >= _SHORTEST_SAMPLE:
            break
    return sample


def _words(line: str) -> list[str]:
    return [word for word in _ANY_SEPARATOR.split(line, _SAMPLE)[:_SAMPLE] if word]


def _number_test(last_line: str, fmt: Format, options: ReadOptions) -> Callable[[str], object]:
    """Words such as c0 or face are numbers only in a file of hex codes."""
    if options.text_as == "hex":
        return lambda word: NUMBER.fullmatch(word) or _HEX.fullmatch(word)
    if _holds_hex_codes(last_line, fmt, options):
        return lambda word: NUMBER.fullmatch(word) or _is_code(word, fmt)
    return NUMBER.fullmatch


def _holds_hex_codes(line: str, fmt: Format, options: ReadOptions) -> bool:
    return options.text_as is None and all(_is_code(word, fmt) for word in _words(line))


def _is_code(word: str, fmt: Format) -> bool:
    return len(word) == fmt.bits // 4 and bool(_HEX.fullmatch(word))


def _separator(
    name: str, body: list[tuple[int, str]], heading: str, fmt: Format, options: ReadOptions
) -> str:
    lines = [line.strip() for _, line in body]
    text = "\n".join(lines)
    for separator in ";|":
        if separator in text:
            return separator
    if _TAB_BETWEEN_CELLS.search(text):
        # Tabs that align columns come in runs; a spreadsheet writes one for each cell.
        return "\t" if len({line.count("\t") for _, line in body}) == 1 else " "
    if "\t" in heading and " " not in text and all(line.endswith("\t") for _, line in body):
        return "\t"  # the second column is empty
    if _SEPARATING_COMMA.search(text):
        return ","
    may_be_values = options.text_as in (None, "values")
    if may_be_values and (gap := _thousands_mark(lines, heading)):
        if gap == ",":
            return " "  # 1,000: nobody writes a second column as 000
        raise _one_or_two(
            name, body, gap, "grouped digits", ("separator", "space"), ("separator", "tab")
        )
    if "," not in text or options.decimal == ",":
        return " "
    if _SPACE_BETWEEN_NUMBERS.search(text) and options.column is None:
        return " "

    may_be_decimals = may_be_values and not fmt.is_integer
    if options.decimal or not may_be_decimals or not all(map(_ONE_DECIMAL_COMMA.fullmatch, lines)):
        return ","
    if _TWO_HEADINGS.fullmatch(heading):
        return ","
    if _ZERO_AFTER_COMMA.search(text) and not _ZERO_BEFORE_DIGIT.search(text):
        return " "  # 0,05: nobody writes a second column as 05
    raise _one_or_two(
        name, body, ",", "a decimal comma", ("separator", "comma"), ("decimal", "comma")
    )


def _thousands_mark(lines: list[str], heading: str) -> str | None:
    """If each line may be one number, and a zero such as that of 1,050 suggests it."""
    text = "\n".join(lines)
    zero = _ZERO_AFTER_GAP.search(text)
    if zero is None or _ZERO_BEFORE_DIGIT.search(text) or _TWO_HEADINGS.fullmatch(heading):
        return None
    return zero[1] if all(map(_ONE_GROUPED_NUMBER.fullmatch, lines)) else None


def _one_or_two(
    name: str, body: list[tuple[int, str]], mark: str, feature: str, *choices: tuple[str, str]
) -> FileError:
    number, line = next((number, line.strip()) for number, line in body if mark in line.strip())
    return FileError(
        f"{name}, line {number}: {line!r:.60} may be two numbers or one with {feature}; say "
        + " or ".join(spell_option(*choice) for choice in choices)
    )
