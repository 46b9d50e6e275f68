"""The accumulations that walk along k: PTO's chain and the block model.

A lane is an element of the result. The columns of a tile are packed into panels, and all rows pass
over one panel while it is in cache.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.engine import Kernel, run
from tilecast.formats import BinaryFormat, Codes
from tilecast.formats.catalog import FP32, FP64
from tilecast.kernels.block_model import Datapath, block_kernel, unpacking_kernel
from tilecast.kernels.matmul import chain_kernel
from tilecast.ops.arithmetic import add
from tilecast.ops.convert import convert
from tilecast.ops.matmul.factors import Factor, Shape, converted, depth_for, layers, tiles
from tilecast.plans.accumulation import Place
from tilecast.plans.matmul import BlockRule

_PANEL = 64
_DEPTH = 256
_CACHE_LINE = 64
_ROWS_AT_ONCE = 4  # eight registers of sums keep a CPU's multiply-add units busy


class _Side(NamedTuple):
    """How a kernel takes one operand."""

    planes: Callable[[Factor], list[Codes]]  # arrays with one word for each element
    step_axes: Shape


class _Unit(NamedTuple):
    """A kernel that accumulates, and how it takes its operands."""

    kernel: Kernel
    left: _Side
    right: _Side
    rows: int = 1  # how many rows one lane computes
    run_length: int = 1  # k is filled up with zeros to a multiple of this
    interleave: int | None = None


def fused_chain(a: Factor, b: Factor, c: Factor, accumulator: BinaryFormat) -> Codes:
    narrow = accumulator != FP64 and a.in_fp32 and b.in_fp32
    source = FP32 if narrow else FP64

    def planes(x: Factor) -> list[Codes]:
        plane = _plane(x.codes.shape, source.bits)
        convert(Array(x.codes, x.format), source, out=plane)
        return [plane]

    def unit(left: Factor, _right: Factor) -> _Unit:
        rows = _ROWS_AT_ONCE if source == accumulator and left.codes.shape[-2] >= _PANEL else 1
        sides = _Side(planes, (-1, rows)), _Side(planes, (-1,))
        return _Unit(chain_kernel(source, accumulator, rows), *sides, rows)

    return _accumulate(a, b, converted(c, accumulator), unit)


def in_blocks(a: Factor, b: Factor, c: Factor, rule: BlockRule) -> Codes:
    def unit(left: Factor, right: Factor) -> _Unit:
        path = Datapath(rule, (left.precision, right.precision), left.in_fp32 and right.in_fp32)
        first, second = (_Side(partial(_unpacked, path, side), path.step_axes) for side in (0, 1))
        length = rule.chained_blocks * rule.block
        return _Unit(block_kernel(path), first, second, 1, length, rule.interleave)

    fmt = rule.accumulator
    start = converted(c, fmt)
    if rule.c is Place.LAST:
        products = _accumulate(a, b, np.zeros_like(start), unit)
        total = stored_codes(add(Array(start, fmt), Array(products, fmt)))
    else:
        total = _accumulate(a, b, start, unit)
    total[(total & rule.nan) > fmt.max_code + 1] = rule.nan
    return total


def _unpacked(path: Datapath, side: int, x: Factor) -> list[Codes]:
    planes = [_plane(x.codes.shape, bits) for bits in path.plane_bits]
    run(unpacking_kernel(x.format, x.scales is not None, path, side), x.planes, planes)
    return planes


def _plane(shape: Shape, bits: int) -> Codes:
    """Allocates an array that starts on a cache line.

    Loads that straddle two lines cost a fifth of the speed.
    """
    size = math.prod(shape) * bits // 8
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(f"u{bits // 8}").reshape(shape)


def _accumulate(
    a: Factor, b: Factor, total: Codes, unit_for: Callable[[Factor, Factor], _Unit]
) -> Codes:
    """Adds the products to `total`, in place."""
    sums, (m, n) = total, total.shape[-2:]
    if n < min(m, _PANEL):  # so that the lanes run along the longer side
        a, b, sums = b.rearranged(_flipped), a.rearranged(_flipped), _flipped(total)
    unit = unit_for(a, b)
    depth = max(depth_for(sums.shape, _DEPTH) // unit.run_length, 1) * unit.run_length
    for tile in tiles(sums.shape, min(a.codes.shape[-1] + unit.run_length, depth)):
        _add_to_tile(sums[tile.index], *tile.operands(a, b), unit, depth)
    return total


def _add_to_tile(sums: Codes, a: Factor, b: Factor, unit: _Unit, depth: int) -> None:
    *batch, m, n = sums.shape
    width = _PANEL if n > _PANEL // 4 else n  # a narrower panel is read lane by lane
    total = _padded(sums, unit.rows, width)
    groups, panels = total.shape[-2] // unit.rows, total.shape[-1] // width
    lanes = (*batch, panels, groups, width)

    def in_groups(x: Codes) -> Codes:
        filled = _deinterleaved(_padded(x, unit.rows, unit.run_length), -1, unit)
        return filled.reshape(*batch, 1, groups, 1, unit.rows, -1)

    def in_panels(y: Codes) -> Codes:
        filled = _deinterleaved(_padded(y, unit.run_length, width), -2, unit)
        return filled.reshape(*batch, -1, panels, width).swapaxes(-3, -2).copy()[..., None, :, :]

    def steps(x: Factor, side: _Side, axes: Shape) -> list[Codes]:
        moved = (np.moveaxis(plane, axes, range(len(axes))) for plane in side.planes(x))
        split = (plane.reshape(side.step_axes + plane.shape[len(axes) :]) for plane in moved)
        return [np.broadcast_to(y, y.shape[: len(side.step_axes)] + lanes) for y in split]

    def by_row(whole: Codes) -> list[Codes]:
        split = whole.reshape(*batch, groups, unit.rows, panels, width)
        return list(np.moveaxis(split, -3, 0).swapaxes(-3, -2))

    spare = np.empty_like(total)
    for x, y in layers(a, b, depth):
        left = steps(x.rearranged(in_groups), unit.left, (-1, -2))
        right = steps(y.rearranged(in_panels), unit.right, (-2,))
        run(unit.kernel, left + right + by_row(total), by_row(spare))
        total, spare = spare, total
    sums[...] = total[..., :m, :n]


def _flipped(x: Codes) -> Codes:
    return x.swapaxes(-1, -2)


def _padded(x: Codes, rows: int, columns: int) -> Codes:
    """Returns a contiguous copy, padded with zeros to multiples of `rows` and `columns`."""
    *batch, m, n = x.shape
    filled = np.zeros((*batch, m + -m % rows, n + -n % columns), x.dtype.newbyteorder("="))
    filled[..., :m, :n] = x
    return filled


def _deinterleaved(x: Codes, axis: int, unit: _Unit) -> Codes:
    """Reorders k so that the products of each interleaved block are adjacent."""
    if not unit.interleave:
        return x
    turns = unit.run_length // (2 * unit.interleave)
    order = np.arange(x.shape[axis]).reshape(-1, turns, 2, unit.interleave).swapaxes(1, 2)
    return x.take(order.ravel(), axis)
