"""Loops inside a kernel: each lane walks along axes of its own, carrying values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from tilecast.engine.backend import LoopBackend, Vector
from tilecast.engine.lanes import Lanes


@dataclass(frozen=True)
class Series:
    """The body's view of a `Steps` port. An item is `Lanes`, or another Series if axes remain."""

    read: Callable[[tuple[Any, ...]], Lanes]
    fixed: tuple[int | None, ...]  # the port's `lengths`
    lengths: tuple[Any, ...]  # the actual lengths: ints, or the names of LLVM values
    index: tuple[Any, ...] = ()

    def __getitem__(self, position: int) -> Any:
        """Indexes an axis whose length the port fixes. Iterating over it unrolls the loop."""
        length = self.fixed[len(self.index)]
        if length is None:
            raise TypeError("only fold() can walk an axis of any length")
        return self._item(range(length)[position])

    def _item(self, position: Any) -> Lanes | Series:
        index = (*self.index, position)
        return self.read(index) if len(index) == len(self.lengths) else replace(self, index=index)


def fold(
    step: Callable[..., tuple[Lanes, ...]], start: tuple[Lanes, ...], *series: Series
) -> tuple[Lanes, ...]:
    """`carried = step(*carried, *items)` for the items in order, as far as the shortest series.

    The carried values keep their widths. Flags are carried like any other value. Folds may nest,
    and may walk one series several times.
    """
    backend = cast(LoopBackend, start[0].backend)

    def as_lanes(vectors: list[Vector]) -> tuple[Lanes, ...]:
        return tuple(Lanes(backend, x, like.bits) for x, like in zip(vectors, start, strict=True))

    def turn(position: Any, carried: list[Vector]) -> list[Vector]:
        results = step(*as_lanes(carried), *(x._item(position) for x in series))
        return [like.like(x).vector for x, like in zip(results, start, strict=True)]

    counts = [x.lengths[len(x.index)] for x in series]
    return as_lanes(backend.repeat(counts, turn, [(x.vector, x.bits) for x in start]))
