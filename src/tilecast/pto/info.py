"""What describes a tile, and the rules that tie its capacity, type and shape together.

Source: PTO v0.58.3, asl/tile/model/state/ and asl/tile/model/shape/.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from tilecast._support.floors import StrEnum
from tilecast.errors import ArgumentError
from tilecast.formats import FORMATS, Format, FormatLike, get_format
from tilecast.formats.storage import byte_count
from tilecast.placement.layouts import Layout, LayoutLike, fractal_shape, get_layout
from tilecast.placement.shapes import ShapeLike, parse_shape, spell_shape
from tilecast.pto.faults import TileLegality

Pair = tuple[int, int]

GRANULE = 128
MAX_CAPACITY = 1 << 16
MAX_ROWS = 65535
_MAX_COLUMNS = 32768
_TYPES = {fmt.name: fmt for fmt in FORMATS}
_LAYOUTS = (Layout.ND, Layout.DN, Layout.ZN, Layout.NZ)


class Location(StrEnum):
    VECTOR = "Vector"
    MATRIX = "Matrix"
    MEMORY = "Memory"
    ANY = "Any"


@dataclass(frozen=True)
class TileInfo:
    """A tile's description. Only `describe_tile` makes one, so it is always legal."""

    format: Format
    capacity: int
    shape: Pair
    valid: Pair
    layout: Layout


@lru_cache(maxsize=256)  # so that equal descriptions are mostly one object, and compare quickly
def describe_tile(
    fmt: Format, capacity: int, columns: int, valid: Pair, layout: Layout
) -> TileInfo:
    shape = derive_shape(fmt, capacity, columns, valid)
    height, width = fractal_shape(layout, fmt.bits)
    if shape[0] % height or columns % width:
        raise TileLegality(
            "fractal-shape",
            f"in the layout {layout}, {fmt} is made of {height}x{width} fractals, "
            f"which do not divide the shape {spell_shape(shape)}",
        )
    return TileInfo(fmt, capacity, shape, valid, layout)


def derive_shape(fmt: Format, capacity: int, columns: int, valid: Pair = (0, 0)) -> Pair:
    """A tile's physical shape: its columns, and as many rows as fit its capacity."""
    if not 1 <= columns <= _MAX_COLUMNS or columns.bit_count() != 1:
        raise TileLegality(
            "columns",
            f"a tile's columns are a power of two up to {_MAX_COLUMNS}, not {columns}; "
            "a narrower matrix is the valid region of a wider tile",
        )
    if not GRANULE <= capacity <= MAX_CAPACITY or capacity % GRANULE:
        raise TileLegality(
            "capacity",
            f"a tile's capacity is a multiple of {GRANULE} bytes up to {MAX_CAPACITY}, "
            f"not {capacity}",
        )
    rows, spare = divmod(8 * capacity, columns * fmt.bits)
    if spare or rows > MAX_ROWS:
        raise TileLegality(
            "rows",
            f"{capacity} bytes must make a whole number of rows, from 1 to {MAX_ROWS}, "
            f"of {columns} {fmt} elements each",
        )
    if valid[0] > rows or valid[1] > columns:
        raise TileLegality(
            "valid-region",
            f"the valid region {spell_shape(valid)} does not lie within the {rows}x{columns} "
            f"{fmt} elements of {capacity} bytes",
        )
    return rows, columns


def smallest_capacity(fmt: Format, shape: Pair) -> int:
    return math.ceil(byte_count(fmt, math.prod(shape)) / GRANULE) * GRANULE


def size_code_capacity(fmt: Format, shape: Pair) -> int:
    """The least power of two of bytes that holds `shape`. It may exceed what a tile can have."""
    return max(power_of_two_from(byte_count(fmt, math.prod(shape))), GRANULE)


def power_of_two_from(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def read_pair(shape: ShapeLike, what: str) -> Pair:
    axes = parse_shape(shape, what)
    if len(axes) != 2:
        raise ArgumentError(f"a tile's {what} is (rows, columns), not {axes}")
    return axes[0], axes[1]


def tile_format(format: FormatLike) -> Format:
    fmt = get_format(format)
    known = _TYPES.get(fmt.name)
    if fmt is not known and fmt != known:
        raise TileLegality("type", f"a tile holds one of PTO's 25 types, and {fmt} is none of them")
    return fmt


def tile_layout(layout: LayoutLike) -> Layout:
    try:
        found = get_layout(layout)
    except ArgumentError:
        found = None
    if found is None or found not in _LAYOUTS:
        raise TileLegality(
            "layout", f"a tile's layout is one of {', '.join(_LAYOUTS)}, not {layout!r}"
        )
    return found


def get_location(location: Location | str) -> Location:
    try:
        return Location(str(location).strip().capitalize())
    except ValueError:
        raise ArgumentError(f"unknown location {location!r}; use {', '.join(Location)}") from None
