"""Applying a rule to the elements that differ."""

from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.golden.elements import Mask, Sort, counted, distance, place
from tilecast.golden.verifying import resultcmp
from tilecast.golden.verifying.closeness import is_close
from tilecast.golden.verifying.kinds import KINDS, Kind
from tilecast.golden.verifying.reference import Expected, encloses
from tilecast.golden.verifying.tolerance import CAP_ULP, Rule
from tilecast.ops.convert import convert

_IS_FINITE = np.array([kind in (Kind.ZERO_SIGN, Kind.FLUSHED, Kind.VALUE) for kind in KINDS])


def is_finite(kinds: Codes) -> Mask:
    return _IS_FINITE.take(kinds)


class Differences(NamedTuple):
    actual: Codes
    expected: Expected
    kinds: Codes  # positions in KINDS
    ulps: Codes  # 0 unless both are finite


class Judge:
    """Also counts the mismatches that no allowed share covers."""

    def __init__(self, rule: Rule, fmt: Format, golden_format: Format) -> None:
        self.rule, self.format, self.golden_format = rule, fmt, golden_format
        self._unforgivable = self._zeroed = 0

    def differing(self, actual: Codes, expected: Expected) -> Mask:
        """The nearest value to a wider golden can still be too far from it."""
        different: Mask = actual != expected.nearest
        rule = self.rule
        if self.golden_format == self.format or (rule.tolerance is None and rule.eps is None):
            return different
        at = np.flatnonzero(~different & (place(actual, self.format).sort < Sort.INFINITE))
        if rule.tolerance:
            different[at] = ~self._is_close(actual[at], expected.given[at], None, *rule.tolerance)
        else:
            different[at] = self._result_cmp(actual[at], expected.given[at]).wrong
        return different

    def allowed(self, found: Differences) -> Mask:
        rule, finite = self.rule, is_finite(found.kinds)
        if rule.eps is not None:
            return self._allowed_by_result_cmp(found)
        actual, expected, kinds, ulps = found
        allowed = finite & (not rule.is_bitwise)
        if rule.is_enclosed:
            lower, upper, element = (place(x, self.format) for x in (*expected.ends, actual))
            is_alone = rule.max_ulp is None and rule.tolerance is None
            allowed = encloses(lower, upper, element) & (finite | is_alone)
        if rule.max_ulp is not None:
            allowed &= ulps <= min(rule.max_ulp, (1 << 64) - 1)
        if rule.tolerance is not None:
            at = np.flatnonzero(allowed)
            allowed[at] = self._is_close(actual[at], expected.given[at], ulps[at], *rule.tolerance)
        is_other_nan = kinds == KINDS.index(Kind.NAN_BITS)
        if rule.equal_nan:
            allowed |= is_other_nan
        if rule.cap is not None:
            at = np.flatnonzero(ulps > CAP_ULP)
            under_cap = self._is_close(actual[at], expected.given[at], ulps[at], 0, rule.cap)
            allowed[at[~under_cap]] = False
            self._unforgivable += int(np.count_nonzero(~under_cap))
        self._unforgivable += int(np.count_nonzero(~finite & ~allowed & ~is_other_nan))
        return allowed

    def passes(self, mismatches: int, size: int) -> bool:
        is_barred = self._unforgivable or self._zeroed > resultcmp.MOST_ZEROED
        return mismatches <= self.rule.spared(size) and not is_barred

    def remarks(self) -> list[str]:
        remarks, rule = [], self.rule
        if self._unforgivable and rule.share:
            past_cap = " past the cap, or" * (rule.cap is not None)
            remarks.append(
                f"{counted(self._unforgivable, 'element')}{past_cap} NaN or infinite on one side; "
                f"the {float(100 * rule.share):g}% allowance does not cover that."
            )
        if self._zeroed > resultcmp.MOST_ZEROED:
            remarks.append(
                f"{self._zeroed:,} elements are within 1e-6 of zero where the golden is not, and "
                f"at most {resultcmp.MOST_ZEROED:,} may be."
            )
        return remarks

    def _is_close(
        self, actual: Codes, golden: Codes, ulps: Codes | None, rtol: float, atol: float
    ) -> Mask:
        wide = self.golden_format
        if ulps is None or wide != self.format:
            actual = convert(Array(actual, self.format), wide).codes
            ulps = distance(wide.ordinal(actual), wide.ordinal(golden))
        return is_close(actual, golden, ulps, wide, rtol, atol)

    def _allowed_by_result_cmp(self, found: Differences) -> Mask:
        allowed: Mask = found.kinds != KINDS.index(Kind.INVALID)
        self._unforgivable += int(np.count_nonzero(~allowed))
        at = np.flatnonzero(allowed)
        verdicts = self._result_cmp(found.actual[at], found.expected.given[at])
        self._zeroed += int(np.count_nonzero(verdicts.zeroed))
        allowed[at] = ~verdicts.wrong
        return allowed

    def _result_cmp(self, actual: Codes, golden: Codes) -> resultcmp.Verdicts:
        assert self.rule.eps is not None
        pair = Array(actual, self.format), Array(golden, self.golden_format)
        return resultcmp.judge(*pair, self.rule.eps)
