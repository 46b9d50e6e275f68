"""How a text file separates its cells, and which of its first lines are no data."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.text.decoding import numbered_lines

SAMPLED_LINES = 1000

_ANY_SEPARATOR = re.compile(r"[\s,;|\"']+")
_NUMBER = re.compile(
    r"[+-]?(?:[.,]?\d[\d.,]*(?:[ed][+-]?\d+)?f?|0x[\da-f.]+(?:p[+-]?\d+)?|0b[01]+|inf|infinity|nan)",
    re.IGNORECASE | re.ASCII,
)
# Not a number, but no heading either: a mistyped number, or what stands for a missing one.
_FAILED_NUMBER = re.compile(
    r"[-+($]*[.,]?\d\S*|n/?a|null|none|true|false|[-?.]+|#\S+|nan\(.*", re.IGNORECASE
)
_DATE_OR_SHAPE = re.compile(r"\d+([-/.x])\d+\1\d+(?:T.*)?|\d+x\d+|\d+:\d\d(?::\d\d)?")
_HEX = re.compile(r"[\da-f]+", re.IGNORECASE | re.ASCII)
_ONE_DECIMAL_COMMA = re.compile(r"[+-]?(?:\d+(?:,\d+)?(?:e[+-]?\d+)?|inf|infinity|nan)", re.I)
_INDEX_HEADINGS = ("index", "idx", "id", "row", "unnamed: 0", "#")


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
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip().strip("'") for cell in cells]


def find_dialect(name: str, text: str, fmt: Format, options: ReadOptions) -> Dialect:
    lines = numbered_lines(text)
    if options.column is None or options.column.isdecimal():
        lines = itertools.dropwhile(lambda line: line[0] <= (options.skip_rows or 0), lines)
    sample = list(itertools.islice(lines, SAMPLED_LINES))
    if not sample:
        raise FileError(f"{name} holds no numbers")

    is_number = _number_test(sample[-1][1], fmt, options)
    numeric = [all(map(is_number, _words(line))) for _, line in sample]
    start = numeric.index(True) if True in numeric else min(1, len(sample) - 1)
    body = [line for line, is_data in zip(sample, numeric, strict=True) if is_data]
    heading = sample[start - 1][1] if start else ""
    separator = options.separator or _separator(name, body or sample[start:], heading, fmt, options)
    rows = [(number, split(line, separator)) for number, line in sample]
    if options.column is not None:
        return Dialect(separator, *_find_column(name, rows, options))
    if options.skip_rows is not None:
        return Dialect(separator, rows[0][0], slice(None))

    width = sum(map(bool, rows[start][1]))
    start = next((n for n in range(start) if not _is_title(rows[n][1], width)), start)
    if sum(all(map(_HEX.fullmatch, _words(line))) for _, line in sample[:start]) > 1:
        start = 0  # hex codes, not titles
    start += _is_numbered_heading(name, rows[start:], options)
    has_index = start > 0 and _has_index_column(name, rows[start - 1], rows[start][1])
    return Dialect(separator, rows[start][0], slice(1 if has_index else 0, None))


def _words(line: str) -> list[str]:
    return [word for word in _ANY_SEPARATOR.split(line, SAMPLED_LINES)[:SAMPLED_LINES] if word]


def _number_test(last_line: str, fmt: Format, options: ReadOptions) -> Callable[[str], object]:
    """Words such as c0 or face are numbers only in a file of hex codes."""
    digits = fmt.bits // 4
    if options.text_as == "hex":
        return lambda word: _NUMBER.fullmatch(word) or _HEX.fullmatch(word)

    def is_code(word: str) -> object:
        return len(word) == digits and _HEX.fullmatch(word)

    if options.text_as is None and all(map(is_code, _words(last_line))):
        return lambda word: _NUMBER.fullmatch(word) or is_code(word)
    return _NUMBER.fullmatch


def _separator(
    name: str, body: list[tuple[int, str]], heading: str, fmt: Format, options: ReadOptions
) -> str:
    lines = [line.strip() for _, line in body]
    text = "\n".join(lines)
    for separator in ";|":
        if separator in text:
            return separator
    if re.search(r"[^\s,] *\t[\t ]*[^\s,]", text):
        # Tabs that align columns come in runs; a spreadsheet writes one for each cell.
        same_count = len({line.count("\t") for _, line in body}) == 1
        return "\t" if same_count and not re.search(r"[^\s\d] +\S|\S +(?!\d{3}\b)\S", text) else " "
    if "," not in text:
        return " "
    if options.decimal == "," and '"' not in text:
        return " "
    if re.search(r",\s|\s,|\",|,\"", text.replace("\n", "")):
        return ","
    if re.search(r"\d +[+-]?\d", text) and " " not in heading.strip():
        return " "
    if options.column is None and all(" " in line for line in lines):
        return " "
    may_be_decimals = not fmt.is_integer and options.text_as in (None, "values")
    if may_be_decimals and not options.decimal and all(map(_ONE_DECIMAL_COMMA.fullmatch, lines)):
        if re.fullmatch(r"[^,]+,[^,\s][^,]*", heading):
            return ","
        if re.search(r",0\d", text) and not re.search(r"^[+-]?0\d", text, re.MULTILINE):
            return " "
        number, line = next(line for line in body if "," in line[1])
        raise FileError(
            f"{name}, line {number}: {line.strip()!r:.60} may be two numbers or one with a decimal "
            f"comma; say {spell_option('separator', 'comma')} or {spell_option('decimal', 'comma')}"
        )
    return ","


def _is_data(cell: str) -> bool:
    failed = _FAILED_NUMBER.fullmatch(cell) and not _DATE_OR_SHAPE.fullmatch(cell)
    return bool(failed or _NUMBER.fullmatch(cell))


def _is_title(cells: Iterable[str], width: int) -> bool:
    """A line that could be data with a mistake in it is not skipped."""
    is_data = [_is_data(cell) for cell in cells if cell]
    numbers = sum(is_data)
    if not is_data or numbers == len(is_data):
        return False
    if numbers == 0 or (2 * numbers < len(is_data) and numbers != width):
        return True
    return not is_data[0] and width not in (numbers, len(is_data)) and numbers < width


def _is_numbered_heading(
    name: str, rows: list[tuple[int, list[str]]], options: ReadOptions
) -> bool:
    """pandas heads unnamed columns with 0, 1, 2."""
    (number, first), below = rows[0], [cells for _, cells in rows[1:]]
    counting = [str(column) for column in range(len(first))]
    if below and below[0][0] and first == ["", *counting[:-1]]:
        return True
    fractions = any("." in cell for cells in below for cell in cells)
    if first == counting and len(first) > 1 and fractions and options.shape is None:
        raise FileError(
            f"{name}, line {number}: {', '.join(first[:3])} may be numbers or the headings of "
            f"columns; say {spell_option('skip_rows', number)} or "
            f"{spell_option('skip_rows', number - 1)}"
        )
    return False


def _has_index_column(name: str, heading_row: tuple[int, list[str]], first: list[str]) -> bool:
    number, headings = heading_row
    if len(headings) != len(first) or len(first) < 2 or not all((*headings[1:], first[0])):
        return False
    if headings[0].lower() in _INDEX_HEADINGS:
        raise FileError(
            f"{name}, line {number}: the column {headings[0]!r} may be no data; choose one with "
            f"{spell_option('column')}, or take all with {spell_option('skip_rows', number)}"
        )
    return not headings[0]


def _find_column(
    name: str, rows: list[tuple[int, list[str]]], options: ReadOptions
) -> tuple[int, slice]:
    column = options.column or ""
    if column.isdecimal() and len(column) < 10 and int(column) > 0:
        where = slice(int(column) - 1, int(column))
        for number, cells in rows:
            if options.skip_rows is not None or any(map(_is_data, cells[where])):
                return number, where
    for number, cells in rows:
        headings = [cell.lower() for cell in cells]
        if column and (count := headings.count(column.lower())):
            if count > 1:
                raise FileError(f"{name} has {count} columns {column!r}; give one's number")
            position = headings.index(column.lower())
            return max(number, options.skip_rows or 0) + 1, slice(position, position + 1)
    raise FileError(
        f"{name} has no column {column!r} of numbers; give a heading, or a number from 1 "
        f"(its first line has {rows[0][1]!r:.200})"
    )
