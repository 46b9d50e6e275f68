"""The output of xxd, od and hexdump, and Verilog's memory files.

In these, not every word is an element. Only the forms whose byte order and addresses are certain
are read. The others are recognized so that they can be refused.
"""

import re
from itertools import pairwise

from tilecast.io.options import spell_option
from tilecast.io.text.lines import TextFile, either, line_at

# `save` writes this comment above a table that would be refused here.
ONLY_ELEMENTS = "Every word below is an element."

_FLAGS = re.IGNORECASE | re.ASCII
_XXD_ARRAY = re.compile(
    r"\s*(?:\w+ )*unsigned char \w+\[\] = \{([^{}]*)\};\s*(?:\w+ )+\w+_len = (\d{1,18});\s*", _FLAGS
)
_XXD_LINE = re.compile(r"  (?:0x[\da-f]{2}, ){11}0x[\da-f]{2},?\n", _FLAGS)  # given a pipe
_OD_OCTAL = re.compile(
    r"(?:(?: [01][0-7]{5}){8}|(?: [0-3][0-7]{2}){16}|(?: [0-3][0-7]{10}){4})\n[0-7 *\n]*"
    r"|(?: [01][0-7]{5}| [0-3][0-7]{10}){1,8}\n"
)
_ADDRESS = re.compile(r"@(?<!\S@)([\da-f][\da-f_]{0,31})(?!\S)", _FLAGS)
_OFFSET = re.compile(r"(?:0x)?([\da-f]{1,16}):?", _FLAGS)
_PADDED_OFFSET = re.compile(r"(?:0x)?00[\da-f]{2,}|0\d[\da-f]{5,}", _FLAGS)
_HEX = re.compile(r"(?:0x)?([\da-f]+)", _FLAGS)
_LETTERED = re.compile(r"[a-f][\da-f]*", _FLAGS)
_DUMP_AGAIN = "read the raw file instead, or the output of xxd -i"
_IF_ELEMENTS = f"if every word is an element, give the whole {spell_option('shape')}"


def bytes_of_xxd(file: TextFile, text: str) -> bytes | None:
    """The raw file that `xxd -i` was given, if the text is its output."""
    array = _XXD_ARRAY.fullmatch(text)
    # With no declaration, the words of a 4-bit type may as well be one element each.
    is_bare = _XXD_LINE.match(text) and file.format is not None and file.format.bits > 4
    if not (array or is_bare) or file.options.text_as == "values" or file.options.column:
        return None
    words = (array[1] if array else text).lower()
    try:
        data = bytes.fromhex(words.replace("0x", " ").replace(",", " "))
    except ValueError:
        return None  # the general reader names the word at fault
    if array and len(data) != int(array[2]):
        raise file.error(
            line_at(text, array.start(2)),
            f"the length is declared as {array[2]}, but the array lists {len(data)} bytes",
        )
    return data if len(data) == words.count("0x") else None


def refuse_octal(file: TextFile, text: str) -> None:
    if file.options.text_as != "values" and _OD_OCTAL.fullmatch(text):
        raise file.error(
            1,
            f"these look like the octal words that od prints by default; {_DUMP_AGAIN}, "
            f"or if they are decimals say {spell_option('text_as', 'values')}",
        )


def without_addresses(file: TextFile, text: str) -> str:
    """Removes each of Verilog's @ addresses, which must be that of the next element anyway."""
    count = position = 0

    def remove(address: re.Match[str]) -> str:
        nonlocal count, position
        count += len(text[position : address.start()].split())
        position = address.end()
        if int(address[1].replace("_", ""), 16) != count:
            raise file.error(
                line_at(text, position),
                f"the address {address[0]} would skip or overwrite elements, since the next one is "
                f"at @{count:x}; list every element once, in order",
            )
        return ""

    return _ADDRESS.sub(remove, text) if "@" in text and not file.options.column else text


def refuse_offsets(file: TextFile, line: int, rows: list[list[str]]) -> None:
    """`rows` are the words of the first lines of data."""
    if not has_offsets(rows):
        return
    fmt, word = file.format, rows[0][0]
    is_too_long = file.options.text_as == "hex" and fmt and 4 * len(word) > fmt.bits
    if is_too_long or not file.has_only_elements:
        advice = _DUMP_AGAIN if is_too_long else f"{_DUMP_AGAIN}; {_IF_ELEMENTS}"
        raise file.error(line, f"{word!r} looks like the offset of a hex dump; {advice}")


def has_offsets(rows: list[list[str]]) -> bool:
    """Whether the first column is padded unlike the others, or counts as offsets do."""
    first, *others = rows[0]
    if not others or not _OFFSET.fullmatch(first):
        return False
    differs = [len(word) != len(first) for word in others]
    stands_out = all(differs) if first.startswith("0x") else any(differs)
    is_padded = _PADDED_OFFSET.fullmatch(first)
    if first.endswith(":") or (stands_out and is_padded):
        return True
    steps = _steps(rows, 0)
    if not any(steps) or (len(first.removeprefix("0x")) == 1 and not all(differs)):
        return False
    sizes = [sum(len(word.removeprefix("0x")) // 2 for word in row[1:]) for row in rows[:-1]]
    if int(first, 16) > 0:
        is_telling = len(first) >= 4 and len(others) > 1 and (len(steps) > 1 or bool(is_padded))
        return is_telling and steps == sizes
    # In a ramp of values, the second column counts up just as the first does.
    is_even = len(steps) > 1 and min(steps) == max(steps) > 0 and steps[:2] != _steps(rows[:3], 1)
    return is_even or steps in (sizes, [len(row) - 1 for row in rows[:-1]])


def _steps(rows: list[list[str]], column: int) -> list[int]:
    words = (_OFFSET.fullmatch(row[column]) for row in rows if len(row) > column)
    return [after - before for before, after in pairwise(int(x[1], 16) for x in words if x)]


def refuse_hex_heading(file: TextFile, line: int, rows: list[list[str]]) -> None:
    if file.options.skip_rows is None and not file.has_only_elements and has_hex_heading(rows):
        raise file.error(
            line,
            f"{rows[0][0]!r:.60} may be a heading or a hex code; "
            f"{either('skip_rows', line, line - 1)}; {_IF_ELEMENTS}",
        )


def has_hex_heading(rows: list[list[str]]) -> bool:
    """Whether the first row counts the columns, or is lettered and unlike the codes below it."""
    first = [word.lower() for word in rows[0]]
    lengths = {len(word) for row in rows[1:] for word in row}
    stands_out = len(lengths) == 1 and lengths.isdisjoint(map(len, first))
    columns = range(len(first))
    if not all(map(_LETTERED.fullmatch, first)):
        return (
            stands_out and len(first) > 1 and first == [f"{n:0{len(first[0])}x}" for n in columns]
        )
    counting = [[f"{first[0][0]}{start + n}" for n in columns] for start in (0, 1)]
    counts = len(first) > 1 and first in (list("abcdef"[: len(first)]), *counting)
    return bool(lengths) and (stands_out or counts)


def wrong_width(file: TextFile, words: list[str], count: int, notation: str) -> str | None:
    """The problem, if these distinct words of `count` cells may be parts or groups of codes."""
    fmt = file.format
    digits = [found[1] for found in map(_HEX.fullmatch, words) if found]
    is_hex = notation == "hex" or all(word[1:2] in ("x", "X") or word == "0" for word in words)
    if fmt is None or file.has_only_elements or len(digits) < len(words) or not is_hex:
        return None
    bits = 4 * max(map(len, digits))
    if bits > max(fmt.bits, 8) and digits == words:
        return (
            f"stands among words of {bits // 4} hex digits, which are too wide for the {fmt.bits} "
            f"bits of {fmt}; {_DUMP_AGAIN}; {_IF_ELEMENTS}"
        )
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
