"""Inputs for a sum: terms that tell the orders of addition apart."""

import numpy as np

from tilecast.formats import Codes, FloatFormat
from tilecast.golden.inputs.codes import Random
from tilecast.ops.convert import convert
from tilecast.program.sums import Sum

_SPECIALS_FROM = 8  # the first sums are kept for showing the order


def sum_inputs(step: Sum, random: Random) -> Codes:
    """A row of terms for each sum."""
    fmt, count, length = step.source, step.size, step.length
    if not isinstance(fmt, FloatFormat):
        return random.codes(fmt, count * length).reshape(count, length)

    def drawn(lowest: int, highest: int, *shape: int) -> np.ndarray:
        size, least = int(np.prod(shape)), fmt.min_exponent - fmt.precision
        significands = random.between(-(1 << 52), 1 << 52, size).astype(np.float64)
        exponents = random.between(max(lowest, least), max(highest, least), size) - 52
        return np.ldexp(significands, exponents.astype(np.intc)).reshape(shape)

    # Terms of like size show each order's roundings. A random walk of them should stay in range.
    top = max(min(fmt.max_exponent - length.bit_length() // 2 - 2, 8), fmt.min_exponent + 1)
    rows = drawn(top - 3, top, count, length)
    # Terms that cancel leave only the roundings, even those of a far wider accumulator.
    pairs, odd = (length - 1) // 2, count // 2
    cancelling = drawn(top - 8 - 2 * fmt.precision, top, odd, pairs)
    mixed = np.hstack([cancelling, -cancelling, drawn(top - 20, top - 16, odd, length - 2 * pairs)])
    order = np.argsort(random.words(mixed.size).reshape(mixed.shape), axis=1, kind="stable")
    rows[1::2] = np.take_along_axis(mixed, order, 1)

    subnormals = drawn(fmt.min_exponent - 3, fmt.min_exponent - 1, length)
    specials = [-0.0, subnormals, np.resize([fmt.max, fmt.max, -fmt.max, -fmt.max], length)]
    specials += [np.append(rows[0, 1:], last) for last in (np.inf, -np.inf, np.nan)]
    for row, special in zip(rows[_SPECIALS_FROM::2], specials, strict=False):
        row[:] = special
    return convert(rows, fmt, saturate=not fmt.descriptor.has_infinity, profile="ocp").codes
