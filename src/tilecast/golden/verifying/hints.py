"""The hint that a failed comparison's values are right, but in the wrong places."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tilecast.formats import Codes, Format
from tilecast.io.source import ArrayReader
from tilecast.placement.shapes import Shape

if TYPE_CHECKING:
    from tilecast.golden.moves.result import Move

_MOST_ELEMENTS = 1 << 20
_FEWEST_MISMATCHES = 4  # fewer prove nothing
_MOST_MOVES = 2


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Kept with a result, so that only a report pays for the search."""

    actual: Codes
    golden: Codes
    format: Format
    shape: Shape
    start: int  # flat
    is_whole: bool

    @classmethod
    def around(
        cls, first: int, mismatches: int, got: ArrayReader, wanted: ArrayReader, shape: Shape
    ) -> Excerpt | None:
        """All of a small array, or else whole rows around the element `first`."""
        if mismatches < _FEWEST_MISMATCHES or got.format != wanted.format:
            return None
        start, count = 0, got.size
        if count > _MOST_ELEMENTS:
            row = shape[-1] if 16 * shape[-1] <= _MOST_ELEMENTS else 1
            count = _MOST_ELEMENTS // row * row
            start = min(max(first - count // 4, 0) // row * row, got.size - count)
            shape = (count // row, row) if row > 1 else (count,)
        actual, golden = (source.read(start, start + count).copy() for source in (got, wanted))
        return cls(actual, golden, got.format, shape, start, count == got.size)

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        from tilecast.golden.moves.search import find_moves

        codes = self.actual, self.golden
        return find_moves(*codes, self.format, self.shape, most_moves=_MOST_MOVES).moves

    @property
    def hint(self) -> str:
        if not self.moves:
            return ""
        found = "; ".join(f"{move.count:,} {move.where}: {move.text}" for move in self.moves)
        part = f", counting from element {self.start:,} in {self.actual.size:,} of them"
        return (
            f"Hint: values are misplaced or missing{'' if self.is_whole else part}. {found}. "
            "`tilecast explain OUTPUT --golden GOLDEN` (tc.golden.locate) has the details."
        )
