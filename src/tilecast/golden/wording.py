"""How a report words codes, places and counts."""

import math
import re
from collections.abc import Sequence

import numpy as np

from tilecast.array import Array
from tilecast.formats import Format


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
