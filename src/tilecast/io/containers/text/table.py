"""The cells of a text file."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from tilecast.errors import FileError
from tilecast.io.containers.text.decoding import numbered_lines
from tilecast.io.containers.text.dialect import Dialect, split
from tilecast.io.containers.text.headings import empty_cell
from tilecast.io.options import ReadOptions, spell_option
from tilecast.placement.shapes import Shape


@dataclass(frozen=True)
class Table:
    """Narrow types repeat a few words very often, so each is kept, and later read, once."""

    name: str
    words: list[str]  # in the order in which they first occur
    cells: NDArray[np.uint32]  # positions in `words`
    line_numbers: "array[int]"
    row_starts: "array[int]"
    separator: str

    def error(self, word: int, problem: str) -> FileError:
        row = bisect_right(self.row_starts, int(np.argmax(self.cells == word))) - 1
        return FileError(
            f"{self.name}, line {self.line_numbers[row]}: {self.words[word]!r:.60} {problem}"
        )

    def shape(self, options: ReadOptions) -> Shape:
        """One row or one column is a vector. With a shape given, lines may have any length."""
        widths = np.diff(np.array(self.row_starts, np.int64), append=self.cells.size)
        uneven = np.flatnonzero(widths != widths[0])
        if uneven.size and options.shape is None:
            raise FileError(
                f"{self.name}, line {self.line_numbers[uneven[0]]}: it has {widths[uneven[0]]} "
                f"numbers, and line {self.line_numbers[0]} has {widths[0]}; if the lines are no "
                f"rows say {spell_option('shape', -1)}, and to skip a title "
                f"{spell_option('skip_rows')}"
            )
        if uneven.size or 1 in (widths.size, widths[0]):
            return (self.cells.size,)
        return (widths.size, int(widths[0]))


def read_table(name: str, text: str, dialect: Dialect) -> Table:
    positions: dict[str, int] = defaultdict(count().__next__)
    cells, line_numbers, row_starts = array("I"), array("I"), array("I")
    margin = None  # empty columns left of the table
    for number, line in numbered_lines(text):
        if number < dialect.first_line:
            continue
        row = split(line, dialect.separator)[dialect.columns]
        while row and not row[-1]:
            row.pop()
        if margin is None:
            margin = next((column for column, cell in enumerate(row) if cell), 0)
        if margin and any(row[:margin]):
            raise empty_cell(name, line_numbers[0])
        if not row[margin:] or "" in row[margin:]:
            raise empty_cell(name, number)
        line_numbers.append(number)
        row_starts.append(len(cells))
        cells.extend(map(positions.__getitem__, row[margin:]))
    if not cells:
        raise FileError(f"{name} holds no numbers")
    flat = np.frombuffer(cells, np.uint32)
    return Table(name, list(positions), flat, line_numbers, row_starts, dialect.separator)
