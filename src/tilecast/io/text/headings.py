"""Finding where the data starts: below any titles and headings, and right of an index column.

There is one rule for what is not data, `is_title`. A line that could be data, even with a mistake
in it, is never skipped: it goes on to be read, and is refused if it cannot be.
"""

import re
from typing import NamedTuple

from tilecast.errors import FileError
from tilecast.io.options import spell_option
from tilecast.io.text.lines import TextFile, either

_ROWS_BELOW = 16
_INDEX_HEADINGS = ("index", "idx", "id", "row", "unnamed: 0", "#", "addr", "address", "offset")
EMPTY_CELL = "a cell is empty; write a number in it, or nan"

_FLAGS = re.IGNORECASE | re.ASCII
# A number in any notation. It may be loose, since it decides only which lines are read.
NUMBER = re.compile(
    r"[+-]?(?:(?:[.,]?\d[\d.,]*(?:[ed][+-]?\d+)?|0x[\da-f.]+(?:p[+-]?\d+)?|0b[01]+)[fhlu]{0,3}"
    r"|inf(?:inity)?|nan)",
    _FLAGS,
)
# A mistyped number, or what stands for a missing one.
_FAILED_NUMBER = re.compile(
    r"[^\w\s]*\d\S*|n/?a|nat|null|none|nil|undefined|invalid|true|false|[-?.*\u2014\u2026]+"
    r"|[#@]\S+|#n/a .*|[^\w\s]*[qs]?(?:nan|inf)(?:[qs]?\W.*|[qs])?|<na>",
    re.IGNORECASE,
)
_DATE_OR_SHAPE = re.compile(
    r"(?<![\w.])(?:\d+([-/.x])\d+\1\d+(?:T\S*)?|[1-9]\d*(?:x\d+)+|\d+:\d\d(?::\d\d(?:\.\d+)?)?)(?!\w)"
)
_SUBSCRIPT = re.compile(r"(?<=[\w\]])\[\d+\]")
_WORD = re.compile(r"([=:]?)[\s\"'(\[{<]*([^\s=:,;|\"'()\[\]{}<>/#%!]+)")
_FRACTION = re.compile(r"\D{1,3}\d*\.\d+\D{0,3}")  # with a unit, or a slip of the finger
_COUNT = re.compile(r"\d{1,9}[.,]?", _FLAGS)
_WHOLE = re.compile(r"[+-]?\d+|0x[\da-f]+", _FLAGS)
# Verilog writes x and z for undefined digits, and _ between groups of them. VHDL writes U.
_VERILOG = re.compile(r"[\da-fxz?][\da-fxz?_]*(?!\w)", _FLAGS)
_UNDEFINED = re.compile(r"[xz]+|uu+", _FLAGS)
_MISTYPED_CODE = re.compile(r".*\d.*|[a-fA-F]*O[a-fA-FO]*")
_LONG_CODE = re.compile(
    r"(?=.*(?:\d|xx|zz))(?:[\da-fxz]{4}_?)+|[xz_]{4,}|u{4,}|f{4}|(?:[a-f]{8})+", _FLAGS
)
_LETTERS_OF_CODE = re.compile(r"ff|(?:[a-f]{4})+", _FLAGS)


class Row(NamedTuple):
    number: int  # of its line
    cells: list[str]


def is_title(cells: list[str], width: int, below: list[str], is_hex: bool) -> bool:
    """Whether a line cannot be data. `below` are cells of the data, and `width` its shortest row.

    The only numbers that a title may hold are dates, shapes, and counts as in "Layer 3", of which
    there must be too few to make a row.
    """
    cells = [cell for cell in cells if cell]
    if len(cells) > 1 and [cell.lower() for cell in cells] == list("abcdef"[: len(cells)]):
        return True  # a, b, c heads columns, though each is a hex digit
    counts = 0
    for cell in cells:
        words = _WORD.findall(_DATE_OR_SHAPE.sub(" ", _SUBSCRIPT.sub("", cell)))
        if any(_is_value(mark, word) for mark, word in words):
            return False
        may_be_cells = [word for mark, word in words if mark or width == 1 or cell.startswith(word)]
        counts += max(_could_be_data(cell), sum(map(bool, map(_COUNT.fullmatch, may_be_cells))))
    if _may_be_codes(cells, below, is_hex):
        return False
    return not counts or (counts < width != len(cells) and not _could_be_data(cells[0]))


def _could_be_data(cell: str) -> bool:
    failed = _FAILED_NUMBER.fullmatch(cell) and not _DATE_OR_SHAPE.fullmatch(cell.rstrip(",.:)"))
    return bool(failed or NUMBER.fullmatch(cell) or _LONG_CODE.fullmatch(cell))


def _is_value(mark: str, word: str) -> bool:
    if _COUNT.fullmatch(word):
        return mark == "="
    if word[:-1].isdecimal():  # 3D, 8h
        return False
    return any(pattern.fullmatch(word) for pattern in (NUMBER, _FRACTION, _LONG_CODE))


def _may_be_codes(cells: list[str], below: list[str], is_hex: bool) -> bool:
    is_above_integers = all(map(_WHOLE.fullmatch, below))
    if all(map(_UNDEFINED.fullmatch, cells)):
        are_axes = len(set(cells)) == len(cells) > 1  # x, z
        return is_hex or len(cells[0]) > 1 or (is_above_integers and not are_axes)
    if is_above_integers and all(map(_LETTERS_OF_CODE.fullmatch, cells)):
        return True  # ffff above 12, as %x prints them
    if not is_hex:
        return False
    lengths = set(map(len, below))
    first = _VERILOG.match(cells[0])  # a remark may follow a code, after any mark or none
    if first and (len(first[0]) in lengths or len(lengths) > 1):
        return True
    is_mistyped = any(len(cell) in lengths and _MISTYPED_CODE.fullmatch(cell) for cell in cells)
    return is_mistyped or all(map(_VERILOG.fullmatch, cells))


def skip_headings(file: TextFile, rows: list[Row], start: int, is_hex: bool) -> tuple[int, slice]:
    """The line and the columns of the data. `rows[start]` is the first with only numbers."""
    below = [cell for row in rows[start : start + _ROWS_BELOW] for cell in row.cells if cell]
    width = min(sum(map(bool, row.cells)) for row in rows[start:])
    for position, (_, cells) in enumerate(rows[:start]):
        # An empty cell directly above the numbers is a missing one.
        if not (is_title(cells, width, below, is_hex) if any(cells) else position + 1 < start):
            start = position
            break
    start += _is_numbered_heading(file, rows[start:])
    has_index = start > 0 and _has_index_column(file, rows[start - 1], rows[start:])
    return rows[start].number, slice(int(has_index), None)


def find_column(file: TextFile, rows: list[Row], separator: str, is_hex: bool) -> tuple[int, slice]:
    """The line at which the chosen column's data starts, and where its cells are."""
    column, skip_rows = (file.options.column or "").lower(), file.options.skip_rows
    if column.isdecimal() and len(column) < 10 and int(column) > 0:
        where = slice(int(column) - 1, int(column))
        if skip_rows is not None:
            return rows[0].number, where
        last = [cell for row in rows[-_ROWS_BELOW:] for cell in row.cells[where]]
        numbers = list(filter(NUMBER.fullmatch, last))
        for start, row in enumerate(rows):
            if any(row.cells[where]) and not is_title(row.cells[where], 1, numbers, is_hex):
                return _first_of_column(rows[: start + 1], where).number, where
    for start, (number, headings) in enumerate(rows):
        found = [n for n, heading in enumerate(headings) if heading and heading.lower() == column]
        if len(found) > 1:
            raise file.error(number, f"it has {len(found)} columns {column!r}; give one's number")
        if not found:
            continue
        for line, cells in rows[start + 1 :]:
            # Between spaces, an empty cell leaves no trace but shifts its neighbours.
            is_short = separator == " " and len(cells) < len(headings)
            if line > (skip_rows or 0) and (is_short or any(cells[len(headings) :])):
                raise file.error(
                    line,
                    f"its {len(cells)} cells do not match the {len(headings)} headings of line "
                    f"{number}; give {spell_option('column')} a number from 1",
                )
        return max(number, skip_rows or 0) + 1, slice(found[0], found[0] + 1)
    raise FileError(
        f"{file.name} has no column {file.options.column!r} of numbers; give a heading, or a "
        f"number from 1 (its first line has {rows[0].cells!r:.200})"
    )


def _first_of_column(rows: list[Row], where: slice) -> Row:
    """The last of `rows` has the column's first number. Missing ones may come before it."""
    headed = [position for position, row in enumerate(rows[:-1]) if any(row.cells[where])]
    for row in rows[headed[-1] + 1 if headed else 0 : -1]:
        if any(row.cells) and (headed or all(map(_could_be_data, filter(None, row.cells)))):
            return row
    return rows[-1]


def _is_numbered_heading(file: TextFile, rows: list[Row]) -> bool:
    """pandas heads unnamed columns with 0, 1, 2, and leaves the index column's heading empty."""
    (number, first), below = rows[0], [row.cells for row in rows[1:]]
    if below and any(below[0][:1]) and first[:1] == [""] and _counts_from(0, first[1:]):
        return True
    is_doubtful = len(first) > 1 and _counts_from(0, first) and not file.has_only_elements
    if is_doubtful and any("." in cell for cells in below for cell in cells):
        raise file.error(
            number,
            f"{', '.join(first[:3])} may be numbers or the headings of columns; "
            + either("skip_rows", number, number - 1),
        )
    return False


def _has_index_column(file: TextFile, heading: Row, rows: list[Row]) -> bool:
    headings, first = heading.cells, rows[0].cells
    labels = [cell for row in rows for cell in row.cells[:1]]
    counting = _counts_from(0, labels) or _counts_from(1, labels)
    if len(first) < 2 or not all(headings[1:]):
        return False
    if len(headings) == len(first):
        if any(above and not cell for above, cell in zip(headings, first, strict=True)):
            raise file.error(rows[0].number, EMPTY_CELL)
        if not headings[0] and (counting or not any(map(_could_be_data, labels))):
            return True
        is_doubtful = not headings[0] or headings[0].lower() in _INDEX_HEADINGS
    else:  # R writes no heading above its row numbers
        is_doubtful = len(headings) + 1 == len(first) and counting and len(rows) > 1
    if is_doubtful:
        raise file.error(
            heading.number,
            f"the first column may be an index; choose one with {spell_option('column')}, or take "
            f"all with {spell_option('skip_rows', heading.number)}",
        )
    return False


def _counts_from(first: int, cells: list[str]) -> bool:
    return bool(cells) and all(cell == str(count) for count, cell in enumerate(cells, first))
