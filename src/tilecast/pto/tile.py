"""A tile: its elements, and which of them are defined."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.guesses import guided
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError, ArrayIndexError
from tilecast.formats import Codes, Format, FormatLike
from tilecast.formats.storage import to_device_bytes
from tilecast.ops.creation import Values, asarray, from_codes, frombuffer
from tilecast.ops.operands import exactly
from tilecast.placement.geometry import Geometry, arrange, stored_positions
from tilecast.placement.layouts import Layout, LayoutLike, Placement, fractal_shape
from tilecast.placement.shapes import ShapeLike, spell_shape
from tilecast.pto.faults import TileLegality, UndefinedElementError
from tilecast.pto.fields import whole_number
from tilecast.pto.info import (
    MAX_CAPACITY,
    MAX_ROWS,
    Location,
    Pair,
    TileInfo,
    derive_shape,
    describe_tile,
    get_location,
    power_of_two_from,
    read_pair,
    size_code_capacity,
    smallest_capacity,
    tile_format,
    tile_layout,
)
from tilecast.pto.padding import Pad, PadLike, get_pad, pad_code, warn_of_fallback


class Tile:
    """A matrix of fixed capacity whose top-left corner, the valid region, holds data.

    It is indexed by row and column whatever its layout, which only orders its device bytes.
    """

    __slots__ = ("_codes", "_defined", "_info", "_location")

    @guided
    def __init__(
        self,
        format: FormatLike,
        shape: ShapeLike,
        *,
        valid: ShapeLike | None = None,
        capacity: int | None = None,
        layout: LayoutLike = "ND",
        location: Location | str = "Vector",
    ) -> None:
        """A newly allocated tile, in which no element is defined.

        Args:
            shape: The least number of rows, and the number of columns, which is a power of two.
                The tile gets as many rows as fit its capacity.
            valid: The valid rows and columns; `shape` by default.
            capacity: In bytes; by default the smallest multiple of 128 that holds `shape`.
        """
        fmt, asked = tile_format(format), read_pair(shape, "shape")
        if 0 in asked:
            raise TileLegality("rows" if asked[1] else "columns", f"a tile cannot be {asked}")
        if capacity is None:
            capacity = _within_limit(smallest_capacity(fmt, asked), fmt, asked)
        capacity = whole_number(capacity, "capacity")
        physical = derive_shape(fmt, capacity, asked[1])
        if asked[0] > physical[0]:
            raise TileLegality(
                "rows",
                f"{capacity} bytes hold {spell_shape(physical)} {fmt} elements, "
                f"not {spell_shape(asked)}",
            )
        region = asked if valid is None else read_pair(valid, "valid region")
        info = describe_tile(fmt, capacity, asked[1], region, tile_layout(layout))
        self._info, self._location = info, get_location(location)
        self._codes: Codes = np.zeros(info.shape, fmt.code_dtype)
        self._defined: NDArray[np.bool_] = np.zeros(info.shape, np.bool_)

    @classmethod
    def from_array(
        cls,
        values: Values,
        *,
        shape: ShapeLike | None = None,
        capacity: int | None = None,
        layout: LayoutLike = "ND",
        location: Location | str = "Vector",
        pad: PadLike = "zero",
    ) -> Tile:
        """A tile whose valid region is a copy of a matrix; a vector is one row.

        With no `shape`, it has the fewest columns that will do, and a capacity that is the least
        power of two.
        """
        array, order, padding = asarray(values), tile_layout(layout), get_pad(pad)
        if array.ndim not in (1, 2):
            raise ArgumentError(f"a tile holds a matrix or one row, not the shape {array.shape}")
        codes, fmt = np.atleast_2d(array.codes), array.format
        if shape is None:
            least = zip(codes.shape, fractal_shape(order, fmt.bits), strict=True)
            rows, columns = (max(pair) for pair in least)
            shape = (rows, power_of_two_from(columns))
            if capacity is None and power_of_two_from(rows) <= MAX_ROWS:
                capacity = _within_limit(size_code_capacity(fmt, shape), fmt, shape)
        empty = cls(fmt, shape, valid=codes.shape, capacity=capacity, layout=order)
        return filled_tile(empty._info, codes.copy(), padding, get_location(location), stacklevel=2)

    @classmethod
    def frombuffer(
        cls,
        data: Any,
        format: FormatLike,
        shape: ShapeLike,
        *,
        valid: ShapeLike | None = None,
        layout: LayoutLike = "ND",
        location: Location | str = "Vector",
    ) -> Tile:
        """The inverse of `tobytes`. `shape` is the physical one, and every element is defined."""
        fmt, physical = tile_format(format), read_pair(shape, "shape")
        stored = frombuffer(data, fmt, physical)
        tile = cls(
            fmt, physical, valid=valid, capacity=stored.nbytes, layout=layout, location=location
        )
        tile._codes[...] = tile._geometry().extract(stored.codes.reshape(-1))
        tile._defined[...] = True
        return tile

    @property
    def format(self) -> Format:
        return self._info.format

    @property
    def capacity(self) -> int:
        """In bytes."""
        return self._info.capacity

    @property
    def shape(self) -> Pair:
        """The physical rows and columns."""
        return self._info.shape

    @property
    def valid(self) -> Pair:
        return self._info.valid

    @property
    def layout(self) -> Layout:
        return self._info.layout

    @property
    def location(self) -> Location:
        return self._location

    @property
    def defined(self) -> NDArray[np.bool_]:
        """A copy of each element's defined bit, by row and column."""
        return self._defined.copy()

    @property
    def contents_defined(self) -> bool:
        """Whether the whole valid region is defined."""
        return bool(self._defined[_corner(self.valid)].all())

    def index(self, row: int, column: int) -> int:
        """The element's place in device memory, counted in elements."""
        row, column = whole_number(row, "row"), whole_number(column, "column")
        if not (0 <= row < self.shape[0] and 0 <= column < self.shape[1]):
            raise ArrayIndexError(f"({row}, {column}) is outside a {spell_shape(self.shape)} tile")
        return int(stored_positions(self._geometry(), np.array(row * self.shape[1] + column)))

    def __getitem__(self, index: Any) -> Array:
        """A copy of some elements, indexed as in NumPy over the physical shape."""
        self._require_defined(index)
        return Array(np.array(self._codes[index]), self.format)

    def __setitem__(self, index: Any, values: Values) -> None:
        """Writes and defines elements. The tile's type must hold the values exactly."""
        codes = exactly(asarray(values), self.format).codes
        try:
            self._codes[index] = codes
        except IndexError as error:
            raise ArrayIndexError(str(error)) from None
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"the values do not fit that part of the tile: {error}") from None
        if not self._defined.flags.writeable:  # it is shared with other tiles
            if self._defined[index].all():
                return
            self._defined = self._defined.copy()
        self._defined[index] = True

    def to_array(self) -> Array:
        """A copy of the valid region. `tile[:]` includes the padding."""
        return self[_corner(self.valid)]

    def tobytes(self, *, fill: int | None = None) -> bytes:
        """All `capacity` bytes, in the tile's layout, with 4-bit types packed.

        Args:
            fill: The code to write for undefined elements, which are otherwise an error.
        """
        codes = self._codes
        if fill is None:
            self._require_defined(..., "; tobytes(fill=0) writes zero bits for such elements")
        else:
            code = from_codes(whole_number(fill, "fill"), self.format).codes
            codes = np.where(self._defined, codes, code)
        return to_device_bytes(self._geometry().store(codes), self.format).tobytes()

    def _geometry(self) -> Geometry:
        return arrange(self.shape, self.format, Placement(layout=self.layout))

    def copy(self) -> Tile:
        defined = self._defined
        if defined.flags.writeable:
            defined = _defined_bits(self.shape, self.shape) if defined.all() else defined.copy()
        return _assemble(self._info, self._location, self._codes.copy(), defined)

    __copy__ = copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        raise ArgumentTypeError("a Tile is more than an array; to_array() gives its valid region")

    def __eq__(self, other: object) -> bool:
        """The same description, the same defined bits, and the same codes."""
        if not isinstance(other, Tile):
            return NotImplemented
        return (
            (self._info, self._location) == (other._info, other._location)
            and np.array_equal(self._defined, other._defined)
            and np.array_equal(self._codes, other._codes)
        )

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return (
            f"<Tile {self.format} {spell_shape(self.shape)} {self.layout}, "
            f"valid {spell_shape(self.valid)}, {self.capacity} B, {self.location}"
            f"{'' if self.contents_defined else ', undefined'}>"
        )

    def _require_defined(self, index: Any, advice: str = "") -> None:
        try:
            if self._defined[index].all():
                return
        except (IndexError, TypeError, ValueError) as error:
            raise ArrayIndexError(str(error)) from None
        wanted = np.zeros_like(self._defined)
        wanted[index] = True
        row, column = np.argwhere(wanted & ~self._defined)[0].tolist()
        inside = row < self.valid[0] and column < self.valid[1]
        cause = "nothing has written it" if inside else "it is Null or unwritten padding"
        raise UndefinedElementError(f"element ({row}, {column}) is undefined: {cause}{advice}")


def info_of(tile: Tile) -> TileInfo:
    return tile._info


class Form(NamedTuple):
    """All of a tile but its codes."""

    info: TileInfo
    location: Location
    defined: Codes


def lasting_form(tile: Tile) -> Form | None:
    """Returns the tile's form, unless its defined bits can still change in place."""
    return (
        None if tile._defined.flags.writeable else Form(tile._info, tile._location, tile._defined)
    )


def view_if_alike(tile: Tile, form: Form) -> Array | None:
    """Returns the valid region, without a copy or a check, if the tile has this very form."""
    info, location, defined = form
    if not (tile._info is info and tile._location is location and tile._defined is defined):
        return None
    codes = tile._codes if info.valid == info.shape else tile._codes[_corner(info.valid)]
    return Array(codes, info.format)


def filled_tile(
    info: TileInfo, codes: Codes, pad: Pad, location: Location, stacklevel: int
) -> Tile:
    """A tile whose valid region is `codes`, which it may keep. `stacklevel` is for the warning."""
    if info.valid == info.shape:
        return _assemble(info, location, codes, _defined_bits(info.shape, info.shape))
    warn_of_fallback(info.format, pad, stacklevel + 1)
    payload = np.full(info.shape, pad_code(info.format, pad), info.format.code_dtype)
    payload[_corner(info.valid)] = codes
    defined = _defined_bits(info.shape, info.valid if pad is Pad.NULL else info.shape)
    return _assemble(info, location, payload, defined)


@lru_cache(maxsize=64)
def _defined_bits(shape: Pair, region: Pair) -> Codes:
    """Returns bits that are read-only, so that tiles can share them."""
    defined = np.zeros(shape, np.bool_)
    defined[_corner(region)] = True
    defined.flags.writeable = False
    return defined


def _assemble(info: TileInfo, location: Location, codes: Codes, defined: Codes) -> Tile:
    tile = object.__new__(Tile)
    tile._info, tile._location, tile._codes, tile._defined = info, location, codes, defined
    return tile


def _corner(valid: Pair) -> tuple[slice, slice]:
    return slice(valid[0]), slice(valid[1])


def _within_limit(capacity: int, fmt: Format, shape: Pair) -> int:
    if capacity > MAX_CAPACITY:
        raise TileLegality(
            "capacity",
            f"{spell_shape(shape)} {fmt} elements do not fit the {MAX_CAPACITY} bytes of the "
            "largest tile; split them over several",
        )
    return capacity
