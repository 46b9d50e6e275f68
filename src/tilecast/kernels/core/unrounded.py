"""IEEE 754 arithmetic on numbers, left unrounded for `pack_float` to round once.

Precisions up to FP32's take 32-bit lanes, and those up to FP64's 64-bit lanes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilecast.control import Rounding
from tilecast.engine import Lanes, Mask, where
from tilecast.kernels.core.number import Number, shift_sticky
from tilecast.kernels.core.significands import (
    LIMB_BITS,
    SHORT_PRECISION,
    Limbs,
    divided,
    long_product,
    multiplied,
)

_GUARD_BITS = 3  # one to lose in a cancellation, one worth half a step, and a sticky one


def product(a: Number, b: Number) -> Number:
    a, b = a.normalized(), b.normalized()
    return _as_product(a, b, *multiplied(a.significand, b.significand, a.precision, b.precision))


def _as_product(a: Number, b: Number, significand: Lanes, precision: int, carry: Lanes) -> Number:
    invalid = (a.infinite & (b.significand == 0)) | (b.infinite & (a.significand == 0))
    return Number(
        a.negative ^ b.negative,
        significand,
        a.exponent + b.exponent + carry,
        a.infinite | b.infinite,
        *_nan(a, b, invalid),
        precision=precision,
        min_exponent=a.min_exponent + b.min_exponent,
        max_exponent=a.max_exponent + b.max_exponent + 1,
        is_normalized=True,
    )


def ratio(a: Number, b: Number, precision: int) -> Number:
    """Divides, for rounding to at most `precision` bits.

    An infinity from a finite `a` is a division by zero.
    """
    shared = max(a.precision, b.precision)
    a, b = a.normalized().with_precision(shared), b.normalized().with_precision(shared)
    by_zero = b.significand == 0
    divisor = b.significand | 1 << (shared - 1)
    significand, precision, borrow = divided(a.significand, divisor, shared, precision)
    invalid = (a.infinite & b.infinite) | ((a.significand == 0) & by_zero)
    return Number(
        a.negative ^ b.negative,
        where(b.infinite, 0, significand),
        a.exponent - b.exponent + borrow,
        a.infinite | by_zero,
        *_nan(a, b, invalid),
        precision=precision,
        min_exponent=a.min_exponent - b.max_exponent - 1,
        max_exponent=a.max_exponent - b.min_exponent,
        is_normalized=True,
    )


def can_add(precision: int, lane_bits: int) -> bool:
    """Whether the lanes hold a sum's guard bits and carry, and the two that rounding needs."""
    return precision + _GUARD_BITS + 3 <= lane_bits


def total(a: Number, b: Number, mode: Rounding = Rounding.RNE) -> Number:
    """Adds, for rounding to a format no more precise than `a` or `b`.

    `mode` decides the sign of a zero sum.
    """
    precision = max(a.precision, b.precision)
    assert can_add(precision, a.significand.bits)
    width = precision + _GUARD_BITS
    if a.is_normalized or b.is_normalized or a.min_exponent != b.min_exponent:
        a, b = _comparable(a, b)
    exponent = a.exponent.max(b.exponent)
    x, y = (
        shift_sticky(n.with_precision(width).significand, exponent - n.exponent) for n in (a, b)
    )
    signed = where(a.negative ^ b.negative, x - y, x + y)
    magnitude = abs(signed)
    shift = width + 1 - _bit_length(magnitude, width + 1)
    return _as_sum(a, b, signed < 0, magnitude << shift, exponent + 1 - shift, width + 1, mode)


def product_plus(a: Number, b: Number, c: Number, mode: Rounding = Rounding.RNE) -> Number:
    """a * b + c, with every bit of the product."""
    if can_add(a.precision + b.precision, a.significand.bits):
        return total(product(a, b), c, mode)
    # The steps of `total`, on two limbs.
    a, b = a.normalized(), b.normalized()
    limbs, carry = long_product(a.significand, b.significand, a.precision, b.precision)
    term, c = _comparable(_as_product(a, b, limbs.high, LIMB_BITS, carry), c)
    exponent = term.exponent.max(c.exponent)
    addend = Limbs(c.with_precision(LIMB_BITS).significand, carry.like(0))
    x = limbs.shifted_sticky(exponent - term.exponent)
    y = addend.shifted_sticky(exponent - c.exponent)
    signed = x.plus(y.negated_where(term.negative ^ c.negative))
    flipped = signed.high < 0
    significand, shift = signed.negated_where(flipped).leading()
    return _as_sum(term, c, flipped, significand, exponent + 1 - shift, LIMB_BITS + 1, mode)


def _comparable(a: Number, b: Number) -> tuple[Number, Number]:
    """Normalizes both.

    A zero gets the lowest exponent, so that aligning them keeps the other's bits.
    """
    a, b = a.normalized(), b.normalized()
    lowest = min(a.min_exponent, b.min_exponent)
    a, b = (replace(n, exponent=where(n.significand == 0, lowest, n.exponent)) for n in (a, b))
    return a, b


def _as_sum(
    a: Number,
    b: Number,
    flipped: Mask,
    significand: Lanes,
    exponent: Lanes,
    precision: int,
    mode: Rounding,
) -> Number:
    """Adds the sign and the special values to a sum's magnitude.

    `flipped` holds where `b` outweighs `a`.
    """
    opposite = a.negative ^ b.negative
    negative = a.negative ^ flipped
    cancels = opposite & (significand == 0)  # to -0 only when rounding down: IEEE 754, 6.3
    negative = negative | cancels if mode is Rounding.RTM else negative & ~cancels
    # An infinity decides the sign even where the other operand's format reaches further.
    negative = (
        (a.infinite & a.negative)
        | (b.infinite & b.negative)
        | (negative & ~(a.infinite | b.infinite))
    )
    return Number(
        negative,
        significand,
        exponent,
        a.infinite | b.infinite,
        *_nan(a, b, a.infinite & b.infinite & opposite),
        precision=precision,
        min_exponent=min(a.min_exponent, b.min_exponent) - 2 * precision,
        max_exponent=max(a.max_exponent, b.max_exponent) + 1,
        is_normalized=True,
    )


def _nan(a: Number, b: Number, invalid: Mask) -> tuple[Mask, Mask]:
    """Returns a result's fields `nan` and `signaling`. `pack_float` raises NV for the second."""
    given = a.nan | b.nan  # its other fields may look like a zero's or an infinity's
    return given | invalid, (a.nan & a.signaling) | (b.nan & b.signaling) | (invalid & ~given)


def _bit_length(magnitude: Lanes, width: int) -> Lanes:
    """In 32-bit lanes, the executors measure up to 24 bits much faster than more."""
    spare = width - SHORT_PRECISION
    if spare <= 0 or magnitude.bits != 32:
        return magnitude.bit_length(width)
    dropped = where(magnitude >> SHORT_PRECISION != 0, spare, 0)
    return (magnitude >> dropped).bit_length(SHORT_PRECISION) + dropped


# Roots are found a bit at a time with their remainders, so they are right at any precision.


def reciprocal(x: Number) -> Number:
    zero, never = x.significand.like(0), x.significand.never
    one = Number(never, zero + 1, zero, never, never, never, 1, 0, 0, is_normalized=True)
    return ratio(one, x, x.precision)


def square_root(x: Number) -> Number:
    x = x.normalized()
    # A power of four moves into the exponent, which leaves a radicand from 1 up to 4.
    radicand = x.significand << (x.exponent & 1)
    places = (x.precision - 1 - 2 * step for step in range(x.precision + 1))
    root, remainder = _root((radicand >> n if n > 0 else radicand << -n) & 3 for n in places)
    return as_root(x, root << 1 | remainder.unsigned_min(1), x.exponent.shift_right_signed(1))


def reciprocal_root(x: Number) -> Number:
    """Computes sqrt(1 / x).

    Dropping the fraction of the quotient does not change the root's whole part.
    """
    x = x.normalized()
    is_power_of_two = x.significand == 1 << (x.precision - 1)
    exponent = where(is_power_of_two, -x.exponent, ~x.exponent)  # of the quotient
    dividend = where(is_power_of_two, x.significand, 1 << x.precision) << (exponent & 1)
    root, _ = _root(_quotient_pairs(dividend, x.significand, x.precision + 1))
    inexact = where(is_power_of_two, exponent & 1, 1)  # only a power of four has a finite expansion
    return as_reciprocal_root(x, root << 1 | inexact, exponent.shift_right_signed(1))


def as_root(x: Number, significand: Lanes, exponent: Lanes) -> Number:
    """Adds the sign and special values to a root, which has two bits more than `x`."""
    return replace(
        only_from_zero_up(x),
        significand=significand,
        exponent=exponent,
        precision=x.precision + 2,
        min_exponent=x.min_exponent >> 1,
        max_exponent=x.max_exponent >> 1,
    )


def as_reciprocal_root(x: Number, significand: Lanes, exponent: Lanes) -> Number:
    return replace(
        as_root(x, where(x.infinite, 0, significand), exponent),
        infinite=x.zero,
        min_exponent=~x.max_exponent >> 1,
        max_exponent=-x.min_exponent >> 1,
    )


def only_from_zero_up(x: Number) -> Number:
    """Anything below -0 becomes an invalid NaN: IEEE 754, 7.2."""
    invalid = x.negative & ~(x.zero | x.nan)
    return replace(x, nan=x.nan | invalid, signaling=(x.nan & x.signaling) | invalid)


def _root(pairs: Iterable[Lanes]) -> tuple[Lanes, Lanes]:
    """The whole root and the remainder of a number that comes two bits at a time, as on paper."""
    first, *others = pairs
    root = first.unsigned_min(1)
    remainder = first - root
    for pair in others:
        remainder, fits = _take_away(remainder << 2 | pair, root << 2 | 1)
        root = root + root + fits
    return root, remainder


def _quotient_pairs(dividend: Lanes, divisor: Lanes, count: int) -> Iterator[Lanes]:
    """The bits of a quotient below 4, two at a time."""
    for _ in range(count):
        dividend, upper = _take_away(dividend, divisor << 1)
        dividend, lower = _take_away(dividend, divisor)
        dividend <<= 2
        yield upper + upper + lower


def _take_away(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Returns a - b and 1 where the difference is not negative, and a and 0 elsewhere."""
    return a.unsigned_min(a - b), where(a >= b, 1, 0)
