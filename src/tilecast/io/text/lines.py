"""From the bytes of a text file to its numbered lines."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.io.input_file import InputFile
from tilecast.io.options import ReadOptions, spell_option

_MAX_BYTES = 64 << 20
_CHARACTERS_AT_ONCE = 1 << 20
_NOT_ASCII = re.compile(r"[^\0-\x7f]")
_SYMBOLS = {
    **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "-"),
    **dict.fromkeys("\xa0\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{FIGURE SPACE}", "\xa0"),
    "\N{INFINITY}": "inf",
    "\N{SOFT HYPHEN}": "?",  # some programs show it as a minus sign, and others not at all
}
_LONE_NO_BREAK_SPACE = re.compile(r"\xa0(?:(?!\d)|(?<!\d\xa0))")  # between digits it groups them
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # of a terminal's log
_FENCE = re.compile(r"^```[a-z]*$", re.MULTILINE)
_OPENING_BRACKET = re.compile(r"\s*[\[{]")
_ROW_OF_LIST = re.compile(r"[^\[\]{};\s,][^\[\]{};]*")


class TextFile(NamedTuple):
    """What is known of a file before its text is looked at."""

    name: str
    format: Format | None  # None if its decimals go straight to another type
    options: ReadOptions
    has_only_elements: bool  # so no word that looks like an element is an offset or a heading

    def error(self, line: int, problem: str) -> FileError:
        return FileError(f"{self.name}, line {line}: {problem}")


def either(option: str, one: object, other: object) -> str:
    return f"say {spell_option(option, one)} or {spell_option(option, other)}"


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def read_text(file: InputFile) -> str:
    """The text, with LF line ends and with ASCII in place of its look-alikes."""
    import webencodings  # writing text does not need it

    if file.size > _MAX_BYTES:
        raise FileError(
            f"{file.name} has {file.size:,} bytes; the limit for text is {_MAX_BYTES >> 20} MiB, "
            "so save it as a raw or npy file"
        )
    # Numbers are ASCII in every legacy encoding, so a replaced byte garbles a heading at worst.
    text: str = webencodings.decode(file.head(file.size), "utf-8", errors="replace")[0]
    if any(chr(control) in text for control in range(9)):
        raise FileError(
            f"{file.name} is not text in UTF-8, or in UTF-16 with a byte-order mark; "
            f"save it as UTF-8, or for raw data say {spell_option('kind', 'raw')}"
        )
    text = text.removesuffix("\x1a").replace("\f", " ")
    # Looking for one character first is many times quicker than the search that it guards.
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda found: _look_alike(found[0]), text)
        text = _LONE_NO_BREAK_SPACE.sub(" ", text)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "`" in text:
        text = _FENCE.sub("", text)
    return text


@lru_cache(maxsize=1024)
def _look_alike(char: str) -> str:
    """NFKC is not applied to everything, since it would turn ten squared into 102."""
    if char in _SYMBOLS:
        return _SYMBOLS[char]
    if unicodedata.decomposition(char).startswith("<wide>"):
        return unicodedata.normalize("NFKC", char)
    if char.isdecimal():
        return str(unicodedata.decimal(char))
    return {"Zs": " ", "Cf": ""}.get(unicodedata.category(char), char)  # spaces; invisible marks


def is_list(text: str) -> bool:
    """Whether the text is in brackets or braces, as a printed array or an initializer is."""
    return bool(_OPENING_BRACKET.match(text)) and text.rstrip(" \t\n;").endswith(("]", "}"))


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that hold something, counted from 1. In a list, each innermost row is one."""
    if is_list(text):
        number, position = 1, 0
        for row in _ROW_OF_LIST.finditer(text):
            number += text.count("\n", position, row.start())
            position = row.start()
            yield number, row[0].replace("\n", " ")
        return
    number = start = 0
    while start < len(text):
        stop = text.find("\n", start + _CHARACTERS_AT_ONCE)
        stop = len(text) if stop < 0 else stop
        for line in text[start:stop].split("\n"):
            number += 1
            # Spreadsheets write an empty row as separators; a lone "" is pandas' missing value.
            if line.strip(' \t,;|"\xa0') or line == '""':
                yield number, line
        start = stop + 1
