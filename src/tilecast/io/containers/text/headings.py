"""Telling titles, headings and index columns from data."""

import re
from typing import NamedTuple

from tilecast.errors import FileError
from tilecast.io.options import ReadOptions, spell_option

# In any notation, and loosely: this decides only which lines are read.
NUMBER = re.compile(
    r"[+-]?(?:[.,]?\d[\d.,]*(?:[ed][+-]?\d+)?f?|0x[\da-f.]+(?:p[+-]?\d+)?|0b[01]+|inf(?:inity)?|nan)",
    re.IGNORECASE | re.ASCII,
)
# Not a number, but no heading either: a mistyped number, or what stands for a missing one.
_FAILED_NUMBER = re.compile(
    r"(?!@0+$)"  # Verilog's address 0 moves nothing
    r"(?:[^\w\s]*\d\S*|n/?a|null|none|true|false|[-?.]+|[#@]\S+|[+-]?nan\(.*)",
    re.IGNORECASE,
)
_DATE_OR_SHAPE = re.compile(r"\d+([-/.x])\d+\1\d+(?:T.*)?|[1-9]\d*x\d+|\d+:\d\d(?::\d\d)?")
_INDEX_HEADINGS = ("index", "idx", "id", "row", "unnamed: 0", "#")


class Row(NamedTuple):
    number: int
    cells: list[str]


def skip_headings(
    name: str, rows: list[Row], start: int, options: ReadOptions
) -> tuple[int, slice]:
    """The line and the columns of the data. `rows[start]` is the first with only numbers."""
    width = sum(map(bool, rows[start].cells))
    for position, row in enumerate(rows[:start]):
        # An empty cell directly above the numbers is a missing one.
        if not (_is_title(row.cells, width) if any(row.cells) else position + 1 < start):
            start = position
            break
    start += _is_numbered_heading(name, rows[start:], options)
    has_index = start > 0 and _has_index_column(name, rows[start - 1], rows[start:])
    return rows[start].number, slice(int(has_index), None)


def find_column(
    name: str, rows: list[Row], separator: str, options: ReadOptions
) -> tuple[int, slice]:
    """The line at which the data of `options.column` starts, and where its cells are."""
    column = (options.column or "").lower()
    if column.isdecimal() and len(column) < 10 and int(column) > 0:
        where = slice(int(column) - 1, int(column))
        if options.skip_rows is not None:
            return rows[0].number, where
        for start, row in enumerate(rows):
            if any(map(_is_data, row.cells[where])):
                return _first_of_column(rows[: start + 1], where).number, where
    for start, (number, cells) in enumerate(rows):
        found = [position for position, cell in enumerate(cells) if cell and cell.lower() == column]
        if len(found) > 1:
            raise FileError(f"{name} has {len(found)} columns {column!r}; give the number of one")
        if found:
            below = [row for row in rows[start + 1 :] if row.number > (options.skip_rows or 0)]
            _refuse_shifted_cells(name, rows[start], below, separator)
            return max(number, options.skip_rows or 0) + 1, slice(found[0], found[0] + 1)
    raise FileError(
        f"{name} has no column {options.column!r} of numbers; give a heading, or a number from 1 "
        f"(its first line has {rows[0].cells!r:.200})"
    )


def empty_cell(name: str, line: int) -> FileError:
    return FileError(f"{name}, line {line}: a cell is empty; write a number in it, or nan")


def _first_of_column(rows: list[Row], where: slice) -> Row:
    """The last of `rows` has the column's first number. Missing ones may come before it."""
    headed = [position for position, row in enumerate(rows[:-1]) if any(row.cells[where])]
    for row in rows[headed[-1] + 1 if headed else 0 : -1]:
        if any(row.cells) and (headed or all(map(_is_data, filter(None, row.cells)))):
            return row
    return rows[-1]


def _refuse_shifted_cells(name: str, heading: Row, rows: list[Row], separator: str) -> None:
    """Between spaces, an empty cell leaves no trace."""
    width = len(heading.cells)
    for number, cells in rows:
        if any(cells[width:]) or (separator == " " and len(cells) < width):
            raise FileError(
                f"{name}, line {number}: its {len(cells)} cells do not match the {width} headings "
                f"of line {heading.number}; give {spell_option('column')} a number from 1"
            )


def _is_data(cell: str) -> bool:
    failed = _FAILED_NUMBER.fullmatch(cell) and not _DATE_OR_SHAPE.fullmatch(cell)
    return bool(failed or NUMBER.fullmatch(cell))


def _is_title(cells: list[str], width: int) -> bool:
    """A line that could be data with a mistake in it is no title."""
    is_data = [_is_data(cell) for cell in cells if cell]
    numbers = sum(is_data)
    if numbers == 0 or (2 * numbers < len(is_data) and numbers != width):
        return True
    return not is_data[0] and numbers < width and len(is_data) != width


def _is_numbered_heading(name: str, rows: list[Row], options: ReadOptions) -> bool:
    """pandas heads unnamed columns with 0, 1, 2."""
    (number, first), below = rows[0], [row.cells for row in rows[1:]]
    if below and any(below[0][:1]) and first[:1] == [""] and _counts_from(0, first[1:]):
        return True
    if len(first) < 2 or options.shape is not None or not _counts_from(0, first):
        return False
    if any("." in cell for cells in below for cell in cells):
        raise FileError(
            f"{name}, line {number}: {', '.join(first[:3])} may be numbers or the headings of "
            f"columns; say {spell_option('skip_rows', number)} or "
            f"{spell_option('skip_rows', number - 1)}"
        )
    return False


def _has_index_column(name: str, heading: Row, rows: list[Row]) -> bool:
    headings, first = heading.cells, rows[0].cells
    labels = [cell for row in rows for cell in row.cells[:1]]
    counting = _counts_from(0, labels) or _counts_from(1, labels)
    if len(first) < 2 or not all(headings[1:]):
        return False
    if len(headings) == len(first):
        if any(above and not cell for above, cell in zip(headings, first, strict=True)):
            raise empty_cell(name, rows[0].number)
        if not headings[0] and (counting or not any(map(_is_data, labels))):
            return True
        doubtful = not headings[0] or headings[0].lower() in _INDEX_HEADINGS
    else:  # R writes no heading above its row numbers
        doubtful = len(headings) + 1 == len(first) and counting and len(rows) > 1
    if doubtful:
        raise FileError(
            f"{name}, line {heading.number}: the first column may be an index; choose one with "
            f"{spell_option('column')}, or take all with "
            + spell_option("skip_rows", heading.number)
        )
    return False


def _counts_from(first: int, cells: list[str]) -> bool:
    return bool(cells) and all(cell == str(count) for count, cell in enumerate(cells, first))
