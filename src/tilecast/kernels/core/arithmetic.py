"""IEEE 754 arithmetic on the codes of one float format. Each function gives codes and flags.

`flush` reads subnormal operands as zeros, and turns a subnormal rounded result into one.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, Mask, fast_path, where
from tilecast.formats import BinaryFormat, FloatFormat, hif8
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import UNDERFLOW, Number, unpack
from tilecast.kernels.core.rounding import shift_and_round
from tilecast.kernels.core.significands import SHORT_PRECISION, multiplied
from tilecast.kernels.core.unrounded import can_add, product, product_plus, ratio, total

RNE = Rounding.RNE
_HIF8_RANKS = tuple(map(hif8.CODES_BY_RANK.index, range(128)))


def lane_bits(fmt: FloatFormat) -> int:
    return 32 if fmt.bits <= 32 and fmt.precision <= SHORT_PRECISION else 64


def fused_lane_bits(fmt: FloatFormat) -> int:
    return lane_bits(fmt) if can_add(2 * fmt.precision, 32) else 64


def add(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    x, y = operand(a, fmt, flush), operand(b, fmt, flush)
    return rounded(total(x, y, mode), fmt, mode, flush)


def subtract(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    # The number is negated and not the code, since the code of -0 may be the NaN.
    x, y = operand(a, fmt, flush), operand(b, fmt, flush)
    return rounded(total(x, replace(y, negative=~y.negative), mode), fmt, mode, flush)


def multiply(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    a, b = a.resize(lane_bits(fmt)), b.resize(lane_bits(fmt))

    def general() -> tuple[Lanes, Lanes]:
        return rounded(product(operand(a, fmt, flush), operand(b, fmt, flush)), fmt, mode, flush)

    return multiply_or(general, a, b, fmt, mode)


def divide(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    a, b = a.resize(lane_bits(fmt)), b.resize(lane_bits(fmt))

    def general() -> tuple[Lanes, Lanes]:
        x, y = operand(a, fmt, flush), operand(b, fmt, flush)
        quotient = ratio(x, y, fmt.precision)
        codes, flags = rounded(quotient, fmt, mode, flush)
        return codes, where(quotient.infinite & ~(x.infinite | quotient.nan), Flags.DZ, flags)

    return divide_or(general, a, b, fmt, mode)


def fma(
    a: Lanes, b: Lanes, c: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    # Normalizing is quicker in the narrow lanes.
    x, y, z = (operand(n, fmt, flush).normalized().resized(fused_lane_bits(fmt)) for n in (a, b, c))
    return rounded(product_plus(x, y, z, mode), fmt, mode, flush)


def extreme(
    a: Lanes, b: Lanes, fmt: FloatFormat, largest: bool, propagate_nan: bool, flush: bool = False
) -> tuple[Lanes, Lanes]:
    """The larger or the smaller operand, -0 being below +0."""
    a, b = a.resize(lane_bits(fmt)), b.resize(lane_bits(fmt))
    if flush:
        a, b = _flushed(a, fmt)[0], _flushed(b, fmt)[0]
    x, y = unpack(a, fmt, a.bits), unpack(b, fmt, b.bits)
    first, second = _order(a, x.negative, fmt), _order(b, y.negative, fmt)
    wins = first > second if largest else first < second
    codes = where(y.nan | (wins & ~x.nan), a, b)
    nan = x.nan | y.nan if propagate_nan else x.nan & y.nan
    signals = (x.nan & x.signaling) | (y.nan & y.signaling)
    return where(nan, fmt.canonical_nan or 0, codes), where(signals, a.like(Flags.NV), 0)


def operand(codes: Lanes, fmt: FloatFormat, flush: bool) -> Number:
    codes = codes.resize(lane_bits(fmt))
    if not flush:
        return unpack(codes, fmt, codes.bits)
    return replace(unpack(_flushed(codes, fmt)[0], fmt, codes.bits), is_normalized=True)


def rounded(number: Number, fmt: FloatFormat, mode: Rounding, flush: bool) -> tuple[Lanes, Lanes]:
    codes, flags = pack_float(number, fmt, mode)
    if not flush:
        return codes, flags
    codes, subnormal = _flushed(codes, fmt)
    return codes, where(subnormal, UNDERFLOW, flags)


def _flushed(codes: Lanes, fmt: FloatFormat) -> tuple[Lanes, Mask]:
    """The codes with a zero for each subnormal, and where those were."""
    magnitude = codes & ((1 << fmt.sign_bit) - 1)
    low_zero_bits = fmt.descriptor.required_low_zero_bits
    subnormal = (magnitude != 0) & (magnitude < fmt.normal_rank << low_zero_bits)  # HiF8's too
    zero = codes ^ magnitude if fmt.descriptor.has_signed_zero else 0
    return where(subnormal, zero, codes), subnormal


def _order(codes: Lanes, negative: Mask, fmt: FloatFormat) -> Lanes:
    """Signed integers that compare as the values do."""
    magnitude = codes & ((1 << fmt.sign_bit) - 1)
    rank = magnitude if isinstance(fmt, BinaryFormat) else magnitude.look_up(_HIF8_RANKS)
    return where(negative, ~rank, rank)


# Quick paths for products and quotients whose operands and result are normal or zero.
#
# That is nearly all of them. Their exponent fields can be added and subtracted in place, which
# saves most of the unpacking and packing.


General = Callable[[], tuple[Lanes, Lanes]]


def multiply_or(
    general: General, a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding
) -> tuple[Lanes, Lanes]:
    """Gives the result of `general()`, faster where operands and result are normal or zero.

    There `general` must be IEEE multiplication.
    """
    if not _has_usual_fields(fmt):
        return general()
    x, y = _rank(a, fmt), _rank(b, fmt)
    zero, one = x.min(y) == 0, fmt.bias << fmt.fraction_bits
    x, y = where(x == 0, one, x), where(y == 0, one, y)
    binade = _binade(x, fmt) + _binade(y, fmt) - one

    def quickly() -> tuple[Lanes, Lanes]:
        first, second = where(zero, 0, _significand(x, fmt)), _significand(y, fmt)
        significand, precision, carry = multiplied(first, second, fmt.precision, fmt.precision)
        sign, cut = (a ^ b) & 1 << fmt.sign_bit, precision - fmt.precision
        # The rounded significand's hidden bit adds one binade.
        below = binade + (carry << fmt.fraction_bits) - fmt.normal_rank
        rank = below + shift_and_round(significand, cut, sign != 0, mode)
        inexact = significand & ((1 << cut) - 1) != 0
        return sign | where(zero, 0, rank) << fmt.low_zero_bits, where(inexact, Flags.NX, 0)

    codes, flags = fast_path(_are_normal(x, y, binade, fmt), quickly, general)
    return codes, flags


def divide_or(
    general: General, a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding
) -> tuple[Lanes, Lanes]:
    """Gives the result of `general()`, faster where all is normal or only `a` is zero.

    There `general` must be IEEE division.
    """
    if not _has_usual_fields(fmt) or a.bits != 32:
        return general()
    x, y = _rank(a, fmt), _rank(b, fmt)
    zero = x == 0
    x = where(zero, y, x)
    # This has the quotient's exponent field: where the first fraction is the smaller, the
    # subtraction borrows one from the exponents, just as normalizing the quotient would.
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


def _has_usual_fields(fmt: FloatFormat) -> TypeGuard[BinaryFormat]:
    """Whether it has a signed zero, subnormals, and a bias that keeps exponent sums in range."""
    return (
        isinstance(fmt, BinaryFormat)
        and fmt.descriptor.has_signed_zero
        and fmt.has_subnormal
        and 0 < fmt.bias == (1 << (fmt.exponent_bits - 1)) - 1
    )


def _are_normal(a: Lanes, b: Lanes, result: Lanes, fmt: BinaryFormat) -> Mask:
    """Whether three ranks are normal, and far enough from the top to carry and to round up."""
    lowest, highest = a.min(b).min(result), a.max(b).max(result)
    return lowest.min(fmt.max_rank - fmt.normal_rank - highest) >= fmt.normal_rank


def _rank(codes: Lanes, fmt: BinaryFormat) -> Lanes:
    return (codes & ((1 << fmt.sign_bit) - 1)) >> fmt.low_zero_bits


def _binade(rank: Lanes, fmt: BinaryFormat) -> Lanes:
    """The exponent field, left where it is."""
    return rank & -fmt.normal_rank


def _significand(rank: Lanes, fmt: BinaryFormat) -> Lanes:
    return rank & (fmt.normal_rank - 1) | fmt.normal_rank


def _rounded_fraction(
    a: Lanes, b: Lanes, precision: int, negative: Mask, mode: Rounding
) -> tuple[Lanes, Lanes]:
    """The fraction field of a quotient of significands, and 1 where it is inexact."""
    # The normalized quotient is a / b, or 2a / b if a < b. Without its leading 1, that is
    # (a - b) / b or (2a - b) / b. A negative a - b is huge when unsigned, so the minimum chooses.
    numerator = (a - b).unsigned_min(a - b + a)
    halves = numerator.quotient(b, precision, at_most=precision)  # of the last place
    # The shifted numerator ends in `precision` zeros, and the remainder fits in as many bits.
    # So there is a remainder just where the product does not end in those zeros.
    inexact = (halves * b & (1 << precision) - 1).unsigned_min(1)
    if mode in (Rounding.RNE, Rounding.RNA, Rounding.RHB):  # a normal quotient is never a tie
        return shift_and_round(halves, 1, negative, Rounding.RNA), inexact
    return shift_and_round(halves | inexact, 1, negative, mode), inexact
