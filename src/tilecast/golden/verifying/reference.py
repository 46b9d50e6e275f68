"""What an output is held against: a golden of its own or a wider type, and maybe an enclosure."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.control import Flags
from tilecast.errors import ArgumentError, Error, FileError
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.golden.elements import (
    Mask,
    Placed,
    Sort,
    counted,
    distance,
    is_nan,
    place,
    spell,
)
from tilecast.io.source import ArrayReader
from tilecast.ops.convert import convert
from tilecast.ops.operands import exactly
from tilecast.placement.shapes import Shape, spell_index

_EDGE = 1 << 15  # values at each end of a range, and on each side of zero


class Expected(NamedTuple):
    """Some elements of a reference."""

    nearest: Codes  # the golden, in the output's type
    given: Codes  # in its own
    ends: tuple[Codes, ...]  # of the enclosure, in the output's type

    def take(self, where: slice | Codes) -> Expected:
        nearest = self.nearest[where]
        given = nearest if self.given is self.nearest else self.given[where]
        return Expected(nearest, given, tuple(end[where] for end in self.ends))


def is_wider(wide: Format, narrow: Format) -> bool:
    """Whether both are floats or both integers, and `wide` has every finite value of `narrow`."""
    if wide == narrow or not (isinstance(wide, FloatFormat) and isinstance(narrow, FloatFormat)):
        are_integers = wide != narrow and wide.is_integer and narrow.is_integer
        return are_integers and wide.min <= narrow.min and narrow.max <= wide.max
    top = narrow.ordinal(narrow.max_code)
    steps = np.arange(min(top + 1, _EDGE))
    try:
        exactly(Array(narrow.from_ordinal(np.concatenate([steps, top - steps])), narrow), wide)
    except ArgumentError:
        return False
    return True


def encloses(lower: Placed, upper: Placed, element: Placed) -> Mask:
    """A NaN leaves its end open, and admits a NaN. Two of them admit nothing else."""
    no_lower, no_upper = lower.sort == Sort.NAN, upper.sort == Sort.NAN
    inside = (no_lower | (lower.ordinal <= element.ordinal)) & ~(no_lower & no_upper)
    inside &= no_upper | (element.ordinal <= upper.ordinal)
    admits_nan = no_lower | no_upper | _is_unbounded(lower, upper)
    admitted = np.where(element.sort == Sort.NAN, admits_nan, inside)
    return np.asarray(admitted & (element.sort != Sort.INVALID))


def _is_unbounded(lower: Placed, upper: Placed) -> Mask:
    both_infinite = (lower.sort == Sort.INFINITE) & (upper.sort == Sort.INFINITE)
    return np.asarray(both_infinite & (lower.ordinal < upper.ordinal))


class Reference:
    """Reads the golden and the ends of its enclosure in step, for an output of the type `fmt`."""

    def __init__(
        self, fmt: Format, shape: Shape, golden: ArrayReader, ends: tuple[ArrayReader, ...]
    ) -> None:
        self._format, self._shape, self._golden, self._ends = fmt, shape or (1,), golden, ends
        self._widest = self._open = 0

    def read(self, start: int, stop: int) -> Expected:
        given = self._golden.read(start, stop)
        nearest = self._rounded(self._golden, given, start)
        ends = tuple(self._rounded(end, end.read(start, stop), start) for end in self._ends)
        if ends:
            self._survey(nearest, ends, start)
        return Expected(nearest, given, ends)

    def remarks(self) -> list[str]:
        """Once all is read."""
        remarks = []
        if self._golden.format != self._format:
            remarks.append(
                f"The golden is {self._golden.format}. Bits and ulp refer to its nearest "
                f"{self._format} value, and a tolerance to the golden itself."
            )
        if self._ends:
            left_open = f", and leaves {counted(self._open, 'element')} open" * bool(self._open)
            remarks.append(f"The enclosure is up to {self._widest:,} ulp wide{left_open}.")
        return remarks

    def _rounded(self, source: ArrayReader, codes: Codes, start: int) -> Codes:
        fmt, wide = self._format, source.format
        if wide == fmt:
            return codes
        result = convert(Array(codes, wide), fmt, saturate=fmt.is_integer, element_flags=True)
        assert result.element_flags is not None
        if fmt.is_integer:
            lost = convert(result, wide).codes != codes
        else:
            lost = result.element_flags & int(Flags.OF | Flags.NV) != 0
            lost |= wide.is_infinite(codes)
            lost &= ~fmt.is_infinite(result.codes)
            lost = np.where(is_nan(codes, wide), ~is_nan(result.codes, fmt), lost)
        if lost.any():
            at = int(lost.argmax())
            raise _bad(source)(
                f"{source.name} holds {spell(int(codes[at]), wide)} at "
                f"{spell_index(start + at, self._shape)}, which {fmt} does not reach; convert it "
                f"to {fmt} first, saturating or not as the kernel should"
            )
        return result.codes

    def _survey(self, golden: Codes, ends: tuple[Codes, ...], start: int) -> None:
        """An enclosure that misses its own golden is of another case, or has its ends swapped."""
        fmt = self._format
        lower, upper, element = (place(codes, fmt) for codes in (*ends, golden))
        is_sound = encloses(lower, upper, element)
        is_sound &= (lower.sort != Sort.INVALID) & (upper.sort != Sort.INVALID)
        if not is_sound.all():
            at = int(is_sound.argmin())
            low, high, value = (spell(int(codes[at]), fmt) for codes in (*ends, golden))
            raise _bad(self._golden)(
                f"{self._golden.name} holds {value} at {spell_index(start + at, self._shape)}, "
                f"outside its enclosure from {low} to {high}; {self._ends[0].name} and "
                f"{self._ends[1].name} must be its lower and upper end"
            )
        is_open = (lower.sort == Sort.NAN) != (upper.sort == Sort.NAN)
        is_open |= _is_unbounded(lower, upper)
        self._open += int(np.count_nonzero(is_open))
        widths = distance(lower.ordinal, upper.ordinal) * ~is_open
        self._widest = max(self._widest, int(widths.max()))


def _bad(source: ArrayReader) -> type[Error]:
    return ArgumentError if source.kind == "array" else FileError
