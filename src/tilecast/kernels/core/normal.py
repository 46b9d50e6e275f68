"""Quick paths for products and quotients whose operands and result are normal or zero.

That is nearly all of them. Their exponent fields can be added and subtracted in place, which
saves most of the unpacking and packing.
"""

from collections.abc import Callable
from typing import TypeGuard

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, Mask, fast_path, where
from tilecast.formats import BinaryFormat, FloatFormat
from tilecast.kernels.core.rounding import shift_and_round
from tilecast.kernels.core.significands import multiplied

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
