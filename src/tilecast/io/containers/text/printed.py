"""Text that is compared must be a print of its type's values, since rounding it hides errors.

A number is a print of a value if it is that value rounded to the digits written, zeros included:
in E4M3 `1.1` is one of 1.125, but `1.03` and `1.100` are not. The shortest digits that give a
float back, as Python and NumPy print them, count too.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import Flags
from tilecast.formats import Codes, FloatFormat, Format
from tilecast.formats.catalog import FP16, FP64
from tilecast.formats.storage import Bytes
from tilecast.io.containers.text.rounding import BadWord
from tilecast.io.containers.text.scanning import Decimals, Truths, wide_product
from tilecast.ops.convert import convert

_DECIMAL = re.compile(r"[+-]?(\d*)\.?(\d*)(?:[eE]([+-]?\d+))?", re.ASCII)
_SAFE_POWER = 280  # of ten; no double in `surely_printed` is then subnormal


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


def surely_printed(numbers: Decimals, codes: Codes, fmt: Format) -> Truths:
    """`_is_rounded` for a whole array. It leaves out what it cannot be sure of."""
    whole, rest, twos = wide_product(numbers.digits, numbers.tens)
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
    whole, fraction, power = parts.groups("")
    tens = int(power or 0) - len(fraction)
    unit: int = 10 ** max(tens, 0) << max(-exponent, 0)
    value: int = significand * 10 ** max(-tens, 0) << max(exponent, 0)
    return 2 * abs(int(whole + fraction) * unit - value) <= unit


def _is_shortest(word: str, element: Array) -> bool:
    """NumPy prints FP16's 65504 as 65500.0. Any type may have been widened before its print."""
    parts = _DECIMAL.fullmatch(word)
    if parts is None or (len(parts[2]) > 1 and parts[2].endswith("0")):
        return False
    value = float(element.tolist()[0])
    with np.errstate(all="ignore"):
        held: list[Any] = [np.float64(value), np.float32(value)]
        held += [np.float16(value)] if element.format == FP16 else []
    prints = (np.format_float_scientific(x) for x in held if float(x) == value)
    return value != 0 and Decimal(word) in map(Decimal, prints)
