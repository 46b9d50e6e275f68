"""Samples of an array's elements, and the bits that it takes to name some of them."""

import math

import numpy as np

from tilecast.program.elements import Indices


def spread_over(size: int, count: int) -> Indices:
    """At most `count` indices. As multiples of the golden ratio, they line up with no tile."""
    if size <= count:
        return np.arange(size)
    return np.asarray((np.arange(count) * 40503 % 65536 * size) >> 16)


def spread(indices: Indices, count: int) -> Indices:
    return indices.take(spread_over(indices.size, count))


def choice_bits(size: int, count: int) -> float:
    """The bits that name `count` of `size` elements."""
    ways = math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
    return ways / math.log(2)
