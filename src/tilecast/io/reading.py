"""Opening a file of any kind as an ArrayReader."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast.array import Array
from tilecast.control import Flags
from tilecast.errors import ArgumentError, EncodingError, FileError
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.dtypes import without_sign_extension
from tilecast.io.containers import npy
from tilecast.io.containers.content import (
    Content,
    choose_tensor,
    npy_content,
    raw_content,
    tensor_content,
)
from tilecast.io.containers.safetensors import read_header
from tilecast.io.fitting import fit
from tilecast.io.input_file import InputFile, nibbles
from tilecast.io.names import foreign_kind, kind_of_name
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.source import ArrayReader
from tilecast.placement.geometry import Reader
from tilecast.placement.layouts import LayoutLike
from tilecast.placement.shapes import Shape, ShapeLike, check_valid, spell_index
from tilecast.plans.conversion import Conversion

_NO_OPTIONS = ReadOptions()
_SAFETENSORS = re.compile(rb'.{4}\0{4}\s*\{\s*".*(?:data_offsets|__metadata__)"', re.DOTALL)
_TELLING_BYTES = 4096
# So strict that no raw data looks like it.
_TEXT_OF_DECIMALS = re.compile(rb"(?:[ \t]*-?\d+\.\d+(?:[eE][+-]\d+)?[ \t,;\r\n]+){8}")
_TEXT_OF_NUMBERS = re.compile(
    rb"(?=.*[0-9])(?=.*[\n ,;])(?:\xef\xbb\xbf)?[ -~\t\r\n]{4,}", re.DOTALL
)


def load(
    path: PathLike,
    format: FormatLike = None,
    *,
    shape: ShapeLike | None = None,
    valid: ShapeLike | None = None,
    row_stride: int | None = None,
    offset: int | None = None,
    layout: LayoutLike | None = None,
    fractal: ShapeLike | None = None,
    packing: str | None = None,
    nibble_order: str | None = None,
    tensor: str | None = None,
    text_as: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    column: str | int | None = None,
    kind: str | None = None,
) -> Array:
    """Reads a raw, npy, safetensors or text file. Nothing is ever unpickled.

    Args:
        format: The element type, unless the file or its name says it.
        shape: The physical shape, such as (4, 128) or "4x128". One axis may be -1.
        valid: The corner of the shape that holds data; only that is returned.
        row_stride: Elements from the start of one stored row to the next.
        offset: Bytes to skip in a raw file. With a whole `shape`, more may follow the array.
        layout: "ND" (the default), "DN", "NZ", "ZN", "ZZ", "NZT" or "NN". The result is ND.
        fractal: The width of a fractal (16 for an accumulator), or its rows and columns.
        packing: Of a 4-bit type: "flat" (the default), "rows" or "unpacked".
        nibble_order: "low-first" (the default) or "high-first".
        tensor: Which tensor of a safetensors file.
        text_as: Whether text holds "values", "codes" (decimal or 0x) or "hex" codes.
        separator, decimal, skip_rows: For text that leaves them open.
        column: The one column of text to read, by its heading or its number from 1.
        kind: "raw", "npy", "safetensors" or "text", if the suffix does not say it.
    """
    given = {name: value for name, value in locals().items() if name not in ("path", "format")}
    with open_source(path, format, ReadOptions.parse(**given)) as source:
        return source.load()


def open_source(
    path: PathLike,
    format: FormatLike = None,
    options: ReadOptions = _NO_OPTIONS,
    *,
    fallback: Format | None = None,
    text_conversion: Callable[[], Conversion] | None = None,
    as_printed: bool = False,
) -> ArrayReader:
    """Options that do not apply to this kind of file or type are ignored.

    Args:
        fallback: The type to take if neither `format`, the file nor its name gives one.
        text_conversion: Gives the conversion that takes the decimals of a text file of no type
            straight to their destination. The source then `is_converted`.
        as_printed: Text must be a print of values of its type, and is refused rather than rounded.
    """
    fmt = None if format is None else get_format(format)
    with ExitStack() as on_error:
        file = on_error.enter_context(InputFile(path))
        kind = kind_of(file, options)
        if options.offset and kind != "raw":
            raise ArgumentError(f"an offset applies to raw files, and {file.name} is {kind}")
        if kind == "raw":
            content = raw_content(file, fmt, options, fallback)
        elif kind == "npy":
            content = npy_content(file, fmt, fallback)
        elif kind == "safetensors":
            header = read_header(file)
            content = tensor_content(file, header, fmt, choose_tensor(file, header, options.tensor))
        else:
            from tilecast.io.containers.text.reading import text_content

            content = text_content(file, fmt, options, fallback, text_conversion, as_printed)
        if kind != "raw":
            options = replace(options, offset=None)
        source = replace(_source(file.name, content, options), close=file.close, kind=kind)
        on_error.pop_all()
    return source


def kind_of(file: InputFile, options: ReadOptions) -> str:
    """As the user says, or else as the content shows, or else by the suffix."""
    if options.kind:
        return options.kind
    start, named = file.head(_TELLING_BYTES), kind_of_name(file.name)
    if start.startswith(npy.MAGIC):
        return "npy"
    if named == "raw" and options.offset:  # the user knows what comes before the data
        return "raw"
    if problem := foreign_kind(file.name, start):
        raise FileError(f"{file.name} {problem}")
    if _SAFETENSORS.match(start) or (named is None and start[4:10] == b'\0\0\0\0{"'):
        return "safetensors"
    if (named is None and _TEXT_OF_NUMBERS.fullmatch(start[:256])) or (
        named == "raw" and _TEXT_OF_DECIMALS.match(start)
    ):
        raise FileError(
            f"{file.name} looks like text, but its suffix is not .txt or .csv; "
            f"say {spell_option('kind', 'text')} or {spell_option('kind', 'raw')}"
        )
    return named or "raw"


def _source(name: str, content: Content, options: ReadOptions) -> ArrayReader:
    fmt = content.format
    geometry, options = fit(name, content, options)
    valid = check_valid(options.valid, geometry.shape)
    read = content.read
    if options.packing != "unpacked":
        read = nibbles(read, options.nibble_order == "high-first")
    region = replace(geometry, shape=valid)
    read = region.reader(read, fmt.code_dtype)
    if fmt.bits == 4 and options.packing == "unpacked":
        read = _one_to_a_byte(read, name, fmt, valid)
    source = ArrayReader(name, fmt, valid, geometry.shape, read, own_shape=content.shape)
    if content.element_flags is None:
        return source
    each = content.element_flags
    read_flags = region.reader(lambda start, stop: each[start:stop], each.dtype)
    flags = np.bitwise_or.reduce(read_flags(0, source.size))
    return replace(source, is_converted=True, flags=Flags(int(flags)))


def _one_to_a_byte(read_bytes: Reader, name: str, fmt: Format, shape: Shape) -> Reader:
    def read(start: int, stop: int) -> Codes:
        codes = read_bytes(start, stop)
        if codes.max(initial=0) <= 0xF:
            return codes
        codes = without_sign_extension(codes, fmt)
        if (wide := np.flatnonzero(codes > 0xF)).size:
            raise EncodingError(
                f"{name}: code {codes[wide[0]]:#x} at {spell_index(start + wide[0], shape)} is "
                f"too wide for the 4 bits of {fmt}; if bytes hold two elements, say "
                f"{spell_option('packing', 'flat')}"
            )
        return codes

    return read
