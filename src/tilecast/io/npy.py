"""The header of NumPy's .npy files.

NumPy's own reader refuses the `<f1` that it writes for some ml_dtypes arrays.
"""

import ast
import math
import re
from typing import Any, NamedTuple

import numpy as np

from tilecast.errors import Error, FileError
from tilecast.formats import Format, catalog
from tilecast.formats.dtypes import CARRIERS
from tilecast.formats.names import find_format
from tilecast.io.input_file import InputFile
from tilecast.placement.shapes import Shape, parse_shape, spell_shape

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 10_000  # as in NumPy

_DESCRIPTION = re.compile(r"([<>|=]?)([fiuV])([1248])")
_DRAWS_A_WARNING = re.compile(r"\\|\d\.?[a-zA-Z]")  # from Python's parser; no plain header has it
_KIND_NAMES = {"f": "float", "i": "int", "u": "uint"}
_NUMPY_TYPES = {
    fmt: f"{kind}{size}"
    for kind, name in _KIND_NAMES.items()
    for size in (1, 2, 4, 8)
    if (fmt := find_format(f"{name}{8 * size}"))
}


class Header(NamedTuple):
    description: str
    format: Format | None  # None if the dtype was lost
    word: np.dtype[Any]  # unsigned, in the file's byte order
    shape: Shape
    fortran_order: bool
    data_start: int


def numpy_has(fmt: Format) -> bool:
    return fmt in _NUMPY_TYPES


def read_header(file: InputFile) -> Header:
    start = file.head(12)
    if not start.startswith(MAGIC):
        raise FileError(f"{file.name} is not an npy file: it does not start with \\x93NUMPY")
    if len(start) == 12 and start[6] not in (1, 2, 3):
        raise FileError(f"{file.name} has the npy version {start[6]}; 1, 2 and 3 are known")
    text_start = 10 if start[6:7] == b"\1" else 12
    length = int.from_bytes(start[8:text_start], "little")
    if length > MAX_HEADER_BYTES:
        raise FileError(
            f"{file.name} claims a header of {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}"
        )
    if text_start + length > file.size:
        raise FileError(f"{file.name} is cut short: it ends inside its header")
    try:
        header = _parse(file.read(text_start, text_start + length).tobytes(), text_start + length)
    except Error as error:
        raise FileError(f"cannot read {file.name}: {error}") from None

    held, needed = file.size - header.data_start, math.prod(header.shape) * header.word.itemsize
    if held != needed:
        raise FileError(
            f"{file.name} {'is cut short' if held < needed else 'holds more than one array'}: "
            f"it has {held:,} bytes of data, and {spell_shape(header.shape)} elements of "
            f"{header.description} take {needed:,}"
        )
    return header


def encode_header(fmt: Format, shape: Shape, packed: bool) -> bytes:
    """Types that NumPy lacks are written as plain bytes, as NumPy writes ml_dtypes arrays."""
    carrier = catalog.U8 if packed else CARRIERS.get(fmt, fmt)
    description = "<" + _NUMPY_TYPES.get(carrier, f"V{fmt.code_dtype.itemsize}")
    text = repr({"descr": description, "fortran_order": False, "shape": shape}).encode()
    text += b" " * (-(len(text) + 11) % 64) + b"\n"
    return MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text


def _parse(text: bytes, data_start: int) -> Header:
    literal = re.sub(r"(?<=\d)L", "", text.decode("latin-1").strip())  # Python 2 wrote 3L
    try:
        fields = None if _DRAWS_A_WARNING.search(literal) else ast.literal_eval(literal)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        fields = None
    match fields:
        case {"descr": description, "fortran_order": bool(fortran), "shape": tuple(axes)}:
            shape = parse_shape(axes)
        case _:
            raise FileError("its npy header is damaged")
    if not isinstance(description, str):
        raise FileError("it holds records; save one field of them as a plain array")
    if "O" in description:
        raise FileError("it holds pickled objects, which are never loaded; save a numeric array")
    parts = _DESCRIPTION.fullmatch("|u1" if description == "|b1" else description)  # booleans
    if parts is None:
        raise FileError(f"its dtype {description!r:.40} is not a PTO type; save floats or integers")
    order, kind, size = parts.groups()
    fmt = next((fmt for fmt, code in _NUMPY_TYPES.items() if code == kind + size), None)
    word = np.dtype(f"{'>' if order == '>' else '<'}u{size}")
    return Header(description, fmt, word, shape, fortran, data_start)
