"""The base classes of element types: what each can tell about its codes."""

import abc
import operator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilecast._support.floors import cached_property
from tilecast._support.guesses import HidingAdvice, advise_on
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats.records import Decomposition, Descriptor, Fields, ValueClass

Codes = NDArray[Any]

_CLASSES = np.array(list(ValueClass), dtype=object)
_POSITION = {value_class: position for position, value_class in enumerate(ValueClass)}


@dataclass(frozen=True, repr=False)
class Format(metaclass=HidingAdvice):
    """An element type. Methods that take a code also take an array of codes.

    They use integer arithmetic alone, and ignore bits above the element's width, as PTO does
    when it reads an element from a 64-bit word.
    """

    name: str
    type_code: int | None
    bits: int  # the room that one element takes in device memory

    def __repr__(self) -> str:
        return f"<tilecast format {self.name}>"

    def __str__(self) -> str:
        return self.name

    @property
    def is_integer(self) -> bool:
        return False

    @cached_property
    def code_dtype(self) -> np.dtype[Any]:
        """The unsigned NumPy type that holds one code."""
        return np.dtype(f"u{max(self.bits // 8, 1)}")

    @property
    @abc.abstractmethod
    def descriptor(self) -> Descriptor: ...

    @property
    def canonical_nan(self) -> int | None:
        return None

    @property
    @abc.abstractmethod
    def max_code(self) -> int:
        """The code of the largest finite value."""

    @property
    @abc.abstractmethod
    def min_code(self) -> int:
        """The code of the lowest finite value."""

    @property
    def max(self) -> float:
        """The largest finite value."""
        return self._number(self.max_code)

    @property
    def min(self) -> float:
        """The lowest finite value."""
        return self._number(self.min_code)

    @property
    def smallest_positive(self) -> float:
        has_zero = self.is_integer or self.descriptor.has_zero
        return self._number(self.from_ordinal(int(has_zero)))

    @property
    def smallest_normal(self) -> float:
        return self.smallest_positive

    @cached_property
    def reserved_bits(self) -> int:
        """A mask of the bits that a valid encoding leaves clear."""
        low = self.descriptor.required_low_zero_bits
        high = self.descriptor.required_high_zero_bits
        return ((1 << low) - 1) | (((1 << high) - 1) << (self.bits - high))

    def hex(self, code: int) -> str:
        return f"0x{one_code(code):0{self.bits // 4}x}"

    def bit_fields(self, code: int) -> dict[str, str]:
        """The bits of one code by field, from the top down."""
        word = self._word(one_code(code))
        digits, fields = f"{word:0{self.bits}b}", {}
        for name, width in self._field_widths(word).items():
            fields[name], digits = digits[:width], digits[width:]
        return {name: bits for name, bits in fields.items() if bits}

    def is_valid(self, code: ArrayLike) -> Any:
        return self._word(code) & self.reserved_bits == 0

    def is_nan(self, code: ArrayLike) -> Any:
        word = self._word(code)
        return self._fields(word).nan & (word & self.reserved_bits == 0)

    def is_infinite(self, code: ArrayLike) -> Any:
        word = self._word(code)
        return self._fields(word).infinite & (word & self.reserved_bits == 0)

    @overload
    def classify(self, code: int | np.integer[Any]) -> ValueClass: ...
    @overload
    def classify(self, code: Codes | list[Any]) -> NDArray[np.object_]: ...
    def classify(self, code: ArrayLike) -> Any:
        word = self._word(code)
        fields = self._fields(word)
        position = _POSITION[ValueClass.POSITIVE_NORMAL] + fields.negative
        # Later rows win. Each negative class directly follows its positive one.
        for applies, value_class, signed in (
            (fields.subnormal, ValueClass.POSITIVE_SUBNORMAL, True),
            (fields.significand == 0, ValueClass.POSITIVE_ZERO, True),
            (fields.infinite, ValueClass.POSITIVE_INFINITY, True),
            (fields.nan, ValueClass.QUIET_NAN, False),
            (fields.signaling, ValueClass.SIGNALING_NAN, False),
            (word & self.reserved_bits != 0, ValueClass.INVALID, False),
        ):
            candidate = _POSITION[value_class] + (fields.negative & signed)
            position = position + applies * (candidate - position)
        return _CLASSES[position]

    def decompose(self, code: ArrayLike) -> Decomposition:
        """The exact parts of a finite float; all false and zero for any other code."""
        word = self._word(code)
        fields = self._fields(word)
        special = fields.infinite | fields.nan | self.is_integer
        available = (special == 0) & (word & self.reserved_bits == 0)
        significand = fields.significand * available
        exponent = fields.exponent * (significand != 0)
        return Decomposition(available, fields.negative & available, significand, exponent)

    def value(self, code: int) -> Fraction:
        """The exact value of one finite code."""
        available, negative, significand, exponent = self.decompose(one_code(code))
        if not available:
            raise ArgumentError(
                f"{self.name} code {self.hex(code)} is {self.classify(code)}; "
                "only a finite code has an exact value"
            )
        return Fraction(-significand if negative else significand) * Fraction(2) ** int(exponent)

    def ordinal(self, code: ArrayLike) -> Any:
        """The place in value order: neighbours differ by 1, and both zeros are 0."""
        word = self._word(code)
        if _any(self._fields(word).nan | (word & self.reserved_bits != 0)):
            raise ArgumentError(
                f"a NaN or an invalid encoding has no place in the order of {self.name}; "
                "pass finite or infinite codes"
            )
        return self._ordinal(word)

    @cached_property
    def ordinals(self) -> tuple[int, int]:
        """The first and the last ordinal, infinities included."""
        beyond = int(self.descriptor.has_infinity)
        return self.ordinal(self.min_code) - beyond, self.ordinal(self.max_code) + beyond

    def from_ordinal(self, ordinal: ArrayLike) -> Any:
        """The code at a place in value order; 0 gives +0."""
        places = _integers(ordinal, "ordinals")
        first, last = self.ordinals
        if _any((places < first) | (places > last)):
            raise ArgumentError(f"the ordinals of {self.name} run from {first} to {last}")
        if isinstance(places, int):
            return self._from_ordinal(places) & ((1 << self.bits) - 1)
        return self._word(self._from_ordinal(places.astype(np.int64))).astype(self.code_dtype)

    @abc.abstractmethod
    def _field_widths(self, word: int) -> dict[str, int]: ...

    # These three are written so that the same arithmetic serves an int and an int64 array.
    @abc.abstractmethod
    def _fields(self, word: Any) -> Fields: ...

    @abc.abstractmethod
    def _ordinal(self, word: Any) -> Any: ...

    @abc.abstractmethod
    def _from_ordinal(self, ordinal: Any) -> Any: ...

    def _word(self, code: ArrayLike) -> Any:
        word = _integers(code, "codes")
        if isinstance(word, int):
            return word & ((1 << self.bits) - 1)
        word = word.astype(np.int64)
        return word if self.bits == 64 else word & ((1 << self.bits) - 1)

    def _number(self, code: int) -> float:
        value = self.value(code)
        units = value * (1 << 1074)
        if 0 < units < 1 << 52:  # built from its bits: the host may flush subnormal results
            return float(np.uint64(int(units)).view(np.float64))
        return float(value)


advise_on(
    Format,
    "bias dtype ebits epsilon exp_bits exponent_bits fraction_bits has_inf has_nan itemsize "
    "man_bits mantissa mantissa_bits max_normal max_value mbits min_normal min_subnormal min_value "
    "nbits nexp nmant smallest_subnormal tiny width",
)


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
    def eps(self) -> float:
        """The step from 1 to the next value, as in `numpy.finfo`."""
        return 2.0 ** (1 - self.precision)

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


def one_code(code: Any) -> int:
    """Refuses a float, which `int` would silently turn from a value into a code."""
    try:
        return operator.index(code)
    except TypeError:
        raise ArgumentTypeError(
            f"a code is one integer that holds an element's bits, not a {type(code).__name__}; "
            "tilecast.convert(value, format).codes gives the code of a value"
        ) from None


def _any(truth: Any) -> bool:
    """Avoids np.any for a single bool, where it would take longer than a whole exact conversion."""
    return truth if isinstance(truth, bool) else bool(truth.any())


def _integers(values: ArrayLike, what: str) -> Any:
    if isinstance(values, int | np.integer):
        return int(values)
    array = integer_array(values, what)
    return int(array) if array.ndim == 0 else array


def integer_array(values: object, what: str) -> Codes:
    """Makes an integer array, also of lists of 64-bit words that NumPy would turn into floats."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "iu" and isinstance(values, list | tuple | range | int):
            items = np.array(values, dtype=object)
            if all(type(item) is int or isinstance(item, np.integer) for item in items.flat):
                words = [int(item) for item in items.flat]
                if min(words, default=0) < 0:  # NumPy 1 would let it wrap around
                    raise OverflowError
                return np.array(words, np.uint64).reshape(items.shape)
    except OverflowError as error:
        raise ArgumentError(f"{what} must all fit int64, or all fit uint64") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"{what} must form a regular array of integers: {error}") from error
    if array.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{what} must be integers, not {array.dtype} values")
    return array
