"""Rounding decimal numbers once, from their exact values.

Reading a decimal as a double first would round it twice. Here it is cut to 62 bits with a sticky
last bit, which any later rounding treats as it would the exact value. No host float is involved.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.formats.catalog import FP64
from tilecast.formats.storage import Bytes
from tilecast.io.containers.text.scanning import Binary, Truths
from tilecast.ops.convert import convert
from tilecast.plans.conversion import Conversion

_DECIMAL = re.compile(r"([+-]?)(?=\.?\d)(\d{0,400})(?:\.(\d{0,400}))?(?:[eE]([+-]?\d{1,3}))?", re.A)
_KEPT_BITS = 62
_FRACTION_BITS = 52
_STAND_IN_BITS = 50  # a double rounded to odd stands in for results of up to so many bits
_SAFE_EXPONENT = 1000  # far from a double's overflow and underflow
_NOT_PLAIN = (0, 0)  # sends the number to the exact model


class BadWord(ArgumentError):
    def __init__(self, position: int) -> None:
        super().__init__(f"the word at position {position} cannot be read")
        self.position = position


def round_binary(numbers: Binary, conversion: Conversion) -> tuple[Codes, Bytes, Truths]:
    """The codes, the flags, and where they hold. The source FP64 stands for any real number."""
    fmt, (negative, significands, exponents, known) = conversion.destination, numbers
    top, zero = exponents + _KEPT_BITS, significands == 0
    plain = known & ~zero & (top > -_SAFE_EXPONENT) & (top < _highest_exponent(fmt))

    mode = conversion.rounding if fmt == FP64 else Rounding.RTO
    signed = np.where(negative, -significands, significands)
    result = convert(signed, FP64, rounding=mode, element_flags=True)
    doubles = result.codes.view(np.int64)
    doubles += np.where(plain, exponents, 0) << _FRACTION_BITS
    doubles |= negative.astype(np.int64) << 63  # of a zero
    if fmt != FP64:
        result = convert(
            Array(result.codes, FP64),
            fmt,
            rounding=conversion.rounding,
            saturate=conversion.saturate,
            profile=conversion.profile,
            element_flags=True,
        )
    assert result.element_flags is not None
    return result.codes, result.element_flags, plain | (known & zero)


def round_numbers(numbers: Sequence[str], conversion: Conversion) -> tuple[Codes, Bytes]:
    """The codes and flags of numbers of any length and spelling."""
    cut = np.fromiter(chain.from_iterable(map(_cut, numbers)), np.int64, 2 * len(numbers))
    signed, exponents = cut[::2], cut[1::2]
    codes, flags, rounded = round_binary(
        Binary(signed < 0, np.abs(signed), exponents, known=signed != 0), conversion
    )
    for position in np.flatnonzero(~rounded).tolist():
        try:
            value = parse_value(numbers[position])
        except ArgumentError:
            raise BadWord(position) from None
        codes[position], flags[position] = convert_value(value, conversion)
    return codes, flags


def _highest_exponent(fmt: Format) -> int:
    """Below this power of two, the result does not need the exact model."""
    if fmt.is_integer:
        return _STAND_IN_BITS
    if fmt == FP64 or (isinstance(fmt, FloatFormat) and fmt.precision <= _STAND_IN_BITS):
        return _SAFE_EXPONENT
    return -_SAFE_EXPONENT  # a scale's threshold is irrational, so no number of bits suffices


def _cut(number: str) -> tuple[int, int]:
    """A signed significand below 2^63, and its power of two."""
    parts = _DECIMAL.fullmatch(number)
    if parts is None:
        return _NOT_PLAIN
    sign, whole, fraction, exponent = parts.groups("")
    numerator, tens = int(whole + fraction), int(exponent or 0) - len(fraction)
    if numerator == 0:
        return _NOT_PLAIN
    denominator = _power_of_five(-tens) if tens < 0 else 1
    if tens > 0:
        numerator *= _power_of_five(tens)
    shift = _KEPT_BITS + denominator.bit_length() - numerator.bit_length()
    if shift > 0:
        significand, rest = divmod(numerator << shift, denominator)
    else:
        significand, rest = divmod(numerator, denominator << -shift)
    significand |= rest != 0
    return -significand if sign == "-" else significand, tens - shift


@lru_cache(maxsize=2048)
def _power_of_five(exponent: int) -> int:
    return int(5**exponent)
