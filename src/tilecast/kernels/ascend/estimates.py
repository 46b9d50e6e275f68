"""The instructions Reciprocal and Rsqrt of A2/A3, which look up 8 bits of the result in a table.

The tables are those of Arm's FRECPE and FRSQRTE. Each entry is a significand of 9 bits.
"""

from dataclasses import replace
from math import isqrt

from tilecast.engine import Lanes, where
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.unrounded import as_reciprocal_root
from tilecast.kernels.functions import Function

_ENTRY_BITS = 9
# The odd numbers are the middles of the cells: in 512ths for the first table, and for the second
# in 256ths and then in 128ths. Each entry is found with one bit too many, and rounded.
_RECIPROCALS = tuple(((1 << 19) // middle + 1) >> 1 for middle in range(513, 1024, 2))
_RECIPROCAL_ROOTS = tuple(
    (isqrt((1 << power) // middle) + 1) >> 1 for power in (28, 27) for middle in range(257, 512, 2)
)


def reciprocal(x: Number) -> Number:
    x = x.normalized()
    significand = _entry(_RECIPROCALS, _leading_fraction(x, 8), x)
    return replace(
        x,
        significand=where(x.infinite, 0, significand),
        exponent=~x.exponent,
        infinite=x.zero,
        precision=x.precision + 2,
        min_exponent=~x.max_exponent,
        max_exponent=~x.min_exponent,
    )


def reciprocal_root(x: Number) -> Number:
    x = x.normalized()
    significand = _entry(_RECIPROCAL_ROOTS, (x.exponent & 1) << 7 | _leading_fraction(x, 7), x)
    return as_reciprocal_root(x, significand, ~x.exponent.shift_right_signed(1))


def _leading_fraction(x: Number, bits: int) -> Lanes:
    return x.significand >> (x.precision - 1 - bits) & (1 << bits) - 1


def _entry(table: tuple[int, ...], cell: Lanes, x: Number) -> Lanes:
    """Returns a significand of two bits more than `x` has.

    No estimate is the true value, so a sticky bit is set. It raises NX and changes no code.
    """
    return cell.look_up(table, in_range=True) << (x.precision + 2 - _ENTRY_BITS) | 1


ESTIMATES: dict[str, Function] = {"reciprocal": reciprocal, "rsqrt": reciprocal_root}
