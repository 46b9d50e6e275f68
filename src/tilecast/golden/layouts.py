"""The layouts in which a matrix may have been stored by mistake."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilecast.formats import Format
from tilecast.formats.catalog import E8M0
from tilecast.placement.layouts import Layout, fractal_shape
from tilecast.placement.shapes import Shape

_PLAIN = {Layout.ND: "stored by rows (ND)", Layout.DN: "transposed (DN)"}
# A matrix unit takes the MX scales of its left operand as ZZ, and those of its right one as NN.
_OF_SCALES = {Layout.ZZ: (16, 2), Layout.NN: (2, 16)}


class Arrangement(NamedTuple):
    name: str
    text: str  # completes "the output is ..."
    layout: Layout
    sides: Shape  # of a fractal
    is_usual: bool  # whether the layout has these fractals by default


def arrangements(fmt: Format) -> Iterator[Arrangement]:
    for layout in (Layout.ND, Layout.DN, Layout.NZ, Layout.ZN, Layout.ZZ, Layout.NZT):
        if layout is Layout.NZT and fmt.bits == 16:  # for these types it is ZN
            continue
        name, usual = f"layout-{layout.lower()}", fractal_shape(layout, fmt.bits)
        text = _PLAIN.get(layout, f"stored in the {layout} layout")
        yield Arrangement(name, text, layout, usual, True)
        if layout.has_fractals and usual != (16, 16):
            yield Arrangement(f"{name}-16", f"{text} with 16x16 fractals", layout, (16, 16), False)
    if fmt == E8M0:
        for layout, (rows, columns) in _OF_SCALES.items():
            text = f"stored in the {layout} layout with {rows}x{columns} fractals"
            yield Arrangement(
                f"layout-{layout.lower()}-pairs", text, layout, (rows, columns), False
            )


def divisors(size: int) -> list[int]:
    """The lengths that a row of a matrix of this size can have, apart from 1 and the size."""
    small = [x for x in range(2, math.isqrt(size) + 1) if size % x == 0]
    return sorted({*small, *(size // x for x in small)})
