"""The one rounding decision. Every format and every operation rounds here."""

from dataclasses import dataclass

from tilecast.control import Rounding
from tilecast.engine import Lanes, Mask, where
from tilecast.kernels.number import shift_sticky


@dataclass(frozen=True)
class Threshold:
    """Steps away from zero where the lost fraction, as `rounds_away` takes it, reaches `level`.

    A level of 0 moves even an exact value. A level of all ones is never reached.
    """

    level: Lanes


Mode = Rounding | Threshold


def rounds_away(kept: Lanes, lost: Lanes, negative: Mask, mode: Mode) -> Mask:
    """Whether a magnitude goes to `kept + 1`.

    `lost` is the fraction of a step that lies past `kept`; its top bit is worth one half.
    """
    half = 1 << (lost.bits - 1)
    match mode:
        case Threshold(level):
            return ~level.above(lost)
        case Rounding.RNE:
            return (lost | kept & 1).above(half)  # an odd `kept` tips a tie over
        case Rounding.RNA:
            return lost < 0
        case Rounding.RHB:
            return (lost | where(negative, 0, lost.like(1))).above(half)
        case Rounding.RTZ:
            return lost.never
        case Rounding.RTM:
            return (lost != 0) & negative
        case Rounding.RTP:
            return (lost != 0) & ~negative
        case Rounding.RTO:
            return (lost != 0) & (kept & 1 == 0)


def round_off(kept: Lanes, lost: Lanes, negative: Mask, mode: Mode) -> Lanes:
    away = rounds_away(kept, lost, negative, mode)
    return kept if away.known is False else kept - where(away, kept.like(-1), 0)


def split(significand: Lanes, shift: Lanes, precision: int, mode: Mode) -> tuple[Lanes, Lanes]:
    """`kept` and `lost` for a shift from 0 up, of any size. The lanes need two bits to spare."""
    # From here on all is lost and it is under one half, which is all that the seven modes ask.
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
