"""Floats with fixed sign, exponent and fraction fields."""

from dataclasses import dataclass
from typing import Any

from tilecast._support.floors import StrEnum, cached_property
from tilecast.formats.base import FloatFormat
from tilecast.formats.records import Descriptor, Fields, FormatKind


class Specials(StrEnum):
    """Which codes are not numbers."""

    IEEE = "ieee"  # the top exponent holds the infinities and the NaNs
    FN = "fn"  # no infinity; all ones, with either sign, is NaN
    FNUZ = "fnuz"  # no infinity; the code of -0 is the one NaN
    NONE = "none"  # every code is a number


@dataclass(frozen=True, repr=False)
class BinaryFormat(FloatFormat):
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials = Specials.IEEE
    low_zero_bits: int = 0
    # PTO calls every non-zero FP4 value normal, which also keeps it from underflowing.
    has_subnormal: bool = True

    @cached_property
    def sign_bit(self) -> int:
        return self.exponent_bits + self.fraction_bits + self.low_zero_bits

    @property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @property
    def min_exponent(self) -> int:
        return 1 - self.bias

    @property
    def max_exponent(self) -> int:
        return max(self.max_rank >> self.fraction_bits, 1) - self.bias

    @cached_property
    def max_rank(self) -> int:
        taken = {Specials.IEEE: 1 << self.fraction_bits, Specials.FN: 1}.get(self.specials, 0)
        return (1 << (self.exponent_bits + self.fraction_bits)) - 1 - taken

    @property
    def normal_rank(self) -> int:
        return 1 << self.fraction_bits if self.has_subnormal else 1

    @cached_property
    def canonical_nan(self) -> int | None:
        if self.specials is Specials.NONE:
            return None
        quiet = 1 << (self.fraction_bits - 1) if self.specials is Specials.IEEE else 0
        return (self.max_rank + 1 + quiet) << self.low_zero_bits

    @cached_property
    def descriptor(self) -> Descriptor:
        ieee = self.specials is Specials.IEEE
        return Descriptor(
            available=True,
            kind=FormatKind.FIXED_BINARY,
            carrier_bits=max(self.bits, 8),
            lane_bits=self.sign_bit + 1,
            lanes_per_carrier=max(8 // self.bits, 1),
            sign_bits=1,
            sign_bit=self.sign_bit,
            exponent_bits_min=self.exponent_bits,
            exponent_bits_max=self.exponent_bits,
            fraction_bits_min=self.fraction_bits,
            fraction_bits_max=self.fraction_bits,
            exponent_bias_available=True,
            exponent_bias=self.bias,
            required_low_zero_bits=self.low_zero_bits,
            required_high_zero_bits=self.bits - self.sign_bit - 1,
            has_zero=True,
            has_signed_zero=self.specials is not Specials.FNUZ,
            has_subnormal=self.has_subnormal,
            has_infinity=ieee,
            has_quiet_nan=self.specials is not Specials.NONE,
            has_signaling_nan=ieee and self.fraction_bits > 1,
        )

    def _field_widths(self, word: int) -> dict[str, int]:
        return {
            "unused high": self.bits - self.sign_bit - 1,
            "sign": 1,
            "exponent": self.exponent_bits,
            "fraction": self.fraction_bits,
            "unused low": self.low_zero_bits,
        }

    def _fields(self, word: Any) -> Fields:
        negative = word >> self.sign_bit & 1 != 0
        rank = self._rank_of_code(word & ((1 << self.sign_bit) - 1))
        field, fraction = rank >> self.fraction_bits, rank & ((1 << self.fraction_bits) - 1)
        significand = fraction + (field != 0) * (1 << self.fraction_bits)
        exponent = field + (field == 0) - self.bias - self.fraction_bits
        fields = Fields(negative, significand, exponent, rank < self.normal_rank)
        if self.specials is Specials.IEEE:
            nan = rank > self.max_rank + 1
            signaling = nan & (fraction >> (self.fraction_bits - 1) == 0)
            return fields._replace(infinite=rank == self.max_rank + 1, nan=nan, signaling=signaling)
        if self.specials is Specials.FNUZ:
            return fields._replace(nan=negative & (rank == 0))
        return fields._replace(nan=rank > self.max_rank)

    def _rank_of_code(self, magnitude: Any) -> Any:
        return magnitude >> self.low_zero_bits

    def _code_of_rank(self, rank: Any) -> Any:
        return rank << self.low_zero_bits
