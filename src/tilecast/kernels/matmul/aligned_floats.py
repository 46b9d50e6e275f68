"""A block's sum by the CPU's float instructions, where they must give what the integers do.

A product of at most 24 bits is exact in FP32, and so is scaling it by a power of two. Converting
that to an integer then truncates just as the shift does. Only the range could interfere, and it
cannot while the block's unit 2**(E - F) is at least 2**-125 and E is at most 110: nothing
overflows, and whatever underflows is less than a unit, and is cut to zero either way.
"""

from typing import NamedTuple

from tilecast.control import Rounding
from tilecast.engine import Lanes, Mask, Series, floats, fold, where
from tilecast.formats.catalog import FP32
from tilecast.kernels.float_routes import CPU_MODES
from tilecast.plans.matmul import BlockRule

# Exponents take 16 bits, and so does the sum of any two.
ORDINARY = 2500  # every finite, nonzero term has an exponent of smaller magnitude
ZERO, SPECIAL = -2 * ORDINARY, 4 * ORDINARY

_LOWEST_UNIT, _HIGHEST_EXPONENT = -125, 110
_COARSE = 11  # with this many low bits dropped, the sums of a block's parts cannot wrap


class Sum(NamedTuple):
    is_right: Mask
    units: Lanes  # signed
    unit: Lanes  # the exponent of one unit


def longest_part(rule: BlockRule) -> int:
    """Returns how many products, each below 4, a signed lane can sum. It may be 0."""
    most = (1 << 31) >> (rule.fraction_bits + 2)
    return max((n for n in range(1, min(most, rule.block) + 1) if rule.block % n == 0), default=0)


def float_sum(rule: BlockRule, running: Lanes, *planes: Series) -> Sum:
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
    return Sum(fits & (unit >= _LOWEST_UNIT) & (largest <= _HIGHEST_EXPONENT), total, unit)


def rounds_on_cpu(rule: BlockRule) -> bool:
    """Whether the CPU can round a block's sum.

    Only truncation may round to FP32 first and then to fewer bits.
    """
    modes = CPU_MODES if rule.sum_format == FP32 else (Rounding.RTZ,)
    return rule.accumulator == FP32 and rule.rounding in modes


def rounded_on_cpu(total: Sum, rule: BlockRule) -> Lanes:
    """Rounds a block's sum in the route's mode."""
    codes = floats.multiply(floats.from_integer(total.units), _two_to(total.unit))
    return codes & -(1 << rule.sum_format.low_zero_bits)


def _two_to(exponent: Lanes) -> Lanes:
    return (exponent + FP32.bias) << FP32.fraction_bits
