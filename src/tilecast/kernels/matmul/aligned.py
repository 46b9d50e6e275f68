"""The block model: align a block's terms to its largest exponent, cut them, add them, round.

Operands come unpacked, as a signed significand and a stored exponent, since each is used many
times. A zero has an exponent so low, and a special value one so high, that finding a block's
largest exponent ignores the first and reveals the second. Infinity's significand is its sign and
a NaN's is 0, so the product of significands is 0 just where a special product is a NaN.
"""

from dataclasses import dataclass
from functools import lru_cache, partial

from tilecast.control import Rounding
from tilecast.engine import Kernel, Lanes, Port, Series, Steps, fast_path, fold, where
from tilecast.formats import FloatFormat
from tilecast.formats.catalog import E8M0
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core import arithmetic, wide
from tilecast.kernels.core.floats import encode, round_float
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.rounding import round_off, split
from tilecast.kernels.core.significands import LIMB_BITS, long_product
from tilecast.kernels.core.unpack import from_magnitude, unpack
from tilecast.plans.accumulation import Place
from tilecast.plans.matmul import BlockRule

_ZERO = -(1 << 14)
_SPECIAL = 1 << 20
_ORDINARY = 1 << 13  # no finite term's exponent is further from 0


@dataclass(frozen=True)
class Datapath:
    """A rule, and the precisions of the operands that it is to multiply."""

    rule: BlockRule
    precisions: tuple[int, int]

    @property
    def widened(self) -> tuple[int, int]:
        """With zeros appended to a's, so that no product has to be shifted left."""
        a, b = self.precisions
        return max(a, self.rule.fraction_bits + 2 - b), b

    @property
    def bits(self) -> int:
        """Of the lanes. A product is below 4 and the running sum below 2, in units of 2**E."""
        largest_sum = (4 * self.rule.block + 2) << self.rule.fraction_bits
        return 32 if largest_sum < 1 << 32 and sum(self.widened) <= 30 else 64


@lru_cache(maxsize=CACHED_KERNELS)
def unpacking_kernel(fmt: FloatFormat, precision: int, bits: int, scaled: bool) -> Kernel:
    """From codes, and any E8M0 scales, to significands of `precision` bits and exponents."""
    lane_bits = max(bits, arithmetic.lane_bits(fmt))

    def body(codes: Lanes, *scales: Lanes) -> tuple[Lanes, ...]:
        x = unpack(codes, fmt, lane_bits)
        exponent, nan = x.exponent, x.nan
        for scale in (unpack(each, E8M0, lane_bits) for each in scales):
            exponent, nan = exponent + scale.exponent, nan | scale.nan
        significand, exponent = _as_term(x.with_precision(precision), exponent)
        return where(nan, 0, significand), where(nan, _SPECIAL, exponent), codes.like(0)

    return Kernel(body, [port(fmt), *[Port(8)] * scaled], [Port(bits)] * 2, lane_bits)


def _as_term(x: Number, exponent: Lanes) -> tuple[Lanes, Lanes]:
    magnitude = where(x.infinite, 1, x.significand)
    exponent = where(x.infinite, _SPECIAL, where(magnitude == 0, _ZERO, exponent))
    return where(x.negative, -magnitude, magnitude), exponent


@lru_cache(maxsize=CACHED_KERNELS)
def block_kernel(path: Datapath) -> Kernel:
    """Takes a's significands and exponents, then b's, then the running sum. Any NaN may result.

    The steps have three axes: runs of products, a run's blocks, and a block's products.
    """
    rule, bits = path.rule, path.bits

    def add_run(total: Lanes, *run: Series) -> tuple[Lanes]:
        value = total.like(0) if rule.c is Place.AFTER else total
        for block in range(rule.chained_blocks):
            value = _add_block(path, value, *(plane[block] for plane in run))
        if rule.c is Place.AFTER:
            value = arithmetic.add(total, value, rule.accumulator)[0].resize(bits)
        return (value,)

    def body(a: Series, a_at: Series, b: Series, b_at: Series, c: Lanes) -> tuple[Lanes, ...]:
        return *fold(add_run, (c.resize(bits),), a, a_at, b, b_at), c.like(0)

    steps, total = Steps(bits, lengths=(None, rule.chained_blocks, None)), port(rule.accumulator)
    return Kernel(body, [steps] * 4 + [total], [total], bits)


def _add_block(path: Datapath, running: Lanes, *planes: Series) -> Lanes:
    rule, (_, a_at, _, b_at) = path.rule, planes
    c = unpack(running, rule.accumulator, path.bits)
    c_at = where(c.infinite | c.nan, _SPECIAL, where(c.significand == 0, _ZERO, c.exponent))
    least = c_at.max(-_ORDINARY if rule.floor is None else rule.floor)
    (largest,) = fold(lambda most, x, y: (most.max(x + y),), (least,), a_at, b_at)

    # Negative terms are also summed apart, so that both sums can use a lane's top bit.
    def add(total: Lanes, minus: Lanes, *term: Lanes) -> tuple[Lanes, Lanes]:
        x, x_at, y, y_at = term
        magnitude, sign, fraction_bits = _product(x, y, *path.widened)
        shift = largest + (fraction_bits - rule.fraction_bits) - (x_at + y_at)
        kept = _aligned(magnitude, shift, sign, rule.alignment)
        return total + kept, minus + (kept & sign)

    c = c.with_precision(max(c.precision, rule.fraction_bits + 1))
    c_sign = where(c.negative, running.like(-1), 0)
    c_shift = largest + (c.precision - 1 - rule.fraction_bits) - c_at
    first = _aligned(c.significand, c_shift, c_sign, rule.alignment)
    total, minus = fold(add, (first, first & c_sign), *planes)
    codes = _rounded(total - minus, minus, largest - rule.fraction_bits, rule)
    ordinary = largest < _ORDINARY
    special = partial(_special_sum, c, planes, rule)
    return fast_path(ordinary, lambda: (codes,), lambda: (where(ordinary, codes, special()),))[0]


def _product(x: Lanes, y: Lanes, x_bits: int, y_bits: int) -> tuple[Lanes, Lanes, int]:
    """The magnitude, -1 where it is negative, and how many fraction bits it has."""
    if x_bits + y_bits <= LIMB_BITS:
        signed = x * y
        return abs(signed), signed.shift_right_signed(x.bits), x_bits + y_bits - 2
    limbs, carry = long_product(abs(x), abs(y), x_bits, y_bits)
    magnitude = (limbs.high | limbs.low.unsigned_min(1)) << carry
    return magnitude, (x ^ y).shift_right_signed(x.bits), LIMB_BITS - 1


def _aligned(magnitude: Lanes, shift: Lanes, sign: Lanes, mode: Rounding) -> Lanes:
    if mode is Rounding.RTZ:
        return magnitude >> shift
    return round_off(*split(magnitude, shift, magnitude.bits - 2, mode), sign < 0, mode)


def _rounded(plus: Lanes, minus: Lanes, unit: Lanes, rule: BlockRule) -> Lanes:
    """Overflow gives infinity in every mode, and zero is +0."""
    negative = minus.above(plus)
    magnitude = where(negative, minus - plus, plus - minus)
    number = from_magnitude(magnitude, negative, plus.bits).scaled(unit, _ZERO, _ORDINARY)
    rank = round_float(number, rule.sum_format, rule.rounding).rank
    rank = rank.unsigned_min(rule.sum_format.max_rank + 1)
    return encode(rank, negative & (rank != 0), rule.sum_format)


def _special_sum(c: Number, planes: tuple[Series, ...], rule: BlockRule) -> Lanes:
    def note(kinds: Lanes, x: Lanes, x_at: Lanes, y: Lanes, y_at: Lanes) -> tuple[Lanes]:
        signed = x * y  # one of the two is 1, 0 or -1 where this matters
        infinity = where(signed < 0, kinds.like(wide.MINUS_INFINITY), wide.PLUS_INFINITY)
        return (kinds | where(x_at + y_at < _ORDINARY, 0, where(signed == 0, wide.NAN, infinity)),)

    (kinds,) = fold(note, (wide.kind_of(c),), *planes)
    beyond = kinds.like(rule.accumulator.max_rank + 1)
    infinity = encode(beyond, kinds & wide.MINUS_INFINITY != 0, rule.accumulator)
    return where(wide.specials_of(kinds)[0], rule.nan, infinity)
