"""The operands of a matrix product: their types, their shapes and their files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError, FileError
from tilecast.formats.catalog import FP32
from tilecast.golden.operand import Frame, Operand, PathOrValues, Scales, get_any_format
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.ops.blocks import BlockArray
from tilecast.placement.shapes import Shape, check_valid, spell_shape
from tilecast.plans.matmul import Source
from tilecast.program.products import Matrix

# The two operands of a product are seldom stored alike: B is often stored by columns.
PLACEMENTS = tuple(f"{x}_{y}" for x in ("b", "scale", "b_scale") for y in ("layout", "fractal"))
_BY_ROWS = dict.fromkeys(("layout", "fractal", "row_stride"))


class Shapes(NamedTuple):
    a: Shape
    b: Shape
    result: Shape

    @classmethod
    def of(cls, sizes: Shape) -> "Shapes":
        if len(sizes) < 3 or min(sizes) < 1:
            raise ArgumentError(
                "the shape of a product is MxKxN, such as 64x128x64, after any batch axes; "
                f"got {spell_shape(sizes)}"
            )
        *batch, m, k, n = sizes
        return cls((*batch, m, k), (*batch, k, n), (*batch, m, n))


def shapes_of(reading: ReadOptions, default: Shape) -> tuple[Shapes, Shapes]:
    """The physical shapes and the valid regions that the options give as MxKxN."""
    sizes = default if reading.shape is None else reading.shape
    return Shapes.of(sizes), Shapes.of(check_valid(reading.valid, sizes))


def get_sources(source: Any) -> tuple[Source | None, Source | None]:
    """One type for both operands, or a pair, as in "e4m3,e5m2"."""
    names = source.split(",") if isinstance(source, str) else source
    names = list(names) if isinstance(names, tuple | list) else [names]
    if len(names) not in (1, 2):
        raise ArgumentError(f"a product has one type of operands or two, not {len(names)}")
    return get_any_format(names[0]), get_any_format(names[-1])


def load_matrices(
    inputs: Sequence[PathOrValues], source: Any, settings: Mapping[str, Any], reading: ReadOptions
) -> tuple[list[Matrix], list[Shape]]:
    """The valid regions of a, b and perhaps c, and the physical shapes of a and b."""
    if len(inputs) not in (2, 3):
        raise ArgumentError(f"matmul takes two inputs, or three with c, not {len(inputs)}")
    (a, left), (b, right) = (
        _load_matrix(inputs[side], side, fmt, settings, reading)
        for side, fmt in enumerate(get_sources(source))
    )
    if a.shape[-1] != b.shape[-2] or not _can_broadcast(left[:-2], right[:-2]):
        raise ArgumentError(
            f"a is {spell_shape(a.shape)} and b is {spell_shape(b.shape)}; "
            "they must be MxK and KxN, after any batch axes that broadcast"
        )
    shapes = _result_shape(left, right), _result_shape(a.shape, b.shape)
    return [a, b, *(_load_start(c, *shapes) for c in inputs[2:])], [left, right]


def product_frames(
    operands: Sequence[Matrix], physical: Sequence[Shape], settings: Mapping[str, Any]
) -> tuple[Frame, ...]:
    """The frames of the operands, and then that of the result."""
    (a, b, *starts), result = operands, _result_shape(*physical)
    of_scales = _placement(settings, "scale"), _placement(settings, "b_scale", "scale")
    return (
        Frame("input_a", physical[0], a.shape, {}, of_scales[0]),
        Frame("input_b", physical[1], b.shape, _placement(settings, "b"), of_scales[1]),
        *(Frame("input_c", result[-len(c.shape) :], c.shape, _BY_ROWS) for c in starts),
        Frame("golden", result, _result_shape(a.shape, b.shape)),
    )


def _placement(settings: Mapping[str, Any], *files: str) -> Mapping[str, Any]:
    """The layout and the fractal that were given for the first of these files that has any."""
    for file in files:
        given = {x: settings.get(f"{file}_{x}") for x in ("layout", "fractal")}
        parsed = WriteOptions.parse(**given)
        if stated := {x: getattr(parsed, x) for x in given if given[x] is not None}:
            return {"fractal": None} | stated
    return {}


def _load_matrix(
    source: PathOrValues,
    side: int,
    fmt: Source | None,
    settings: Mapping[str, Any],
    reading: ReadOptions,
) -> tuple[Matrix, Shape]:
    """`side` is 0 for a and 1 for b."""
    name, options = "ab"[side], replace(reading, **_placement(settings, "b") if side else {})
    if options.shape is not None or options.valid is not None:
        physical, valid = shapes_of(reading, options.valid or ())
        shape = physical[side] if options.shape else None
        options = replace(options, shape=shape, valid=options.valid and valid[side])
    if isinstance(source, BlockArray):
        x, shape = source, options.shape or source.shape
        if fmt not in (None, x.format) or x.shape != (options.valid or shape):
            raise ArgumentError(f"{name} is a {x!r}, which is not the given type or shape")
        _need_matrix(name, shape)
        if x.axis != len(x.shape) - 1 - side:
            raise ArgumentError(f"the blocks of {name} must lie along K, its axis {-1 - side}")
        return x, shape
    stored = _placement(settings, "b_scale", "scale") if side else _placement(settings, "scale")
    scales = Scales(-1 - side, settings.get("block_size"), None, WriteOptions(**stored))
    operand = Operand(source, fmt, options, scales, name, is_input=True)
    if operand.block_format and operand.is_file:
        with operand.open() as elements:  # its scales could not be read without a shape
            _need_matrix(name, elements.physical_shape)
    matrix, shape = operand.load()
    _need_matrix(name, shape)
    return matrix, shape


def _need_matrix(name: str, shape: Shape) -> None:
    if len(shape) < 2:
        raise ArgumentError(f"{name} is not a matrix; give the product's shape (--shape MxKxN)")


def _result_shape(a: Shape, b: Shape) -> Shape:
    return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def _can_broadcast(*shapes: Shape) -> bool:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


def _load_start(source: PathOrValues, physical: Shape, region: Shape) -> Array:
    """Reads c, a matrix like the result or a bias for each column. By default it is FP32."""
    operand = Operand(source, role="c", is_input=True)
    with operand.open(FP32) as reader:
        c = reader.load()
    if c.ndim == 1 and c.size == math.prod(physical):
        c = c.reshape(physical)
    for shape in (region, physical):
        if _can_broadcast(c.shape, shape) and np.broadcast_shapes(c.shape, shape) == shape:
            return Array(np.broadcast_to(c.codes, shape)[tuple(map(slice, region))], c.format)
    raise (FileError if operand.is_file else ArgumentError)(
        f"{operand.name} holds {spell_shape(c.shape)} {c.format} elements, but c must be "
        f"{spell_shape(physical)} like the result, or a bias of {physical[-1]}"
    )
