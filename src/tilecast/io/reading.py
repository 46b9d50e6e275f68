"""Opening a file of any kind as an ArrayReader."""

import codecs
import math
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast._support.pipes import note_input
from tilecast.array import Array
from tilecast.control import Flags
from tilecast.errors import ArgumentError, EncodingError, FileError
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.dtypes import without_sign_extension
from tilecast.io import npy
from tilecast.io.content import (
    Content,
    choose_tensor,
    is_excerpt,
    npy_content,
    raw_content,
    tensor_content,
)
from tilecast.io.input_file import InputFile, nibbles
from tilecast.io.names import C_SUFFIXES, foreign_kind, kind_of_name, read_name, suffix_of
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.safetensors import read_header
from tilecast.io.scales import scales_of_file, scales_of_tensor
from tilecast.io.source import ArrayReader
from tilecast.placement.geometry import Geometry, Reader, arrange, close_axis, stored_words
from tilecast.placement.layouts import Layout, LayoutLike
from tilecast.placement.shapes import (
    Shape,
    ShapeLike,
    check_valid,
    shapes_agree,
    spell_index,
    spell_shape,
)
from tilecast.plans.conversion import Conversion

_NO_OPTIONS = ReadOptions()
_SAFETENSORS = re.compile(rb'.{4}\0{4}\s*\{\s*".*(?:data_offsets|__metadata__)"', re.DOTALL)
_C_ARRAY = re.compile(rb"\]\s*=\s*\{")
_HEAD_BYTES = 4096  # from which the kind of a file is told
_SCAN_BYTES = 1 << 20
_FEWEST_UNPACKED_BYTES = 16  # fewer may have empty high nibbles by chance
# These are strict enough that raw data does not match them by chance. The first allows a heading.
_TEXT_OF_DECIMALS = re.compile(
    rb"(?:[^\0\n]{0,200}\n)?(?:[ \t]*-?\d+\.\d+(?:[eE][+-]\d+)?[ \t,;\r\n]+){8}"
)
_TEXT_OF_NUMBERS = re.compile(
    r"(?=.*[0-9])(?=.*[\n ,;])[^\0-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f\ufffd]{4,}", re.DOTALL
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
        format: The element type, unless the file or its name says it. Elements that have scales,
            such as a quantized weight, are refused unless it is given, and then come as stored.
        shape: The physical shape, such as (4, 128) or "4x128". One axis may be -1. It may merge or
            split the axes that a header records, but not contradict them.
        valid: The corner of the shape that holds data; only that is returned.
        row_stride: Elements from the start of one stored row to the next.
        offset: Bytes to skip in a raw file. With a whole `shape`, more may follow the array.
        layout: "ND" (the default), "DN", "NZ", "ZN", "ZZ", "NZT" or "NN". The result is ND.
        fractal: The width of a fractal (16 for an accumulator), or its rows and columns.
        packing: For a 4-bit type: "flat" (the default), "rows" or "unpacked".
        nibble_order: "low-first" (the default) or "high-first".
        tensor: The name of the tensor to read from a safetensors file.
        text_as: Whether text holds "values", "codes" (decimal or 0x) or "hex" codes.
        separator, decimal, skip_rows: Needed for text that can be read in two ways.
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
    check_scales: bool = True,
) -> ArrayReader:
    """Opens a file for reading. Options that do not apply to this kind of file or type are ignored.

    Args:
        fallback: The type to take if neither `format`, the file nor its name gives one.
        text_conversion: Gives the conversion that takes the decimals of a text file of no type
            straight to their destination. The source then `is_converted`.
        as_printed: Text must be a print of values of its type, and is refused rather than rounded.
        check_scales: False if the caller applies the elements' scales itself.
    """
    fmt = None if format is None else get_format(format)
    with ExitStack() as on_error:
        file = on_error.enter_context(InputFile(path))
        note_input(file.name)
        kind, tensor, scales = kind_of(file, options), None, None
        if options.offset and kind != "raw":
            raise ArgumentError(f"an offset applies to raw files, and {file.name} is {kind}")
        if kind == "raw":
            content = raw_content(file, fmt, options, fallback)
        elif kind == "npy":
            content = npy_content(file, fmt, fallback)
        elif kind == "safetensors":
            header = read_header(file)
            tensor = choose_tensor(file.name, header, options.tensor)
            content = tensor_content(file, header, fmt, tensor)
            scales = scales_of_tensor(file.name, header, tensor) if check_scales else None
        else:
            from tilecast.io.text.reading import text_content

            content = text_content(file, fmt, options, fallback, text_conversion, as_printed)
        if kind != "raw":
            options = replace(options, offset=None)
        if check_scales:
            scales = scales or scales_of_file(file.name, content.format, tensor)
        source = _reader(file.name, content, options)
        source = replace(source, close=file.close, kind=kind, tensor=tensor, missing_scales=scales)
        if fmt is None:
            source.refuse_missing_scales()
        on_error.pop_all()
    return source


def kind_of(file: InputFile, options: ReadOptions) -> str:
    """The kind of a file: as the user says, or else as its content shows, or else by its suffix."""
    if options.kind:
        return options.kind
    start, named = file.head(_HEAD_BYTES), kind_of_name(file.name)
    if start.startswith(npy.MAGIC):
        return "npy"
    if named == "raw" and options.offset:  # the user knows what comes before the data
        return "raw"
    if problem := foreign_kind(file.name, start):
        raise FileError(f"{file.name} {problem}")
    if _SAFETENSORS.match(start) or (named is None and start[4:10] == b'\0\0\0\0{"'):
        return "safetensors"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's > writes
        start = start.decode("utf-16", "replace").encode()
    if suffix_of(file.name) in C_SUFFIXES and (b"\0" not in start or _C_ARRAY.search(start)):
        return "text"
    if named is None:
        is_text = bool(_TEXT_OF_NUMBERS.fullmatch(start.decode(errors="replace")[:256]))
    else:
        is_text = named == "raw" and bool(_TEXT_OF_DECIMALS.match(start))
    if is_text:
        raise FileError(
            f"{file.name} looks like text, but its suffix is not .txt or .csv; "
            f"say {spell_option('kind', 'text')} or {spell_option('kind', 'raw')}"
        )
    return named or "raw"


def _reader(name: str, content: Content, options: ReadOptions) -> ArrayReader:
    fmt = content.format
    geometry, options = _fit(name, content, options)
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


def _fit(name: str, content: Content, options: ReadOptions) -> tuple[Geometry, ReadOptions]:
    """The geometry of the physical shape, and the options with the packing filled in."""
    said_packing = (options.packing or content.packing) is not None
    options = replace(options, packing=_packing(name, content, options))
    shape, origin = options.shape, ""
    own = _own_shape(content, options)
    recorded = own if content.shape_is_recorded else None
    if shape is None and recorded is None and (shape := read_name(name).shape) is not None:
        origin = " in its name"
    if shape is None and own is not None:
        shape = _shape_stored_as(own, options.layout)
    if shape is None:
        likely = read_name(name).likely_shape
        shape = likely if likely and _fits(content, likely, options) else (-1,)
    if -1 in shape and options.packing == "flat" and not said_packing:
        _refuse_if_it_looks_unpacked(name, content)
    if options.row_stride is not None and shape == (-1,):
        raise ArgumentError(
            f"a row stride needs the length of a row: give {spell_option('shape', '-1x64')} or so"
        )
    geometry = _geometry(content, shape, options)
    if geometry is None:
        raise FileError(_explain_misfit(name, content, shape, origin, options))
    if recorded is not None and not agrees_with_header(geometry, recorded):
        raise FileError(
            f"{name} records the shape {spell_shape(recorded)}, not "
            f"{spell_shape(geometry.shape)}; leave out {spell_option('shape')}, or reshape the "
            "array once it is loaded"
        )
    return geometry, options


def agrees_with_header(geometry: Geometry, recorded: Shape) -> bool:
    """Under a layout, a header may have the shape in memory or the shape of the matrix."""
    if len(recorded) <= 1 or len(geometry.stored_shape) <= 1:
        return True
    return recorded == geometry.shape or shapes_agree(recorded, geometry.stored_shape)


def _packing(name: str, content: Content, options: ReadOptions) -> str:
    if content.format.bits > 4:
        return "unpacked"
    if content.word_shape is not None and options.packing is None:
        raise FileError(
            f"{name} holds bytes, which may be one {content.format} element each or two; "
            f"say {spell_option('packing', 'unpacked')} or {spell_option('packing', 'rows')}"
        )
    if content.packing == "flat" and options.packing == "rows":
        return "rows"  # a packed tensor whose rows have a spare nibble
    return content.packing or options.packing or "flat"


def _own_shape(content: Content, options: ReadOptions) -> Shape | None:
    """The shape that the file itself gives to its elements."""
    words = content.word_shape
    if words is None:
        return content.shape
    return words if options.packing == "unpacked" else (*words[:-1], 2 * math.prod(words[-1:]))


def _shape_stored_as(stored: Shape, layout: Layout | None) -> Shape:
    if layout in (None, Layout.ND):
        return stored
    if layout is Layout.DN and len(stored) >= 2:
        return (*stored[:-2], stored[-1], stored[-2])
    raise ArgumentError(
        f"the layout {layout} needs the matrix's rows and columns: give {spell_option('shape')}"
    )


def _geometry(content: Content, shape: Shape, options: ReadOptions) -> Geometry | None:
    """Returns None unless the content is exactly as long as the shape needs."""
    fmt = content.format
    geometry = arrange(close_axis(shape, fmt, options, content.words), fmt, options)
    shortest = stored_words(geometry.length - geometry.final_padding, fmt, options)
    if is_excerpt(options):
        return geometry if content.words >= shortest else None
    if content.shape is not None and options.packing != "unpacked":
        return geometry if geometry.length == math.prod(content.shape) else None
    longest = stored_words(geometry.length, fmt, options)
    return geometry if content.words in (shortest, longest) else None


def _fits(content: Content, shape: Shape, options: ReadOptions) -> bool:
    try:
        return _geometry(content, shape, options) is not None
    except ArgumentError:
        return False


def _refuse_if_it_looks_unpacked(name: str, content: Content) -> None:
    if content.words < _FEWEST_UNPACKED_BYTES:
        return
    seen = 0
    for start in range(0, content.words, _SCAN_BYTES):
        seen = max(seen, int(content.read(start, min(start + _SCAN_BYTES, content.words)).max()))
        if seen > 0xF:
            return
    if seen:
        raise FileError(
            f"every high nibble of {name} is zero, as when NumPy writes one {content.format} "
            f"element to a byte; say {spell_option('packing', 'unpacked')} or "
            f"{spell_option('packing', 'flat')}, or give the shape"
        )


def _explain_misfit(
    name: str, content: Content, shape: Shape, origin: str, options: ReadOptions
) -> str:
    fmt = content.format
    elements = content.words * (1 if options.packing == "unpacked" else 2)
    held = f"{elements if content.shape is None else math.prod(content.shape):,} {fmt} elements"
    if content.shape is None:
        held = f"{content.words * fmt.code_dtype.itemsize:,} bytes, or {held}"
    if options.offset:
        held += " after the offset"
    message = f"{name} holds {held}, which does not fit the shape {spell_shape(shape)}{origin}"
    if -1 not in shape:
        geometry = arrange(shape, fmt, options)
        padding = "" if geometry.length == math.prod(shape) else " with its padding"
        message += f" ({geometry.length:,} elements{padding})"
        if fmt.bits == 4 and content.packing is None:
            for packing in ("flat", "unpacked", "rows"):
                if _geometry(content, shape, replace(options, packing=packing)):
                    return f"{message}; it would with {spell_option('packing', packing)}"
        width, rest = divmod(content.words * fmt.code_dtype.itemsize, max(geometry.length, 1))
        if content.shape is None and not rest and width in (1, 2, 4, 8):
            return f"{message}; if its elements have {8 * width} bits, give their type"
    return message
