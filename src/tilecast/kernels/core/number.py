"""The one form that every value takes between unpacking and packing."""

from dataclasses import dataclass, replace

from tilecast.control import Flags
from tilecast.engine import Lanes, Mask, where

OVERFLOW = Flags.OF | Flags.NX
UNDERFLOW = Flags.UF | Flags.NX


@dataclass(frozen=True)
class Number:
    """A finite lane is (-1)**negative * significand * 2**(exponent - precision + 1).

    The significand is below 2**precision, and 0 for zero. Its lowest bit may be sticky, standing
    for all that was cut off, if the destination's last place is at least two bits above it.
    The int and bool fields are known while tracing, so later steps can skip what cannot happen.
    """

    negative: Mask
    significand: Lanes
    exponent: Lanes
    infinite: Mask
    nan: Mask
    signaling: Mask  # only meaningful where `nan` holds
    precision: int
    min_exponent: int
    max_exponent: int
    # If so, every significand but zero has its top bit, and zero may have any exponent.
    # If not, a significand lacks that bit, or is zero, only at `min_exponent`.
    is_normalized: bool

    @property
    def zero(self) -> Mask:
        return (self.significand == 0) & ~(self.infinite | self.nan)

    def normalized(self) -> "Number":
        if self.is_normalized:
            return self
        shift = self.precision - self.significand.bit_length(self.precision)
        return replace(
            self,
            significand=self.significand << shift,
            exponent=self.exponent - shift,
            min_exponent=self.min_exponent - self.precision + 1,
            is_normalized=True,
        )

    def with_precision(self, precision: int) -> "Number":
        """Appends zeros, or cuts bits off into a sticky bit."""
        cut = self.precision - precision
        if cut <= 0:
            return replace(self, significand=self.significand << -cut, precision=precision)
        return replace(self, significand=shift_sticky(self.significand, cut), precision=precision)

    def resized(self, bits: int) -> "Number":
        """Returns the number in lanes of another width, which must hold its precision."""
        return replace(
            self,
            negative=self.negative.resize(bits),
            significand=self.significand.resize(bits),
            exponent=self.exponent.resize(bits, signed=True),
            infinite=self.infinite.resize(bits),
            nan=self.nan.resize(bits),
            signaling=self.signaling.resize(bits),
        )

    def scaled(self, power: Lanes, lowest: int, highest: int) -> "Number":
        """Multiplies by 2**power, where `power` lies between the two bounds."""
        number = self.normalized()
        return replace(
            number,
            exponent=number.exponent + power,
            min_exponent=number.min_exponent + lowest,
            max_exponent=number.max_exponent + highest,
        )


def shift_sticky(bits: Lanes, count: Lanes | int) -> Lanes:
    """Shifts right, and sets the lowest bit if anything fell out."""
    kept = bits >> count
    return kept | where(kept << count != bits, 1, 0)
