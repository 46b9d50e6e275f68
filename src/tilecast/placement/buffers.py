"""Device bytes in memory, placed as a raw file with the same options would hold them."""

import math
from dataclasses import replace

from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.dtypes import without_sign_extension
from tilecast.formats.storage import (
    Bytes,
    check_width,
    from_device_bytes,
    swap_nibbles,
    to_device_bytes,
)
from tilecast.placement.geometry import arrange, arrange_array, close_axis, stored_words
from tilecast.placement.layouts import Placement
from tilecast.placement.shapes import check_valid, spell_shape


def place(codes: Codes, fmt: Format, options: Placement) -> Bytes:
    """The bytes that store the codes."""
    corner = codes[tuple(map(slice, check_valid(options.valid, codes.shape))) or ...]
    stored = arrange_array(codes.shape, fmt, options).store(corner)
    if fmt.bits == 4 and options.packing == "unpacked":
        return stored
    data = to_device_bytes(stored, fmt)
    return swap_nibbles(data) if fmt.bits == 4 and options.nibble_order == "high-first" else data


def recover(data: Bytes, fmt: Format, options: Placement) -> Codes:
    """The codes of the valid region. The bytes may end without the padding of the last row."""
    words, spare = divmod(data.size, fmt.code_dtype.itemsize)
    if options.shape is None and options.row_stride is not None:
        raise ArgumentError("a row stride needs a shape of rows and columns, such as (-1, 64)")
    shape = close_axis((-1,) if options.shape is None else options.shape, fmt, options, words)
    geometry = arrange(shape, fmt, options)
    lengths = (geometry.length, geometry.length - geometry.final_padding)
    if spare or words not in [stored_words(length, fmt, options) for length in lengths]:
        needed = stored_words(geometry.length, fmt, options) * fmt.code_dtype.itemsize
        padding = "" if geometry.length == math.prod(shape) else " with its padding"
        raise ArgumentError(
            f"the buffer holds {data.size:,} bytes, but {spell_shape(shape)} {fmt} elements take "
            f"{needed:,}{padding}"
        )
    region = replace(geometry, shape=check_valid(options.valid, shape))
    if fmt.bits == 4 and options.packing == "unpacked":
        codes = without_sign_extension(region.extract(data), fmt)
        check_width(codes, fmt)
        return codes
    if fmt.bits == 4 and options.nibble_order == "high-first":
        data = swap_nibbles(data)
    return region.extract(from_device_bytes(data, fmt))
