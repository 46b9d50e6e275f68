"""Finding where the data starts, below any headings and right of an index column."""

from typing import NamedTuple

from tilecast.errors import FileError
from tilecast.io.containers.text.titles import NUMBER, could_be_data, is_title
from tilecast.io.options import ReadOptions, spell_option

_ROWS_BELOW = 16
_INDEX_HEADINGS = ("index", "idx", "id", "row", "unnamed: 0", "#")


class Row(NamedTuple):
    number: int
    cells: list[str]


def skip_headings(
    name: str, rows: list[Row], start: int, options: ReadOptions, is_hex: bool
) -> tuple[int, slice]:
    """The line and the columns of the data. `rows[start]` is the first with only numbers."""
    below = [cell for row in rows[start : start + _ROWS_BELOW] for cell in row.cells if cell]
    width = min(sum(map(bool, row.cells)) for row in rows[start:])
    for position, row in enumerate(rows[:start]):
        # An empty cell directly above the numbers is a missing one.
        is_skipped = (
            is_title(row.cells, width, below, is_hex) if any(row.cells) else position + 1 < start
        )
        if not is_skipped:
            start = position
            break
    start += _is_numbered_heading(name, rows[start:], options)
    has_index = start > 0 and _has_index_column(name, rows[start - 1], rows[start:])
    return rows[start].number, slice(int(has_index), None)


def find_column(
    name: str, rows: list[Row], separator: str, options: ReadOptions, is_hex: bool
) -> tuple[int, slice]:
    """The line at which the data of `options.column` starts, and where its cells are."""
    column = (options.column or "").lower()
    if column.isdecimal() and len(column) < 10 and int(column) > 0:
        where = slice(int(column) - 1, int(column))
        if options.skip_rows is not None:
            return rows[0].number, where
        last = [cell for row in rows[-_ROWS_BELOW:] for cell in row.cells[where]]
        numbers = list(filter(NUMBER.fullmatch, last))
        for start, row in enumerate(rows):
            if any(row.cells[where]) and not is_title(row.cells[where], 1, numbers, is_hex):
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
        if any(row.cells) and (headed or all(map(could_be_data, filter(None, row.cells)))):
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


def _is_numbered_heading(name: str, rows: list[Row], options: ReadOptions) -> bool:
    """pandas heads unnamed columns with 0, 1, 2."""
    (number, first), below = rows[0], [row.cells for row in rows[1:]]
    if below and any(below[0][:1]) and first[:1] == [""] and _counts_from(0, first[1:]):
        return True
    if len(first) < 2 or options.has_whole_shape or not _counts_from(0, first):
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
        if not headings[0] and (counting or not any(map(could_be_data, labels))):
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
