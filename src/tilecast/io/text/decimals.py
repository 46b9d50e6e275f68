"""Rounding decimal numbers once, from their exact values.

Reading a decimal as a double first would round it twice. Here it is cut to 62 bits with a sticky
last bit, which any later rounding treats as it would the exact value. Words of up to 19 digits are
cut a whole array at a time, in 64-bit integers. That is as quick as np.loadtxt, and unlike a double
it also tells whether a word is exact, which the flags and the check of prints need.

Text that is compared must be a print of its type's values, since rounding it would hide errors. A
number is a print of a value if it is that value rounded to the digits written, zeros included: in
E4M3 `1.1` is a print of 1.125, but `1.03` and `1.100` are not. The shortest digits that give a
float back, as Python and NumPy print them, count too.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.floors import Words, bit_lengths, high_product
from tilecast.array import Array
from tilecast.control import Flags, Rounding
from tilecast.errors import ArgumentError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.formats.catalog import FP16, FP64
from tilecast.formats.storage import Bytes
from tilecast.ops.convert import convert
from tilecast.plans.conversion import Conversion

Integers = NDArray[np.int64]
Truths = NDArray[np.bool_]

_MOST_DIGITS = 19  # they fit 64 bits
_LONGEST_RUN = 24  # digits, leading zeros included
_WIDEST_POWER = 330  # of ten
# Up to this power of ten, a fraction that is not zero lies far outside the product's error.
_DECIDED_POWER = 26
_POWERS_OF_TEN = np.array([10**n for n in range(_MOST_DIGITS + 1)], np.uint64)
_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * n) for n in range(9)], np.uint64)
_EACH_BYTE = 0x0101010101010101
_DECIMAL = re.compile(r"([+-]?)(?=\.?\d)(\d{0,2000})(?:\.(\d{0,2000}))?(?:[eE]([+-]?\d+))?", re.A)
_LONGEST_CUT = 800  # characters
_KEPT_BITS = 62
_FRACTION_BITS = 52
_STAND_IN_BITS = 50  # a double rounded to odd stands in for results of up to so many bits
_SAFE_EXPONENT = 1000  # far from a double's overflow and underflow
_NOT_PLAIN = (0, 0)  # sends the number to the exact model
_SAFE_POWER = 280  # of ten; no double in `_surely_printed` is then subnormal


class BadWord(ArgumentError):
    def __init__(self, position: int) -> None:
        super().__init__(f"the word at position {position} cannot be read")
        self.position = position


class _Binary(NamedTuple):
    """Numbers cut to 62 or 63 bits, the last of which is sticky."""

    negative: Truths
    significands: Integers
    exponents: Integers  # of two
    known: Truths  # elsewhere the other fields mean nothing


class _Decimals(NamedTuple):
    """Numbers as they were written: 1.50 is 150 times ten to the -2."""

    negative: Truths
    digits: Words
    tens: Integers
    known: Truths  # elsewhere the other fields mean nothing


def round_spans(
    piece: str,
    data: Bytes,
    starts: Integers,
    stops: Integers,
    conversion: Conversion,
    as_printed: bool,
) -> tuple[Codes, Bytes]:
    """The codes and flags of the words piece[start:stop]. `data` holds the piece's bytes."""
    numbers, fmt = _scan(data, starts, stops), conversion.destination
    codes, flags, settled = _round_binary(_to_binary(numbers), conversion)
    if as_printed and (inexact := flags & int(Flags.NX) != 0).any():
        settled &= ~inexact | _surely_printed(numbers, codes, fmt)
    if (rest := np.flatnonzero(~settled)).size:
        distinct: dict[str, int] = {}
        spans = zip(starts[rest].tolist(), stops[rest].tolist(), strict=True)
        which = [distinct.setdefault(piece[start:stop], len(distinct)) for start, stop in spans]
        rounded = round_numbers(list(distinct), conversion)
        if as_printed:
            check_prints(list(distinct), *rounded, fmt)
        codes[rest], flags[rest] = (x[which] for x in rounded)
    return codes, flags


def round_numbers(numbers: Sequence[str], conversion: Conversion) -> tuple[Codes, Bytes]:
    """The codes and flags of numbers of any length and spelling."""
    cut = np.fromiter(chain.from_iterable(map(_cut, numbers)), np.int64, 2 * len(numbers))
    signed, exponents = cut[::2], cut[1::2]
    codes, flags, rounded = _round_binary(
        _Binary(signed < 0, np.abs(signed), exponents, known=signed != 0), conversion
    )
    for position in np.flatnonzero(~rounded).tolist():
        try:
            value = parse_value(numbers[position])
        except ArgumentError:
            raise BadWord(position) from None
        codes[position], flags[position] = convert_value(value, conversion)
    return codes, flags


def check_prints(words: Sequence[str], codes: Codes, flags: Bytes, fmt: Format) -> None:
    """Raises BadWord unless each word is a print of its code, which is the nearest to it.

    Also gives the code of -nan its sign, which rounding has dropped.
    """
    inexact = np.flatnonzero(flags & int(Flags.NX))
    _, _, significands, exponents = fmt.decompose(codes[inexact])
    parts = inexact.tolist(), significands.tolist(), exponents.tolist()
    for position, significand, exponent in zip(*parts, strict=True):
        word = words[position]
        if _is_rounded(word, significand, exponent):
            continue
        if not _is_shortest(word, Array(codes[position : position + 1], fmt)):
            raise BadWord(position)
    if isinstance(fmt, FloatFormat):
        for position in np.flatnonzero(fmt.is_nan(codes)).tolist():
            if words[position].startswith("-"):
                codes[position] = int(codes[position]) | 1 << fmt.sign_bit


def _round_binary(numbers: _Binary, conversion: Conversion) -> tuple[Codes, Bytes, Truths]:
    """The codes, the flags, and where those are valid. The source FP64 means any real number."""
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
    if parts is None or len(number) > _LONGEST_CUT or len(parts[4] or "") > len("-308"):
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


def _scan(data: Bytes, starts: Integers, stops: Integers) -> _Decimals:
    """The words data[start:stop]. Those like -1.5e-3, of up to 19 digits, become known.

    A byte must follow the last word, and no byte between words may be a point or an e.
    """
    exponent_marks = _position_in_words(data | 0x20 == ord("e"), starts, stops)
    points = _position_in_words(data == ord("."), starts, exponent_marks)
    negative, first_digits = _sign(data, starts)
    has_exponent = exponent_marks < stops
    shrinks, exponent_starts = _sign(data, exponent_marks + has_exponent)

    # A second point or e, like any other stray byte, falls into one of these runs.
    padded = np.concatenate([np.zeros(_LONGEST_RUN, np.uint8), data])
    places = np.maximum(exponent_marks - points - 1, 0)
    whole, known = _digits(padded, points, points - first_digits)
    fraction, has_fraction = _digits(padded, exponent_marks, places)
    power, has_power = _digits(padded, stops, stops - exponent_starts)
    known &= has_fraction & has_power & (power < 1000)
    known &= (points - first_digits + places > 0) & (has_exponent == (exponent_starts < stops))
    known &= whole < _POWERS_OF_TEN.take(_MOST_DIGITS - places, mode="clip")

    digits = whole * _POWERS_OF_TEN.take(places, mode="clip") + fraction
    tens = np.where(shrinks, -power.view(np.int64), power.view(np.int64)) - places
    return _Decimals(negative, digits, tens, known)


def _to_binary(numbers: _Decimals) -> _Binary:
    """A number stays known if 128 bits of its power of ten are enough to find its bits."""
    whole, rest, twos = _wide_product(numbers.digits, numbers.tens)
    significands = whole >> 1 | whole & 1 | (rest > 2)
    decided = np.abs(numbers.tens) <= np.where(rest > 2, _WIDEST_POWER, _DECIDED_POWER)
    return _Binary(numbers.negative, significands.view(np.int64), twos + 1, numbers.known & decided)


def _position_in_words(found: Truths, starts: Integers, otherwise: Integers) -> Integers:
    positions = np.flatnonzero(found)
    if positions.size == starts.size and ((starts <= positions) & (positions < otherwise)).all():
        return positions
    in_words = otherwise.copy()
    in_words[np.searchsorted(starts, positions, "right") - 1] = positions
    return np.minimum(in_words, otherwise)


def _sign(data: Bytes, starts: Integers) -> tuple[Truths, Integers]:
    """Whether each number has a minus sign, and where the digits start."""
    first = data.take(starts)
    negative = first == ord("-")
    return negative, starts + (negative | (first == ord("+")))


def _digits(padded: Bytes, stops: Integers, lengths: Integers) -> tuple[Words, Truths]:
    """The values of runs of digits, eight at a step, and whether each is one below 10^19."""
    eights = np.ndarray(padded.size - 7, "<u8", padded, strides=(1,))  # one starts at every byte
    values, valid = np.zeros(stops.size, np.uint64), lengths <= _LONGEST_RUN
    for done in range(0, min(int(lengths.max()), _LONGEST_RUN), 8):
        eight = eights[stops + (_LONGEST_RUN - done - 8)] ^ ord("0") * _EACH_BYTE
        eight &= _LAST_BYTES.take(lengths - done, mode="clip")
        valid &= (eight + 0x76 * _EACH_BYTE | eight) & 0x80 * _EACH_BYTE == 0  # no byte is over 9
        eight = eight * (10 << 8 | 1) >> 8 & 0x00FF00FF00FF00FF
        eight = eight * (100 << 16 | 1) >> 16 & 0x0000FFFF0000FFFF
        eight = eight * (10_000 << 32 | 1) >> 32
        valid &= eight < 10 ** (_MOST_DIGITS - done)
        values += eight * 10**done
    return values, valid


def _wide_product(digits: Words, tens: Integers) -> tuple[Words, Words, Integers]:
    """digits * 10^tens as (whole + rest / 2^64) * 2^twos, where `whole` has 63 or 64 bits."""
    rows = np.clip(tens, -_WIDEST_POWER, _WIDEST_POWER) + _WIDEST_POWER
    high, low, twos = _powers()
    high, low, twos = high[rows], low[rows], twos[rows]
    zeros = 64 - bit_lengths(digits)
    digits = digits << zeros

    # Cutting the power and the product loses under 2 units of `rest`, so with 2 added a whole
    # number has a rest of 1 or 2, and a rest above 2 proves a fraction.
    partial = digits * high
    rest = partial + (high_product(digits, low) + 2)
    whole = high_product(digits, high) + (rest < partial)
    return whole, rest, twos - zeros


@cache
def _powers() -> tuple[Words, Words, Integers]:
    """Each power of ten, rounded down, as (high + low / 2^64) / 2^64 * 2^twos."""
    rows = []
    for tens in range(-_WIDEST_POWER, _WIDEST_POWER + 1):
        scaled = (10 ** max(tens, 0) << 2048) // 10 ** max(-tens, 0)
        length = scaled.bit_length()
        rows.append((*divmod(scaled >> length - 128, 1 << 64), length - 2048))
    high, low, twos = zip(*rows, strict=True)
    return np.array(high, np.uint64), np.array(low, np.uint64), np.array(twos, np.int64)


def _surely_printed(numbers: _Decimals, codes: Codes, fmt: Format) -> Truths:
    """Applies `_is_rounded` to a whole array. It is false wherever it cannot be sure."""
    whole, rest, twos = _wide_product(numbers.digits, numbers.tens)
    usable = numbers.known & (np.abs(numbers.tens) < _SAFE_POWER)
    with np.errstate(all="ignore"):
        # In units of 2^(twos + 2), where a value near its number is a whole number below 2^63.
        values = np.abs(convert(Array(codes, fmt), FP64).to_numpy())
        values = np.ldexp(values, (-2 - twos).astype(np.int32))
        usable &= values < 2.0**63
        errors = (whole >> 2).view(np.int64) - values.astype(np.int64)
        errors = errors + ((whole & 3) + rest * 2.0**-64) / 4
        # One unit of the last digit is the number over its digits. The margin admits exact ties.
        within: Truths = np.abs(errors) * numbers.digits <= whole * ((1 + 2.0**-45) / 8)
    return usable & within


def _is_rounded(word: str, significand: int, exponent: int) -> bool:
    """Whether significand * 2^exponent lies within half a unit of the word's last digit."""
    parts = _DECIMAL.fullmatch(word)
    if parts is None or not significand:
        return False
    _, whole, fraction, power = parts.groups("")
    tens = int(power or 0) - len(fraction)
    unit: int = 10 ** max(tens, 0) << max(-exponent, 0)
    value: int = significand * 10 ** max(-tens, 0) << max(exponent, 0)
    return 2 * abs(int(whole + fraction) * unit - value) <= unit


def _is_shortest(word: str, element: Array) -> bool:
    """Whether Python or NumPy prints the element so, as it does FP16's 65504 as 65500.0."""
    parts = _DECIMAL.fullmatch(word)
    if parts is None or (len(parts[3] or "") > 1 and parts[3].endswith("0")):
        return False
    value = float(element.tolist()[0])
    with np.errstate(all="ignore"):  # any type may have been widened before it was printed
        held: list[Any] = [np.float64(value), np.float32(value)]
        held += [np.float16(value)] if element.format == FP16 else []
    prints = (np.format_float_scientific(x) for x in held if float(x) == value)
    return value != 0 and Decimal(word) in map(Decimal, prints)
