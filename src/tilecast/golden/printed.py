"""Text that is compared must be a print of its type's values, since rounding it hides errors."""

import os
from decimal import Decimal

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast.array import Array
from tilecast.errors import FileError
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP64
from tilecast.io.options import ReadOptions
from tilecast.io.reading import open_source
from tilecast.ops.convert import convert

_TEXT_OPTIONS = ("kind", "text_as", "separator", "decimal", "skip_rows", "column")


def refuse_other_numbers(path: PathLike, fmt: Format, options: ReadOptions) -> None:
    """A value of `fmt` must have all the digits of each number: in E4M3, 1.1 but not 1.03."""
    if fmt.is_integer or fmt == FP64:
        return
    codes = _distinct_doubles(path, options)
    numbers = Array(codes[codes & ~np.uint64(1 << 63) <= FP64.max_code], FP64)
    nearest = convert(convert(numbers, fmt, rounding="rne", saturate=True), FP64)
    inexact = nearest.codes != numbers.codes
    pairs = (x.to_numpy()[inexact].tolist() for x in (numbers, nearest))
    for number, value in zip(*pairs, strict=True):
        # The shortest digits that give a value back may be off by nearly a unit of the last.
        if abs(number - value) >= 0.99 * _last_place(number):
            raise FileError(
                f"{os.fspath(path)} holds {number!r}, which is no {fmt} value (the nearest is "
                f"{value!r}); check the type, or round the file with tilecast convert"
            )


def _distinct_doubles(path: PathLike, options: ReadOptions) -> Codes:
    """Empty if the file holds codes, which are exact."""
    as_text = ReadOptions(**{name: getattr(options, name) for name in _TEXT_OPTIONS})
    try:
        with open_source(path, FP64, as_text) as source:
            codes = np.unique(source.read(0, source.size))
    except FileError:  # it has been read in its own type, so these codes are not of FP64's width
        return np.zeros(0, np.uint64)
    return codes if codes.max(initial=0) >> 32 else codes[:0]


def _last_place(number: float) -> float:
    """One unit of the last digit that is not zero: NumPy prints FP16's 65504 as 65500.0."""
    _, digits, exponent = Decimal(repr(number)).as_tuple()
    zeros = next((count for count, digit in enumerate(reversed(digits)) if digit), 0)
    return float(f"1e{int(exponent) + zeros}")
