"""Square roots and reciprocals of numbers, left unrounded for `pack_float` to round once.

Roots are found a bit at a time with their remainders, so they are right at any precision.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilecast.engine import Lanes, where
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.unrounded import ratio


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
    """Adds the sign and the special values to a root, whose significand has two bits more than that
    of `x`.
    """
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
