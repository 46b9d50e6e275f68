"""Deciding which elements of a dump break a rule. Files, arrays and checkpoints all come here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.floors import StrEnum
from tilecast.array import Array
from tilecast.control import Flags
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.golden.judging.closeness import is_close
from tilecast.golden.judging.rules import CAP_ULP, MOST_ZEROED, Rule, result_cmp
from tilecast.golden.operand import error_about
from tilecast.golden.wording import counted, spell
from tilecast.io.source import ArrayReader
from tilecast.ops.convert import convert
from tilecast.ops.operands import exactly
from tilecast.placement.shapes import Shape, spell_index
from tilecast.program.elements import (
    Mask,
    Placed,
    Sort,
    distance,
    is_nan,
    is_zero,
    largest_along_rows,
    place,
)

PIECE = 1 << 16  # the temporaries of so many differences stay in cache
_EDGE = 1 << 15  # how many values at each end of a type's range `is_wider` tries


class Kind(StrEnum):
    """How two codes differ, from the mildest up."""

    NAN_BITS = "nan_bits"
    ZERO_SIGN = "zero_sign"
    FLUSHED = "flushed"
    VALUE = "value"
    INFINITY = "infinity"
    NAN = "nan"
    INVALID = "invalid"


KINDS = tuple(Kind)
KIND_LABELS: dict[str, str] = {
    Kind.NAN_BITS: "another NaN code",
    Kind.ZERO_SIGN: "sign of zero",
    Kind.FLUSHED: "subnormal became zero",
    Kind.VALUE: "wrong value",
    Kind.INFINITY: "infinity on one side",
    Kind.NAN: "NaN on one side",
    Kind.INVALID: "invalid encoding",
}


def _kind_of_difference(actual: Sort, golden: Sort) -> Kind:
    if Sort.INVALID in (actual, golden):
        return Kind.INVALID
    if Sort.NAN in (actual, golden):
        return Kind.NAN_BITS if actual == golden else Kind.NAN
    if Sort.INFINITE in (actual, golden):
        return Kind.INFINITY
    if actual == Sort.ZERO and golden != Sort.NORMAL:
        return Kind.ZERO_SIGN if golden == Sort.ZERO else Kind.FLUSHED
    return Kind.VALUE


_KIND_OF_SORTS = np.array(
    [KINDS.index(_kind_of_difference(actual, golden)) for actual in Sort for golden in Sort], "u1"
)
BOTH_FINITE = np.array([kind in (Kind.ZERO_SIGN, Kind.FLUSHED, Kind.VALUE) for kind in KINDS])


class Expected(NamedTuple):
    """What some elements of a dump should be."""

    nearest: Codes  # the golden, rounded to the dump's type
    given: Codes  # the golden in its own type
    ends: tuple[Codes, ...] = ()  # of the enclosure, in the dump's type

    def take(self, where: slice | Codes) -> Expected:
        nearest = self.nearest[where]
        given = nearest if self.given is self.nearest else self.given[where]
        return Expected(nearest, given, tuple(end[where] for end in self.ends))


class Differences(NamedTuple):
    """The elements of a piece that differ from the golden, and the verdict on each."""

    at: NDArray[np.intp]  # their positions in the piece
    actual: Codes
    expected: Expected
    ordinals: tuple[Codes, Codes]  # of the dump and the golden, in value order
    kinds: Codes  # positions in KINDS
    ulps: Codes  # 0 unless both are finite
    failed: Mask


class Judge:
    """Applies a rule to one dump, piece by piece, and counts what forbids a pass."""

    def __init__(self, rule: Rule, fmt: Format, golden_format: Format | None = None) -> None:
        self.rule, self.format, self.golden_format = rule, fmt, golden_format or fmt
        self._unforgivable = 0  # mismatches that no allowed share covers
        self._zeroed = 0  # as ResultCmp counts them

    def differences(self, actual: Codes, expected: Expected) -> Differences | None:
        """Judges a flat piece of about `PIECE` elements. Gives None if no element differs."""
        at = np.flatnonzero(self._differing(actual, expected))
        if not at.size:
            return None
        if at.size < actual.size:
            actual, expected = actual[at], expected.take(at)
        got, wanted = place(actual, self.format), place(expected.nearest, self.format)
        kinds = _KIND_OF_SORTS.take(got.sort * len(Sort) + wanted.sort)
        if expected.given is not expected.nearest:  # the nearest value, which misses a tolerance
            kinds[actual == expected.nearest] = KINDS.index(Kind.VALUE)
        ulps = distance(got.ordinal, wanted.ordinal) * BOTH_FINITE.take(kinds)
        if self.rule.eps is None:
            allowed = self._meets_bounds(actual, expected, kinds, ulps)
        else:
            allowed = self._meets_result_cmp(actual, expected, kinds)
        ordinals = got.ordinal, wanted.ordinal
        return Differences(at, actual, expected, ordinals, kinds, ulps, ~allowed)

    def mismatches(self, actual: Codes, expected: Expected) -> Mask:
        """Where flat codes of any length break the rule."""
        if not self.rule.is_lenient:  # no distance is needed, which is several times as fast
            wrong: Mask = actual != expected.nearest
            if wrong.any():
                wrong &= ~self._are_alike(actual, expected.nearest)
            return wrong
        wrong = np.zeros(actual.size, bool)
        for start in range(0, actual.size, PIECE):
            piece = slice(start, start + PIECE)
            if found := self.differences(actual[piece], expected.take(piece)):
                wrong[piece][found.at] = found.failed
        return wrong

    def mismatches_of_zeros(self, expected: Expected) -> int:
        """Counts those of a dump of zeros. Where one is enough to fail, it may count only one."""
        rule, given = self.rule, expected.given
        zeros = np.zeros_like(expected.nearest)
        if (
            not rule.share
            and rule.eps is None
            and self.sure_mismatches_of_zeros(expected.take(slice(64)))
        ):
            return 1
        if not (rule.is_bitwise or rule.is_enclosed or rule.eps is not None):
            # Under these bounds, zero is close to every golden if it is close to the largest.
            largest = largest_along_rows(Array(given, self.golden_format)).codes
            at = int(np.argmax(given == largest))
            count = int(self.mismatches(zeros[:1], expected.take(slice(at, at + 1)))[0])
            if not (count and rule.share):
                return count
        return int(np.count_nonzero(self.mismatches(zeros, expected)))

    def sure_mismatches_of_zeros(self, expected: Expected) -> int:
        """A quick lower bound of that count: the goldens that are twice too far from zero."""
        rule, far = self.rule, np.zeros(expected.given.size, bool)
        if rule.max_ulp is not None and rule.max_ulp < 1 << 64:
            steps = np.abs(place(expected.nearest, self.format).ordinal * 0.5)
            far |= steps > float(rule.max_ulp)
        if rule.tolerance and rule.tolerance[0] < 0.25:
            with np.errstate(all="ignore"):
                values = np.asarray(Array(expected.given, self.golden_format), np.float64)
                far |= np.abs(values) > 2 * rule.tolerance[1]
        return int(np.count_nonzero(far))

    def passes(self, mismatches: int, size: int) -> bool:
        is_barred = self._unforgivable or self._zeroed > MOST_ZEROED
        return mismatches <= self.rule.spared(size) and not is_barred

    def remarks(self) -> list[str]:
        """Says why the dump fails, if the number of its mismatches may not be the reason."""
        remarks, rule = [], self.rule
        if self._unforgivable and rule.share:
            past_cap = "" if rule.cap is None else " past the cap, or"
            remarks.append(
                f"{counted(self._unforgivable, 'element')}{past_cap} NaN or infinite on one side; "
                f"the {float(100 * rule.share):g}% allowance does not cover that."
            )
        if self._zeroed > MOST_ZEROED:
            remarks.append(
                f"{self._zeroed:,} elements are within 1e-6 of zero where the golden is not, and "
                f"at most {MOST_ZEROED:,} may be."
            )
        return remarks

    def _differing(self, actual: Codes, expected: Expected) -> Mask:
        """Even the nearest value to a wider golden differs if it is too far from that golden."""
        different: Mask = actual != expected.nearest
        rule = self.rule
        if self.golden_format == self.format or (rule.tolerance is None and rule.eps is None):
            return different
        at = np.flatnonzero(~different & (place(actual, self.format).sort < Sort.INFINITE))
        if rule.tolerance:
            different[at] = ~self._is_close(actual[at], expected.given[at], None, *rule.tolerance)
        else:
            different[at] = self._result_cmp(actual[at], expected.given[at])[0]
        return different

    def _are_alike(self, actual: Codes, golden: Codes) -> Mask:
        """Where both are NaN, or both are zero, and the rule lets such pairs match."""
        alike = np.zeros(actual.size, bool)
        for is_set, test in ((self.rule.equal_nan, is_nan), (self.rule.equal_zeros, is_zero)):
            if is_set:
                alike |= test(actual, self.format) & test(golden, self.format)
        return alike

    def _meets_bounds(self, actual: Codes, expected: Expected, kinds: Codes, ulps: Codes) -> Mask:
        rule, finite = self.rule, BOTH_FINITE.take(kinds)
        allowed: Mask = finite & (not rule.is_bitwise)
        if rule.is_enclosed:
            lower, upper, element = (place(x, self.format) for x in (*expected.ends, actual))
            is_only_bound = rule.max_ulp is None and rule.tolerance is None
            allowed = _encloses(lower, upper, element) & (finite | is_only_bound)
        if rule.max_ulp is not None:
            allowed &= ulps <= min(rule.max_ulp, (1 << 64) - 1)
        if rule.tolerance is not None:
            rest = slice(None) if allowed.all() else np.flatnonzero(allowed)
            allowed[rest] = self._is_close(
                actual[rest], expected.given[rest], ulps[rest], *rule.tolerance
            )
        is_other_nan = kinds == KINDS.index(Kind.NAN_BITS)
        if rule.equal_nan:
            allowed |= is_other_nan
        if rule.equal_zeros:
            allowed |= kinds == KINDS.index(Kind.ZERO_SIGN)
        if rule.cap is not None:
            at = np.flatnonzero(ulps > CAP_ULP)
            under_cap = self._is_close(actual[at], expected.given[at], ulps[at], 0, rule.cap)
            allowed[at[~under_cap]] = False
            self._unforgivable += int(np.count_nonzero(~under_cap))
        self._unforgivable += int(np.count_nonzero(~finite & ~allowed & ~is_other_nan))
        return allowed

    def _is_close(
        self, actual: Codes, golden: Codes, ulps: Codes | None, rtol: float, atol: float
    ) -> Mask:
        wide = self.golden_format
        if ulps is None or wide != self.format:
            actual = convert(Array(actual, self.format), wide).codes
            ulps = distance(wide.ordinal(actual), wide.ordinal(golden))
        return is_close(actual, golden, ulps, wide, rtol, atol)

    def _meets_result_cmp(self, actual: Codes, expected: Expected, kinds: Codes) -> Mask:
        allowed: Mask = kinds != KINDS.index(Kind.INVALID)
        self._unforgivable += int(np.count_nonzero(~allowed))
        at = np.flatnonzero(allowed)
        wrong, zeroed = self._result_cmp(actual[at], expected.given[at])
        self._zeroed += int(np.count_nonzero(zeroed))
        allowed[at] = ~wrong
        return allowed

    def _result_cmp(self, actual: Codes, golden: Codes) -> tuple[Mask, Mask]:
        assert self.rule.eps is not None
        pair = Array(actual, self.format), Array(golden, self.golden_format)
        return result_cmp(*pair, self.rule.eps)


class Reference:
    """Reads a golden and the ends of its enclosure together, for a dump of the type `fmt`."""

    def __init__(
        self, fmt: Format, shape: Shape, golden: ArrayReader, ends: tuple[ArrayReader, ...]
    ) -> None:
        self._format, self._shape, self._golden, self._ends = fmt, shape or (1,), golden, ends
        self._widest = self._left_open = 0

    def read(self, start: int, stop: int) -> Expected:
        given = self._golden.read(start, stop)
        ends = tuple(self._rounded(end, end.read(start, stop), start) for end in self._ends)
        return Expected(self._rounded(self._golden, given, start), given, ends)

    def check_enclosure(self, expected: Expected, start: int) -> None:
        """Refuses ends that miss their own golden, as stale or swapped ones do. Notes the width."""
        if not self._ends:
            return
        fmt, columns = self._format, (*expected.ends, expected.nearest)
        lower, upper, element = (place(codes, fmt) for codes in columns)
        is_sound = _encloses(lower, upper, element)
        is_sound &= (lower.sort != Sort.INVALID) & (upper.sort != Sort.INVALID)
        if not is_sound.all():
            at = int(is_sound.argmin())
            low, high, value = (spell(int(codes[at]), fmt) for codes in columns)
            raise error_about(self._golden)(
                f"{self._golden.name} holds {value} at {spell_index(start + at, self._shape)}, "
                f"outside its enclosure from {low} to {high}; {self._ends[0].name} and "
                f"{self._ends[1].name} must be its lower and upper end"
            )
        is_open = (lower.sort == Sort.NAN) != (upper.sort == Sort.NAN)
        is_open |= _is_unbounded(lower, upper)
        self._left_open += int(np.count_nonzero(is_open))
        widths = distance(lower.ordinal, upper.ordinal) * ~is_open
        self._widest = max(self._widest, int(widths.max()))

    def remarks(self) -> list[str]:
        """Describes a wider golden and the enclosure, once all of it has been checked."""
        remarks = []
        if self._golden.format != self._format:
            remarks.append(
                f"The golden is {self._golden.format}. Bits and ulp refer to its nearest "
                f"{self._format} value, and a tolerance to the golden itself."
            )
        if self._ends:
            count = self._left_open
            left_open = f", and leaves {counted(count, 'element')} open" if count else ""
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
            raise error_about(source)(
                f"{source.name} holds {spell(int(codes[at]), wide)} at "
                f"{spell_index(start + at, self._shape)}, which {fmt} does not reach; convert it "
                f"to {fmt} first, saturating or not as the kernel should"
            )
        return result.codes


def is_wider(wide: Format, narrow: Format) -> bool:
    """Whether both are floats or both integers, and `wide` has every finite value of `narrow`."""
    if wide == narrow:
        return False
    if not (isinstance(wide, FloatFormat) and isinstance(narrow, FloatFormat)):
        are_integers = wide.is_integer and narrow.is_integer
        return are_integers and wide.min <= narrow.min and narrow.max <= wide.max
    top = narrow.ordinal(narrow.max_code)
    steps = np.arange(min(top + 1, _EDGE))
    try:
        exactly(Array(narrow.from_ordinal(np.concatenate([steps, top - steps])), narrow), wide)
    except ArgumentError:
        return False
    return True


def _encloses(lower: Placed, upper: Placed, element: Placed) -> Mask:
    """A NaN as one end leaves that side open, and admits a NaN. Two NaNs admit nothing else."""
    no_lower, no_upper = lower.sort == Sort.NAN, upper.sort == Sort.NAN
    inside = (no_lower | (lower.ordinal <= element.ordinal)) & ~(no_lower & no_upper)
    inside &= no_upper | (element.ordinal <= upper.ordinal)
    admits_nan = no_lower | no_upper | _is_unbounded(lower, upper)
    admitted = np.where(element.sort == Sort.NAN, admits_nan, inside)
    return np.asarray(admitted & (element.sort != Sort.INVALID))


def _is_unbounded(lower: Placed, upper: Placed) -> Mask:
    both_infinite = (lower.sort == Sort.INFINITE) & (upper.sort == Sort.INFINITE)
    return np.asarray(both_infinite & (lower.ordinal < upper.ordinal))
