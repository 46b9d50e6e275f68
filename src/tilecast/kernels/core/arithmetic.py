"""IEEE 754 multiplication, addition and division, for precisions up to FP32's, in 32-bit lanes.

`product`, `total` and `ratio` leave their result unrounded, for `pack_float` to round once to any
format of up to `precision` bits. The others take and give codes of one format.
"""

from collections.abc import Callable
from dataclasses import replace

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, Mask, fast_path, where
from tilecast.formats import BinaryFormat
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import UNDERFLOW, Number, shift_sticky
from tilecast.kernels.core.rounding import shift_and_round
from tilecast.kernels.core.unpack import unpack

LANE_BITS = 32
_MAX_PRECISION = 24
_WIDE_PRECISION = 28  # of a product too long for the lanes: FP32's, and room for a sticky bit
_GUARD_BITS = 3


def multiply(
    a: Lanes, b: Lanes, fmt: BinaryFormat, mode: Rounding = Rounding.RNE
) -> tuple[Lanes, Lanes]:
    """The codes and flags of a * b."""
    a, b = a.resize(LANE_BITS), b.resize(LANE_BITS)
    x, y = _rank(a, fmt), _rank(b, fmt)
    zero, one = x.min(y) == 0, fmt.bias << fmt.fraction_bits
    x, y = where(x == 0, one, x), where(y == 0, one, y)
    binade = _binade(x, fmt) + _binade(y, fmt) - one

    def quickly() -> tuple[Lanes, Lanes]:
        first, second = where(zero, 0, _significand(x, fmt)), _significand(y, fmt)
        significand, precision, carry = _multiplied(first, second, fmt.precision, fmt.precision)
        moved = binade + (carry << fmt.fraction_bits)
        return _pack_normal(a ^ b, zero, moved, significand, precision, fmt, mode)

    codes, flags = fast_path(
        _are_normal(x, y, binade, fmt),
        quickly,
        lambda: pack_float(product(*(unpack(n, fmt, LANE_BITS) for n in (a, b))), fmt, mode),
    )
    return codes, flags


def add(
    a: Lanes, b: Lanes, fmt: BinaryFormat, mode: Rounding = Rounding.RNE
) -> tuple[Lanes, Lanes]:
    """The codes and flags of a + b."""
    x, y = unpack(a, fmt, LANE_BITS), unpack(b, fmt, LANE_BITS)
    return pack_float(total(x, y, fmt.precision, mode), fmt, mode)


def subtract(
    a: Lanes, b: Lanes, fmt: BinaryFormat, mode: Rounding = Rounding.RNE
) -> tuple[Lanes, Lanes]:
    """The codes and flags of a - b."""
    return add(a, b ^ (1 << fmt.sign_bit), fmt, mode)


def divide(
    a: Lanes, b: Lanes, fmt: BinaryFormat, mode: Rounding = Rounding.RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    """The codes and flags of a / b.

    `flush` reads subnormal operands as zeros, and turns a subnormal rounded result into one.
    """
    a, b = a.resize(LANE_BITS), b.resize(LANE_BITS)
    return divide_or(lambda: _divide_any(a, b, fmt, mode, flush), a, b, fmt, mode)


def divide_or(
    general: Callable[[], tuple[Lanes, Lanes]],
    a: Lanes,
    b: Lanes,
    fmt: BinaryFormat,
    mode: Rounding,
) -> tuple[Lanes, Lanes]:
    """`general()`, sped up. It must be IEEE division where all is normal, or `a` alone is zero."""
    x, y = _rank(a, fmt), _rank(b, fmt)
    zero = x == 0
    x = where(zero, y, x)
    # The fractions borrow from the exponents just where the significands' quotient is below 1.
    estimate = x - y + (fmt.bias << fmt.fraction_bits)

    def quickly() -> tuple[Lanes, Lanes]:
        sign = (a ^ b) & 1 << fmt.sign_bit
        fraction, inexact = _rounded_fraction(
            _significand(x, fmt), _significand(y, fmt), fmt.precision, sign != 0, mode
        )
        rank = where(zero, 0, _binade(estimate, fmt) + fraction)
        return sign | rank << fmt.low_zero_bits, inexact * Flags.NX

    codes, flags = fast_path(_are_normal(x, y, estimate, fmt), quickly, general)
    return codes, flags


def _divide_any(
    a: Lanes, b: Lanes, fmt: BinaryFormat, mode: Rounding, flush: bool
) -> tuple[Lanes, Lanes]:
    x, y = unpack(a, fmt, LANE_BITS), unpack(b, fmt, LANE_BITS)
    if flush:
        x, y = _flushed(x), _flushed(y)
    quotient = ratio(x, y, fmt.precision)
    codes, flags = pack_float(quotient, fmt, mode)
    if flush:
        magnitude = codes & ((1 << fmt.sign_bit) - 1)
        subnormal = (magnitude != 0) & (magnitude < fmt.normal_rank << fmt.low_zero_bits)
        codes = where(subnormal, codes ^ magnitude, codes)
        flags = where(subnormal, UNDERFLOW, flags)
    return codes, where(quotient.infinite & ~(x.infinite | quotient.nan), Flags.DZ, flags)


def product(a: Number, b: Number) -> Number:
    a, b = _checked(a).normalized(), _checked(b).normalized()
    significand, precision, carry = _multiplied(
        a.significand, b.significand, a.precision, b.precision
    )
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
    """Its `infinite` lanes with a finite `a` are divisions by zero."""
    shared = max(_checked(a).precision, _checked(b).precision)
    a, b = a.normalized().with_precision(shared), b.normalized().with_precision(shared)
    by_zero = b.significand == 0
    divisor = b.significand | 1 << (shared - 1)
    significand, precision, borrow = _divided(a.significand, divisor, precision)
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


def total(a: Number, b: Number, precision: int, mode: Rounding = Rounding.RNE) -> Number:
    """`mode` only decides the sign of a sum that cancels."""
    width = max(_checked(a).precision, _checked(b).precision, precision) + _GUARD_BITS
    if a.is_normalized or b.is_normalized or a.min_exponent != b.min_exponent:
        a, b = a.normalized(), b.normalized()
        lowest = min(a.min_exponent, b.min_exponent)
        a, b = (replace(n, exponent=where(n.significand == 0, lowest, n.exponent)) for n in (a, b))
    exponent = a.exponent.max(b.exponent)
    x, y = (
        shift_sticky(n.with_precision(width).significand, exponent - n.exponent) for n in (a, b)
    )
    opposite = a.negative ^ b.negative
    signed = where(opposite, x - y, x + y)
    magnitude = abs(signed)

    negative = a.negative ^ (signed < 0)
    cancels = opposite & (signed == 0)
    negative = negative | cancels if mode is Rounding.RTM else negative & ~cancels
    # An infinity decides the sign even where the other operand's format reaches further.
    negative = (
        (a.infinite & a.negative)
        | (b.infinite & b.negative)
        | (negative & ~(a.infinite | b.infinite))
    )
    shift = width + 1 - _bit_length(magnitude, width + 1)
    return Number(
        negative,
        magnitude << shift,
        exponent + 1 - shift,
        a.infinite | b.infinite,
        *_nan(a, b, a.infinite & b.infinite & opposite),
        precision=width + 1,
        min_exponent=min(a.min_exponent, b.min_exponent) - width,
        max_exponent=max(a.max_exponent, b.max_exponent) + 1,
        is_normalized=True,
    )


def _multiplied(a: Lanes, b: Lanes, a_bits: int, b_bits: int) -> tuple[Lanes, int, Lanes]:
    """The normalized product of significands, its precision, and 1 where it has reached 2."""
    precision = a_bits + b_bits
    if precision <= _WIDE_PRECISION:
        significand = a * b
    else:
        precision = _WIDE_PRECISION
        # Placed so that the wanted bits are the upper half, which CPUs give directly.
        x, y = a << (32 - a_bits), b << (precision - b_bits)
        significand = (x.resize(64) * y.resize(64) >> 32).resize(32) | (x * y).unsigned_min(1)
    carry = significand >> (precision - 1)
    return significand + (significand & carry - 1), precision, carry


def _divided(a: Lanes, b: Lanes, precision: int) -> tuple[Lanes, int, Lanes]:
    """The normalized quotient of significands, its precision, and -1 where it is below 1."""
    shift = precision + 2
    quotient = a.quotient(b, shift)
    remainder = (a << shift) - quotient * b  # small, so wrapping does no harm
    borrow = where(a < b, -1, 0)
    return quotient + (quotient & borrow) | remainder.unsigned_min(1), shift + 1, borrow


# Where operands and result are all normal or zero, which is nearly everywhere, the exponent fields
# can be worked on in place. That saves most of the unpacking and packing.


def _are_normal(a: Lanes, b: Lanes, result: Lanes, fmt: BinaryFormat) -> Mask:
    """For ranks. It leaves the result room to carry and to round up."""
    lowest, highest = a.min(b).min(result), a.max(b).max(result)
    return lowest.min(fmt.max_rank - fmt.normal_rank - highest) >= fmt.normal_rank


def _rank(codes: Lanes, fmt: BinaryFormat) -> Lanes:
    return (codes & ((1 << fmt.sign_bit) - 1)) >> fmt.low_zero_bits


def _binade(rank: Lanes, fmt: BinaryFormat) -> Lanes:
    return rank & -fmt.normal_rank


def _significand(rank: Lanes, fmt: BinaryFormat) -> Lanes:
    return rank & (fmt.normal_rank - 1) | fmt.normal_rank


def _rounded_fraction(
    a: Lanes, b: Lanes, precision: int, negative: Mask, mode: Rounding
) -> tuple[Lanes, Lanes]:
    """The fraction field of a quotient of significands, and 1 where it is inexact."""
    excess = (a - b).unsigned_min(a - b + a)  # over b, of a or else of 2a
    halves = excess.quotient(b, precision, at_most=precision)
    # The dividend's low bits are zeros and the remainder is below b, so these bits show it.
    inexact = (halves * b & (1 << precision) - 1).unsigned_min(1)
    if mode in (Rounding.RNE, Rounding.RNA, Rounding.RHB):  # a normal quotient is never a tie
        return shift_and_round(halves, 1, negative, Rounding.RNA), inexact
    return shift_and_round(halves | inexact, 1, negative, mode), inexact


def _pack_normal(
    signs: Lanes,
    zero: Mask,
    binade: Lanes,
    significand: Lanes,
    precision: int,
    fmt: BinaryFormat,
    mode: Rounding,
) -> tuple[Lanes, Lanes]:
    sign, cut = signs & 1 << fmt.sign_bit, precision - fmt.precision
    rank = binade - fmt.normal_rank + shift_and_round(significand, cut, sign != 0, mode)
    inexact = significand & ((1 << cut) - 1) != 0
    return sign | where(zero, 0, rank) << fmt.low_zero_bits, where(inexact, Flags.NX, 0)


def _checked(number: Number) -> Number:
    assert number.precision <= _MAX_PRECISION and number.significand.bits == LANE_BITS
    return number


def _flushed(number: Number) -> Number:
    normal = number.significand >= 1 << (number.precision - 1)
    return replace(number, significand=where(normal, number.significand, 0), is_normalized=True)


def _nan(a: Number, b: Number, invalid: Mask) -> tuple[Mask, Mask]:
    """`nan` and `signaling` of a result. `pack_float` raises NV for the second."""
    return a.nan | b.nan | invalid, (a.nan & a.signaling) | (b.nan & b.signaling) | invalid


def _bit_length(magnitude: Lanes, width: int) -> Lanes:
    """The executors measure up to 24 bits much faster than more."""
    spare = width - _MAX_PRECISION
    if spare <= 0:
        return magnitude.bit_length(width)
    dropped = where(magnitude >> _MAX_PRECISION != 0, spare, 0)
    return (magnitude >> dropped).bit_length(_MAX_PRECISION) + dropped
