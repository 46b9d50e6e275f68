"""Decimal words to binary numbers, a whole array at a time and in integers only."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.floors import bit_lengths
from tilecast._support.wide import Words, high_product
from tilecast.formats.storage import Bytes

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


class Binary(NamedTuple):
    """Numbers cut to 62 or 63 bits, the last of which is sticky."""

    negative: Truths
    significands: Integers
    exponents: Integers  # of two
    known: Truths  # elsewhere the other fields mean nothing


class Decimals(NamedTuple):
    """Numbers as they were written: 1.50 is 150 times ten to the -2."""

    negative: Truths
    digits: Words
    tens: Integers
    known: Truths  # elsewhere the other fields mean nothing


def scan(data: Bytes, starts: Integers, stops: Integers) -> Decimals:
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
    return Decimals(negative, digits, tens, known)


def to_binary(numbers: Decimals) -> Binary:
    """A number stays known if 128 bits of its power of ten are enough to find its bits."""
    whole, rest, twos = wide_product(numbers.digits, numbers.tens)
    significands = whole >> 1 | whole & 1 | (rest > 2)
    decided = np.abs(numbers.tens) <= np.where(rest > 2, _WIDEST_POWER, _DECIDED_POWER)
    return Binary(numbers.negative, significands.view(np.int64), twos + 1, numbers.known & decided)


def _position_in_words(found: Truths, starts: Integers, otherwise: Integers) -> Integers:
    positions = np.flatnonzero(found)
    if positions.size == starts.size and ((starts <= positions) & (positions < otherwise)).all():
        return positions
    in_words = otherwise.copy()
    in_words[np.searchsorted(starts, positions, "right") - 1] = positions
    return np.minimum(in_words, otherwise)


def _sign(data: Bytes, starts: Integers) -> tuple[Truths, Integers]:
    """Whether there is a minus, and where the digits start."""
    first = data.take(starts)
    negative = first == ord("-")
    return negative, starts + (negative | (first == ord("+")))


def _digits(padded: Bytes, stops: Integers, lengths: Integers) -> tuple[Words, Truths]:
    """The values of runs of digits, eight at a step, and whether each is one below 10^19."""
    eights = np.ndarray(padded.size - 7, "<u8", padded, strides=(1,))  # one starts at every byte
    values, sound = np.zeros(stops.size, np.uint64), lengths <= _LONGEST_RUN
    for done in range(0, min(int(lengths.max()), _LONGEST_RUN), 8):
        eight = eights[stops + (_LONGEST_RUN - done - 8)] ^ ord("0") * _EACH_BYTE
        eight &= _LAST_BYTES.take(lengths - done, mode="clip")
        sound &= (eight + 0x76 * _EACH_BYTE | eight) & 0x80 * _EACH_BYTE == 0  # no byte is over 9
        eight = eight * (10 << 8 | 1) >> 8 & 0x00FF00FF00FF00FF
        eight = eight * (100 << 16 | 1) >> 16 & 0x0000FFFF0000FFFF
        eight = eight * (10_000 << 32 | 1) >> 32
        sound &= eight < 10 ** (_MOST_DIGITS - done)
        values += eight * 10**done
    return values, sound


def wide_product(digits: Words, tens: Integers) -> tuple[Words, Words, Integers]:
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
