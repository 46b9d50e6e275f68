"""Exact products, and the float encoder that PTO's executable specification applies to them."""

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, where
from tilecast.formats import FloatFormat, catalog
from tilecast.kernels.floats import beyond_rank, encode, round_float
from tilecast.kernels.number import OVERFLOW, UNDERFLOW, Number


def multiply_sticky(a: Lanes, b: Lanes, cut: int) -> Lanes:
    """`a * b >> cut`, with its lowest bit set if anything fell out. It must fit the lanes."""
    if cut == 0:
        return a * b
    if a.bits == 32:
        high = (a.resize(64) * b.resize(64) >> cut).resize(32)
    else:  # `b << cut` must fit too
        high = (a >> cut) * b + ((a & ((1 << cut) - 1)) * b >> cut)
    return high | (a * b << (a.bits - cut)).unsigned_min(1)


def multiply(a: Number, b: Number) -> Number:
    """The product of `a` and a finite `b` that is not negative, as precise as the lanes allow."""
    a, b = a.normalized(), b.normalized()
    precision = min(a.precision + b.precision, a.significand.bits - 2)
    product = multiply_sticky(a.significand, b.significand, a.precision + b.precision - precision)
    carry = product >> (precision - 1)
    return Number(
        negative=a.negative,
        significand=product << (1 - carry),
        exponent=a.exponent + b.exponent + carry,
        infinite=a.infinite,
        nan=a.nan,
        signaling=a.signaling,
        precision=precision,
        min_exponent=a.min_exponent + b.min_exponent,
        max_exponent=a.max_exponent + b.max_exponent + 1,
        is_normalized=True,
    )


def pack_product(
    number: Number, fmt: FloatFormat, mode: Rounding, saturate: bool
) -> tuple[Lanes, Lanes]:
    """Codes and flags. Unlike a conversion, every mode overflows to infinity, and tininess is
    tested before rounding. So is overflow for the 8-bit types, which also round to +0 only.
    """
    rounded = round_float(number, fmt, mode)
    rank, negative = rounded.rank, number.negative
    overflow = rank.above(fmt.max_rank)
    if fmt in (catalog.E4M3, catalog.HIF8):
        overflow |= (rounded.truncated == fmt.max_rank) & rounded.inexact
        negative &= ~((rank == 0) & rounded.inexact)

    tiny = rank.like(fmt.normal_rank).above(rounded.truncated)
    flags = where(rounded.inexact, where(tiny, rank.like(UNDERFLOW), Flags.NX), 0)
    flags = where(overflow, OVERFLOW, flags)
    stays_infinite = fmt.descriptor.has_infinity and not saturate
    flags = where(number.infinite, 0 if stays_infinite else OVERFLOW, flags)
    flags = where(number.nan, where(number.signaling, rank.like(Flags.NV), 0), flags)

    rank = where(overflow | number.infinite, fmt.max_rank if saturate else beyond_rank(fmt), rank)
    nan = 0 if saturate else fmt.canonical_nan or 0
    return where(number.nan, nan, encode(rank, negative, fmt)), flags
