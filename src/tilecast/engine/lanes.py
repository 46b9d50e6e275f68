"""The values that kernels compute with. All are integers; `floats.py` reads them as codes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from tilecast.engine.backend import Arithmetic, Backend, Comparison, Logic, LoopBackend, Vector


class Mask:
    """A truth value in each lane. One that is `known` while tracing costs nothing at run time."""

    __slots__ = ("backend", "bits", "known", "vector")

    def __init__(self, backend: Backend, vector: Vector, bits: int, known: bool | None = None):
        self.backend = backend
        self.vector = vector
        self.bits = bits  # the width that `where` gives when it chooses between two constants
        self.known = known

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on its data; use where()")

    def __invert__(self) -> Mask:
        if self.known is not None:
            return Mask(self.backend, None, self.bits, not self.known)
        return Mask(self.backend, self.backend.invert(self.vector), self.bits)

    def __and__(self, other: Mask) -> Mask:
        if self.known is True or other.known is False:
            return other
        return self if self.known is False or other.known is True else self._logic("and", other)

    def __or__(self, other: Mask) -> Mask:
        if self.known is False or other.known is True:
            return other
        return self if self.known is True or other.known is False else self._logic("or", other)

    def __xor__(self, other: Mask) -> Mask:
        if self.known is not None:
            return ~other if self.known else other
        return other ^ self if other.known is not None else self._logic("xor", other)

    def resize(self, bits: int) -> Mask:
        return Mask(self.backend, self.vector, bits, self.known)

    def _logic(self, operation: Logic, other: Mask) -> Mask:
        vector = self.backend.logic(operation, self.vector, other.vector)
        return Mask(self.backend, vector, self.bits)


class Lanes:
    """An integer of 8, 16, 32 or 64 bits in each lane.

    Arithmetic wraps. Comparisons, `min` and `max` are signed. `>>` shifts zeros in, and a shift
    by a count outside the width gives 0.
    """

    __slots__ = ("backend", "bits", "vector")

    def __init__(self, backend: Backend, vector: Vector, bits: int):
        self.backend = backend
        self.vector = vector
        self.bits = bits

    def like(self, value: Lanes | int) -> Lanes:
        """Returns `value` as lanes of this width."""
        if isinstance(value, Lanes):
            if value.bits != self.bits:
                raise TypeError(
                    f"{self.bits}-bit and {value.bits}-bit lanes do not mix; resize one"
                )
            return value
        half = 1 << (self.bits - 1)
        if not -half <= value < 2 * half:
            raise OverflowError(f"{value:#x} does not fit {self.bits}-bit lanes")
        wrapped = (int(value) + half) % (2 * half) - half
        return self._lanes(self.backend.constant(wrapped, self.bits))

    @property
    def never(self) -> Mask:
        """A mask that is known to be false in every lane."""
        return Mask(self.backend, None, self.bits, known=False)

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on its data; use where()")

    def __add__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("add", other)

    def __sub__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("mul", other)

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("and", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("or", other)

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("xor", other)

    def __lshift__(self, count: Lanes | int) -> Lanes:
        return self._arithmetic("shl", count)

    def __rshift__(self, count: Lanes | int) -> Lanes:
        return self._arithmetic("lshr", count)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __rsub__(self, other: int) -> Lanes:
        return self.like(other) - self

    def __rlshift__(self, other: int) -> Lanes:
        return self.like(other) << self

    def __rrshift__(self, other: int) -> Lanes:
        return self.like(other) >> self

    def __neg__(self) -> Lanes:
        return 0 - self

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __abs__(self) -> Lanes:
        return self.max(-self)

    def __eq__(self, other: Lanes | int) -> Mask:  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: Lanes | int) -> Mask:  # type: ignore[override]
        return self._compare("ne", other)

    __hash__ = None  # type: ignore[assignment]

    def __lt__(self, other: Lanes | int) -> Mask:
        return self._compare("slt", other)

    def __gt__(self, other: Lanes | int) -> Mask:
        return self._compare("sgt", other)

    def __le__(self, other: Lanes | int) -> Mask:
        return self._compare("sle", other)

    def __ge__(self, other: Lanes | int) -> Mask:
        return self._compare("sge", other)

    def above(self, other: Lanes | int) -> Mask:
        """Unsigned `>`."""
        return self._compare("ugt", other)

    def min(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("smin", other)

    def max(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("smax", other)

    def unsigned_min(self, other: Lanes | int) -> Lanes:
        return self._arithmetic("umin", other)

    def minus_or_zero(self, other: Lanes | int) -> Lanes:
        """Unsigned subtraction that stops at 0."""
        return self._arithmetic("usub.sat", other)

    def clamp(self, low: Lanes | int, high: Lanes | int) -> Lanes:
        return self.max(low).min(high)

    def shift_right_signed(self, count: Lanes | int) -> Lanes:
        """Shifts copies of the sign in."""
        return self._arithmetic("ashr", self.like(count).unsigned_min(self.bits - 1))

    def resize(self, bits: int, signed: bool = False) -> Lanes:
        """Cuts to the low bits, or extends with zeros or with the sign."""
        if bits == self.bits:
            return self
        return Lanes(self.backend, self.backend.resize(self.vector, self.bits, bits, signed), bits)

    def bit_length(self, at_most: int) -> Lanes:
        """Returns the bit length of each unsigned lane. The lanes must be below 2**at_most."""
        return self._lanes(self.backend.bit_length(self.vector, self.bits, at_most))

    def shift_out(self, count: Lanes | int) -> tuple[Lanes, Lanes]:
        """`self >> count`, and the bits that fell out, moved to the top of the lane.

        The lanes must not be negative, and the count must be below the width.
        """
        if isinstance(count, int):
            return self >> count, self << (self.bits - count)
        kept, lost = self.backend.shift_out(self.vector, self.like(count).vector, self.bits)
        return self._lanes(kept), self._lanes(lost)

    def look_up(self, table: tuple[int, ...], in_range: bool = False) -> Lanes:
        """`table[self]`, for unsigned entries. An index outside the table reads the last one.

        A caller that knows there is no such index can say so, which saves the check.
        """
        index = self if in_range else self.unsigned_min(len(table) - 1)
        return self._lanes(self.backend.look_up(table, index.vector, self.bits))

    def quotient(self, divisor: Lanes, shift: int, at_most: int = 28) -> Lanes:
        """`(self << shift) // divisor` in 32-bit lanes, without overflow on the way.

        Both must be below 2**24, the divisor above 0, and the result below 2**at_most. That is
        28 or less, and up to 24 is much faster.
        """
        vector = self.backend.quotient(self.vector, self.like(divisor).vector, shift, at_most)
        return self._lanes(vector)

    def group_max(self, size: int) -> Lanes:
        """Gives every lane the signed maximum of its aligned group; see `Kernel`."""
        return self._lanes(self.backend.group_max(self.vector, size, self.bits))

    def _lanes(self, vector: Vector) -> Lanes:
        return Lanes(self.backend, vector, self.bits)

    def _arithmetic(self, operation: Arithmetic, other: Lanes | int) -> Lanes:
        if isinstance(other, int) and other == 0 and operation in _ZERO_CHANGES_NOTHING:
            return self
        vector = self.backend.arithmetic(operation, self.vector, self.like(other).vector, self.bits)
        return self._lanes(vector)

    def _compare(self, comparison: Comparison, other: Lanes | int) -> Mask:
        vector = self.backend.compare(comparison, self.vector, self.like(other).vector, self.bits)
        return Mask(self.backend, vector, self.bits)


_ZERO_CHANGES_NOTHING = frozenset(("add", "sub", "or", "xor", "shl", "lshr"))


def where(mask: Mask, chosen: Lanes | int, otherwise: Lanes | int) -> Lanes:
    if isinstance(chosen, Lanes):
        model = chosen
    else:
        model = otherwise if isinstance(otherwise, Lanes) else Lanes(mask.backend, None, mask.bits)
    if mask.known is not None:
        return model.like(chosen if mask.known else otherwise)
    a, b = model.like(chosen), model.like(otherwise)
    vector = mask.backend.select(mask.vector, a.vector, b.vector, model.bits)
    return Lanes(mask.backend, vector, model.bits)


Path = Callable[[], tuple[Lanes, ...]]


def fast_path(suffices: Mask, quick: Path, general: Path) -> tuple[Lanes, ...]:
    """Returns `general()`. `quick()` must give the same in every lane where `suffices` holds.

    An executor takes the quick path for a vector in which all lanes allow it.
    """
    if suffices.known is not None:
        return quick() if suffices.known else general()

    def traced(path: Path) -> Callable[[], list[tuple[Vector, int]]]:
        return lambda: [(lanes.vector, lanes.bits) for lanes in path()]

    results = suffices.backend.if_all(suffices.vector, traced(quick), traced(general))
    return tuple(Lanes(suffices.backend, vector, bits) for vector, bits in results)


# A kernel can loop: each lane then walks along axes of its own, carrying values.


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
