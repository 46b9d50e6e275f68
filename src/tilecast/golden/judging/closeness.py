"""Whether |actual - golden| <= atol + rtol * |golden|, decided exactly on any host."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.floors import Words, high_product
from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.program.elements import Mask

Doubles = NDArray[np.float64]

# In any rounding mode, the doubles below are off by less than this share of the bound.
_SLACK = 2.0**-49
_TINY = 2.0**-1000  # covers what a host that flushes subnormals may lose
# The margin of a close call is under 2^-48 of its bound, so it fits 63 bits of this unit.
_UNIT_BITS = 110
_AT_ONCE = 1 << 13  # the temporaries of the close calls stay in cache


def is_close(
    actual: Codes, golden: Codes, ulps: Words, fmt: Format, rtol: float, atol: float
) -> Mask:
    """Takes finite codes, and their distances in ulp.

    Doubles settle every error that is clearly inside or outside its bound. `_Margin` settles the
    close calls, and fractions the few that remain.
    """
    if rtol == 0 and (fmt.is_integer or atol == 0):
        return ulps <= np.uint64(min(int(atol), (1 << 64) - 1))
    with np.errstate(all="ignore"):
        wanted = np.asarray(Array(golden, fmt), np.float64)
        got = wanted if fmt.is_integer else np.asarray(Array(actual, fmt), np.float64)
        error = ulps.astype(np.float64) if fmt.is_integer else np.abs(got - wanted)
        bound = atol + rtol * np.abs(wanted)
        floor = (1 + rtol) * _TINY
        slack = bound * _SLACK + floor
        close: Mask = (ulps == 0) | (error < bound - slack)
        unsure = ~close & ~((error > bound + slack) & np.isfinite(error))
        calls = np.flatnonzero(unsure & (bound > floor * 2.0**60) & np.isfinite(bound + error))
        for start in range(0, calls.size, _AT_ONCE):
            at = calls[start : start + _AT_ONCE]
            if at[-1] - at[0] + 1 == at.size:  # a slice copies nothing
                at = slice(at[0], at[-1] + 1)  # type: ignore[assignment]
            margin = _Margin(bound[at])
            if fmt.is_integer:
                margin.add(ulps[at], 0, negative=True)
                magnitude: tuple[Words, Any] = _magnitudes(golden[at], fmt), 0
            elif (error[at] * 4 < np.abs(wanted[at])).all():
                margin.add(*_parts(error[at]), negative=True)  # exact, by Sterbenz's lemma
                magnitude = _parts(wanted[at])
            else:
                is_above, magnitude = got[at] > wanted[at], _parts(wanted[at])
                margin.add(*_parts(got[at]), negative=is_above != np.signbit(got[at]))
                margin.add(*magnitude, negative=is_above == np.signbit(wanted[at]))
            margin.add_bound(*magnitude, rtol, atol)
            close[at], unsure[at] = margin.verdicts()
    if unsure.any():
        close[unsure] = _by_fractions(actual[unsure], golden[unsure], fmt, rtol, atol)
    return close


class _Margin:
    """The bound minus the error, as a sum of integer terms modulo 2^64.

    The terms are far wider than that, but in a close call their high bits cancel. Whole dumps can
    lie exactly on a bound such as atol=1, and fractions alone take over twenty times as long there.
    """

    def __init__(self, bound: Doubles) -> None:
        self._unit = (bound.view(np.int64) >> 52) - (1022 + _UNIT_BITS)  # a power of two
        self._sum = np.zeros(bound.size, np.uint64)
        # How many of the terms of each sign have lost bits below the unit.
        self._cut_up, self._cut_down = np.zeros((2, bound.size), np.int8)

    def add(self, significands: Words, exponents: Any, negative: Any = False) -> None:
        shift = exponents - self._unit
        # NumPy's shifts by 64 or more give 0.
        term = significands << np.maximum(shift, 0).view(np.uint64)
        if shift.min() < 0:
            right = np.maximum(-shift, 0).view(np.uint64)
            is_cut = term >> right << right != term
            term >>= right
            self._cut_up += is_cut & np.logical_not(negative)
            self._cut_down += is_cut & negative
        if negative is not False:
            term *= (1 - 2 * np.asarray(negative, np.int64)).view(np.uint64)
        self._sum += term

    def add_bound(self, significands: Words, exponents: Any, rtol: float, atol: float) -> None:
        if atol:
            self.add(*_parts(np.array([atol])))
        if rtol:
            factor, power = _parts(np.array([rtol]))
            self.add(significands * factor, exponents + power)
            self.add(high_product(significands, factor), exponents + power + 64)

    def verdicts(self) -> tuple[Mask, Mask]:
        """Where the error is surely within the bound, and where the lost bits leave that open."""
        margin = self._sum.view(np.int64)
        close = margin >= self._cut_down
        return close, ~close & (margin + self._cut_up > 0)


def _parts(values: Doubles) -> tuple[Words, NDArray[np.int64]]:
    """Splits magnitudes into whole significands and powers of two."""
    bits = values.view(np.int64) & (1 << 63) - 1
    exponents = np.maximum(bits >> 52, 1) - 1
    return (bits - (exponents << 52)).view(np.uint64), exponents - 1074


def _magnitudes(codes: Codes, fmt: Format) -> Words:
    values = Array(codes, fmt).to_numpy()
    return np.abs(values.astype(np.int64)).view(np.uint64) if fmt.min else values.astype(np.uint64)


def _by_fractions(actual: Codes, golden: Codes, fmt: Format, rtol: float, atol: float) -> Mask:
    pairs, back = np.unique(np.stack([actual, golden], axis=1), axis=0, return_inverse=True)
    values = ((fmt.value(got), fmt.value(want)) for got, want in pairs.tolist())
    verdicts = [abs(a - g) <= Fraction(atol) + Fraction(rtol) * abs(g) for a, g in values]
    return np.array(verdicts)[back.reshape(-1)]
