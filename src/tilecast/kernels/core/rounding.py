"""The one rounding decision. Every format and every operation rounds here."""

from dataclasses import dataclass

from tilecast.control import Rounding
from tilecast.engine import Lanes, Mask, Port, where
from tilecast.formats import Format
from tilecast.kernels.core.number import Number, shift_sticky


@dataclass(frozen=True)
class Threshold:
    """Steps away from zero where the lost fraction, as `rounds_away` takes it, reaches `level`.

    A level of 0 moves even an exact value. A level of all ones is never reached.
    """

    level: Lanes


Mode = Rounding | Threshold


def rounding_bias(dropped: int, odd: Lanes, negative: Mask, mode: Rounding) -> Lanes:
    """What to add to a magnitude so that cutting off the bits `dropped` rounds it.

    `dropped` is a mask of low bits, and `odd` is the bit above them, as 0 or 1.
    """
    below_half = dropped >> 1
    match mode:
        case Rounding.RNE:
            return odd + below_half
        case Rounding.RNA:
            return odd.like(below_half + 1)
        case Rounding.RHB:
            return where(negative, odd.like(below_half), below_half + 1)
        case Rounding.RTZ:
            return odd.like(0)
        case Rounding.RTM:
            return where(negative, odd.like(dropped), 0)
        case Rounding.RTP:
            return where(negative, 0, odd.like(dropped))
        case Rounding.RTO:
            return (odd - 1) & dropped


def shift_and_round(magnitude: Lanes, shift: int, negative: Mask, mode: Rounding) -> Lanes:
    """Shifts right by 1 or more, and rounds.

    The magnitude plus the rounding bias must fit the lanes.
    """
    bias = rounding_bias((1 << shift) - 1, magnitude >> shift & 1, negative, mode)
    return (magnitude + bias) >> shift


def rounds_away(kept: Lanes, lost: Lanes, negative: Mask, mode: Mode) -> Mask:
    """Whether a magnitude goes to `kept + 1`.

    `lost` is the fraction of a step that lies past `kept`; its top bit is worth one half.
    """
    if isinstance(mode, Threshold):
        return ~mode.level.above(lost)
    # Adding the bias would carry out of the lane.
    return lost.above(~rounding_bias((1 << lost.bits) - 1, kept & 1, negative, mode))


def round_off(kept: Lanes, lost: Lanes, negative: Mask, mode: Mode) -> Lanes:
    return kept - where(rounds_away(kept, lost, negative, mode), kept.like(-1), 0)


def split(significand: Lanes, shift: Lanes, precision: int, mode: Mode) -> tuple[Lanes, Lanes]:
    """Returns `kept` and `lost` for a right shift of any size. The lanes need two bits to spare."""
    # A longer shift also loses everything, and less than one half, so the seven modes agree on it.
    longest = precision + 1
    kept, lost = significand.shift_out(shift.min(longest))
    if isinstance(mode, Threshold):
        lost = shift_sticky(lost, (shift - longest).max(0))
    return kept, lost


def stops_at_largest(negative: Mask, mode: Mode) -> Mask:
    """Where an overflow gives the largest finite value, since the mode does not round past it."""
    match mode:
        case Rounding.RTM:
            return ~negative
        case Rounding.RTP:
            return negative
    return Mask(negative.backend, None, negative.bits, mode in (Rounding.RTZ, Rounding.RTO))


# The modes that look at more than the value, as thresholds for the shared rounding step.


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
