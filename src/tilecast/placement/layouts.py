"""The orders in which a matrix lies in device memory. Leading axes are a batch of matrices.

Every layout cuts the matrix into equal fractals, and orders the fractals and their contents.
ND and DN are the cases whose fractal is one element.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from tilecast._support.arguments import choose, parse_integer, plain_name
from tilecast._support.floors import StrEnum
from tilecast._support.guesses import advice
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.placement.shapes import Shape, ShapeLike, parse_shape, spell_shape


class Layout(StrEnum):
    ND = "ND"  # by rows
    DN = "DN"  # by columns
    NZ = "NZ"  # fractals by columns, their contents by rows
    ZN = "ZN"  # fractals by rows, their contents by columns
    ZZ = "ZZ"  # both by rows
    NZT = "NZT"  # NZ of the transpose: ZN with the fractal turned, which is Ascend C's ZN
    NN = "NN"  # both by columns, as the MX scales of a product's right operand lie

    @property
    def has_fractals(self) -> bool:
        return self not in (Layout.ND, Layout.DN)


LayoutLike = Layout | str

# The order of four axes in memory, outermost first. 0 is the row of fractals, 1 the row within a
# fractal, 2 the column of fractals, and 3 the column within a fractal.
_AXIS_ORDER = {
    Layout.ND: (0, 2, 1, 3),
    Layout.DN: (2, 0, 1, 3),
    Layout.NZ: (2, 0, 1, 3),
    Layout.ZN: (0, 2, 3, 1),
    Layout.ZZ: (0, 2, 1, 3),
    Layout.NZT: (0, 2, 3, 1),
    Layout.NN: (2, 0, 3, 1),
}
_BY_NAME = {layout.name: layout for layout in Layout} | {
    "RowMajor": Layout.ND,
    "ColumnMajor": Layout.DN,
    "ColMajor": Layout.DN,
    "FractalNZ": Layout.NZ,
}
_FRACTAL_ROWS = 16
_FRACTAL_ROW_BITS = 256
_SCALE_FRACTAL_ROWS = 2  # hw-native-sys/pto-isa, MX_B_NN


def get_layout(layout: LayoutLike) -> Layout:
    name = "".join(filter(str.isalnum, plain_name(str(layout))))  # FRACTAL_NZ, row-major
    return choose(name, _BY_NAME, "layout", ", ".join(Layout))


def fractal_shape(layout: LayoutLike, bits: int, fractal: ShapeLike | None = None) -> Shape:
    """Rows and columns of a fractal: 16 by 32 bytes, unless `fractal` gives the width or both."""
    layout = get_layout(layout)
    if not layout.has_fractals:
        if fractal is not None:
            raise ArgumentError(f"the layout {layout} has no fractals; NZ, ZN, ZZ, NZT and NN do")
        return (1, 1)
    width = _SCALE_FRACTAL_ROWS if layout is Layout.NN else _FRACTAL_ROW_BITS // bits
    sides = parse_shape(width if fractal is None else fractal, "fractal")
    if len(sides) not in (1, 2) or 0 in sides:
        raise ArgumentError(
            f"a fractal is a width such as 16, or rows and columns such as 16x2; got {fractal!r}"
        )
    if len(sides) == 2:
        return sides
    is_turned = layout in (Layout.NZT, Layout.NN)
    return (sides[0], _FRACTAL_ROWS) if is_turned else (_FRACTAL_ROWS, sides[0])


def stored_shape(
    shape: Shape, layout: LayoutLike, bits: int, fractal: ShapeLike | None = None
) -> Shape:
    """The axes in memory, padding included; for NZ, (..., N1, M1, 16, C0)."""
    layout = get_layout(layout)
    sides = fractal_shape(layout, bits, fractal)
    if layout is Layout.ND:
        return shape
    split = _split(shape, layout, sides)
    axes = tuple(split[axis] for axis in _AXIS_ORDER[layout])
    return (*shape[:-2], *(axes if layout.has_fractals else axes[:2]))


def matrix_strides(shape: Shape, layout: Layout, sides: Shape) -> Shape:
    """The steps in memory from one fractal row, row, fractal column and column to the next."""
    split, order = _split(shape, layout, sides), _AXIS_ORDER[layout]
    return tuple(
        math.prod(split[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(4)
    )


def _split(shape: Shape, layout: Layout, sides: Shape) -> Shape:
    if len(shape) < 2:
        raise ArgumentError(
            f"the layout {layout} needs a shape of rows and columns, such as 32x64 (--shape); "
            f"got {spell_shape(shape)}"
        )
    return (-(-shape[-2] // sides[0]), sides[0], -(-shape[-1] // sides[1]), sides[1])


# What users can say about where elements lie in memory. None always stands for the default.


_PACKINGS = {name: name for name in ("flat", "rows", "unpacked")}
_NIBBLE_ORDERS = {
    f"{end}{tail}": f"{end}-first" for tail in ("-first", "") for end in ("low", "high")
}

Options = TypeVar("Options", bound="Placement")


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The options that place an array in memory. `parse` checks users' values and makes one."""

    shape: Shape | None = None
    valid: Shape | None = None
    row_stride: int | None = None
    layout: Layout | None = None
    fractal: Shape | None = None
    packing: str | None = None
    nibble_order: str | None = None

    @classmethod
    def parse(cls: type[Options], **given: Any) -> Options:
        known = [field.name for field in fields(cls)]
        if unknown := given.keys() - known:
            guess = min(unknown)
            raise ArgumentTypeError(f"unknown file option {guess!r}. {advice(guess, known)}")
        return cls(**{name: cls._parse(name, x) for name, x in given.items() if x is not None})

    @classmethod
    def _parse(cls, name: str, value: Any) -> Any:
        match name:
            case "row_stride":
                return parse_count(name, value)
            case "layout":
                return get_layout(value)
            case "packing":
                return choose(str(value), _PACKINGS, spell_option(name))
            case "nibble_order":
                return choose(str(value), _NIBBLE_ORDERS, spell_option(name))
        return parse_shape(value, "valid region" if name == "valid" else name)


def spell_option(name: str, value: object = None) -> str:
    """Spells an option both as a keyword and as a flag, such as `shape= (--shape)`."""
    flag = f"--{name.replace('_', '-')}"
    return f"{name}= ({flag})" if value is None else f"{name}={value!r} ({flag} {value})"


def parse_count(name: str, value: Any) -> int:
    count = parse_integer(str(value))
    if count is None or not 0 <= count < 1 << 63:
        raise ArgumentError(
            f"{spell_option(name)} must be a whole number such as 64 or 0x40, not {value!r:.60}"
        )
    return count
