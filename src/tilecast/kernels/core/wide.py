"""Sums that lose nothing, whatever the exponents: Kulisch's long accumulator, in 64-bit lanes.

A sum is a row of signed digits, which may outgrow their width: carries wait until the end. Beside
them go its *kinds*, a bit for each sign and special value that was among its terms.
"""

from collections.abc import Callable
from functools import reduce

from tilecast.control import Rounding
from tilecast.engine import Lanes, Mask, where
from tilecast.formats import FloatFormat
from tilecast.kernels.core.number import Number, shift_sticky

POSITIVE, NEGATIVE, PLUS_INFINITY, MINUS_INFINITY, NAN, INVALID = (1 << bit for bit in range(6))
_INFINITIES = PLUS_INFINITY | MINUS_INFINITY

_WINDOW = 60  # the leading bits that are kept for rounding: FP64's, and more
_FARTHEST_EXPONENT = 1 << 13

State = tuple[Lanes, ...]
# `fold` over the digits, from the lowest: it takes the step and the starting state.
Walk = Callable[[Callable[..., State], State], State]


def kind_of(term: Number) -> Lanes:
    sign = where(term.negative, term.significand.like(NEGATIVE), POSITIVE)
    nan = where(term.signaling, sign.like(INVALID), NAN)
    return where(term.nan, nan, where(term.infinite, sign * PLUS_INFINITY, sign))


def digit_of(term: Number, position: Lanes | int, width: Lanes | int) -> Lanes:
    """Returns, with the term's sign, its `width` bits from the one worth 2**position up."""
    significand = where(term.infinite | term.nan, 0, term.significand)
    shift = term.exponent - (term.precision - 1) - position
    bits = (significand << shift | significand >> -shift) & ((shift.like(1) << width) - 1)
    return where(term.negative, -bits, bits)


def specials_of(kinds: Lanes) -> tuple[Mask, Mask]:
    """Where a sum is a NaN, and where that is an invalid operation."""
    invalid = (kinds & INVALID != 0) | (kinds & _INFINITIES == _INFINITIES)
    return invalid | (kinds & NAN != 0), invalid


def from_digits(walk: Walk, base: Lanes, width: Lanes, kinds: Lanes, mode: Rounding) -> Number:
    """The sum whose lowest digit counts units of 2**base. `mode` decides the sign of a zero.

    `width` is from 8 to 53, and no digit reaches 2**62.
    """
    zero = base.like(0)
    (last,) = walk(lambda carry, digit: ((digit + carry).shift_right_signed(width),), (zero,))
    below_zero = last < 0

    def push(leading: Lanes, top: Lanes, digit: Lanes, position: Lanes) -> State:
        """Puts a digit of the magnitude in front of the leading bits so far."""
        length = digit.bit_length(_WINDOW)
        longer = digit << (_WINDOW - length) | shift_sticky(leading, position + length - top)
        return where(digit == 0, leading, longer), where(digit == 0, top, position + length)

    def step(leading: Lanes, top: Lanes, carry: Lanes, position: Lanes, digit: Lanes) -> State:
        value = where(below_zero, -digit, digit) + carry
        carry = value.shift_right_signed(width)
        return *push(leading, top, value - (carry << width), position), carry, position + width

    leading, top = push(*walk(step, (zero, base, zero, base)))
    # IEEE 754, 6.3: zeros of one sign keep it, and all else cancels to -0 only when rounding down.
    signs = kinds & (POSITIVE | NEGATIVE)
    minus_zero = signs & NEGATIVE != 0 if mode is Rounding.RTM else signs == NEGATIVE
    infinite = kinds & _INFINITIES != 0
    negative = below_zero | ((leading == 0) & minus_zero)
    return Number(
        (kinds & MINUS_INFINITY != 0) | (negative & ~infinite),
        leading,
        top - 1,
        infinite,
        *specials_of(kinds),
        precision=_WINDOW,
        min_exponent=-_FARTHEST_EXPONENT,
        max_exponent=_FARTHEST_EXPONENT,
        is_normalized=True,
    )


class WideSum:
    """The exact sum of up to 2**30 values of one format, as a state to carry through a `fold`."""

    _WIDTH = 32

    def __init__(self, fmt: FloatFormat) -> None:
        lowest = fmt.min_exponent - fmt.precision + 1
        self._positions = range(lowest, fmt.max_exponent + 1, self._WIDTH)

    def start(self, like: Lanes) -> State:
        """Returns the state with no terms, in lanes of 64 bits. Its total is +0."""
        return (like.resize(64).like(0),) * (len(self._positions) + 1)

    def add(self, state: State, term: Number) -> State:
        kinds, *digits = state
        pairs = zip(digits, self._positions, strict=True)
        return kinds | kind_of(term), *(x + digit_of(term, at, self._WIDTH) for x, at in pairs)

    def total(self, state: State, mode: Rounding = Rounding.RNE) -> Number:
        kinds, *digits = state

        def walk(step: Callable[..., State], start: State) -> State:
            return reduce(lambda carried, digit: step(*carried, digit), digits, start)

        base, width = kinds.like(self._positions.start), kinds.like(self._WIDTH)
        return from_digits(walk, base, width, kinds, mode)
