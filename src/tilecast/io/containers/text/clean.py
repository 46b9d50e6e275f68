"""The quick way through a clean table of decimals, with no Python object for a number.

It gives up on anything else, faults included, and leaves that to the general reader.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast.control import Flags
from tilecast.formats import Codes
from tilecast.formats.storage import Bytes
from tilecast.io.containers.text.dialect import Dialect
from tilecast.io.containers.text.printed import check_prints, surely_printed
from tilecast.io.containers.text.rounding import BadWord, round_binary, round_numbers
from tilecast.io.containers.text.scanning import Integers, Truths, scan, to_binary
from tilecast.io.options import ReadOptions
from tilecast.placement.shapes import Shape
from tilecast.plans.conversion import Conversion

_PIECE_CHARACTERS = 1 << 18
_WORD_START = re.compile(r"(?<![^ \t\n,|])[^ \t\n,|]")


class Elements(NamedTuple):
    codes: Codes
    flags: Bytes  # of rounding each
    shape: Shape


def read_clean(
    text: str, dialect: Dialect, conversion: Conversion, options: ReadOptions, as_printed: bool
) -> Elements | None:
    if options.text_as not in (None, "values") or options.decimal == ",":
        return None
    # Between semicolons, a point may group thousands.
    if dialect.separator == ";" or dialect.columns.start or dialect.columns.stop:
        return None
    results: list[tuple[Codes, Bytes, Truths]] = []
    for piece in _pieces(text, dialect):
        data = np.frombuffer(piece.encode(errors="replace"), np.uint8)
        words = _find_words(data, dialect.separator) if piece.isascii() else None
        if words is None:
            return None
        starts, stops, ends_row = words
        may_be_hex = np.ptp(stops - starts) == 0 and "." not in piece and "-" not in piece
        if may_be_hex and not results and options.text_as is None:
            return None
        if conversion.destination.canonical_nan is None and ("a" in piece or "A" in piece):
            return None  # no flag would tell of a nan that the type cannot hold
        try:
            results.append((*_round(piece, data, starts, stops, conversion, as_printed), ends_row))
        except BadWord:
            return None
    if not results:
        return None
    codes, flags, ends_row = map(np.concatenate, zip(*results, strict=True))
    width = int(ends_row.argmax()) + 1
    if np.count_nonzero(ends_row) * width != codes.size or not ends_row[width - 1 :: width].all():
        return None if options.shape is None else Elements(codes, flags, (codes.size,))
    is_vector = width in (1, codes.size)
    return Elements(codes, flags, (codes.size,) if is_vector else (codes.size // width, width))


def _pieces(text: str, dialect: Dialect) -> Iterator[str]:
    """Each ends where a word starts, or else with a newline."""
    start = 0
    for _ in range(dialect.first_line - 1):
        start = text.find("\n", start) + 1
        if not start:
            return
    while start < len(text):
        word = _WORD_START.search(text, start + _PIECE_CHARACTERS)
        yield text[start:] + "\n" if word is None else text[start : word.start()]
        start = len(text) if word is None else word.start()


def _find_words(data: Bytes, separator: str) -> tuple[Integers, Integers, Truths] | None:
    """Where the words start and stop, and which end a row. None unless each fills one cell."""
    is_newline, is_separator = data == ord("\n"), data == ord(separator)
    is_gap = is_newline | is_separator | (data == ord(" ")) | (data == ord("\t"))
    edges = np.flatnonzero(np.diff(is_gap, prepend=True))
    if not edges.size or not is_gap[-1]:
        return None
    starts, stops = edges[::2].copy(), edges[1::2].copy()
    ends_row = np.zeros(starts.size + 1, bool)
    ends_row[np.searchsorted(starts, np.flatnonzero(is_newline))] = True
    ends_row = ends_row[1:]
    if separator != " ":
        separated = is_separator.take(stops)
        if np.count_nonzero(separated) != np.count_nonzero(is_separator):
            return None
        if not (separated | ends_row).all():
            return None
    return starts, stops, ends_row


def _round(
    piece: str,
    data: Bytes,
    starts: Integers,
    stops: Integers,
    conversion: Conversion,
    as_printed: bool,
) -> tuple[Codes, Bytes]:
    numbers, fmt = scan(data, starts, stops), conversion.destination
    codes, flags, settled = round_binary(to_binary(numbers), conversion)
    if as_printed and (inexact := flags & int(Flags.NX) != 0).any():
        settled &= ~inexact | surely_printed(numbers, codes, fmt)
    if (rest := np.flatnonzero(~settled)).size:
        distinct: dict[str, int] = {}
        spans = zip(starts[rest].tolist(), stops[rest].tolist(), strict=True)
        which = [distinct.setdefault(piece[start:stop], len(distinct)) for start, stop in spans]
        rounded = round_numbers(list(distinct), conversion)
        if as_printed:
            check_prints(list(distinct), *rounded, fmt)
        codes[rest], flags[rest] = (x[which] for x in rounded)
    return codes, flags
