"""The block model: align a block's terms to its largest exponent, cut them, add them, round.

Operands come unpacked, as a signed significand and a stored exponent, since each is used many
times. A zero has an exponent so low, and a special value one so high, that finding a block's
largest exponent ignores the first and reveals the second. Infinity's significand is its sign and
a NaN's is 0, so the product of significands is 0 just where a special product is a NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tilecast.control import Rounding
from tilecast.engine import (
    FloatRoute,
    Kernel,
    Lanes,
    Mask,
    Port,
    Series,
    Steps,
    fast_path,
    floats,
    fold,
    where,
)
from tilecast.formats import FloatFormat
from tilecast.formats.catalog import E8M0, FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core import arithmetic, wide
from tilecast.kernels.core.floats import encode, pack_float, round_float
from tilecast.kernels.core.number import Number, from_magnitude, unpack
from tilecast.kernels.core.rounding import round_off, split
from tilecast.kernels.core.significands import LIMB_BITS, long_product
from tilecast.kernels.float_routes import CPU_MODES
from tilecast.plans.accumulation import Place
from tilecast.plans.matmul import BlockRule

State = tuple[Lanes, ...]


class _Planes(NamedTuple):
    """The unpacked parts of an operand. Only a float route needs `values`, as FP32 codes."""

    significands: Series
    exponents: Series
    values: Series | None = None


@dataclass(frozen=True)
class Datapath:
    """A rule, and the precisions of the operands that it is to multiply."""

    rule: BlockRule
    precisions: tuple[int, int]
    in_fp32: bool  # whether every operand is an FP32 value

    @property
    def widened(self) -> tuple[int, int]:
        """The precisions with zeros appended to a, so that no product has to be shifted left."""
        a, b = self.precisions
        return max(a, self.rule.fraction_bits + 2 - b), b

    @property
    def bits(self) -> int:
        """The width of the lanes.

        A product is below 4 and the running sum below 2, in units of 2**E.
        """
        largest_sum = (4 * self.rule.block + 2) << self.rule.fraction_bits
        return 32 if largest_sum < 1 << 32 and sum(self.widened) <= 30 else 64

    @property
    def has_floats(self) -> bool:
        exact = self.in_fp32 and sum(self.precisions) <= FP32.precision
        return exact and self.rule.alignment is Rounding.RTZ and _longest_part(self.rule) > 0

    @property
    def plane_bits(self) -> tuple[int, ...]:
        return (self.bits, 16, 32) if self.has_floats else (self.bits, 16)

    @property
    def step_axes(self) -> tuple[int, ...]:
        """The axes of k: runs, a run's blocks, a block's parts, and a part's products."""
        part = _longest_part(self.rule) if self.has_floats else self.rule.block
        return -1, self.rule.chained_blocks, self.rule.block // part, part


@lru_cache(maxsize=CACHED_KERNELS)
def unpacking_kernel(fmt: FloatFormat, scaled: bool, path: Datapath, side: int) -> Kernel:
    """Unpacks codes, and any E8M0 scales, into the planes of a (side 0) or b (side 1)."""
    lane_bits = max(path.bits, arithmetic.lane_bits(fmt))

    def body(codes: Lanes, *scales: Lanes) -> State:
        x = value = unpack(codes, fmt, lane_bits)
        for scale in (unpack(each, E8M0, lane_bits) for each in scales):
            value = x.scaled(scale.exponent, scale.min_exponent, scale.max_exponent)
            x = replace(x, exponent=x.exponent + scale.exponent, nan=x.nan | scale.nan)
        magnitude = x.with_precision(path.widened[side]).significand
        magnitude = where(x.nan, 0, where(x.infinite, 1, magnitude))
        values = [pack_float(value, FP32, Rounding.RNE)[0]] if path.has_floats else []
        return where(x.negative, -magnitude, magnitude), _stored_exponent(x), *values, codes.like(0)

    outputs = [Port(bits) for bits in path.plane_bits]
    return Kernel(body, [port(fmt), Port(8)] if scaled else [port(fmt)], outputs, lane_bits)


def _stored_exponent(x: Number) -> Lanes:
    return where(x.infinite | x.nan, SPECIAL, where(x.significand == 0, ZERO, x.exponent))


@lru_cache(maxsize=CACHED_KERNELS)
def block_kernel(path: Datapath) -> Kernel:
    """Takes the planes of a and of b, and the running sum. A NaN result may have any NaN code."""
    rule, count = path.rule, len(path.plane_bits)

    def body(add_block: Callable[..., Lanes], *arguments: Any) -> State:
        def add_run(total: Lanes, *run: Series) -> State:
            value = total.like(0) if rule.c is Place.AFTER else total
            for block in range(rule.chained_blocks):
                planes = [plane[block] for plane in run]
                value = add_block(path, value, _Planes(*planes[:count]), _Planes(*planes[count:]))
            if rule.c is Place.AFTER:
                value = arithmetic.add(total, value, rule.accumulator)[0]
            return (value,)

        *steps, c = arguments
        return *fold(add_run, (c.resize(32),), *steps), c.like(0)

    route = None
    if path.has_floats:
        mode = rule.rounding if _rounds_on_cpu(rule) else Rounding.RNE
        route = FloatRoute(partial(body, _add_block_on_cpu), mode.value, (0, 0, 0, 0, 0))
    steps = [
        Steps(bits, lengths=(None, rule.chained_blocks, None, None)) for bits in path.plane_bits
    ]
    total = port(rule.accumulator)
    return Kernel(
        partial(body, _add_block),
        [*steps, *steps, total],
        [total],
        path.bits,
        float_route=route,
        unroll=2 if route else 1,
    )


def _add_block_on_cpu(path: Datapath, running: Lanes, a: _Planes, b: _Planes) -> Lanes:
    assert a.values is not None and b.values is not None
    total = _float_sum(path.rule, running, a.values, a.exponents, b.values, b.exponents)

    def quick() -> State:
        if _rounds_on_cpu(path.rule):
            return (_rounded_on_cpu(total, path.rule),)
        return (_rounded(total.units.max(0), (-total.units).max(0), total.unit, path.rule),)

    return fast_path(total.is_right, quick, lambda: (_add_block(path, running, a, b),))[0]


def _add_block(path: Datapath, running: Lanes, a: _Planes, b: _Planes) -> Lanes:
    rule, planes = path.rule, (a.significands, a.exponents, b.significands, b.exponents)
    c = unpack(running, rule.accumulator, path.bits)
    c_at = _stored_exponent(c).resize(16)
    least = c_at.max(-ORDINARY if rule.floor is None else rule.floor)
    (largest,) = _fold_block(lambda most, x, y: (most.max(x + y),), (least,), *planes[1::2])
    unit = largest - rule.fraction_bits

    def aligned(magnitude: Lanes, sign: Lanes, fraction_bits: int, exponent: Lanes) -> Lanes:
        shift = (unit + fraction_bits - exponent).resize(path.bits)
        if rule.alignment is Rounding.RTZ:
            return magnitude >> shift
        kept, lost = split(magnitude, shift, path.bits - 2, rule.alignment)
        return round_off(kept, lost, sign < 0, rule.alignment)

    # Negative terms are also summed apart, so that both sums can use a lane's top bit.
    def add(total: Lanes, minus: Lanes, x: Lanes, x_at: Lanes, y: Lanes, y_at: Lanes) -> State:
        magnitude, sign, fraction_bits = _product(x, y, *path.widened)
        kept = aligned(magnitude, sign, fraction_bits, x_at + y_at)
        return total + kept, minus + (kept & sign)

    c = c.with_precision(max(c.precision, rule.fraction_bits + 1))
    c_sign = where(c.negative, c.significand.like(-1), 0)
    first = aligned(c.significand, c_sign, c.precision - 1, c_at)
    total, minus = _fold_block(add, (first, first & c_sign), *planes)
    codes = _rounded(total - minus, minus, unit.resize(path.bits, signed=True), rule).resize(32)
    ordinary = largest.resize(32, signed=True) < ORDINARY
    special = partial(_special_sum, c, planes, rule)
    return fast_path(ordinary, lambda: (codes,), lambda: (where(ordinary, codes, special()),))[0]


def _fold_block(step: Callable[..., State], start: State, *planes: Series) -> State:
    """Folds over every product in every part of a block."""

    def over_part(*arguments: Any) -> State:
        return fold(step, arguments[: len(start)], *arguments[len(start) :])

    return fold(over_part, start, *planes)


def _product(x: Lanes, y: Lanes, x_bits: int, y_bits: int) -> tuple[Lanes, Lanes, int]:
    """Returns the product's magnitude, -1 where it is negative, and its number of fraction bits."""
    if x_bits + y_bits <= LIMB_BITS:
        signed = x * y
        return abs(signed), signed.shift_right_signed(x.bits), x_bits + y_bits - 2
    limbs, carry = long_product(abs(x), abs(y), x_bits, y_bits)
    magnitude = (limbs.high | limbs.low.unsigned_min(1)) << carry
    return magnitude, (x ^ y).shift_right_signed(x.bits), LIMB_BITS - 1


def _rounded(plus: Lanes, minus: Lanes, unit: Lanes, rule: BlockRule) -> Lanes:
    """Rounds (plus - minus) * 2**unit. Every mode overflows to infinity, and a zero is +0."""
    negative = minus.above(plus)
    magnitude = where(negative, minus - plus, plus - minus)
    number = from_magnitude(magnitude, negative, plus.bits).scaled(unit, ZERO, SPECIAL)
    rank = round_float(number, rule.sum_format, rule.rounding).rank
    rank = rank.unsigned_min(rule.sum_format.max_rank + 1)
    return encode(rank, negative & (rank != 0), rule.sum_format)


def _special_sum(c: Number, planes: tuple[Series, ...], rule: BlockRule) -> Lanes:
    def note(kinds: Lanes, x: Lanes, x_at: Lanes, y: Lanes, y_at: Lanes) -> tuple[Lanes]:
        signed = x * y  # one of the two is 1, 0 or -1 where this matters
        infinity = where(signed < 0, kinds.like(wide.MINUS_INFINITY), wide.PLUS_INFINITY)
        return (kinds | where(x_at + y_at < ORDINARY, 0, where(signed == 0, wide.NAN, infinity)),)

    (kinds,) = _fold_block(note, (wide.kind_of(c).resize(32),), *planes)
    beyond = kinds.like(rule.accumulator.max_rank + 1)
    infinity = encode(beyond, kinds & wide.MINUS_INFINITY != 0, rule.accumulator)
    return where(wide.specials_of(kinds)[0], rule.nan, infinity)


# The CPU's float instructions sum a block wherever they must give what the integers do.
#
# A product of at most 24 bits is exact in FP32, and so is scaling it by a power of two. Converting
# that to an integer then truncates just as the shift does. Only the range could interfere, and it
# cannot while the block's unit 2**(E - F) is at least 2**-125 and E is at most 110: nothing
# overflows, and whatever underflows is less than a unit, and is cut to zero either way.


# Exponents take 16 bits, and so does the sum of any two.
ORDINARY = 2500  # every finite, nonzero term has an exponent of smaller magnitude
ZERO, SPECIAL = -2 * ORDINARY, 4 * ORDINARY

_LOWEST_UNIT, _HIGHEST_EXPONENT = -125, 110
_COARSE = 11  # with this many low bits dropped, the sums of a block's parts cannot wrap


class _FloatSum(NamedTuple):
    is_right: Mask
    units: Lanes  # signed
    unit: Lanes  # the exponent of one unit


def _longest_part(rule: BlockRule) -> int:
    """Returns how many products, each below 4, a signed lane can sum. It may be 0."""
    most = (1 << 31) >> (rule.fraction_bits + 2)
    return max((n for n in range(1, min(most, rule.block) + 1) if rule.block % n == 0), default=0)


def _float_sum(rule: BlockRule, running: Lanes, *planes: Series) -> _FloatSum:
    """Sums a block. `planes` are the values and exponents of a, then those of b, cut into parts."""
    a, a_at, b, b_at = planes
    c = floats.resize(running.resize(rule.accumulator.bits), 32)
    magnitude = c & 0x7FFFFFFF
    c_at = ((magnitude >> 23) - FP32.bias).max(rule.accumulator.min_exponent)

    def widest(most: Lanes, xs: Series, ys: Series) -> tuple[Lanes, ...]:
        return fold(lambda most, x, y: (most.max(x + y),), (most,), xs, ys)

    # Apart from c, this does not have to wait for the block before.
    (largest,) = fold(widest, (c.resize(16).like(ZERO),), a_at, b_at)
    largest = largest.resize(32, signed=True).max(where(magnitude == 0, ZERO, c_at))
    largest = where(largest < -ORDINARY, 0, largest)  # any unit will do for nothing but zeros
    if rule.floor is not None:
        largest = largest.max(rule.floor)
    unit = largest - rule.fraction_bits
    scale = _two_to(-unit)

    def in_units(value: Lanes) -> Lanes:
        return floats.to_integer(floats.multiply(value, scale))

    def add(total: Lanes, x: Lanes, y: Lanes) -> tuple[Lanes]:
        return (total + in_units(floats.multiply(x, y)),)

    def add_part(total: Lanes, coarse: Lanes, xs: Series, ys: Series) -> tuple[Lanes, Lanes]:
        (part,) = fold(add, (total.like(0),), xs, ys)
        return total + part, coarse + part.shift_right_signed(_COARSE)

    first = in_units(c)
    total, coarse = fold(add_part, (first, first.shift_right_signed(_COARSE)), a, b)
    fits = abs(coarse) < (1 << 31 - _COARSE) - 2 * rule.block
    return _FloatSum(fits & (unit >= _LOWEST_UNIT) & (largest <= _HIGHEST_EXPONENT), total, unit)


def _rounds_on_cpu(rule: BlockRule) -> bool:
    """Whether the CPU can round a block's sum.

    Only truncation may round to FP32 first and then to fewer bits.
    """
    modes = CPU_MODES if rule.sum_format == FP32 else (Rounding.RTZ,)
    return rule.accumulator == FP32 and rule.rounding in modes


def _rounded_on_cpu(total: _FloatSum, rule: BlockRule) -> Lanes:
    """Rounds a block's sum in the route's mode."""
    codes = floats.multiply(floats.from_integer(total.units), _two_to(total.unit))
    return codes & -(1 << rule.sum_format.low_zero_bits)


def _two_to(exponent: Lanes) -> Lanes:
    return (exponent + FP32.bias) << FP32.fraction_bits
