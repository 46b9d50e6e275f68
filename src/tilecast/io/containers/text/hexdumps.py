"""Hex text in which not every word is an element: offsets, bytes and lettered headings.

A whole shape settles each of these doubts, since the count of the words must then fit it. Only
an offset that is longer than any code stays refused.
"""

import re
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
        raise FileError(
            f"{name}, line {lines[0][0]}: {rows[0][0]!r} looks like the offset of a hex dump; "
            f"read the raw file, or dump it with od -An -v"
            + f"; {_IF_ELEMENTS}"
            * (not is_too_long)
        )


def refuse_lettered_heading(
    name: str, line: int, rows: list[list[str]], options: ReadOptions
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
        raise FileError(
            f"{name}, line {line}: {first[0]!r:.60} may be a heading or a hex code; say "
            f"{spell_option('skip_rows', line)} or {spell_option('skip_rows', line - 1)}"
        )


def parts_of_codes(words: list[str], count: int, fmt: Format, notation: str) -> str | None:
    """The problem, if `count` cells of these distinct words may be the bytes or halves of codes."""
    found = [_HEX.fullmatch(word) for word in words if notation == "hex" or word[1:2] in ("x", "X")]
    digits = [match[1] for match in found if match]
    if len(digits) < len(words) or len(set(map(len, digits))) > 1:
        return None
    bits = 4 * len(digits[0])
    if bits not in (8, 16, 32) or bits >= fmt.bits:
        return None
    if count * bits % fmt.bits and not any(word.startswith("0") for word in digits):
        return None
    return (
        f"has {bits} bits, as all the words have, so this may be a dump of the bytes of {fmt} "
        f"codes; convert it to a raw file, reading it as u{bits}; {_IF_ELEMENTS}"
    )
