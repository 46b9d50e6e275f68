"""Block scales: unsigned floats with no zero, whose all-ones code is NaN."""

from dataclasses import dataclass
from typing import Any

from tilecast._support.floors import cached_property
from tilecast.formats.base import Format
from tilecast.formats.records import Descriptor, Fields, FormatKind


@dataclass(frozen=True, repr=False)
class ScaleFormat(Format):
    fraction_bits: int
    bias: int

    @property
    def canonical_nan(self) -> int:
        return (1 << self.bits) - 1

    @property
    def max_code(self) -> int:
        return self.canonical_nan - 1

    @property
    def min_code(self) -> int:
        return 0

    @property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @property
    def min_exponent(self) -> int:
        return -self.bias

    @property
    def max_exponent(self) -> int:
        return (self.max_code >> self.fraction_bits) - self.bias

    @cached_property
    def descriptor(self) -> Descriptor:
        return Descriptor(
            available=True,
            kind=FormatKind.FIXED_BINARY if self.fraction_bits else FormatKind.E8M0,
            carrier_bits=self.bits,
            lane_bits=self.bits,
            lanes_per_carrier=1,
            exponent_bits_min=self.bits - self.fraction_bits,
            exponent_bits_max=self.bits - self.fraction_bits,
            fraction_bits_min=self.fraction_bits,
            fraction_bits_max=self.fraction_bits,
            exponent_bias_available=True,
            exponent_bias=self.bias,
            has_quiet_nan=True,
        )

    def _field_widths(self, word: int) -> dict[str, int]:
        return {"exponent": self.bits - self.fraction_bits, "fraction": self.fraction_bits}

    def _fields(self, word: Any) -> Fields:
        hidden = 1 << self.fraction_bits
        return Fields(
            negative=word < 0,
            significand=hidden | word & (hidden - 1),
            exponent=(word >> self.fraction_bits) - self.bias - self.fraction_bits,
            nan=word == self.canonical_nan,
        )

    def _ordinal(self, word: Any) -> Any:
        return word

    def _from_ordinal(self, ordinal: Any) -> Any:
        return ordinal
