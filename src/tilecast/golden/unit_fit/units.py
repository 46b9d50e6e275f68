"""Many block models at once, on a few dot products.

`matmul` has one kernel for each unit, and a fit tries half a million. So this follows the same
rule in FP64, where its steps are exact. It only sieves: `matmul` confirms whatever is reported.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.exact.values import round_to_integer
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import E8M0
from tilecast.ops.convert import convert
from tilecast.ops.matmul.factors import as_factor
from tilecast.plans.accumulation import Place
from tilecast.plans.matmul import Matmul
from tilecast.program.products import Floats, Matrix, Product, values_of

# In the order in which a fit prefers them.
MODES = (
    Rounding.RTZ,
    Rounding.RNE,
    Rounding.RTM,
    Rounding.RNA,
    Rounding.RHB,
    Rounding.RTP,
    Rounding.RTO,
)
PLACES = (Place.BLOCK, Place.AFTER, Place.LAST)

# The fields of an `Accumulation`. Modes and places are indices, and 0 stands for no interleave.
FIELDS = ("block", "interleave", "fraction_bits", "sum_bits", "rounding", "alignment", "c")
Units = NDArray[Any]  # records with those fields
Exponents = NDArray[np.int32]

_NO_EXPONENT = -2000  # of a zero
# Whether a number goes up from its floor: by mode, floor modulo 2, sign, and quarter of the rest.
_GOES_UP = np.array(
    [
        round_to_integer(floor + Fraction(rest, 4), mode) - floor
        for mode in MODES
        for floor in (2, -2, 3, -3)
        for rest in range(4)
    ],
    np.float64,
)


class Terms(NamedTuple):
    """A row for each dot product."""

    products: Floats
    exponents: Exponents  # the sums of the operands' stored exponents
    c: Floats  # as the accumulator holds it

    @classmethod
    def of(cls, dots: Product) -> "Terms":
        (x, first), (y, second) = (_stored(each, dots.plan) for each in (dots.a, dots.b))
        with np.errstate(all="ignore"):
            products = x * y
        c = np.zeros(len(x))
        if dots.c is not None:
            c = values_of(convert(dots.c, dots.plan.accumulator)).ravel()
        return cls(products, np.where(products == 0, _NO_EXPONENT, first + second), c)

    def select(self, rows: Any) -> "Terms":
        return Terms(*(part[rows] for part in self))


def _stored(x: Matrix, plan: Matmul) -> tuple[Floats, Exponents]:
    factor = as_factor(x, plan, keep_scales=True).rearranged(lambda y: y.reshape(len(y), -1))
    values = values_of(Array(factor.codes, factor.format))
    exponents = _exponent(values, factor.format.min_exponent)
    if factor.scales is None:
        return values, exponents
    scales = values_of(Array(factor.scales, E8M0))
    with np.errstate(all="ignore"):
        return values * scales, exponents + np.frexp(scales)[1] - 1


def results(units: Units, terms: Terms, accumulator: BinaryFormat) -> Floats:
    """A row for each unit, and a column for each dot product. An overflow gives NaN.

    The units must be sorted by block and interleave, and the terms finite.
    """
    shapes = units["block"].astype(np.int64) << 16 | units["interleave"]
    groups = np.split(units, np.flatnonzero(np.diff(shapes)) + 1)
    return np.concatenate([_Group(group, terms, accumulator).results() for group in groups])


class _Group:
    """Units that cut K into the same blocks."""

    def __init__(self, units: Units, terms: Terms, accumulator: BinaryFormat) -> None:
        self.block, self.interleave = int(units["block"][0]), int(units["interleave"][0])
        self.each = {name: units[name].astype(np.int32)[:, None] for name in FIELDS}
        self.terms, self.accumulator = terms, accumulator
        self.largest = np.zeros((len(units), len(terms.c)))  # of the sums so far

    def results(self) -> Floats:
        c, k = self.terms.c, self.terms.products.shape[1]
        after, last = (self.each["c"][:, 0] == PLACES.index(x) for x in (Place.AFTER, Place.LAST))
        running = np.where(last[:, None], 0.0, c)
        chained = 2 if self.interleave else 1
        for first in range(0, k, chained * self.block):
            steps = np.arange(first, min(first + chained * self.block, k))
            turns = (steps - first) // (self.interleave or 1) % chained
            value = np.where(after[:, None], 0.0, running)
            for turn in range(chained):
                value = self._block_sum(value, steps[turns == turn])
            if after.any():
                value[after] = self._added(running[after], value[after])
            running = value
            np.maximum(self.largest, np.abs(running), out=self.largest)
        running[last] = self._added(running[last], c)
        return np.where(
            np.maximum(self.largest, abs(running)) > self.accumulator.max, np.nan, running
        )

    def _block_sum(self, running: Floats, steps: Any) -> Floats:
        terms, alignment = self.terms, self.each["alignment"]
        own = np.where(
            running == 0, _NO_EXPONENT, _exponent(running, self.accumulator.min_exponent)
        )
        top = np.maximum(own, terms.exponents[:, steps].max(1, initial=_NO_EXPONENT))
        low = top - self.each["fraction_bits"]

        # Most units cut the products at a place that others share, so each cut is made once.
        count, width = len(terms.c), len(MODES) * len(terms.c)
        cuts, which = np.unique(
            low * width + alignment * count + np.arange(count), return_inverse=True
        )
        scaled = np.ldexp(terms.products[:, steps][cuts % count], -(cuts // width)[:, None])
        sums = _rounded(scaled, (cuts % width // count)[:, None]).sum(1)

        total = sums[which].reshape(low.shape) + _rounded(np.ldexp(running, -low), alignment)
        return self._held(np.ldexp(total, low), self.each["sum_bits"], self.each["rounding"])

    def _added(self, x: Floats, y: Floats) -> Floats:
        """FP64 is so much wider that rounding twice does no harm."""
        return self._held(x + y, self.accumulator.fraction_bits, MODES.index(Rounding.RNE))

    def _held(self, x: Floats, bits: Any, mode: Any) -> Floats:
        low = _exponent(x, self.accumulator.min_exponent) - bits
        return np.asarray(np.ldexp(_rounded(np.ldexp(x, -low), mode), low))


def _exponent(x: Floats, least: int) -> Exponents:
    return np.asarray(np.maximum(np.frexp(x)[1] - 1, least))


def _rounded(x: Floats, mode: Any) -> Floats:
    floor = np.floor(x)
    middle = floor + 0.5
    rest = (x > floor).view(np.uint8) + (x >= middle).view(np.uint8) + (x > middle).view(np.uint8)
    is_odd = floor.astype(np.int64).astype(np.uint8) & 1
    case = is_odd * 8 + (x < 0).view(np.uint8) * 4 + rest + np.asarray(mode, np.uint8) * 16
    return np.asarray(floor + _GOES_UP.take(case))
