"""Shapes as people write them."""

import math
import operator
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np

from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats.storage import describe_index

Shape = tuple[int, ...]
ShapeLike = int | str | Sequence[int]

MAX_RANK = 16
MAX_ELEMENTS = 1 << 56  # byte counts then fit 64 bits

_BETWEEN_AXES = re.compile(r"\s*[xX*,\N{MULTIPLICATION SIGN}]\s*|\s+")
_AXIS = re.compile(r"-?[0-9]{1,30}")


def parse_shape(shape: ShapeLike, what: str = "shape", *, open_axis: bool = False) -> Shape:
    """Reads 4x128, "4,128", (4, 128) or 512. With `open_axis`, one axis may be -1."""
    axes = _axes_of_text(shape, what) if isinstance(shape, str) else _axes_of_object(shape, what)
    if len(axes) > MAX_RANK:
        raise ArgumentError(f"the {what} has {len(axes)} axes; the limit is {MAX_RANK}")
    if math.prod(abs(axis) or 1 for axis in axes) > MAX_ELEMENTS:
        raise ArgumentError(f"the {what} is too large; the limit is 2^56 elements")
    if min(axes, default=0) < -open_axis or axes.count(-1) > 1:
        allowance = " but at most one -1" if open_axis else ""
        raise ArgumentError(f"the {what} {spell_shape(axes)} must have no negative axis{allowance}")
    return axes


def spell_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "()"


def spell_index(flat_index: int, shape: Shape) -> str:
    return describe_index(tuple(map(int, np.unravel_index(flat_index, shape))))


def check_valid(valid: Shape | None, shape: Shape) -> Shape:
    """The valid region, which is the corner of `shape` that starts at index 0."""
    if valid is None:
        return shape
    if len(valid) != len(shape) or any(map(operator.gt, valid, shape)):
        raise ArgumentError(
            f"the valid region {spell_shape(valid)} does not lie within the shape "
            f"{spell_shape(shape)}; give a shape (--shape) with as many axes, none of them shorter"
        )
    return valid


def shapes_agree(first: Shape, second: Shape) -> bool:
    """Whether two shapes of one size are equal, or one merges neighbouring axes of the other.

    2x8x128 agrees with 16x128 and with 2048. 4x256 does not agree with 128x8 or with 256x4.
    """
    if len(first) == len(second):
        return first[:-1] == second[:-1]
    merged, split = (
        {1, math.prod(shape), *accumulate(shape, operator.mul)}
        for shape in sorted((first, second), key=len)
    )
    return merged <= split


def _axes_of_text(text: str, what: str) -> Shape:
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("()", "[]"):
        inner = inner[1:-1].strip().removesuffix(",")
        if not inner:
            return ()
    words = _BETWEEN_AXES.split(inner)
    if not all(map(_AXIS.fullmatch, words)):
        raise ArgumentError(f"the {what} {text[:60]!r} is not understood; write it like 4x128")
    return tuple(map(int, words))


def _axes_of_object(shape: Any, what: str) -> Shape:
    try:
        axes = list(shape)
    except TypeError:
        axes = [shape]
    if not isinstance(shape, bytes | Set | Mapping) and bool not in map(type, axes):
        with suppress(TypeError):
            return tuple(map(operator.index, axes))
    raise ArgumentTypeError(f"the {what} must be integers such as (4, 128), not {shape!r:.60}")
