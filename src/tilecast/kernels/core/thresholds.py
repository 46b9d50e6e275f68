"""The modes that look at more than the value, as thresholds for the shared rounding step."""

from tilecast.engine import Lanes, Port, where
from tilecast.formats import Format
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.rounding import Threshold

RANDOM_PORTS = (Port(64), Port(64))  # the seed, and each element's index

_GAMMA = 0x9E3779B97F4A7C15
_RANDOM_BITS = 31


def random_threshold(seed: Lanes, index: Lanes, bits: int) -> Threshold:
    """Stochastic rounding: away from zero where the lost fraction exceeds a random one.

    Element i takes the top 31 bits of output i of SplitMix64(seed). That generator is a hash of a
    counter, so a result does not depend on how the work is cut into pieces and threads.
    """
    state = index * _GAMMA + (seed + _GAMMA)
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
    state = (state ^ state >> 27) * 0x94D049BB133111EB  # the last step spares the top 31 bits
    draw = (state >> (64 - _RANDOM_BITS)).resize(bits)
    return Threshold(draw << (bits - _RANDOM_BITS) | 1)


def seed_from(seed: int, index: int) -> int:
    """Returns the seed whose random sequence is that of `seed`, from output `index` on."""
    return (seed + index * _GAMMA) % (1 << 64)


def hybrid_threshold(codes: Lanes, number: Number, source: Format) -> Threshold:
    """Ascend's HYBRID rounding to HiF8, for FP32 or FP16 codes in 32-bit lanes."""
    exponent = number.normalized().exponent
    from_input = codes << 18 if source.bits == 32 else (codes << 1 | 1) << 30
    level = where(abs(exponent) < 4, 1 << 31, from_input)
    return Threshold(where((exponent < -23) | (number.significand == 0), -1, level))
