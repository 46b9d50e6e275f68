"""The one form that every value takes between unpacking and packing."""

from dataclasses import dataclass, replace

from tilecast.control import Flags
from tilecast.engine import Lanes, Mask, where
from tilecast.formats import (
    BinaryFormat,
    Format,
    HiF8Format,
    IntegerFormat,
    ScaleFormat,
    Specials,
    hif8,
)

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


# From codes to numbers.


_HIF8_SIGNIFICANDS = tuple(value << (4 - value.bit_length()) for value in hif8.SIGNIFICANDS)
_HIF8_EXPONENT_OFFSET = 23
_HIF8_EXPONENTS = tuple(value + _HIF8_EXPONENT_OFFSET for value in hif8.LEADING_EXPONENTS)


def unpack(codes: Lanes, fmt: Format, bits: int) -> Number:
    """The numbers that `codes` stand for, in lanes of `bits`, at least the format's width."""
    match fmt:
        case BinaryFormat():
            return _unpack_binary(codes.resize(bits), fmt)
        case HiF8Format():
            return _unpack_hif8(codes.resize(bits), fmt)
        case ScaleFormat():
            return _unpack_scale(codes.resize(bits), fmt)
        case IntegerFormat():
            value = unpack_integer(codes, fmt, bits)
            negative = value < 0 if fmt.signed else value.never
            return from_magnitude(abs(value) if fmt.signed else value, negative, fmt.bits)
    raise TypeError(f"no kernel unpacks {fmt}")


def unpack_integer(codes: Lanes, fmt: IntegerFormat, bits: int) -> Lanes:
    """The values, extended to lanes of `bits`."""
    value = codes.resize(bits, signed=fmt.signed)
    if fmt.bits >= codes.bits:
        return value
    sign = fmt.signed << (fmt.bits - 1)
    return ((value & ((1 << fmt.bits) - 1)) ^ sign) - sign


def from_magnitude(magnitude: Lanes, negative: Mask, width: int) -> Number:
    """The whole number whose unsigned magnitude has at most `width` bits."""
    never, top = magnitude.never, width - 1
    return Number(
        negative, magnitude, magnitude.like(top), never, never, never, width, top, top, False
    ).normalized()


def _unpack_binary(codes: Lanes, fmt: BinaryFormat) -> Number:
    negative = codes << (codes.bits - 1 - fmt.sign_bit) < 0
    rank = (codes & ((1 << fmt.sign_bit) - 1)) >> fmt.low_zero_bits
    # Subnormals share the exponent of the first binade. Taking the binades above that one out of
    # the rank leaves the fraction, with the hidden bit where there is one.
    binade = (rank >> fmt.fraction_bits).minus_or_zero(1)
    infinite = nan = signaling = codes.never
    if fmt.specials is Specials.IEEE:
        infinite, nan = rank == fmt.max_rank + 1, rank > fmt.max_rank + 1
        signaling = rank & (1 << (fmt.fraction_bits - 1)) == 0
    elif fmt.specials is Specials.FN:
        nan = rank > fmt.max_rank
    elif fmt.specials is Specials.FNUZ:
        nan = negative & (rank == 0)
    return Number(
        negative=negative,
        significand=rank - (binade << fmt.fraction_bits),
        exponent=binade + fmt.min_exponent,
        infinite=infinite,
        nan=nan,
        signaling=signaling,
        precision=fmt.precision,
        min_exponent=fmt.min_exponent,
        max_exponent=fmt.max_exponent,
        is_normalized=False,
    )


def _unpack_hif8(codes: Lanes, fmt: HiF8Format) -> Number:
    magnitude = codes & 0x7F
    return Number(
        negative=codes > 0x7F,
        significand=magnitude.look_up(_HIF8_SIGNIFICANDS),
        exponent=magnitude.look_up(_HIF8_EXPONENTS) - _HIF8_EXPONENT_OFFSET,
        infinite=magnitude == hif8.INFINITY,
        nan=codes == hif8.NAN,
        signaling=codes.never,
        precision=fmt.precision,
        min_exponent=fmt.min_exponent,
        max_exponent=fmt.max_exponent,
        is_normalized=True,
    )


def _unpack_scale(codes: Lanes, fmt: ScaleFormat) -> Number:
    hidden = 1 << fmt.fraction_bits
    return Number(
        negative=codes.never,
        significand=codes & (hidden - 1) | hidden,
        exponent=(codes >> fmt.fraction_bits) - fmt.bias,
        infinite=codes.never,
        nan=codes == fmt.canonical_nan,
        signaling=codes.never,
        precision=fmt.precision,
        min_exponent=fmt.min_exponent,
        max_exponent=fmt.max_exponent,
        is_normalized=True,
    )
