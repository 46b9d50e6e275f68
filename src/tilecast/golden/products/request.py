"""What was asked of `--op matmul`: types, shapes and options, and reading the operands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.pipes import keeping_pipes
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats import Format, get_format
from tilecast.formats.blocks import BlockFormat, find_block_format
from tilecast.formats.catalog import FP32
from tilecast.golden.operands import PathOrValues, is_path, open_operand
from tilecast.golden.products.faults import with_quirks
from tilecast.golden.products.product import Matrix, Product
from tilecast.golden.request import PLACEMENTS, Request
from tilecast.io.blocks import open_block_source
from tilecast.io.options import ReadOptions, WriteOptions, spell_option
from tilecast.ops.blocks import BlockArray
from tilecast.ops.matmul.api import MATMUL
from tilecast.placement.shapes import Shape, check_valid, spell_shape
from tilecast.plans.matmul import Source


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


@dataclass(frozen=True)
class ProductRequest:
    sources: tuple[Source | None, Source | None]
    request: Request
    reading: ReadOptions

    @classmethod
    def of(
        cls, source: Any, request: Request, reading: ReadOptions, more: Sequence[str]
    ) -> "ProductRequest":
        """`more` names the settings that the caller takes care of."""
        known = [*(option.name for option in MATMUL.options), "block_size", *PLACEMENTS, *more]
        for name, value in request.settings.items():
            if name == "device" and name not in known:
                raise ArgumentError(
                    "nobody has published how a device's Cube accumulates; generate a probe "
                    "(--probe) to find the accumulation, and give that in place of the device"
                )
            if name not in known and value is not False:
                raise ArgumentError(f"{spell_option(name)} is no option of matmul here")
        return cls(_get_sources(source), request, reading)

    @property
    def destination(self) -> Format:
        return FP32 if self.request.format is None else get_format(self.request.format)

    def shapes(self, default: Shape) -> tuple[Shapes, Shapes]:
        """The physical ones, and the valid regions."""
        sizes = self.reading.shape if self.reading.shape is not None else default
        return Shapes.of(sizes), Shapes.of(check_valid(self.reading.valid, sizes))

    def placement(self, *files: str) -> Mapping[str, Any]:
        """The layout and the fractal that were given for the first of those files to have any."""
        for file in files:
            given = {x: self.request.settings.get(f"{file}_{x}") for x in ("layout", "fractal")}
            parsed = WriteOptions.parse(**given)
            if stated := {x: getattr(parsed, x) for x in given if given[x] is not None}:
                return {"fractal": None} | stated
        return {}

    def product(self, a: Matrix, b: Matrix, c: Array | None) -> Product:
        given = self.request.settings
        if not any(isinstance(x, BlockArray) for x in (a, b)):
            for name in (x for x in given if x == "block_size" or "scale" in x):
                raise ArgumentError(f"{spell_option(name)} goes with operands of a block format")
        settings = {x.name: x.parse(given[x.name]) for x in MATMUL.options if x.name in given}
        product = Product(a, b, c, self.destination, settings)
        product.dots(np.arange(1)).run()  # which refuses what does not go together
        return with_quirks(product, self.request.quirks)

    @keeping_pipes()
    def load(self, inputs: Sequence[PathOrValues]) -> tuple[Product, Shapes]:
        """With the physical shapes."""
        if len(inputs) not in (2, 3):
            raise ArgumentError(f"matmul takes two inputs, or three with c, not {len(inputs)}")
        (a, left), (b, right) = (self._matrix(inputs[side], side) for side in (0, 1))
        if a.shape[-1] != b.shape[-2] or not _broadcast(left[:-2], right[:-2]):
            raise ArgumentError(
                f"a is {spell_shape(a.shape)} and b is {spell_shape(b.shape)}; "
                "they must be MxK and KxN, after any batch axes that broadcast"
            )
        physical = Shapes(left, right, (*_broadcast(left[:-2], right[:-2])[0], left[-2], right[-1]))
        region = Product(a, b, None, FP32, {}).shape
        c = _load_start(inputs[2], physical.result, region) if inputs[2:] else None
        return self.product(a, b, c), physical

    def _matrix(self, operand: PathOrValues, side: int) -> tuple[Matrix, Shape]:
        name, fmt, axis = "ab"[side], self.sources[side], -1 - side
        options = replace(self.reading, **self.placement("b") if side else {})
        if options.shape is not None or options.valid is not None:
            physical, valid = self.shapes(options.valid or ())
            shape = physical[side] if options.shape else None
            options = replace(options, shape=shape, valid=options.valid and valid[side])
        x: Matrix
        if isinstance(operand, BlockArray):
            x, shape = operand, options.shape or operand.shape
            if fmt not in (None, x.format) or x.shape != (options.valid or shape):
                raise ArgumentError(f"{name} is a {x!r}, which is not the given type or shape")
        elif isinstance(fmt, BlockFormat):
            if not is_path(operand):
                raise ArgumentTypeError(f"{name} must be a BlockArray of {fmt}, or its file")
            scales = WriteOptions(**self.placement(*["b_scale"] * side, "scale"))
            size = self.request.settings.get("block_size")
            with open_operand(operand, name, fmt.element, options) as elements:
                _need_matrix(name, elements.physical_shape)
            with open_block_source(operand, fmt, axis, size, options, scales) as blocks:
                parts = {part: source.load() for part, source in blocks.parts.items()}
                shape = blocks.parts["elements"].physical_shape
            x = BlockArray(format=fmt, axis=axis, block_size=size, **parts)
        else:
            with open_operand(operand, name, fmt, options) as source:
                x, shape = source.load(), source.physical_shape
        _need_matrix(name, shape)
        if isinstance(x, BlockArray) and x.axis != len(x.shape) + axis:
            raise ArgumentError(f"the blocks of {name} must lie along K, its axis {axis}")
        return x, shape


def _get_sources(source: Any) -> tuple[Source | None, Source | None]:
    """One type for both operands, or a pair, as in "e4m3,e5m2"."""
    names = source.split(",") if isinstance(source, str) else source
    names = list(names) if isinstance(names, tuple | list) else [names]
    if len(names) not in (1, 2):
        raise ArgumentError(f"a product has one type of operands or two, not {len(names)}")
    a, b = (x if x is None else find_block_format(x) or get_format(x) for x in (names * 2)[:2])
    return a, b


def _need_matrix(name: str, shape: Shape) -> None:
    if len(shape) < 2:
        raise ArgumentError(f"{name} is no matrix; give the product's shape (--shape MxKxN)")


def _broadcast(*shapes: Shape) -> list[Shape]:
    """The common shape, if there is one."""
    try:
        return [np.broadcast_shapes(*shapes)]
    except ValueError:
        return []


def _load_start(operand: PathOrValues, physical: Shape, region: Shape) -> Array:
    """A matrix like the result, or a bias for each column. It lies by rows, and is FP32 unless it
    says otherwise."""
    with open_operand(operand, "c", None, ReadOptions(), FP32) as source:
        c, name = source.load(), source.name
    if c.ndim == 1 and c.size == math.prod(physical):
        c = c.reshape(physical)
    for shape in (region, physical):
        if _broadcast(c.shape, shape) == [shape]:
            return Array(np.broadcast_to(c.codes, shape)[tuple(map(slice, region))], c.format)
    raise (FileError if is_path(operand) else ArgumentError)(
        f"{name} holds {spell_shape(c.shape)} {c.format} elements, but c must be "
        f"{spell_shape(physical)} like the result, or a bias of {physical[-1]}"
    )
