"""What single elements are, and how they are shown."""

import enum
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format
from tilecast.formats.catalog import FP32, FP64, U64
from tilecast.io.literals import parse_item

Mask = NDArray[np.bool_]


class Sort(enum.IntEnum):
    NORMAL = 0
    SUBNORMAL = 1
    ZERO = 2
    INFINITE = 3
    NAN = 4
    INVALID = 5


class Placed(NamedTuple):
    sort: NDArray[np.uint8]
    ordinal: NDArray[Any]  # 0 for a NaN or an invalid encoding


def place(codes: Codes, fmt: Format) -> Placed:
    """The sort of each element, and its position in value order."""
    if fmt.bits > 16 or codes.size < 1 << fmt.bits:
        return _place(codes, fmt)
    return Placed(*(column.take(codes) for column in _table(fmt)))


@lru_cache(maxsize=32)
def _table(fmt: Format) -> Placed:
    return _place(np.arange(1 << fmt.bits), fmt)


def _place(codes: Codes, fmt: Format) -> Placed:
    sort = np.zeros(codes.shape, np.uint8)
    if fmt.is_integer:
        ordinal = fmt.ordinal(codes)
        sort[ordinal == 0] = Sort.ZERO
        return Placed(sort, ordinal)
    if isinstance(fmt, BinaryFormat) and fmt in (FP32, FP64):  # too wide for a table
        rank = (codes & codes.dtype.type((1 << fmt.sign_bit) - 1)).astype(np.int64)
        sort[rank < fmt.normal_rank] = Sort.SUBNORMAL
        sort[rank == 0] = Sort.ZERO
        sort[rank > fmt.max_rank] = Sort.INFINITE
        sort[nan := rank > fmt.max_rank + 1] = Sort.NAN
        rank[nan] = 0
        return Placed(sort, rank * (1 - 2 * (codes >> codes.dtype.type(fmt.sign_bit)).astype("i1")))
    nan, invalid = is_nan(codes, fmt), codes & fmt.reserved_bits != 0
    ordinal = fmt.ordinal(np.where(nan | invalid, 0, codes))
    if isinstance(fmt, FloatFormat):
        rank = np.abs(ordinal)
        sort[rank < fmt.normal_rank] = Sort.SUBNORMAL
        sort[rank == 0] = Sort.ZERO
        sort[rank > fmt.max_rank] = Sort.INFINITE
    sort[nan] = Sort.NAN
    sort[invalid] = Sort.INVALID
    return Placed(sort, ordinal)


def is_nan(codes: Codes, fmt: Format) -> Mask:
    """As `Format.is_nan`, without its 64-bit temporaries."""
    if fmt.canonical_nan is None:
        return np.zeros(codes.shape, bool)
    if not (isinstance(fmt, FloatFormat) and fmt.descriptor.has_signed_zero):
        return np.asarray(codes == fmt.canonical_nan)
    beyond = codes & ((1 << fmt.sign_bit) - 1) > fmt.from_ordinal(fmt.ordinals[1])
    return np.asarray(beyond & (codes & fmt.reserved_bits == 0) if fmt.reserved_bits else beyond)


def is_zero(codes: Codes, fmt: Format) -> Mask:
    """Where the bits are all zero, but for the sign of -0."""
    if isinstance(fmt, FloatFormat) and fmt.descriptor.has_signed_zero:
        return np.asarray((codes == 0) | (codes == codes.dtype.type(1 << fmt.sign_bit)))
    return np.asarray(codes == 0)


def distance(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.uint64]:
    """The steps between two arrays of ordinals, which may need all 64 bits."""
    high, low = np.maximum(first, second), np.minimum(first, second)
    return np.asarray(high.view(np.uint64) - low.view(np.uint64))


def largest_along_rows(rows: Array) -> Array:
    """The element of each row that is largest in magnitude. A NaN counts as the largest."""
    codes, fmt = rows.codes, rows.format
    if isinstance(fmt, BinaryFormat) and fmt.descriptor.has_signed_zero:
        sizes = codes & ((1 << fmt.sign_bit) - 1)
    else:
        sizes = np.where(is_nan(codes, fmt), np.inf, np.abs(place(codes, fmt).ordinal * 1.0))
    return Array(np.take_along_axis(codes, sizes.argmax(-1)[..., None], -1)[..., 0], fmt)


def spell(code: int, fmt: Format) -> str:
    """The value, with enough digits to tell it from its neighbours."""
    if not fmt.is_valid(code):
        return "invalid"
    value = Array(np.asarray(code, fmt.code_dtype), fmt).item()
    return repr(value) if fmt.is_integer or fmt.bits == 64 else f"{value:.9g}"


def code_and_value(code: int, fmt: Format) -> str:
    return f"{fmt.hex(code)} = {spell(code, fmt)}"


def spell_index(index: Sequence[int]) -> str:
    return f"[{', '.join(map(str, index))}]"


def narrow_slice(bounds: Sequence[tuple[int, int]], shape: Sequence[int]) -> str:
    """The slice with these first and last indices, if it is at most half of the whole."""
    if 2 * math.prod(high - low + 1 for low, high in bounds) > math.prod(shape):
        return ""
    axes = [
        ":" if high - low + 1 == size else str(low) if low == high else f"{low}:{high + 1}"
        for (low, high), size in zip(bounds, shape, strict=True)
    ]
    return f"[{', '.join(axes)}]"


def natural_key(name: str) -> list[tuple[int, str]]:
    """A sort key that puts case2 before case10."""
    pieces = re.split(r"([0-9]+)", name)
    return [(len(piece) if at % 2 else 0, piece) for at, piece in enumerate(pieces)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(count: int, total: int) -> str:
    """A percentage that reads 100% only for all."""
    text = f"{100 * count / total:.3g}"
    if "e" in text:
        return "under 0.0001%"
    return "over 99.9%" if text == "100" and count < total else f"{text}%"


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def differs(output: Array, second: Codes) -> Mask:
    """Where the codes differ, except that any NaN equals any other."""
    first, fmt = output.codes, output.format
    different = np.asarray(first != second)
    if fmt.canonical_nan is not None and (nan := is_nan(first, fmt)).any():
        different &= ~(nan & is_nan(second, fmt))
    return different


def shortest_decimal(value: Array) -> str:
    """The fewest digits that give one FP32 or whole value back. A 64-bit word is in hex."""
    if value.format == U64:
        return hex(int(value.codes))
    if value.format.is_integer:
        return str(value.item())
    for digits in range(1, 10):
        with suppress(ArgumentError):  # too few digits may lie beyond the largest value
            if parse_item(text := f"{value.item():.{digits}g}", value.format) == value.codes:
                break
    return repr(float(text)).removesuffix(".0")
