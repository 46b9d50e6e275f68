"""HiFloat8: a prefix says how the other bits divide into exponent and fraction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.formats.base import FloatFormat
from tilecast.formats.records import Descriptor, Fields, FormatKind

# (prefix, exponent bits, fraction bits). The prefix 0000 marks zero and the subnormals.
PREFIXES = (("11", 4, 1), ("10", 3, 2), ("01", 2, 3), ("001", 1, 3), ("0001", 0, 3))
NAN = 0x80
INFINITY = 0x6F


def _read(magnitude: int) -> tuple[int, int]:
    """The significand, and the exponent of its leading bit."""
    for prefix, exponent_bits, fraction_bits in PREFIXES:
        if magnitude >> (exponent_bits + fraction_bits) == int(prefix, 2):
            significand = 1 << fraction_bits | magnitude % (1 << fraction_bits)
            if exponent_bits == 0:
                return significand, 0
            # The field is a sign, then the exponent's magnitude without its leading 1.
            leading = 1 << (exponent_bits - 1)
            field = magnitude >> fraction_bits
            exponent = leading | field % leading
            return significand, -exponent if field & leading else exponent
    return int(magnitude != 0), magnitude - 23


# Indexed by the low seven bits of a code. Infinity sits where 49152 would.
SIGNIFICANDS, LEADING_EXPONENTS = zip(*map(_read, range(128)), strict=True)
CODES_BY_RANK = tuple(sorted(range(128), key=lambda code: (LEADING_EXPONENTS[code], code)))
_RANKS = tuple(CODES_BY_RANK.index(code) for code in range(128))
_EXPONENTS = tuple(
    exponent + 1 - significand.bit_length()
    for significand, exponent in zip(SIGNIFICANDS, LEADING_EXPONENTS, strict=True)
)


def _look_up(table: tuple[int, ...], index: Any) -> Any:
    return table[index] if isinstance(index, int) else np.array(table, dtype=np.int64)[index]


@dataclass(frozen=True, repr=False)
class HiF8Format(FloatFormat):
    sign_bit = 7
    precision = 4
    min_exponent = -22
    max_exponent = 15
    max_rank = 126
    normal_rank = 8
    canonical_nan = NAN

    @cached_property
    def descriptor(self) -> Descriptor:
        return Descriptor(
            available=True,
            kind=FormatKind.HIF8,
            carrier_bits=8,
            lane_bits=8,
            lanes_per_carrier=1,
            sign_bits=1,
            sign_bit=7,
            exponent_bits_max=4,
            fraction_bits_min=1,
            fraction_bits_max=3,
            has_zero=True,
            has_subnormal=True,
            has_infinity=True,
            has_quiet_nan=True,
        )

    def _field_widths(self, word: int) -> dict[str, int]:
        for prefix, exponent, fraction in PREFIXES:
            if f"{word & 0x7F:07b}".startswith(prefix):
                return {
                    "sign": 1,
                    "prefix": len(prefix),
                    "exponent": exponent,
                    "fraction": fraction,
                }
        return {"sign": 1, "prefix": 4, "exponent": 3}

    def _fields(self, word: Any) -> Fields:
        magnitude = word & 0x7F
        return Fields(
            negative=word >> 7 != 0,
            significand=_look_up(SIGNIFICANDS, magnitude),
            exponent=_look_up(_EXPONENTS, magnitude),
            subnormal=magnitude < self.normal_rank,
            infinite=magnitude == INFINITY,
            nan=word == NAN,
        )

    def _rank_of_code(self, magnitude: Any) -> Any:
        return _look_up(_RANKS, magnitude)

    def _code_of_rank(self, rank: Any) -> Any:
        return _look_up(CODES_BY_RANK, rank)
