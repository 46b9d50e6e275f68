"""Two's complement and unsigned integers."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tilecast.formats.base import Format, one_code
from tilecast.formats.records import Descriptor, Fields


@dataclass(frozen=True, repr=False)
class IntegerFormat(Format):
    signed: bool

    @property
    def is_integer(self) -> bool:
        return True

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor()

    @property
    def max_code(self) -> int:
        return self.max

    @property
    def min_code(self) -> int:
        return -self.min

    @property
    def max(self) -> int:
        return (1 << (self.bits - self.signed)) - 1

    @property
    def min(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def smallest_positive(self) -> int:
        return 1

    def value(self, code: int) -> Fraction:
        return Fraction(self.ordinal(one_code(code)))

    def _field_widths(self, word: int) -> dict[str, int]:
        return {"bits": self.bits}

    def _fields(self, word: Any) -> Fields:
        return Fields((word >> (self.bits - 1) != 0) & self.signed, word, 0)

    def _ordinal(self, word: Any) -> Any:
        if self.bits == 64 and isinstance(word, np.ndarray):
            return word if self.signed else word.view(np.uint64)
        return word - self._fields(word).negative * (1 << self.bits)

    def _from_ordinal(self, ordinal: Any) -> Any:
        return ordinal
