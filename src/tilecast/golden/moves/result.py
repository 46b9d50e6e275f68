"""The result of `locate`, and its report."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.guesses import Advising
from tilecast.formats import Format
from tilecast.golden.factors import Fit
from tilecast.golden.noise import Noise
from tilecast.golden.wording import counted, table


@dataclass(frozen=True, eq=False)
class Move:
    """Wrong elements that all came to their places in one way."""

    name: str  # shift, rotation, repeat, stride, layout, swap, reversal, bytes or fill
    text: str
    where: str
    example: str
    options: tuple[str, ...]  # with which `verify` reads the whole dump, if there are any
    positions: NDArray[np.intp] = field(repr=False)  # flat, in the dump
    sources: NDArray[np.intp] | None = field(repr=False)  # flat, in the golden; None for a fill
    _reach: NDArray[np.intp] | None = field(default=None, repr=False)  # if scattered: every source

    @property
    def count(self) -> int:
        return self.positions.size

    def to_dict(self) -> dict[str, Any]:
        shown = ("name", "text", "where", "count", "example", "options")
        return {name: getattr(self, name) for name in shown}


@dataclass(frozen=True, eq=False, repr=False)
class Whereabouts(Advising):
    """True if the dump equals the golden. `str` gives the report that the command prints."""

    format: Format
    size: int  # of the dump
    different: int  # elements that are not the golden's at their place, or lie past its end
    moves: tuple[Move, ...]  # the best proved first, and fills last
    left: int  # different elements that no move explains, and that are not noise beside a move
    _shortfall: int
    _notes: tuple[str, ...]
    _left_at: NDArray[np.intp]
    _is_complete: bool  # the moves explain every element that they have a source for
    noise: Noise | None = None  # within which values count as equal, if the data shows any
    fit: Fit | None = None  # a factor or an offset of the elements that were not moved
    _pattern: str = ""  # what else the errors show, if moves and a fit do not explain them

    @property
    def matches(self) -> bool:
        return not (self.different or self._shortfall)

    def __bool__(self) -> bool:
        return self.matches

    def __repr__(self) -> str:
        found = ", ".join(move.name for move in self.moves) or "no move"
        return f"<Whereabouts {'matches' if self.matches else found}>"

    def __str__(self) -> str:
        return "\n".join([self._headline(), *(["", *self._lines()] if self.different else [])])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "matches": self.matches,
            "format": self.format.name,
            "size": self.size,
            "different": self.different,
            "moves": [move.to_dict() for move in self.moves],
            "noise": self.noise and self.noise._asdict(),
            "fit": self.fit and self.fit.to_dict(),
            "left": self.left,
            "notes": [self._headline(), *self._notes],
        }

    def _headline(self) -> str:
        elements = counted(self.size, f"{self.format} element")
        if self.matches:
            return f"The dump matches the golden in every bit of its {elements}."
        text = f"{self.different:,} of {elements} {'differs' if self.different == 1 else 'differ'}."
        if self._shortfall:
            how = "shorter" if self._shortfall > 0 else "longer"
            text += (
                f" The dump is {counted(abs(self._shortfall), 'element')} {how} than the golden."
            )
        return text

    def _lines(self) -> list[str]:
        lines = []
        for move in self.moves:
            lines.append(f"{move.count:,} {move.where}: {move.text}.")
            details = [("such as", move.example), ("verify with", " ".join(move.options))]
            lines += table([row for row in details if row[1]])
        return [*lines, *self._notes]
