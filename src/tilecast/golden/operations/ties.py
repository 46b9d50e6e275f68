"""Which exact results lie half-way between two values of their type."""

import numpy as np

from tilecast._support.floors import bit_lengths
from tilecast.array import Array
from tilecast.control import Flags
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.golden.elements import Mask, Sort, place
from tilecast.ops.convert import convert


def lowest_bit(array: Array) -> tuple[Mask, Codes]:
    """Which values are finite and not zero, and the exponent of the lowest set bit of each."""
    fmt = array.format
    if fmt.is_integer:
        significand, exponent = np.abs(fmt.ordinal(array.codes)).view(np.uint64), 0
    else:
        _, _, significand, exponent = fmt.decompose(array.codes)
    significand = np.atleast_1d(significand).astype(np.uint64)
    zeros = bit_lengths(~significand & (significand - np.uint64(1)))
    return significand != 0, zeros.astype(np.int64) + exponent


def is_tie(exact: Array, fmt: Format) -> Mask:
    """A tie's lowest bit is half a step of `fmt`."""
    possible, power = lowest_bit(exact)
    if fmt.is_integer:
        return np.asarray(possible & (power == -1))
    if not isinstance(fmt, FloatFormat):
        return np.zeros(possible.shape, bool)
    cut = convert(exact, fmt, rounding="rtz", element_flags=True)
    is_zero = place(cut.codes, fmt).sort == Sort.ZERO
    step = fmt.decompose(np.where(is_zero, fmt.from_ordinal(1), cut.codes)).exponent
    assert cut.element_flags is not None
    return np.asarray(possible & (power == step - 1) & (cut.element_flags & int(Flags.OF) == 0))
