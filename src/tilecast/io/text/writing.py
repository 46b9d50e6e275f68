"""Writing elements as text."""

from collections.abc import Callable
from decimal import Context
from typing import IO

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP64
from tilecast.formats.storage import check_encodings
from tilecast.io.names import HEX_SUFFIXES
from tilecast.io.text.dumps import ONLY_ELEMENTS, has_hex_heading, has_offsets
from tilecast.placement.shapes import Shape

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_ELEMENTS_AT_ONCE = 1 << 16
_DOUBLE_DIGITS = Context(prec=17)


def spell_elements(codes: Codes, fmt: Format, notation: str) -> list[str]:
    """A value is spelled as the shortest decimal that is nearer to it than to any other double."""
    distinct, positions = np.unique(codes, return_inverse=True)
    if notation == "values":
        words = _spell_values(distinct, fmt)
    else:
        words = [fmt.hex(code)[2 * (notation == "hex") :] for code in distinct.tolist()]
    spelled: list[str] = np.array(words, object)[positions].tolist()
    return spelled


def text_sink(
    stream: IO[bytes], fmt: Format, shape: Shape, suffix: str, notation: str | None
) -> Callable[[Codes], None]:
    """Returns what writes a line for each row, or for each element of a vector."""
    width = shape[-1] if len(shape) > 1 else 1
    separator = _SEPARATORS.get(suffix, " ")
    notation = _notation(suffix, notation)
    comment = "//" if suffix in HEX_SUFFIXES else "#"  # as Verilog and np.loadtxt skip them
    written = 0

    def write(codes: Codes) -> None:
        nonlocal written
        for start in range(0, codes.size, _ELEMENTS_AT_ONCE):
            piece = codes[start : start + _ELEMENTS_AT_ONCE]
            if notation == "values":
                check_encodings(piece, fmt, written)
            parts = [separator] * (2 * piece.size)
            parts[::2] = spell_elements(piece, fmt, notation)
            ends = slice(2 * (width - written % width) - 1, None, 2 * width)
            if not written and notation != "values" and _would_be_refused(parts[::2], width):
                stream.write(f"{comment} {ONLY_ELEMENTS}\n".encode())
            parts[ends] = "\n" * len(parts[ends])
            stream.write("".join(parts).encode())
            written += piece.size

    return write


def _would_be_refused(words: list[str], width: int) -> bool:
    """Whether codes happen to look like offsets or a heading. Three rows are enough to tell."""
    rows = [words[start : start + width] for start in range(0, min(len(words), 3 * width), width)]
    return has_offsets(rows) or has_hex_heading(rows)


def shortest_word(fmt: Format, suffix: str, notation: str | None) -> int:
    """The fewest characters that an element can take."""
    if (notation := _notation(suffix, notation)) == "values":
        return len("0" if fmt.is_integer else "0.0")
    return len(spell_elements(np.zeros(1, fmt.code_dtype), fmt, notation)[0])


def _notation(suffix: str, given: str | None) -> str:
    return given or ("hex" if suffix in HEX_SUFFIXES else "values")


def _spell_values(codes: Codes, fmt: Format) -> list[str]:
    valid = fmt.is_valid(codes)
    words = list(map(repr, Array(np.where(valid, codes, 0), fmt).tolist()))
    for position in np.flatnonzero(~valid).tolist():
        words[position] = "invalid"
    if fmt == FP64:  # a host that flushes subnormals would print these as zero
        for position in np.flatnonzero((codes << 1 != 0) & (codes << 1 >> 53 == 0)).tolist():
            value = fmt.value(int(codes[position]))
            words[position] = f"{_DOUBLE_DIGITS.divide(value.numerator, value.denominator):e}"
    return words
