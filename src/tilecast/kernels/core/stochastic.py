"""Stochastic rounding, as a threshold for the shared rounding step.

Element i takes output i of SplitMix64(seed). That generator is a hash of a counter, so a result
does not depend on how the work is cut into pieces and threads.
"""

from tilecast.engine import Lanes, Port
from tilecast.kernels.core.rounding import Threshold

RANDOM_PORTS = (Port(64), Port(64))  # the seed, and each element's index

_GAMMA = 0x9E3779B97F4A7C15
_RANDOM_BITS = 31


def random_threshold(seed: Lanes, index: Lanes, bits: int) -> Threshold:
    """Steps away where the lost fraction exceeds the output's top 31 bits, read as a fraction."""
    state = index * _GAMMA + (seed + _GAMMA)
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
    state = (state ^ state >> 27) * 0x94D049BB133111EB  # the last step spares the top 31 bits
    draw = (state >> (64 - _RANDOM_BITS)).resize(bits)
    return Threshold(draw << (bits - _RANDOM_BITS) | 1)


def seed_from(seed: int, index: int) -> int:
    """The seed whose sequence starts at output `index` of that of `seed`."""
    return (seed + index * _GAMMA) % (1 << 64)
