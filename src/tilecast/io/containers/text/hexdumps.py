"""Hex text in which not every word is an element: offsets, bytes and lettered headings.

A whole shape settles each of these doubts, since the count of the words must then fit it. Only
an offset that is longer than any code stays refused. What `save` could have written must open, and
gets a warning in place of the refusal.
"""

import re
import warnings
from itertools import pairwise

from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.io.containers.text.titles import is_alphabet
from tilecast.io.options import ReadOptions
from tilecast.placement.options import spell_option

_FLAGS = re.IGNORECASE | re.ASCII
_OFFSET = re.compile(r"(?:0x)?([\da-f]{4,16}):?", _FLAGS)
_HEX = re.compile(r"(?:0x)?([\da-f]+)", _FLAGS)
_LETTERED = re.compile(r"[a-f][\da-f]*", _FLAGS)
_IF_ELEMENTS = f"if every word is an element, give the whole {spell_option('shape')}"


def refuse_offsets(
    name: str, lines: list[tuple[int, str]], fmt: Format, options: ReadOptions
) -> None:
    """As hexdump, od and xxd write them. `lines` are the first of the data."""
    rows = [line.split(None, 64) for _, line in lines]
    if not rows[0][1:] or not _OFFSET.fullmatch(rows[0][0]):
        return
    offsets = [found[1] for row in rows if row and (found := _OFFSET.fullmatch(row[0]))]
    is_too_long = options.text_as == "hex" and 4 * len(offsets[0]) > fmt.bits
    if options.has_whole_shape and not is_too_long:
        return
    is_padded = offsets[0].startswith("00")
    stands_out = is_padded and any(len(word) != len(rows[0][0]) for word in rows[0][1:])
    steps = [int(b, 16) - int(a, 16) for a, b in pairwise(offsets)]
    sizes = [sum(len(word.removeprefix("0x")) // 2 for word in row[1:]) for row in rows[:-1]]
    counts_bytes = len(rows[0]) > 2 and steps == sizes and len(steps) > (not is_padded)
    if stands_out or counts_bytes:
        _doubt(
            f"{name}, line {lines[0][0]}: {rows[0][0]!r} looks like the offset of a hex dump",
            "read the raw file, or dump it with od -An -v"
            + f"; {_IF_ELEMENTS}" * (not is_too_long),
            _is_as_saved([line.split() for _, line in lines], fmt, options),
        )


def _is_as_saved(rows: list[list[str]], fmt: Format, options: ReadOptions) -> bool:
    width = len(fmt.hex(0)) - 2 * (options.text_as == "hex")
    return len(set(map(len, rows))) == 1 and all(len(x) == width for row in rows for x in row)


def _doubt(problem: str, advice: str, is_as_saved: bool) -> None:
    if not is_as_saved:
        raise FileError(f"{problem}; {advice}")
    warnings.warn(f"{problem}, but is read as an element; {_IF_ELEMENTS}", stacklevel=2)


def refuse_lettered_heading(
    name: str, line: int, rows: list[list[str]], fmt: Format, options: ReadOptions
) -> None:
    """The first of `rows` was taken for hex codes. Headings count up, or differ in length."""
    first, below = [cell for cell in rows[0] if cell], [c for row in rows[1:] for c in row if c]
    if not (first and below and all(map(_LETTERED.fullmatch, first))):
        return
    lengths = set(map(len, below))
    stands_out = len(lengths) == 1 and not lengths & set(map(len, first))
    numbered = [[f"{first[0][0]}{n + start}" for n in range(len(first))] for start in (0, 1)]
    counts_up = options.text_as is None and len(first) > 1 and first in numbered
    if stands_out or counts_up or is_alphabet(first):
        _doubt(
            f"{name}, line {line}: {first[0]!r:.60} may be a heading or a hex code",
            f"say {spell_option('skip_rows', line)} or {spell_option('skip_rows', line - 1)}",
            _is_as_saved(rows, fmt, options),
        )


def parts_of_codes(words: list[str], count: int, fmt: Format, notation: str) -> str | None:
    """The problem, if `count` cells of these distinct words may be the bytes or halves of codes."""
    is_hex = [notation == "hex" or word[1:2] in ("x", "X") or word == "0" for word in words]
    digits = [found[1] for found in map(_HEX.fullmatch, words) if found]
    if len(digits) < len(words) or not all(is_hex):
        return None
    bits = 4 * max(map(len, digits))
    # Small integers are usual, but floats whose codes are all small are not.
    is_padded = len(set(map(len, digits))) == 1
    if bits not in (8, 16, 32) or bits >= fmt.bits or (fmt.is_integer and not is_padded):
        return None
    may_be_cut = is_padded and not fmt.is_integer and any(x.startswith("0") for x in digits)
    if count * bits % fmt.bits and not may_be_cut:
        return None
    return (
        f"fits {bits} bits, as all the words do, so this may be a dump of the bytes of {fmt} "
        f"codes; convert it to a raw file, reading it as u{bits}; {_IF_ELEMENTS}"
    )
