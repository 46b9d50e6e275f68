"""From the bytes of a text file to its lines."""

import codecs
import re
from collections.abc import Iterator

from tilecast.errors import FileError
from tilecast.io.containers.text.code import is_list
from tilecast.io.input_file import InputFile
from tilecast.io.options import spell_option

MAX_TEXT_BYTES = 64 << 20

_MARKS = {  # UTF-32's mark starts like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LOOKALIKES = str.maketrans(
    {
        "\N{ZERO WIDTH NO-BREAK SPACE}": "",
        "\N{ZERO WIDTH SPACE}": "",
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{INFINITY}": "inf",
        "\N{IDEOGRAPHIC SPACE}": " ",
        **{chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)},  # full-width ASCII
    }
)
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_LONE_NO_BREAK_SPACE = re.compile(r"\xa0(?:(?!\d)|(?<!\d\xa0))")  # between digits it groups them
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # of a terminal's log
_FENCE = re.compile(r"^```[a-z]*$", re.MULTILINE)
_CONTROLS = "".join(map(chr, range(9)))
_CHARACTERS_AT_ONCE = 1 << 20


def read_text(file: InputFile) -> str:
    if file.size > MAX_TEXT_BYTES:
        raise FileError(
            f"{file.name} has {file.size:,} bytes; the limit for text is {MAX_TEXT_BYTES >> 20} "
            "MiB, so save it as a raw or npy file"
        )
    text = _decode(file.head(file.size)).removesuffix("\x1a")
    if any(control in text for control in _CONTROLS):
        raise FileError(f"{file.name} is not text; for raw data say {spell_option('kind', 'raw')}")
    # Looking for one character is many times quicker than any other search.
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\f", " ")
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda run: run[0].translate(_LOOKALIKES), text)
        text = _LONE_NO_BREAK_SPACE.sub(" ", text)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "`" in text:
        text = _FENCE.sub("", text)
    return text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that hold something, counted from 1. In a printed list, each row is one."""
    if is_list(text):
        yield from _rows_of_list(text)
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


def _rows_of_list(text: str) -> Iterator[tuple[int, str]]:
    number, position = 1, 0
    for row in re.finditer(r"[^\[\]{};\s,][^\[\]{};]*", text):
        number += text.count("\n", position, row.start())
        position = row.start()
        yield number, row[0].replace("\n", " ")


def _decode(data: bytes) -> str:
    encodings = [name for mark, name in _MARKS.items() if data.startswith(mark)]
    if len(data) >= 4 and data[1:4:2] == b"\0\0":
        encodings.append("utf-16-le")
    if len(data) >= 4 and data[0:4:2] == b"\0\0":
        encodings.append("utf-16-be")
    # Numbers are ASCII in every legacy encoding, so at worst a heading is garbled.
    for encoding in (*encodings, "utf-8-sig", "cp1252"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("latin-1")
