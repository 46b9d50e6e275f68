"""The exact product, on BLAS.

Each row of a and each column of b is a vector of long integers times a power of two. Cut into
slices so short that no sum of their products passes 2**53, these multiply in FP64 without any
rounding, in whatever order and whatever the host's modes (Ozaki, Ogita, Oishi and Rump, 2012). The
products of slices are the digits of a long accumulator, which is rounded once.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.engine import run
from tilecast.formats import Codes, FloatFormat
from tilecast.formats.catalog import FP32, FP64
from tilecast.kernels import matmul as kernels
from tilecast.kernels.core.wide import POSITIVE
from tilecast.ops.matmul.factors import SIDE, Factor, depth_for, layers, tiles

_DEPTH = 512
_MOST_DIGITS = 6 * SIDE * SIDE  # held at once
_NARROWEST = 8
_ONE = Factor(np.array(0x3F800000, np.uint32), FP32, 1)

Integers = NDArray[Any]


class _Extent(NamedTuple):
    """The range of exponents of the set bits: each is worth from 2**low to below 2**high."""

    low: Integers
    high: Integers

    @property
    def span(self) -> int:
        return max(int((self.high - self.low).max()), 1)


@dataclass(frozen=True)
class ExactProduct:
    destination: FloatFormat
    rounding: Rounding
    saturate: bool = False
    ignore_specials: bool = False  # count them as zeros

    def __call__(self, a: Factor, b: Factor, c: Factor, element_flags: bool = False) -> Array:
        codes = np.empty(c.codes.shape, self.destination.code_dtype)
        each = np.empty(codes.shape, np.uint8) if element_flags else None
        return Array(codes, self.destination, self._fill(codes, each, a, b, c, SIDE), each)

    def _fill(
        self, codes: Codes, each: Codes | None, a: Factor, b: Factor, c: Factor, side: int
    ) -> int:
        flags, k = 0, a.codes.shape[-1]
        for tile in tiles(codes.shape, min(k, depth_for(codes.shape, _DEPTH)), side):
            outputs = codes[tile.index], None if each is None else each[tile.index]
            flags |= self._fill_tile(*outputs, *tile.of(a, b, c), side)
        return flags

    def _fill_tile(
        self, codes: Codes, each: Codes | None, a: Factor, b: Factor, c: Factor, side: int
    ) -> int:
        depth = depth_for(codes.shape, _DEPTH)
        rows, columns, special = _survey(a, b, depth)
        width, a_count, b_count = _slicing(rows.span, columns.span, a.codes.shape[-1], depth)
        base, count = rows.low + columns.low, a_count + b_count - 1
        # Digits are added at both ends until they cover c too.
        start, c_special = _extent(_distinct(c))
        below = max(-(int((start.low - base).min()) // width), 0)
        reach = -(-int((start.high - base).max()) // width)
        count = below + max(count, reach)
        if count * codes.size > _MOST_DIGITS:
            return self._fill(codes, each, a, b, c, side // 2)

        digits = np.zeros((count, *codes.shape), np.int64)
        a_width, b_width = (width if n > 1 else FP64.precision for n in (a_count, b_count))
        for x, y in layers(a, b, depth):
            for i in range(a_count):
                left = _slice(x, rows.low + i * width, a_width).astype(float)
                for j in range(b_count if left.any() else 0):
                    right = _slice(y, columns.low + j * width, b_width)
                    with np.errstate(all="ignore"):  # BLAS may raise flags in lanes it discards
                        digits[below + i + j] += (left @ right.astype(float)).astype(np.int64)
        base -= below * width
        if (start.low < start.high).any():
            for position in range(count):
                digits[position] += _slice(c, base + position * width, width)

        kinds = self._kinds(a, b, c, special, bool(c_special.any()))
        kernel = kernels.rounding_kernel(self.destination, self.rounding, self.saturate)
        return run(kernel, [digits, base, width, kinds], [codes], each)

    def _kinds(
        self, a: Factor, b: Factor, c: Factor, special: NDArray[np.bool_], c_special: bool
    ) -> Codes | int:
        """Returns the kinds of each sum's terms; see `kernels/core/wide.py`.

        It looks only at the k that have a special value, unless a result could be -0.
        """
        if self.ignore_specials:
            return POSITIVE
        minus_zero = (_distinct(c).codes == 1 << c.format.sign_bit).any()
        signs_matter = self.rounding is Rounding.RTM or minus_zero
        kinds: Codes | int = 0 if signs_matter else POSITIVE
        if signs_matter or c_special:
            kinds = _more_kinds(kinds, c.codes[None], c.format, _ONE.codes, FP32)
        if signs_matter or special.any():
            ks = slice(None) if signs_matter else special
            left, right = np.moveaxis(a.codes, -1, 0)[ks], np.moveaxis(b.codes, -2, 0)[ks]
            kinds = _more_kinds(kinds, left[..., None], a.format, right[..., None, :], b.format)
        return kinds


def _more_kinds(
    kinds: Codes | int, left: Codes, left_format: FloatFormat, right: Codes, format: FloatFormat
) -> Codes:
    shape = np.broadcast_shapes(left.shape, right.shape)
    steps, more = [np.broadcast_to(x, shape) for x in (left, right)], np.empty(shape[1:], np.uint8)
    run(kernels.kinds_kernel(left_format, format), [*steps, kinds], [more])
    return more


def _distinct(x: Factor) -> Factor:
    """Drops the repeats that broadcasting made."""
    return x.rearranged(lambda y: y[tuple(slice(None if step else 1) for step in y.strides)])


def _extent(x: Factor) -> tuple[_Extent, Codes]:
    """Returns the extent of each element, and whether it is an infinity or a NaN."""
    low, high, special = (np.empty(x.codes.shape, t) for t in (np.int16, np.int16, np.bool_))
    run(kernels.extent_kernel(x.format), [x.codes], [low, high, special.view(np.uint8)])
    return _Extent(low, high), special


def _survey(a: Factor, b: Factor, depth: int) -> tuple[_Extent, _Extent, NDArray[np.bool_]]:
    """The extent of each row of a and each column of b, and the k that have a special value."""
    *batch, m, k = a.codes.shape
    shapes = (*batch, m, 1), (*batch, 1, b.codes.shape[-1])
    lows = [np.full(shape, kernels.NO_BITS, np.int32) for shape in shapes]
    highs, special = [-low for low in lows], np.zeros(k, np.bool_)
    for number, layer in enumerate(layers(a, b, depth)):
        for x, axis, low, high in zip(layer, (-1, -2), lows, highs, strict=True):
            extent, marks = _extent(x)
            np.minimum(low, extent.low.min(axis, keepdims=True), out=low)
            np.maximum(high, extent.high.max(axis, keepdims=True), out=high)
            if marks.any():
                by_k = np.moveaxis(marks, axis, 0).reshape(marks.shape[axis], -1)
                special[number * depth :][:depth] |= by_k.any(axis=1)
    rows, columns = (
        _Extent(low * (low < high), high * (low < high))
        for low, high in zip(lows, highs, strict=True)
    )
    return rows, columns, special


def _slicing(a_span: int, b_span: int, k: int, depth: int) -> tuple[int, int, int]:
    """The width of a slice, and how many a and b need, for the fewest products.

    An operand that is left whole may be wider, if the other's slices make up for it.
    """
    # A digit is also the sum of up to 256 products of slices, over all of k, and stays below 2**62.
    room = min(FP64.precision - (min(k, depth) - 1).bit_length(), 54 - k.bit_length())
    half, a_rest, b_rest = room // 2, room - a_span, room - b_span
    choices = [(half, -(-a_span // half), -(-b_span // half))]
    if a_rest >= _NARROWEST:
        choices.append((a_rest, 1, -(-b_span // a_rest)))
    if b_rest >= _NARROWEST:
        choices.append((b_rest, -(-a_span // b_rest), 1))
    return min(choices, key=lambda choice: (choice[1] * choice[2], -choice[0]))


def _slice(x: Factor, position: Integers, width: int) -> Integers:
    digits = np.empty(x.codes.shape, np.int64)
    positions = np.broadcast_to(position, digits.shape)
    run(kernels.slice_kernel(x.format), [x.codes, positions, width], [digits])
    return digits
