"""A factor or an offset by which a dump is off: in the whole, or in each row, column or block.

Each element is predicted from the others of its group and never from itself, so a group with an
amount of its own gains nothing by chance. The amounts must predict the errors better than a biased
rounding does, since a cast that truncates also shrinks the values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.formats import Format
from tilecast.golden.noise import FEWEST, spacing
from tilecast.golden.wording import narrow_slice
from tilecast.program.elements import Indices, Mask
from tilecast.program.products import Floats

FACTOR, OFFSET = "factor", "offset"
Sides = tuple[int, int]

_LEAST_BLOCK, _LEAST_GROUP = 16, 4
_WINDOW = 32, 256  # the part that is tried first, so that a dump with no factor costs little
_OUTLIER = 8  # times the error that nine elements in ten stay within
_CLEAR = 16  # a sum of squares that is so many times smaller than another is negligible beside it
_CLOSE = 1e6  # a fit that shrinks the sum of squares so many times leaves nothing worth a word
_TWO_ROUNDINGS = 0.3  # a bound on their mean square, in ulp
_LEAST_ULPS = 16  # a legal order of addition moves a whole row by a few ulp of FP32


@dataclass(frozen=True, eq=False)
class Fit:
    """The dump is the expected values times a factor, or plus an offset, apart from noise."""

    name: str  # factor or offset
    group: str  # what shares one amount: whole, row, column or block
    sides: Sides  # of a group
    text: str
    amounts: Floats = field(repr=False)  # a matrix, with one for each group
    outliers: Indices = field(repr=False)  # the flat indices of the elements that it does not give
    rest: float = 0  # the largest error that it leaves in the others, unless that is negligible

    def to_dict(self) -> dict[str, Any]:
        shown = {name: getattr(self, name) for name in ("name", "group", "sides", "text", "rest")}
        return shown | {"least": float(self.amounts.min()), "most": float(self.amounts.max())}

    def __str__(self) -> str:
        rest = f" Beyond that, errors of up to {self.rest:.2g} remain." if self.rest else ""
        return f"{self.text[0].upper()}{self.text[1:]}.{rest}"


@np.errstate(all="ignore")
def find_fit(dump: Floats, expected: Floats, fmt: Format, columns: int) -> Fit | None:
    """Fits flat values, which lie in rows of `columns`, or in one row if that is 0.

    `fmt` is the dump's type. An element that is NaN on either side is left out.
    """
    dump, expected = (x.reshape(-1, columns or x.size) for x in (dump, expected))
    wrong = np.flatnonzero(np.abs(dump - expected) > 0)
    if wrong.size < FEWEST:
        return None
    height = min(_WINDOW[0], len(dump))
    sides = height, math.prod(_WINDOW) // height // _LEAST_BLOCK * _LEAST_BLOCK
    middle = np.unravel_index(wrong[wrong.size // 2], dump.shape)
    starts = (
        max(min(at // side * side, size - side), 0) // _LEAST_BLOCK * _LEAST_BLOCK
        for at, side, size in zip(middle, sides, dump.shape, strict=True)
    )
    box = tuple(slice(x, x + side + _LEAST_BLOCK) for x, side in zip(starts, sides, strict=True))
    window = _Errors(dump[box], expected[box], fmt)
    trials = [window.best_trial(name) for name in (FACTOR, OFFSET)]
    best = min(trials, key=partial(_Trial.price, noise=min(trial.usual for trial in trials)))
    if window.dump.size < dump.size and best.is_likely():
        best = _Errors(dump, expected, fmt).best_trial(best.name)
    return best.fit() if best.is_likely() and best.is_proved() else None


class _Errors:
    """A matrix of errors. Each has a unit: its ulp, or that of its row's median if that is more."""

    def __init__(self, dump: Floats, expected: Floats, fmt: Format) -> None:
        self.dump, self.format = dump, fmt
        sizes = np.abs(dump)
        self.unit = spacing(np.fmax(sizes, _medians(np.where(sizes > 0, sizes, np.nan))), fmt)
        self.errors, self.expected = (dump - expected) / self.unit, expected / self.unit

    def best_trial(self, name: str) -> _Trial:
        rows, columns = self.dump.shape
        tried: set[Sides] = set()

        def trials(*shapes: Sides) -> Iterator[_Trial]:
            for height, width in shapes:
                sides = min(height, rows), min(width, columns)
                if sides not in tried and (math.prod(sides) >= _LEAST_GROUP or not tried):
                    tried.add(sides)
                    yield _Trial(self, name, sides)

        lines = (1, columns), (rows, 1), (1, _LEAST_BLOCK), (_LEAST_BLOCK, 1)
        first = list(trials((rows, columns), *lines))
        price = partial(_Trial.price, noise=min(trial.usual for trial in first))
        best = min(first, key=price)
        while True:  # blocks grow for as long as that helps
            height, width = best.sides
            rivals = [best, *trials((height, 2 * width), (2 * height, width))]
            if (best := min(rivals, key=price)) is rivals[0]:
                return best


class _Trial:
    """One kind of amount for groups of one shape. Its arrays have a row for each group."""

    def __init__(self, whole: _Errors, name: str, sides: Sides) -> None:
        self.whole, self.name, self.sides = whole, name, sides
        self.grid = -(-whole.dump.shape[0] // sides[0]), -(-whole.dump.shape[1] // sides[1])
        errors = self._grouped(whole.errors)
        slopes = self._grouped(whole.expected if name == FACTOR else 1 / whole.unit)
        # The medians are not misled by outliers, and so tell which elements those are.
        guesses = np.nan_to_num(_medians(np.where(slopes != 0, errors / slopes, np.nan)))
        misses = np.abs(errors - guesses * slopes)
        telling = misses[(misses >= 0) & ((slopes != 0) | (errors != 0))]
        self.usual = float(np.quantile(np.append(telling, 0), 0.9, method="higher").clip(1))
        self.kept: Mask = misses <= _OUTLIER * self.usual
        self.is_outlier: Mask = ~self.kept & ~np.isnan(errors)
        self.errors, self.slopes = (np.where(self.kept, x, 0) for x in (errors, slopes))
        self.amounts, self.rest = _regress(self.errors, self.slopes)
        self._far = misses[self.is_outlier]

    def price(self, noise: float) -> float:
        """About the bits that it takes to write down the groups and the errors that they leave."""
        written = sum(np.log1p((x / noise) ** 2).sum() for x in (self.rest, self._far))
        return float(np.nan_to_num(written, nan=np.inf)) + 4 * math.log2(len(self.amounts))

    def _grouped(self, matrix: Any) -> Any:
        (down, across), (height, width) = self.grid, self.sides
        spare = (0, down * height - matrix.shape[0]), (0, across * width - matrix.shape[1])
        if spare != ((0, 0), (0, 0)):
            matrix = np.pad(matrix, spare, constant_values=np.nan)
        return matrix.reshape(down, height, across, width).swapaxes(1, 2).reshape(down * across, -1)

    def _of_kept(self, matrix: Floats) -> Floats:
        return np.where(self.kept, self._grouped(matrix), 0)

    @cached_property
    def _ulps(self) -> Floats:
        return self._of_kept(spacing(self.whole.dump, self.whole.format) / self.whole.unit)

    def _leaves_only_rounding(self) -> bool:
        return _squares(self.rest) <= _TWO_ROUNDINGS * _squares(self._ulps)

    def is_likely(self) -> bool:
        before, after = _squares(self.errors), _squares(self.rest)
        return _CLEAR * after < before or (after < before and self._leaves_only_rounding())

    def is_proved(self) -> bool:
        fmt, expected = self.whole.format, self._of_kept(self.whole.expected)
        least = _LEAST_ULPS * 2.0 ** (-52 if fmt.bits == 64 else -23)
        predicted = self.amounts * self.slopes
        if not ((predicted**2).sum(1) > least**2 * (expected**2).sum(1)).any():
            return False
        # Any error fits a group of nearly equal values, and any tiny garbage fits a tiny factor.
        ones = self._of_kept(1 / self.whole.unit)
        varying = expected - _regress(expected, ones)[0] * ones
        if len(expected) > 1 and 100 * _squares(varying) < _squares(expected):
            return False
        scaled = varying * (1 + self.amounts) if self.name == FACTOR else varying
        if _squares(scaled) <= _CLEAR * _squares(self.rest):
            return False

        rival = self._rest_after_biased_rounding()
        gains = (rival**2 - self.rest**2).ravel()
        if _CLEAR * _squares(self.rest) < _squares(rival):
            return _deviations(gains) >= 3
        # Equal values round alike, so they count as one witness.
        _, which = np.unique(expected * self._of_kept(self.whole.unit), return_inverse=True)
        return self._leaves_only_rounding() and _deviations(np.bincount(which.ravel(), gains)) >= 5

    def _rest_after_biased_rounding(self) -> Floats:
        """The errors that are left if all groups, or each one, round up or down or toward zero."""
        rests, most = [self.errors], 0.5 if self.whole.format.is_integer else 1
        for step in (self._ulps, self._ulps * np.sign(self._of_kept(self.whole.expected))):
            overall = _regress(self.errors.reshape(1, -1), step.reshape(1, -1))[0]
            own = np.rint(2 * _regress(self.errors, step)[0]) / 2
            rests += [self.errors - bias.clip(-most, most) * step for bias in (overall, own)]
        return min(rests, key=_squares)

    def fit(self) -> Fit:
        (height, width), (rows, columns) = self.sides, self.whole.dump.shape
        names = {(rows, 1): "column", (1, columns): "row", (rows, columns): "whole"}
        group = names.get(self.sides, "block")
        amounts = self.amounts.reshape(self.grid) + (self.name == FACTOR)
        places = self._grouped(np.arange(float(rows * columns)).reshape(rows, columns))
        outliers = np.sort(places[self.is_outlier]).astype(np.intp)
        is_close = self._leaves_only_rounding() or _CLOSE * _squares(self.rest) < _squares(
            self.errors
        )
        left = (self.errors - self.amounts * self.slopes) * self._of_kept(self.whole.unit)
        rest = 0 if is_close else float(np.abs(left).max())
        return Fit(self.name, group, (height, width), self._text(group), amounts, outliers, rest)

    def _text(self, group: str) -> str:
        noise = _squares(self.rest) / np.count_nonzero(self.kept)
        effects = ((self.amounts * self.slopes) ** 2).sum(axis=1)
        off = np.flatnonzero(effects >= min(_OUTLIER**2 * noise, effects.max()))
        off, is_factor = off[effects[off] > 0], self.name == FACTOR
        amounts = self.amounts[off, 0]
        corners = np.unravel_index(off, self.grid)
        bounds = [
            (int(at.min()) * side, min(int(at.max() + 1) * side, size) - 1)
            for at, side, size in zip(corners, self.sides, self.whole.dump.shape, strict=True)
        ]
        where = narrow_slice(bounds, self.whole.dump.shape)
        if group == "whole" or (off.size == 1 and where):
            doubt = max(3 * math.sqrt(noise / effects.sum()), 1e-5) * abs(amounts[0])
            amount = round(float(amounts[0]), -math.floor(math.log10(doubt)))
            how = f"a factor of {1 + amount:.12g}" if is_factor else f"an offset of {amount:g}"
            text = f"{where or 'the whole dump'} is off by {how}"
            if is_factor and -0.1 < amount < 0 and _CLEAR**2 * _squares(self.rest) > effects.sum():
                text += ", although a cast that truncates inside the kernel can look the same"
            return text

        most = np.abs(amounts).max()
        size = f"at most {float(f'{100 * most:.2g}'):g}%" if is_factor else f"at most {most:.2g}"
        if is_factor and most >= 0.5:
            low, high = (f"{1 + x:.3g}" for x in (amounts.min(), amounts.max()))
            size = f"all about {low}" if low == high else f"from {low} to {high}"
        noun = "{}x{} block".format(*self.sides) if group == "block" else group
        if 4 * off.size > effects.size:
            return f"each {noun} is off by its own {self.name}, {size}"
        some = f"{off.size:,} of {effects.size:,} {noun}s{f', in {where},' if where else ''}"
        return f"{some} are each off by their own {self.name}, {size}"


def _medians(rows: Floats) -> Floats:
    """The median of each row without its NaNs, as a column."""
    counts = np.count_nonzero(~np.isnan(rows), axis=1, keepdims=True)
    return np.take_along_axis(np.sort(rows, axis=1), counts // 2, 1)


def _regress(errors: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Each row's least-squares amount, and what is left of each error by the rest of its row."""
    products, squares = errors * slopes, slopes**2
    product, square = products.sum(axis=1, keepdims=True), squares.sum(axis=1, keepdims=True)
    others = square - squares
    by_others = np.where(others > 0, (product - products) / others, 0)
    return np.where(square > 0, product / square, 0), errors - by_others * slopes


def _squares(numbers: Floats) -> float:
    return float(np.square(numbers).sum())


def _deviations(gains: Any) -> float:
    """How many standard deviations their sum is above 0, if each had its sign by chance."""
    return float(gains.sum() / np.sqrt(np.square(gains).sum()))
