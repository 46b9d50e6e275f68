"""The operands of a product: their values as one float format, their shapes, and their tiles."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tilecast._support.boxes import boxes
from tilecast.array import Array, stored_codes
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes, FloatFormat
from tilecast.formats.blocks import Family
from tilecast.formats.catalog import FP32, FP64, fits_fp32
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import valid_codes
from tilecast.ops.operands import is_untyped, same_format
from tilecast.plans.accumulation import Accumulation
from tilecast.plans.matmul import Matmul

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Factor:
    """An operand of a product, as the codes of one float format."""

    codes: Codes
    format: FloatFormat
    precision: int  # no value has more significant bits
    scales: Codes | None = None  # an E8M0 code for each element
    in_fp32: bool = False  # whether every value is known to be an FP32 value

    @property
    def planes(self) -> list[Codes]:
        return [self.codes] if self.scales is None else [self.codes, self.scales]

    def rearranged(self, change: Callable[[Codes], Codes]) -> "Factor":
        scales = None if self.scales is None else change(self.scales)
        return replace(self, codes=change(self.codes), scales=scales)


class Operands(NamedTuple):
    """The factors as (..., m, k), (..., k, n) and (..., m, n), all with the same batch axes."""

    a: Factor
    b: Factor
    c: Factor
    shape: Shape  # the shape of the result that the user gets


def read_operand(values: Values, name: str) -> Array | BlockArray:
    if isinstance(values, BlockArray):
        return values
    return same_format({name: values}, [FP32])[0] if is_untyped(values) else asarray(values)


def as_factor(operand: Array | BlockArray, plan: Matmul, keep_scales: bool) -> Factor:
    """Applies the plan's casts.

    With `keep_scales`, MX elements stay apart from their scales, and so keep their exponents.
    """
    if isinstance(operand, BlockArray):
        if not plan.casts:
            return _of_blocks(operand, keep_scales)
        operand = operand.dequantize(FP64)
    for fmt, mode in plan.casts:
        operand = convert(operand, fmt, rounding=mode)
    return _of_array(operand)


def _of_array(array: Array) -> Factor:
    fmt = array.format
    assert isinstance(fmt, FloatFormat)
    return Factor(valid_codes(array), fmt, fmt.precision, in_fp32=fits_fp32(fmt))


def _of_blocks(blocks: BlockArray, keep_scales: bool) -> Factor:
    fmt, element = blocks.format, blocks.format.element
    values = blocks.dequantize(FP32)
    in_fp32 = not values.flags
    if keep_scales and fmt.family is Family.MX and isinstance(element, FloatFormat):
        block_of = np.arange(blocks.shape[blocks.axis]) // blocks.block_size
        scales = blocks.scales.codes.take(block_of, blocks.axis)
        return replace(_of_array(blocks.elements), scales=scales, in_fp32=in_fp32)
    # FP64 holds every value exactly, and none as a subnormal.
    if keep_scales or not in_fp32:
        values = blocks.dequantize(FP64)
    scale_bits = {Family.MX: 0, Family.HIF4: 3, Family.NVFP4: FP32.precision}[fmt.family]
    element_bits = element.precision if isinstance(element, FloatFormat) else element.bits
    return replace(_of_array(values), precision=element_bits + scale_bits, in_fp32=in_fp32)


def as_start(c: Values = None) -> Factor:
    if isinstance(c, str | Accumulation):
        raise ArgumentTypeError(f"c must hold floats, not {c!r}; pass that as accumulation=")
    start = read_operand(0.0 if c is None else c, "c")
    if not (isinstance(start, Array) and isinstance(start.format, FloatFormat)):
        raise ArgumentTypeError(f"c holds {start.format}; it must hold a float type such as FP32")
    return _of_array(start)


def converted(factor: Factor, fmt: FloatFormat) -> Codes:
    """Returns the factor's codes in `fmt`, rounded to nearest even."""
    return stored_codes(convert(Array(factor.codes, factor.format), fmt))


def product_shape(left: Shape, right: Shape) -> Shape:
    """Follows `numpy.matmul`: batch axes broadcast, and a vector is a row or a column."""
    given = f"a has the shape {left} and b has {right}"
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise ArgumentError(f"{given}; they must be (..., m, k) and (..., k, n)")
    try:
        batch = np.broadcast_shapes(left[:-2], right[:-2])
    except ValueError:
        raise ArgumentError(f"{given}; their batch axes do not broadcast") from None
    return batch + left[-2:-1] + right[1:][-1:]


def check_start_shape(start: Shape, shape: Shape) -> None:
    pairs = zip(start[::-1], shape[::-1], strict=False)
    if len(start) > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ArgumentError(
            f"c has the shape {start}, which does not broadcast to the product's {shape}"
        )


def as_matrices(a: Factor, b: Factor, c: Factor) -> Operands:
    left, right = a.codes.shape, b.codes.shape
    shape, batch = product_shape(left, right), np.broadcast_shapes(left[:-2], right[:-2])
    (m,), k, (n,) = left[-2:-1] or (1,), left[-1], right[1:][-1:] or (1,)
    check_start_shape(c.codes.shape, shape)
    c = c.rearranged(lambda x: np.broadcast_to(x, shape))
    if len(right) <= 2:  # a batch that shares b is one tall product
        batch, m = (), int(np.prod(left[:-1]))
        a = a.rearranged(lambda x: x.reshape(m, k))
    a = a.rearranged(lambda x: np.broadcast_to(x, (*batch, m, k)))
    b = b.rearranged(lambda x: np.broadcast_to(x if x.ndim > 1 else x[:, None], (*batch, k, n)))
    return Operands(a, b, c.rearranged(lambda x: x.reshape(*batch, m, n)), shape)


# A product is cut into tiles, so that its working memory is bounded and stays in cache.


SIDE = 512
_LAYER_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Tile:
    """A rectangle of the result, in one or more matrices of the batch."""

    batch: tuple[slice, ...]
    rows: slice
    columns: slice

    @property
    def index(self) -> tuple[slice, ...]:
        return *self.batch, self.rows, self.columns

    def of(self, a: Factor, b: Factor, c: Factor) -> tuple[Factor, Factor, Factor]:
        return *self.operands(a, b), c.rearranged(lambda x: x[self.index])

    def operands(self, a: Factor, b: Factor) -> tuple[Factor, Factor]:
        return (
            a.rearranged(lambda x: x[(*self.batch, self.rows)]),
            b.rearranged(lambda x: x[(*self.batch, slice(None), self.columns)]),
        )


def tiles(shape: Shape, depth: int, side: int = SIDE) -> Iterator[Tile]:
    """Cuts the result into tiles, taking many small matrices at a time.

    `depth` is how much of k is held at once.
    """
    *batch, m, n = shape
    rows, columns, matrices = min(m, side), min(n, side), math.prod(batch)
    count = max(side * side // max(rows * columns, (rows + columns) * depth, 1), 1)
    for first in range(0, matrices, count):
        for box in boxes(tuple(batch), first, min(first + count, matrices)):
            index = tuple(slice(along.start, along.stop) for along in box)
            for row, column in product(range(0, m, side), range(0, n, side)):
                yield Tile(index, slice(row, row + side), slice(column, column + side))


def depth_for(shape: Shape, least: int) -> int:
    """Returns how much of k to take at a time.

    A small result takes more, to spend less time in Python.
    """
    return max(least, _LAYER_ELEMENTS // max(sum(shape[-2:]), 4))


def layers(a: Factor, b: Factor, depth: int) -> Iterator[tuple[Factor, Factor]]:
    """Yields the operands in slices along k, each `depth` long."""

    def layer(ks: slice) -> tuple[Factor, Factor]:
        return a.rearranged(lambda x: x[..., ks]), b.rearranged(lambda x: x[..., ks, :])

    return (layer(slice(k, k + depth)) for k in range(0, a.codes.shape[-1], depth))
