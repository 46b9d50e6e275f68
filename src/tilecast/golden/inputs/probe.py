"""Operands on which any two matrix units of the block model are likely to differ.

Dense lines of many magnitudes show where blocks end and how their sums round. The other lines put
one huge product, or two that cancel, among small ones: the result then shows the bits that the
small ones kept, even beyond the accumulator's own precision.
"""

import math

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, FloatFormat, Format
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.catalog import BF16, E8M0, FP16, FP32
from tilecast.golden.inputs.codes import Integers, Random
from tilecast.golden.inputs.products import Inputs
from tilecast.golden.matrices import Shapes
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.placement.shapes import Shape
from tilecast.plans.blocks import get_block_size
from tilecast.plans.matmul import Source
from tilecast.program.products import Floats, Matrix

_DEPTH = 20  # the binades that each operand spans, and so half of those of the products
_TOP, _TOP_FOR_FP16 = 8, 6  # the exponent of the huge values


def probe_inputs(
    sources: tuple[Source, Source],
    shapes: Shapes,
    start: Shape | None,
    destination: Format,
    block_size: int | None,
    random: Random,
) -> Inputs:
    if destination not in (FP32, FP16, BF16):
        raise ArgumentError(
            f"a probe's result must be FP32, or else FP16 or BF16, not {destination}"
        )
    *batch, m, k = shapes.a
    top = _TOP_FOR_FP16 if destination == FP16 else _TOP
    rows = _Lines(sources[0], math.prod(batch) * m, k, top, random)
    columns = _Lines(sources[1], math.prod(batch) * shapes.b[-1], k, top, random)
    # Huge values stand at pairs of neighbouring places, which all rows and columns agree on.
    anchors = np.flatnonzero(np.arange(k) % 5 < 2)

    b = columns.small(0)
    b[1::2, anchors] = columns.huge()[1::2]

    a = rows.small(k.bit_length() if destination == FP16 else 0)  # so that no sum overflows
    kind, huge = np.arange(len(a)) % 4, rows.huge()[:, 0]
    a[np.ix_(kind > 0, anchors)] = 0
    first = random.between(0, len(anchors) - 1, len(a))
    second = np.where(kind == 2, first ^ 1, random.between(0, len(anchors) - 1, len(a)))
    a[kind > 1, anchors[second[kind > 1] % len(anchors)]] = -huge[kind > 1]
    a[kind > 0, anchors[first[kind > 0]]] = huge[kind > 0]

    c = None
    if start is not None:
        count = math.prod(start)
        exponents = rows.top + columns.top - random.between(0, 3 * _DEPTH // 2, count)
        c = convert(asarray(_numbers(exponents, FP32.precision, random).reshape(start)), FP32)
    left = rows.matrix(a.reshape(shapes.a), -1, block_size)
    right = columns.matrix(b.reshape(*batch, -1, k).swapaxes(-1, -2), -2, block_size)
    return Inputs(left, right, c)


class _Lines:
    """The rows of A, or the columns of B."""

    def __init__(self, source: Source, count: int, k: int, top: int, random: Random) -> None:
        fmt = source.element if isinstance(source, BlockFormat) else source
        is_mx = not isinstance(source, BlockFormat) or source.family is Family.MX
        if not (is_mx and isinstance(fmt, FloatFormat) and fmt.precision <= FP32.precision):
            raise ArgumentError(f"a probe takes floats up to FP32, plain or as MX, not {source}")
        self.source, self.format, self.count, self.k, self.random = source, fmt, count, k, random
        self.top = min(top, fmt.max_exponent)
        # Narrow types need the range of their subnormals. In others, none can be flushed.
        lower = fmt.precision - 1 if isinstance(fmt, BinaryFormat) and fmt.bits <= 8 else 0
        self.depth = min(self.top - fmt.min_exponent + lower, _DEPTH)

    def huge(self) -> Floats:
        return _numbers(np.full((self.count, 1), self.top), self.format.precision, self.random)

    def small(self, headroom: int) -> Floats:
        """Each line has a level of its own, and a spread below it."""
        random, shape = self.random, (self.count, self.k)
        level = random.between(min(headroom, self.depth), self.depth, self.count)[:, None]
        spread = np.minimum(1 << random.between(0, 5, self.count)[:, None], self.depth + 1 - level)
        below = level + random.between(0, 1 << 20, math.prod(shape)).reshape(shape) % spread
        return _numbers(self.top - below, self.format.precision, random)

    def matrix(self, values: Floats, axis: int, block_size: int | None) -> Matrix:
        values = np.ascontiguousarray(values)
        elements = convert(asarray(values), self.format, rounding=Rounding.RTZ, saturate=True)
        if not isinstance(self.source, BlockFormat):
            return elements
        size = get_block_size(block_size, self.source)
        shape = self.source.part_shapes(values.shape, axis, size)["scales"]
        # The scales make up the depth that the elements lack.
        below = self.random.between(0, max(_DEPTH - self.depth, 1), math.prod(shape)).reshape(shape)
        scales: Array = convert(asarray(np.ldexp(1.0, -below)), E8M0)
        return BlockArray(elements, scales, self.source, axis=axis, block_size=size)


def _numbers(exponents: Integers, precision: int, random: Random) -> Floats:
    """Of either sign. Half have fewer significant bits than `precision`, which makes ties."""
    count = exponents.size
    bits = np.where(random.coins(count), precision, random.between(1, precision, count))
    significands = random.between(1 << (precision - 1), (1 << precision) - 1, count)
    signed = np.where(random.coins(count), 1.0, -1.0) * (significands >> (precision - bits))
    return np.asarray(np.ldexp(signed, exponents.ravel() + 1 - bits).reshape(exponents.shape))
