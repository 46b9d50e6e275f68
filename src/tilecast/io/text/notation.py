"""Whether the words of a table are values or codes, and which mark is the decimal one."""

import re

import numpy as np

from tilecast.formats import Codes, Format
from tilecast.io.options import spell_option
from tilecast.io.text.dumps import wrong_width
from tilecast.io.text.lines import either
from tilecast.io.text.table import Table

_FLAGS = re.IGNORECASE | re.ASCII
_PREFIXED_CODE = re.compile(r"0x[\da-f]+|0b[01]+", _FLAGS)
_BARE_HEX = re.compile(r"[\da-f]+", _FLAGS)
_HEX_CODE = re.compile(r"(?:0x)?[\da-f]+(?:_[\da-f]+)*", _FLAGS)  # Verilog groups digits with _
_DECIMAL_CODE = re.compile(r"(?:-(?=[1-9]))?\d{1,20}", _FLAGS)  # a signed view has negative ones
_ALSO_DECIMAL = re.compile(r"\d+(?:e\d+)?", _FLAGS)
_GROUPED = re.compile(
    r"([+-]?[1-9]\d{0,2}([.,' \xa0\u2019])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d*)?", _FLAGS
)
_SUFFIXED = re.compile(
    r"([+-]?(?:0x[\da-f]+|0b[01]+|\d+))(?:ul{0,2}|ll?u?)"
    r"|([+-]?(?:0x[\da-f.]+p[+-]?\d+|\d*\.\d*(?:[de][+-]?\d+)?|\d+[de][+-]\d+))(?:b?f16|f32|f64|[fhl])?",
    _FLAGS,
)
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}
_VALUES_OR_HEX = either("text_as", "values", "hex")


def without_suffixes(table: Table) -> Table:
    """Respells C's 0x3c00U and 1e-05f, and Fortran's 1.5D0. 1e5f stays, as it may be a code."""

    def plain(word: str) -> str:
        parts = _SUFFIXED.fullmatch(word)
        number = word if parts is None else (parts[1] or parts[2]).lower()
        return number if parts is None or "x" in number else number.replace("d", "e")

    if not re.search("[dfhluDFHLU]", "".join(table.words)):
        return table
    return table._replace(words=list(map(plain, table.words)))


def find_notation(table: Table, fmt: Format | None) -> str:
    """Returns "values", "codes" or "hex", as the option `text_as` would say it."""
    words = table.words
    code = next((word for word in words if _PREFIXED_CODE.fullmatch(word)), None)
    if len(set(map(len, words))) == 1 and all(map(_BARE_HEX.fullmatch, words)):
        return _notation_of_fixed_width(table, fmt)
    if code is None:
        return "values"
    for position, word in enumerate(words):
        if word != "0" and _DECIMAL_CODE.fullmatch(word):  # C prints zero without 0x
            raise table.error(
                position,
                f"has no 0x, unlike the code {code!r:.40}; if it is a code in decimal, say "
                + spell_option("text_as", "codes"),
            )
    return "codes"


def _notation_of_fixed_width(table: Table, fmt: Format | None) -> str:
    """Every word has the same number of hex digits, which is how codes are written."""
    words = table.words
    as_wide_as_codes = len(words[0]) in ((2, 4, 8, 16) if fmt is None else (fmt.bits // 4,))
    if len(words[0]) > 2 and all(map(_PREFIXED_CODE.fullmatch, words)):  # 0b01
        if as_wide_as_codes:
            raise table.error(
                0, f"may be a binary or a hex code; {either('text_as', 'codes', 'hex')}"
            )
        return "codes"
    only_hex = [n for n, word in enumerate(words) if not _ALSO_DECIMAL.fullmatch(word)]
    if only_hex and as_wide_as_codes:
        second_row = table.row_starts[1] if len(table.row_starts) > 1 else 0
        lettered = all(words[n][0].isalpha() for n in table.cells[:second_row].tolist())
        if lettered and not np.isin(table.cells[second_row:], only_hex).any():
            raise table.error(0, f"may be a heading or a hex code; {_VALUES_OR_HEX}")
        return "hex"
    # Floats that are all whole and equally long, such as 4000 4040, are rarely values.
    are_long_codes = len(words[0]) >= 4 and fmt is not None and not fmt.is_integer
    for position, word in enumerate(words):
        padded = word[0] == "0" and len(word) > 1
        if padded or (as_wide_as_codes and ("e" in word.lower() or are_long_codes)):
            raise table.error(position, f"may be a number or a hex code; {_VALUES_OR_HEX}")
    return "values"


def read_codes(table: Table, fmt: Format, notation: str) -> Codes:
    """The code of each word."""
    if problem := wrong_width(table.file, table.words, table.cells.size, notation):
        raise table.error(0, problem)
    codes = []
    for position, word in enumerate(table.words):
        if notation == "hex" and _HEX_CODE.fullmatch(word):
            code = int(word, 16)
        elif notation == "codes" and _PREFIXED_CODE.fullmatch(word):
            code = int(word, 0)
        elif notation == "codes" and _DECIMAL_CODE.fullmatch(word):
            code = int(word)
        else:
            raise table.error(
                position,
                "is not a code; write it like 0x6e or 110, or like 6e with "
                f"{spell_option('text_as', 'hex')}, or skip a title with "
                + spell_option("skip_rows"),
            )
        if not -(1 << fmt.bits - 1) <= code < 1 << fmt.bits:
            raise table.error(position, f"is too wide for the {fmt.bits} bits of {fmt}")
        codes.append(code % (1 << fmt.bits))
    return np.array(codes, fmt.code_dtype)


def plain_numbers(table: Table, decimal: str | None, is_integer: bool) -> list[str]:
    """The words with a decimal point, and without the marks that group digits."""
    together = "".join(table.words)
    # Spreadsheets that write semicolons group with points, and whole numbers need no decimal one.
    may_group = table.separator == ";" or (is_integer and "." in together)
    if decimal != "," and not may_group and re.fullmatch(r"[\w.+-]*", together, _FLAGS):
        return table.words
    mark = decimal or _decimal_mark(table, may_group)
    numbers = []
    for position, word in enumerate(table.words):
        number, grouped = word, _GROUPED.fullmatch(word)
        if grouped and grouped[2] != mark:
            number = word.replace(grouped[2], "")
        if _OTHER_MARK[mark] in number and "x" not in word.lower():
            raise table.error(
                position, f"is not a number with a decimal {_MARK_NAMES[mark]}, as the others are"
            )
        numbers.append(number.replace(",", "."))
    return numbers


def _decimal_mark(table: Table, point_may_group: bool) -> str:
    """Takes the mark from the words that show it. In 1,234 it may group thousands instead."""
    mark, groups_digits = None, False
    open_words: dict[str, int] = {}
    for position, word in enumerate(table.words):
        grouped = _GROUPED.fullmatch(word)
        marks = [char for char in word if char in _OTHER_MARK]
        if grouped and marks == [grouped[2]]:
            open_words.setdefault(marks[0], position)
        elif grouped and grouped[2] in _OTHER_MARK:
            mark, groups_digits = mark or _OTHER_MARK[grouped[2]], True
        elif marks:
            mark = mark or marks[0]
    if mark is None and not point_may_group:
        mark = "."
    for doubtful, position in open_words.items():
        if doubtful != mark and not groups_digits:
            raise table.error(
                position,
                f"may have a decimal {_MARK_NAMES[doubtful]} or one that groups thousands; "
                + either("decimal", "point", "comma"),
            )
    return mark or "."
