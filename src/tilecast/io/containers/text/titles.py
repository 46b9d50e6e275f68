"""Telling a title from data. A line that could be data, even with a mistake in it, is no title."""

import re

_FLAGS = re.IGNORECASE | re.ASCII
# In any notation, and loosely: this decides only which lines are read.
NUMBER = re.compile(
    r"[+-]?(?:(?:[.,]?\d[\d.,]*(?:[ed][+-]?\d+)?|0x[\da-f.]+(?:p[+-]?\d+)?|0b[01]+)[fhlu]{0,3}"
    r"|inf(?:inity)?|nan)",
    _FLAGS,
)
# Not a number, but no heading either: a mistyped number, or what stands for a missing one.
_FAILED_NUMBER = re.compile(
    r"[^\w\s]*\d\S*|n/?a|nat|null|none|nil|undefined|invalid|true|false|[-?.*\u2014]+"
    r"|[#@]\S+|#n/a .*|[^\w\s]*[qs]?(?:nan|inf)(?:[qs]?\W.*|[qs])?|<na>",
    re.IGNORECASE,
)
_DATE_OR_SHAPE = re.compile(
    r"(?<![\w.])(?:\d+([-/.x])\d+\1\d+(?:T\S*)?|[1-9]\d*(?:x\d+)+|\d+:\d\d(?::\d\d(?:\.\d+)?)?)(?!\w)"
)
_SUBSCRIPT = re.compile(r"(?<=[\w\]])\[\d+\]")
_WORD = re.compile(r"([=:]?)[\s\"'(\[{<]*([^\s=:,;|\"'()\[\]{}<>]+)")
_FRACTION = re.compile(r"\D{1,3}\d*\.\d+\D{0,3}")  # with a unit, or a slip of the finger
_COUNT = re.compile(r"\d{1,9}[.,]?", _FLAGS)
# Verilog writes x and z for undefined digits, and _ between groups of them.
_VERILOG = re.compile(r"[\da-fxz?][\da-fxz?_]*", _FLAGS)
_UNDEFINED = re.compile(r"[xz]+|uu+", _FLAGS)  # U is VHDL's
_WITH_LETTER_O = re.compile(r"[a-fA-F]*O[a-fA-FO]*")
_LONG_CODE = re.compile(
    r"(?=.*(?:\d|xx|zz))(?:[\da-fxz]{4}_?)+|[xz_]{4,}|u{4,}|f{4}|(?:[a-f]{8})+", _FLAGS
)
_LETTERS_OF_CODE = re.compile(r"ff|(?:[a-f]{4})+", _FLAGS)
_WHOLE = re.compile(r"[+-]?\d+|0x[\da-f]+", _FLAGS)


def could_be_data(cell: str) -> bool:
    failed = _FAILED_NUMBER.fullmatch(cell) and not _DATE_OR_SHAPE.fullmatch(cell.rstrip(",.:)"))
    return bool(failed or NUMBER.fullmatch(cell) or _LONG_CODE.fullmatch(cell))


def is_alphabet(cells: list[str]) -> bool:
    """a, b, c heads columns, though each is a hex digit."""
    return len(cells) > 1 and ",".join(cells).lower() == ",".join("abcdef"[: len(cells)])


def is_title(cells: list[str], width: int, below: list[str], is_hex: bool) -> bool:
    """`below` is a row of the data, `width` the length of the shortest, and `is_hex` its notation.

    The only numbers that a title may hold are dates, shapes, and counts as in "Layer 3", of which
    there must be too few to make a row.
    """
    cells = [cell for cell in cells if cell]
    if is_alphabet(cells):
        return True
    counts = 0
    for cell in cells:
        words = _WORD.findall(_DATE_OR_SHAPE.sub(" ", _SUBSCRIPT.sub("", cell)))
        if any(_is_value(mark, word) for mark, word in words):
            return False
        inside = sum(bool(_COUNT.fullmatch(word)) for mark, word in words if mark or width == 1)
        counts += max(could_be_data(cell), inside)
    if _may_be_codes(cells, below, is_hex):
        return False
    return not counts or (counts < width != len(cells) and not could_be_data(cells[0]))


def _is_value(mark: str, word: str) -> bool:
    if _COUNT.fullmatch(word):
        return mark == "="
    if word[:-1].isdecimal():  # 3D, 8h
        return False
    return any(pattern.fullmatch(word) for pattern in (NUMBER, _FRACTION, _LONG_CODE))


def _may_be_codes(cells: list[str], below: list[str], is_hex: bool) -> bool:
    if all(map(_UNDEFINED.fullmatch, cells)):
        are_axes = len(set(cells)) == len(cells) > 1  # x, z
        return is_hex or len(cells[0]) > 1 or (not are_axes and all(map(_WHOLE.fullmatch, below)))
    if all(map(_LETTERS_OF_CODE.fullmatch, cells)) and all(map(_WHOLE.fullmatch, below)):
        return True  # ffff above 12, as %x prints them
    lengths = set(map(len, below))
    alike = [cell for cell in cells if len(cell) in lengths]
    mistyped = any(re.search(r"\d", cell) or _WITH_LETTER_O.fullmatch(cell) for cell in alike)
    return is_hex and (mistyped or all(map(_VERILOG.fullmatch, cells)))
