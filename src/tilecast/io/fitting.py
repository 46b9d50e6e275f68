"""Finding the shape of a file's content, and saying why if none fits."""

import math
from dataclasses import replace

from tilecast.errors import ArgumentError, FileError
from tilecast.io.containers.content import Content, is_excerpt
from tilecast.io.names import read_name
from tilecast.io.options import ReadOptions, spell_option
from tilecast.placement.geometry import Geometry, arrange, close_axis, stored_words
from tilecast.placement.layouts import Layout
from tilecast.placement.shapes import Shape, spell_shape

_SAMPLE_BYTES = 1 << 20
_TELLING_BYTES = 16  # fewer may have empty high nibbles by chance


def fit(name: str, content: Content, options: ReadOptions) -> tuple[Geometry, ReadOptions]:
    """The geometry of the physical shape, and the options with the packing settled."""
    said_packing = (options.packing or content.packing) is not None
    options = replace(options, packing=_packing(name, content, options))
    shape, origin = options.shape, ""
    recorded = content.shape_is_recorded and (content.shape, content.word_shape) != (None, None)
    if shape is None and not recorded and (shape := read_name(name).shape) is not None:
        origin = " in its name"
    if shape is None:
        shape = _own_shape(content, options)
    if shape is None:
        likely = read_name(name).likely_shape
        shape = likely if likely and _may_be(content, likely, options) else (-1,)
    if -1 in shape and options.packing == "flat" and not said_packing:
        _refuse_if_it_looks_unpacked(name, content)
    if options.row_stride is not None and shape == (-1,):
        raise ArgumentError(
            f"a row stride needs the length of a row: give {spell_option('shape', '-1x64')} or so"
        )
    geometry = _geometry(content, shape, options)
    if geometry is None:
        raise FileError(_misfit(name, content, shape, origin, options))
    return geometry, options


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
    shape = content.shape
    if content.word_shape is not None:
        shape = content.word_shape
        if options.packing != "unpacked":
            shape = (*shape[:-1], 2 * math.prod(shape[-1:]))
    if shape is None or options.layout in (None, Layout.ND):
        return shape
    if options.layout is Layout.DN and len(shape) >= 2:
        return (*shape[:-2], shape[-1], shape[-2])
    raise ArgumentError(
        f"the layout {options.layout} needs the matrix's rows and columns: "
        f"give {spell_option('shape')}"
    )


def _geometry(content: Content, shape: Shape, options: ReadOptions) -> Geometry | None:
    """None unless the content is exactly as long as the shape needs."""
    fmt = content.format
    geometry = arrange(close_axis(shape, fmt, options, content.words), fmt, options)
    shortest = stored_words(geometry.length - geometry.final_padding, fmt, options)
    if is_excerpt(options):
        return geometry if content.words >= shortest else None
    if content.shape is not None and options.packing != "unpacked":
        return geometry if geometry.length == math.prod(content.shape) else None
    longest = stored_words(geometry.length, fmt, options)
    return geometry if content.words in (shortest, longest) else None


def _may_be(content: Content, shape: Shape, options: ReadOptions) -> bool:
    try:
        return _geometry(content, shape, options) is not None
    except ArgumentError:
        return False


def _refuse_if_it_looks_unpacked(name: str, content: Content) -> None:
    if content.words < _TELLING_BYTES:
        return
    seen = 0
    for start in range(0, content.words, _SAMPLE_BYTES):
        seen = max(seen, int(content.read(start, min(start + _SAMPLE_BYTES, content.words)).max()))
        if seen > 0xF:
            return
    if seen:
        raise FileError(
            f"every high nibble of {name} is zero, as when NumPy writes one {content.format} "
            f"element to a byte; say {spell_option('packing', 'unpacked')} or "
            f"{spell_option('packing', 'flat')}, or give the shape"
        )


def _misfit(name: str, content: Content, shape: Shape, origin: str, options: ReadOptions) -> str:
    fmt = content.format
    elements = content.words * (1 if options.packing == "unpacked" else 2)
    held = f"{elements if content.shape is None else math.prod(content.shape):,} {fmt} elements"
    if content.shape is None:
        held = f"{content.words * fmt.code_dtype.itemsize:,} bytes, or {held}"
    message = (
        f"{name} holds {held}{' after the offset' * bool(options.offset)}, "
        f"which does not fit the shape {spell_shape(shape)}{origin}"
    )
    if -1 not in shape:
        geometry = arrange(shape, fmt, options)
        padding = " with its padding" * (geometry.length != math.prod(shape))
        message += f" ({geometry.length:,} elements{padding})"
        if fmt.bits == 4 and content.packing is None:
            for packing in ("flat", "unpacked", "rows"):
                if _geometry(content, shape, replace(options, packing=packing)):
                    return f"{message}; it would with {spell_option('packing', packing)}"
    return message
