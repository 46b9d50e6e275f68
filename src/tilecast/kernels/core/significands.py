"""Products and quotients that are longer than a lane, from the operations that lanes have."""

from typing import NamedTuple

from tilecast.engine import Lanes, Mask, where
from tilecast.kernels.core.number import shift_sticky

SHORT_PRECISION = 24  # the most that 32-bit lanes multiply and divide: FP32's
LIMB_BITS = 58  # FP64's precision and guard bits, with room for carries and a sign

_CUT_PRECISION = 28  # of a product too long for 32-bit lanes: FP32's, and room for a sticky bit
_LIMB = (1 << LIMB_BITS) - 1
# `Lanes.quotient` of the leading 23 bits of two numbers gives 20 bits of their quotient.
_LEADING_BITS = 23
_DIGIT_BITS = 20


class Limbs(NamedTuple):
    """The integer high * 2**LIMB_BITS + low, in two 64-bit lanes. `low` is never negative."""

    high: Lanes
    low: Lanes

    @staticmethod
    def carried(high: Lanes, low: Lanes) -> "Limbs":
        """Builds limbs from a `low` of any size and sign, by carrying its excess into `high`."""
        return Limbs(high + low.shift_right_signed(LIMB_BITS), low & _LIMB)

    def plus(self, other: "Limbs") -> "Limbs":
        return Limbs.carried(self.high + other.high, self.low + other.low)

    def negated_where(self, mask: Mask) -> "Limbs":
        return Limbs.carried(*(where(mask, -limb, limb) for limb in self))

    def shifted_sticky(self, count: Lanes) -> "Limbs":
        """Shifts right by any count, and sets the lowest bit if anything fell out."""
        far = count > LIMB_BITS
        high = where(far, 0, self.high)
        low = where(far, self.high | self.low.unsigned_min(1), self.low)
        count = where(far, count - LIMB_BITS, count)
        return Limbs(high >> count, shift_sticky(low, count) | high << (LIMB_BITS - count) & _LIMB)

    def leading(self) -> tuple[Lanes, Lanes]:
        """The first LIMB_BITS + 1 bits, the last of them sticky, and how far they moved left."""
        short = self.high == 0
        high, low = where(short, self.low, self.high), where(short, 0, self.low)
        shift = LIMB_BITS + 1 - high.bit_length(LIMB_BITS + 1)
        bits = high << shift | shift_sticky(low, LIMB_BITS - shift)
        return bits, where(short, shift + LIMB_BITS, shift)


def long_product(a: Lanes, b: Lanes, a_bits: int, b_bits: int) -> tuple[Limbs, Lanes]:
    """The exact product of significands, filling both limbs, and 1 where it has reached 2."""
    half = LIMB_BITS // 2
    lower_half = (1 << half) - 1
    a, b = a << (LIMB_BITS - a_bits), b << (LIMB_BITS - b_bits)
    a1, a0, b1, b0 = a >> half, a & lower_half, b >> half, b & lower_half
    middle = a1 * b0 + a0 * b1
    limbs = Limbs.carried(a1 * b1 + (middle >> half), a0 * b0 + ((middle & lower_half) << half))
    carry = limbs.high >> (LIMB_BITS - 1)
    return limbs.plus(Limbs(*(limb & carry - 1 for limb in limbs))), carry


def multiplied(a: Lanes, b: Lanes, a_bits: int, b_bits: int) -> tuple[Lanes, int, Lanes]:
    """The normalized product of significands, its precision, and 1 where it has reached 2.

    A product that is too long for the lanes ends in a sticky bit.
    """
    precision = a_bits + b_bits
    if precision <= (_CUT_PRECISION if a.bits == 32 else LIMB_BITS):
        significand = a * b
    elif a.bits == 64:
        limbs, carry = long_product(a, b, a_bits, b_bits)
        return limbs.high | limbs.low.unsigned_min(1), LIMB_BITS, carry
    else:
        assert max(a_bits, b_bits) <= SHORT_PRECISION
        precision = _CUT_PRECISION
        # Placed so that the wanted bits are the upper half, which CPUs give directly.
        x, y = a << (32 - a_bits), b << (precision - b_bits)
        significand = (x.resize(64) * y.resize(64) >> 32).resize(32) | (x * y).unsigned_min(1)
    carry = significand >> (precision - 1)
    return significand + (significand & carry - 1), precision, carry


def divided(a: Lanes, b: Lanes, bits: int, precision: int) -> tuple[Lanes, int, Lanes]:
    """The normalized quotient of significands of `bits`, its precision, and -1 where it is below 1.

    It ends in a sticky bit, and is long enough to be rounded to `precision` bits.
    """
    shift = precision + 2
    if a.bits == 32:
        assert max(bits, precision) <= SHORT_PRECISION
        quotient = a.quotient(b, shift)
        remainder = (a << shift) - quotient * b  # small, so wrapping does no harm
    else:
        quotient, remainder = _long_division(a, b, bits, shift)
    borrow = where(a < b, -1, 0)
    return quotient + (quotient & borrow) | remainder.unsigned_min(1), shift + 1, borrow


def _long_division(a: Lanes, b: Lanes, bits: int, shift: int) -> tuple[Lanes, Lanes]:
    """`divmod(a << shift, b)`, where `b` has exactly `bits` bits and `a` no more.

    Each digit is estimated from leading bits, with the divisor rounded up. It is then at most 1
    too small, which leaves a remainder below 2b for the next digit to make up.
    """

    def leading(x: Lanes) -> Lanes:
        cut = bits - _LEADING_BITS
        return (x >> cut if cut > 0 else x << -cut).resize(32)

    quotient, remainder, divisor = a.like(0), a, leading(b) + 1
    for done in range(0, shift, _DIGIT_BITS):
        step = min(_DIGIT_BITS, shift - done)
        digit = leading(remainder).quotient(divisor, step, at_most=step + 1).resize(64)
        quotient, remainder = (quotient << step) + digit, (remainder << step) - digit * b
    short = remainder >= b
    return where(short, quotient + 1, quotient), where(short, remainder - b, remainder)


def whole_quotient(a: Lanes, b: Lanes, width: int) -> Lanes:
    """`a // b` for unsigned numbers of `width` bits, in lanes of 32 or 64. `b` is not 0.

    Each round takes away a multiple of `b` that is estimated from leading bits. It is never too
    large, and it leaves less than 1 plus 2**-20 of the quotient that was still to be found.
    """
    if width <= SHORT_PRECISION:
        return a.quotient(b.max(1), 0, at_most=width)

    def leading(x: Lanes) -> tuple[Lanes, Lanes]:
        length = x.bit_length(width)
        return (x << (x.bits - length) >> (x.bits - _LEADING_BITS)).resize(32), length

    quotient, remainder = a.like(0), a
    divisor, divisor_length = leading(b)
    for _ in range(0, width, _DIGIT_BITS):
        dividend, length = leading(remainder)
        estimate = dividend.quotient(divisor + 1, _LEADING_BITS, at_most=24).resize(a.bits)
        shift = length - divisor_length - _LEADING_BITS
        part = estimate << shift | estimate >> -shift  # a negative count gives 0
        quotient, remainder = quotient + part, remainder - part * b
    return where(b.above(remainder), quotient, quotient + 1)
