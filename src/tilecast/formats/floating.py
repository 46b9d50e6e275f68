"""What the sign-and-magnitude floats share."""

import abc
from dataclasses import dataclass
from typing import Any

from tilecast.formats.base import Format


@dataclass(frozen=True, repr=False)
class FloatFormat(Format):
    """A float with a zero. A magnitude's *rank* is its place in value order, zero being 0."""

    @property
    @abc.abstractmethod
    def sign_bit(self) -> int: ...

    @property
    @abc.abstractmethod
    def precision(self) -> int:
        """The most significant bits that any value has."""

    @property
    @abc.abstractmethod
    def min_exponent(self) -> int:
        """The exponent below which the spacing of values stays the same."""

    @property
    @abc.abstractmethod
    def max_exponent(self) -> int: ...

    @property
    @abc.abstractmethod
    def max_rank(self) -> int:
        """The rank of the largest finite value."""

    @property
    @abc.abstractmethod
    def normal_rank(self) -> int:
        """The rank of the smallest normal value."""

    @property
    def max_code(self) -> int:
        return int(self._code_of_rank(self.max_rank))

    @property
    def min_code(self) -> int:
        return self.max_code | 1 << self.sign_bit

    @property
    def smallest_normal(self) -> float:
        return self._number(self._code_of_rank(self.normal_rank))

    @abc.abstractmethod
    def _rank_of_code(self, magnitude: Any) -> Any: ...

    @abc.abstractmethod
    def _code_of_rank(self, rank: Any) -> Any: ...

    def _ordinal(self, word: Any) -> Any:
        rank = self._rank_of_code(word & ((1 << self.sign_bit) - 1))
        return rank * (1 - 2 * (word >> self.sign_bit & 1))

    def _from_ordinal(self, ordinal: Any) -> Any:
        return self._code_of_rank(abs(ordinal)) | ((ordinal < 0) * 1) << self.sign_bit
