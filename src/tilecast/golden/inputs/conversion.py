"""Inputs for a conversion: on and beside every point where the result changes."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format, ScaleFormat, catalog
from tilecast.golden.inputs.codes import (
    BATCH,
    BESIDE,
    Integers,
    Random,
    codes_near,
    grid_points,
    interleaved,
    special_codes,
    take,
    with_repeats,
    without_repeats,
)
from tilecast.ops.convert import convert

_LISTED = 1 << 16  # a type with at most so many values has all its ties listed
_GROWING = (1 << 9, 1 << 13)  # a small case does not wait for the whole list
_EIGHTHS = 8
_TIE, _EXACT = 4, 0
_HOPS = (catalog.FP16, catalog.BF16, catalog.FP32)


def conversion_inputs(source: Format, destination: Format, random: Random, count: int) -> Codes:
    grid = _Grid(source, destination)
    listed = without_repeats(_listed(grid, random))
    if count < 1 << source.bits:  # or else it has room for every code, and must hold them all
        listed = with_repeats(listed, special_codes(source)[0])
    return take(itertools.chain(listed, _drawn(grid, random)), count)


def _drawn(grid: "_Grid", random: Random) -> Iterator[Codes]:
    while True:
        ranks, negative = grid.drawn_ranks(random, BATCH), random.coins(BATCH)
        ties, values = grid.near(ranks, negative, _TIE), grid.near(ranks, ~negative, _EXACT)
        between = grid.near(ranks, negative, random.between(1, _EIGHTHS - 1, BATCH), (0,))
        rows = np.hstack([ties, values, between, random.codes(grid.source, BATCH)[:, None]])
        yield rows.reshape(-1)


def _listed(grid: "_Grid", random: Random) -> Iterator[Codes]:
    source, destination = grid.source, grid.destination
    main_specials, more_specials = special_codes(source)
    middle, top, normal = grid.middle, grid.top, grid.normal

    # These first few tell the seven modes apart, and show a second rounding.
    yield grid.at([middle, -middle - 1, middle + 1, -middle], _TIE, (0,))
    yield grid.at([middle], _TIE, (1,))
    yield grid.at([middle + 1], _TIE, (-1,))
    yield grid.at([top, -top - grid.destination.is_integer], _EIGHTHS, (1,))
    yield grid.at([normal - 1, -1], _EXACT, (0,))
    yield main_specials

    yield grid.at(_signed([top, 0, normal - 1]), _TIE)
    yield grid.at(_signed([middle, middle + 1, 1, 2, top - 1, top + 1]), _TIE)
    yield more_specials
    yield grid.at(_signed([middle, middle + 1, top, 1, normal, top + 1]), _EXACT)
    for eighths in (6, 2, 7, _EIGHTHS):  # tininess is decided in the last quarter step
        yield grid.at(_signed([normal - 1, top, 0, middle]), eighths)
    if destination.is_integer:  # what wraps, and what overflows a wider integer on the way
        powers = np.repeat([destination.bits, destination.bits + 1, 15, 16, 31, 32, 63, 64], 2)
        negative = np.arange(powers.size) % 2 == 1
        yield codes_near(source, negative, np.ones_like(powers), powers).reshape(-1)
    hops = [hop for hop in _HOPS if hop not in (source, destination)]
    for between in (_Grid(source, hop) for hop in hops):
        yield between.at(_signed([between.top, 0, between.middle]), _TIE)

    ranks = grid.first_ranks(random)
    yield grid.near(ranks, np.arange(ranks.size) % 2 == 1, _TIE).reshape(-1)
    yield random.codes(source, 32)
    for hop in hops:
        yield from _beside_ties(grid, hop)
    yield from _shifted_far(source, destination)

    if grid.last - grid.first < _LISTED:
        every = np.arange(grid.first, grid.last + 1)
        signed = random.shuffled(np.concatenate([every, ~every]))
        for eighths in (_TIE, _EXACT):
            for part in filter(len, np.split(signed, _GROWING)):
                yield grid.near(np.maximum(part, ~part), part < 0, eighths).reshape(-1)
    if source.bits <= 16:
        every = np.arange(1 << source.bits).astype(source.code_dtype)
        yield random.shuffled(every[source.is_valid(every)])


def _beside_ties(grid: "_Grid", hop: FloatFormat) -> Iterator[Codes]:
    """Values that this hop moves onto a tie, by rounding or truncating, and no finer hop does."""
    source = grid.source
    if isinstance(source, FloatFormat) and (lost := source.precision - hop.precision) > 2:
        yield grid.at([grid.middle], _TIE, (3 << lost - 3, 3 << lost - 2))
        yield grid.at([-grid.middle - 1], _TIE, (-3 << lost - 3,))


def _shifted_far(source: Format, destination: Format) -> Iterator[Codes]:
    """Values so small that the shift that makes them subnormal is as long as a word."""
    if isinstance(destination, BinaryFormat) and not source.is_integer:
        ones, exponents = np.full(2, 15), destination.min_exponent - np.array([33, 65]) - 3
        yield codes_near(source, np.zeros(2, bool), ones, exponents, (0,)).reshape(-1)


def _signed(ranks: Sequence[int]) -> list[float]:
    """Both signs of each; a float, so that zero has two."""
    return [signed for rank in ranks for signed in (rank, -rank or -0.0)]


class _Grid:
    """The destination's magnitudes by rank, as far as the source reaches them."""

    def __init__(self, source: Format, destination: Format) -> None:
        self.source, self.destination = source, destination
        if destination == catalog.FP64 and not source.is_integer:  # no value of it is a tie there
            self.destination = destination = source if source != catalog.FP64 else catalog.FP32
        self.top = int(destination.ordinal(destination.max_code))
        if destination.is_integer:
            self.top = min(self.top, (1 << 59) - 1)  # eighths of a step must fit 63 bits
        self.normal = destination.normal_rank if isinstance(destination, FloatFormat) else 1
        smallest = source.from_ordinal(int(not isinstance(source, ScaleFormat)))
        self.first = self._rank_of(Array(np.array(smallest, source.code_dtype), source))
        self.last = self._rank_of(Array(np.array(source.max_code, source.code_dtype), source))
        self.last = min(self.last + destination.is_integer, self.top + destination.is_integer)
        # An even rank with ties that the source can hold: near 1, or where whole numbers thin out.
        power = 0
        if source.is_integer and isinstance(destination, FloatFormat):
            power = min(destination.precision + 2, source.bits - 2)
        start = self._rank_of(Array(np.array(1 << power, np.uint64), catalog.U64))
        self.middle = max(min(start + start % 2, (self.top - 2) & ~1), 0)

    def _rank_of(self, value: Array) -> int:
        code = convert(value, self.destination, rounding="rtz", saturate=True).codes
        return min(int(self.destination.ordinal(code)), self.top)

    def at(self, ranks: Sequence[float], eighths: int, steps: Sequence[int] = BESIDE) -> Codes:
        """Near the points that lie `eighths` of a step past some signed ranks."""
        negative = np.array([math.copysign(1, rank) < 0 for rank in ranks])
        magnitudes = np.array([abs(int(rank)) for rank in ranks])
        return self.near(magnitudes, negative, eighths, steps).reshape(-1)

    def near(
        self,
        ranks: Integers,
        negative: NDArray[np.bool_],
        eighths: Integers | int,
        steps: Sequence[int] = BESIDE,
    ) -> Codes:
        significand, exponent = grid_points(self.destination, ranks, eighths)
        near = codes_near(self.source, negative, significand, exponent, steps)
        if self.destination == catalog.E8M0 and np.all(eighths == _TIE):  # PTO rounds the logarithm
            root = np.full_like(ranks, math.isqrt(2 << 104))
            roots = codes_near(self.source, negative & False, root, exponent - 49, steps)
            return np.hstack([roots, near])
        return near

    def drawn_ranks(self, random: Random, count: int) -> Integers:
        ranks = random.between(self.first, self.last, count)
        if self.destination.is_integer:  # only small ones have ties
            ranks >>= random.between(0, max(self.last.bit_length() - 1, 0), count)
        return ranks

    def first_ranks(self, random: Random) -> Integers:
        """The last rank of some binades, where rounding carries into the exponent, and others."""
        drawn = self.drawn_ranks(random, 32)
        if self.destination.is_integer:
            ends = np.left_shift(1, random.between(0, self.last.bit_length(), 32)) - 1
        else:
            ends = drawn | ((1 << self.destination.descriptor.fraction_bits_max) - 1)
        return interleaved(np.minimum(ends, self.last), self.drawn_ranks(random, 32))
