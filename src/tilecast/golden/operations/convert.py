"""Conversion: inputs on and beside every point where the result changes, and its faults."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.control import ASCEND, OCP, PROFILES, Rounding, SpecialRounding
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format, ScaleFormat, catalog
from tilecast.golden.elements import is_nan
from tilecast.golden.job import Casebook, Job, run
from tilecast.golden.memo import convert
from tilecast.golden.operations import causes
from tilecast.golden.operations.causes import Cause, setting
from tilecast.golden.operations.faults import RNE, RTZ, Step, rounded, sign_bit
from tilecast.golden.operations.points import BESIDE, codes_near, grid_points, special_codes
from tilecast.golden.operations.streams import (
    BATCH,
    Dice,
    Integers,
    interleaved,
    take,
    without_repeats,
)
from tilecast.golden.operations.ties import is_tie
from tilecast.ops.convert import CONVERT

_LISTED = 1 << 16  # a type with at most so many values has all its ties listed
_GROWING = (1 << 9, 1 << 13)  # a small case does not wait for the whole list
_EIGHTHS = 8
_TIE, _EXACT = 4, 0
_HOPS = (catalog.FP16, catalog.BF16, catalog.FP32)


def _inputs(source: Format, destination: Format, dice: Dice) -> Iterator[Codes]:
    grid = _Grid(source, destination)
    yield from without_repeats(_listed(grid, dice))
    while True:
        ranks, negative = grid.drawn_ranks(dice, BATCH), dice.coins(BATCH)
        ties, values = grid.near(ranks, negative, _TIE), grid.near(ranks, ~negative, _EXACT)
        between = grid.near(ranks, negative, dice.between(1, _EIGHTHS - 1, BATCH), (0,))
        rows = np.hstack([ties, values, between, dice.codes(source, BATCH)[:, None]])
        yield rows.reshape(-1)


def _listed(grid: "_Grid", dice: Dice) -> Iterator[Codes]:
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
    for hop in _HOPS:
        if hop not in (source, destination):
            between = _Grid(source, hop)
            yield between.at(_signed([between.top, 0, between.middle]), _TIE)

    ranks = grid.first_ranks(dice)
    yield grid.near(ranks, np.arange(ranks.size) % 2 == 1, _TIE).reshape(-1)
    yield dice.codes(source, 32)

    if grid.last - grid.first < _LISTED:
        every = np.arange(grid.first, grid.last + 1)
        signed = dice.shuffled(np.concatenate([every, ~every]))
        for eighths in (_TIE, _EXACT):
            for part in filter(len, np.split(signed, _GROWING)):
                yield grid.near(np.maximum(part, ~part), part < 0, eighths).reshape(-1)
    if source.bits <= 16:
        every = np.arange(1 << source.bits).astype(source.code_dtype)
        yield dice.shuffled(every[source.is_valid(every)])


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

    def drawn_ranks(self, dice: Dice, count: int) -> Integers:
        ranks = dice.between(self.first, self.last, count)
        if self.destination.is_integer:  # only small ones have ties
            ranks >>= dice.between(0, max(self.last.bit_length() - 1, 0), count)
        return ranks

    def first_ranks(self, dice: Dice) -> Integers:
        """The last rank of some binades, where rounding carries into the exponent, and others."""
        drawn = self.drawn_ranks(dice, 32)
        if self.destination.is_integer:
            ends = np.left_shift(1, dice.between(0, self.last.bit_length(), 32)) - 1
        else:
            ends = drawn | ((1 << self.destination.descriptor.fraction_bits_max) - 1)
        return interleaved(np.minimum(ends, self.last), self.drawn_ranks(dice, 32))


def _saturate_finite(job: Job) -> Array:
    free, clamped = run(job.but(saturate=False)), run(job.but(saturate=True))
    special = job.source.is_infinite(job.x.codes) | is_nan(job.x.codes, job.source)
    return Array(np.where(special, free.codes, clamped.codes), free.format)


def _unchecked_nan(job: Job) -> Array:
    """With the top bit of its exponent taken out for the time, a NaN rounds as a number does."""
    nan = is_nan(job.x.codes, job.source)
    result = run(job).codes
    if nan.any():
        numbers = Array(job.x.codes ^ (sign_bit(job.source) >> 1), job.source)
        rounded = run(job.but(x=numbers)).codes + (sign_bit(job.destination) >> 1)
        result = np.where(nan, rounded, result)
    return Array(result, job.destination)


def _shares_exponent(job: Job) -> bool:
    a, b = job.source, job.destination
    if not (isinstance(a, BinaryFormat) and isinstance(b, BinaryFormat)):
        return False
    return a.bias == b.bias and a.precision > b.precision and b.descriptor.has_infinity


def _has_plain_mode(job: Job) -> bool:
    return isinstance(job.rounding, Rounding)


def _hop(hop: Format, mode: Rounding | None) -> Step:
    """With no mode, the hop rounds and saturates as the last step does."""

    def step(job: Job) -> Array:
        rounding = mode or (job.rounding if _has_plain_mode(job) else RNE)
        saturate = job["saturate"] and mode is None
        between = convert(job.x, hop, rounding=rounding, saturate=saturate, profile=job["profile"])
        is_hybrid_on_bf16 = hop == catalog.BF16 and not _has_plain_mode(job)
        return run(job.but(x=rounded(catalog.FP32, between) if is_hybrid_on_bf16 else between))

    return step


def _hops(hop: Format) -> list[Cause]:
    def applies(job: Job) -> bool:
        return hop != job.destination and causes.loses(hop, job)

    name, text = f"via-{hop.name.lower()}", f"a hop through {hop} that"
    alike = f"{text} rounds and saturates as the last step does"
    return [
        causes.via(hop, applies, _hop(hop, RNE)),
        Cause(f"{name}-rtz", f"{text} truncates", "hop", applies, _hop(hop, RTZ)),
        Cause(f"{name}-alike", alike, "hop", applies, _hop(hop, None)),
    ]


def _mistaken_types(fmt: Format, kin: tuple[Format, ...]) -> list[Cause]:
    """Types of one width are easily taken for each other."""
    name, others = fmt.name.lower(), [other for other in kin if other != fmt]

    def applies(side: str) -> causes.Test:
        return lambda job: _has_plain_mode(job) and not job.quirks and getattr(job, side) in others

    def reread(job: Job) -> Job:
        return job.but(x=Array(job.x.codes, fmt))

    result, misread = f"the result is {fmt}", f"the input is read as {fmt}"
    return [
        setting(f"to-{name}", result, "type nan zero", applies("destination"), destination=fmt),
        Cause(f"from-{name}", misread, "type nan", applies("source"), change=reread),
    ]


_KIN: tuple[tuple[Format, ...], ...] = (
    (catalog.FP16, catalog.BF16),
    (catalog.HIF8, catalog.E4M3, catalog.E5M2),
    (catalog.E2M1X2, catalog.E1M2X2),
)
# fmt: off
_CAUSES = (
    *causes.MODES,
    setting("hybrid", "HYBRID rounding, as on Ascend", "rounding profile type",
            lambda job: job.destination == catalog.HIF8
            and job.source in (catalog.FP32, catalog.FP16),
            rounding=SpecialRounding.HYBRID, profile=ASCEND),
    *causes.SATURATION,
    setting("staged", "TCVT takes its longer route", "route", staged=True),
    setting("no-staged", "TCVT is one instruction", "route", staged=False),
    *(setting(f"profile-{name}", f"the profile {name}'s rules for NaN and infinity", "profile",
              _has_plain_mode, profile=profile)
      for name, profile in PROFILES.items()),
    setting("saturate-keep-nan", "saturation is on, and keeps a NaN", "saturation profile",
            lambda job: not job["saturate"] and job["profile"].name == "pto",
            saturate=True, profile=OCP, sums_up=("saturate", "profile-ocp")),
    *(cause for kin in _KIN for fmt in kin for cause in _mistaken_types(fmt, kin)),
    causes.POSITIVE_ZERO,
    Cause("unchecked-nan", "a NaN's bits are rounded like a number's", "nan",
          _shares_exponent, _unchecked_nan),
    Cause("saturate-finite", "only finite inputs saturate; infinities and NaNs pass", "saturation",
          lambda job: all(isinstance(x, FloatFormat) for x in (job.source, job.destination)),
          _saturate_finite),
    *causes.FLUSHES,
    *(cause for hop in causes.HOPS for cause in _hops(hop)),
)
# fmt: on
CASEBOOK = Casebook(
    CONVERT,
    lambda job, dice: take(_inputs(job.source, job.destination, dice), job.x.size),
    _CAUSES,
    lambda job: is_tie(job.x, job.destination),
    command="convert",
)
