"""Finding how a text file separates its cells, and splitting it into them."""

import csv
import itertools
import re
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast.errors import FileError
from tilecast.io.options import spell_option
from tilecast.io.text.dumps import refuse_hex_heading, refuse_offsets
from tilecast.io.text.headings import EMPTY_CELL, NUMBER, Row, find_column, skip_headings
from tilecast.io.text.lines import TextFile, is_list, numbered_lines
from tilecast.placement.shapes import Shape

_SAMPLE = 1000  # lines, and words of each
_SHORTEST_SAMPLE = 16  # lines, if they are long
_SAMPLE_CHARACTERS = 1 << 17
# Printed arrays leave out elements with dots, and od and hexdump repeated lines with a star.
_ELISIONS = ("...", "..", "\N{HORIZONTAL ELLIPSIS}", "*")

_ANY_SEPARATOR = re.compile(r"[\s,;|\"']+")
_HEX = re.compile(r"[\da-f]+(?:_[\da-f]+)*", re.IGNORECASE | re.ASCII)
_UNPADDED_DECIMAL = re.compile(r"[+-]?(?!0\d)[\d.]+")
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


class Table(NamedTuple):
    """Narrow types repeat a few words very often, so each is kept, and later read, once."""

    file: TextFile
    words: list[str]  # in the order in which they first occur
    cells: NDArray[np.uint32]  # positions in `words`
    line_numbers: "array[int]"
    row_starts: "array[int]"
    separator: str

    def error(self, word: int, problem: str) -> FileError:
        row = bisect_right(self.row_starts, int(np.argmax(self.cells == word))) - 1
        return self.file.error(self.line_numbers[row], f"{self.words[word]!r:.60} {problem}")

    def shape(self) -> Shape:
        """One row or one column is a vector. With a shape given, lines may have any length."""
        widths = np.diff(np.array(self.row_starts, np.int64), append=self.cells.size)
        uneven = np.flatnonzero(widths != widths[0])
        if uneven.size and self.file.options.shape is None:
            raise self.file.error(
                self.line_numbers[uneven[0]],
                f"it has {widths[uneven[0]]} numbers, and line {self.line_numbers[0]} has "
                f"{widths[0]}; if the lines are not rows say {spell_option('shape', -1)}, and to "
                f"skip a title {spell_option('skip_rows')}",
            )
        if uneven.size or 1 in (widths.size, widths[0]):
            return (self.cells.size,)
        return (widths.size, int(widths[0]))


def read_table(file: TextFile, text: str, dialect: Dialect) -> Table:
    positions: dict[str, int] = defaultdict(itertools.count().__next__)
    cells, line_numbers, row_starts = array("I"), array("I"), array("I")
    margin = None  # empty columns left of the table
    for number, line in numbered_lines(text):
        if number < dialect.first_line:
            continue
        row = _split(line, dialect.separator)[dialect.columns]
        while row and not row[-1]:
            row.pop()
        if margin is None:
            margin = next((column for column, cell in enumerate(row) if cell), 0)
        if margin and any(row[:margin]):
            raise file.error(line_numbers[0], EMPTY_CELL)
        if not row[margin:] or "" in row[margin:]:
            raise file.error(number, EMPTY_CELL)
        line_numbers.append(number)
        row_starts.append(len(cells))
        cells.extend(map(positions.__getitem__, row[margin:]))
    if not cells:
        raise FileError(f"{file.name} holds no numbers")
    flat = np.frombuffer(cells, np.uint32)
    table = Table(file, list(positions), flat, line_numbers, row_starts, dialect.separator)
    if elision := next(filter(positions.__contains__, _ELISIONS), None):
        raise table.error(
            positions[elision],
            "stands for elements that were left out; print them all, or save the array as npy",
        )
    return table


def _split(line: str, separator: str) -> list[str]:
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


def find_dialect(file: TextFile, text: str) -> Dialect:
    """Judges from the first lines, and refuses those in which not every word is an element."""
    options, in_list = file.options, is_list(text)
    sample = _sample(numbered_lines(text), is_one_column=options.column is not None)
    words = [
        list(filter(None, _ANY_SEPARATOR.split(line, _SAMPLE)[:_SAMPLE])) for _, line in sample
    ]
    if not any(NUMBER.fullmatch(word) or _HEX.fullmatch(word) for line in words for word in line):
        first = f"; line {sample[0][0]} is {sample[0][1].strip()!r:.60}" if sample else ""
        raise FileError(f"{file.name} holds no numbers{first}")
    code_digits = file.format.bits // 4 if file.format else 16

    def is_code(word: str) -> bool:
        is_as_wide = options.text_as == "hex" or len(word) == code_digits
        return is_as_wide and bool(_HEX.fullmatch(word))

    # Words such as c0 or face are numbers only in a file of hex codes.
    is_hex = options.text_as == "hex" or (options.text_as is None and all(map(is_code, words[-1])))
    numeric = [
        bool(line) and all(NUMBER.fullmatch(word) or (is_hex and is_code(word)) for word in line)
        for line in words
    ]
    start = numeric.index(True) if True in numeric else min(1, len(sample) - 1)
    body = list(itertools.compress(sample, numeric)) or sample[start:]
    heading = sample[start - 1][1] if start else ""
    decimal = options.decimal or ("." if in_list else None)
    separator = options.separator or _separator(file, body, heading, decimal)
    rows = [Row(number, _split(line, separator)) for number, line in sample]
    if options.column is not None:
        return Dialect(separator, *find_column(file, rows, separator, is_hex))

    line, columns = rows[0].number, slice(None)
    if in_list and "{" in text:  # in C, a name among the values is a constant
        return Dialect(separator, line, columns)
    hex_lines = sum(bool(line) and all(map(_HEX.fullmatch, line)) for line in words[:start])
    if options.skip_rows is None and hex_lines <= 1:  # several such lines are not titles
        line, columns = skip_headings(file, rows, start, is_hex)
    data = [row for (number, _), row in zip(sample, words, strict=True) if number >= line and row]
    if not data or (options.text_as != "hex" and all(map(_UNPADDED_DECIMAL.fullmatch, data[0]))):
        return Dialect(separator, line, columns)
    if not (in_list or columns.start):
        refuse_offsets(file, line, data)
    if is_hex:
        refuse_hex_heading(file, line, data)
    return Dialect(separator, line, columns)


def _sample(lines: Iterator[tuple[int, str]], is_one_column: bool) -> list[tuple[int, str]]:
    sample, characters = [], 0
    for number, line in itertools.islice(lines, _SAMPLE):
        sample.append((number, line))
        characters += len(line)
        if characters > _SAMPLE_CHARACTERS and len(sample) >= _SHORTEST_SAMPLE:
            break
    if len(sample) == 1 and not is_one_column:  # a whole array on one line
        return [(number, line[:_SAMPLE_CHARACTERS])]
    return sample


def _separator(
    file: TextFile, body: list[tuple[int, str]], heading: str, decimal: str | None
) -> str:
    lines = [line.strip() for _, line in body]
    text = "\n".join(lines)

    def one_or_two(mark: str, feature: str, *choices: tuple[str, str]) -> FileError:
        number, line = next((number, line.strip()) for number, line in body if mark in line.strip())
        advice = " or ".join(spell_option(*choice) for choice in choices)
        return file.error(
            number, f"{line!r:.60} may be two numbers or one with {feature}; say {advice}"
        )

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

    may_be_values = file.options.text_as in (None, "values")
    may_be_one_column = may_be_values and not _TWO_HEADINGS.fullmatch(heading)
    is_padded = _ZERO_BEFORE_DIGIT.search(text)  # otherwise nobody writes a second column as 050
    gap = _ZERO_AFTER_GAP.search(text)
    if (
        may_be_one_column
        and gap
        and not is_padded
        and all(map(_ONE_GROUPED_NUMBER.fullmatch, lines))
    ):
        if gap[1] == ",":
            return " "
        raise one_or_two(" ", "grouped digits", ("separator", "space"), ("separator", "tab"))
    if "," not in text or decimal == ",":
        return " "
    if _SPACE_BETWEEN_NUMBERS.search(text) and file.options.column is None:
        return " "
    may_be_fractions = may_be_one_column and not (file.format and file.format.is_integer)
    if decimal or not may_be_fractions or not all(map(_ONE_DECIMAL_COMMA.fullmatch, lines)):
        return ","
    if _ZERO_AFTER_COMMA.search(text) and not is_padded:
        return " "
    raise one_or_two(",", "a decimal comma", ("separator", "comma"), ("decimal", "comma"))
