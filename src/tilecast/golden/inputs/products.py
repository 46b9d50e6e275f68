"""Operands whose product is exact in any order, and depends on every element and scale.

If all terms are multiples of one quantum, and their magnitudes add up to less than 2**(bits + 1)
quanta, a unit that keeps `bits` fraction bits never rounds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat, Format
from tilecast.formats.blocks import MICRO_SPANS, BlockFormat, Family
from tilecast.formats.catalog import E8M0, FP16, FP32
from tilecast.golden.inputs.codes import Integers, Random
from tilecast.golden.matrices import Shapes
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.placement.shapes import Shape
from tilecast.plans.blocks import get_block_size
from tilecast.plans.matmul import Source
from tilecast.program.products import Floats, Matrix, values_of

FEWEST_KNOWN_BITS = 13  # NVIDIA's FP8 units

_LARGEST_ELEMENT = 256  # in units; HF32 and BF16 still hold it
_ATTEMPTS = 8
_TRIED = 1 << 19  # products
_TENSOR_SCALES = (2.0, 0.25)


class Inputs(NamedTuple):
    a: Matrix
    b: Matrix
    c: Array | None
    kept_bits: int = 0  # that a unit needs to be exact on them
    blind_spots: tuple[str, ...] = ()


def exact_inputs(
    sources: tuple[Source, Source],
    shapes: Shapes,
    start: Shape | None,
    destination: FloatFormat,
    block_size: int | None,
    kept_bits: int | None,
    random: Random,
) -> Inputs:
    """`start` is the shape of c. The bits are the fewest that any known unit keeps, if K allows."""
    k, spread = shapes.a[-1], math.prod(map(_spread, sources))
    needed = (k * spread + (start is not None)).bit_length() - 1
    usual = FP16.fraction_bits if destination == FP16 else FEWEST_KNOWN_BITS
    bits = kept_bits or min(max(usual, needed), FP32.fraction_bits)
    if bits < needed:
        raise ArgumentError(
            f"no sum of {k:,} such products is exact in {bits} fraction bits; it needs {needed}"
        )
    room = (2 << bits) - 1
    visible = 1 << destination.precision  # beyond it, the final cast hides a change by one quantum
    largest_c = 0 if start is None else max(min(room // 8, room - k * spread, visible // 4), 1)
    largest = min((room - largest_c) // (k * spread), max(visible // math.isqrt(k * spread), 1))
    left = _magnitudes(sources[0], math.isqrt(largest))
    right = _magnitudes(sources[1], largest // int(left[-1]))
    left = _magnitudes(sources[0], largest // int(right[-1]))

    sizes = [get_block_size(block_size, x) if isinstance(x, BlockFormat) else 0 for x in sources]
    has_range = start is None and destination.max_exponent >= FP32.max_exponent
    for _ in range(_ATTEMPTS):
        exponents = _scale_exponents(sources, shapes, sizes, has_range, random)
        a = _operand(
            sources[0], _elements(left, shapes.a, random), exponents[0], 0, sizes[0], random
        )
        b = _operand(
            sources[1], _elements(right, shapes.b, random), exponents[1], 1, sizes[1], random
        )
        if not (blind_spots := _blind_spots(values_of(a), values_of(b), sizes)):
            break
    c = None
    if start is not None:
        quantum = math.prod(_quantum(source, side) for side, source in enumerate(sources))
        c = convert(asarray(quantum * _elements(np.arange(1, largest_c + 1), start, random)), FP32)
    if bits >= destination.precision and _hides_elements(a, b, c, destination):
        blind_spots += (f"some dropped elements, which the cast to {destination} rounds away",)
    return Inputs(a, b, c, bits, blind_spots)


def _element_format(source: Source) -> Format:
    return source.element if isinstance(source, BlockFormat) else source


def _unit(source: Source) -> float:
    """Elements are its multiples. It is 1 unless the type's range lies elsewhere."""
    fmt = _element_format(source)
    return max(min(1.0, math.ldexp(1, math.frexp(fmt.max)[1] - 3)), float(fmt.smallest_positive))


def _quantum(source: Source, side: int) -> float:
    if not isinstance(source, BlockFormat):
        return _unit(source)
    shared = _TENSOR_SCALES[side] if source.family is Family.NVFP4 else 1
    return math.ldexp(_unit(source) * shared, source.element_exponent + _LEAST_EXPONENTS[side])


def _spread(source: Source) -> int:
    """By how much the scales can raise an element within one sum."""
    if not isinstance(source, BlockFormat):
        return 1
    return 2 << len(MICRO_SPANS) * (source.family is Family.HIF4)


def _magnitudes(source: Source, limit: int) -> Integers:
    wanted = np.arange(1, min(limit, _LARGEST_ELEMENT) + 1)
    values = wanted * _unit(source)
    held = convert(asarray(values), _element_format(source), saturate=True)
    return np.asarray(wanted[values_of(held) == values])


def _elements(magnitudes: Integers, shape: Shape, random: Random) -> Integers:
    """Never zero. Each magnitude has one sign on a chessboard's black squares and the other on
    the white ones, so neighbours differ."""
    count = math.prod(shape)
    if len(magnitudes) == 1:
        return np.where(random.coins(count), 1, -1).reshape(shape)
    black = magnitudes * np.resize([1, -1, -1, 1], len(magnitudes))
    colour = sum(np.indices(shape[-2:], sparse=True)) % 2
    drawn = black[random.between(0, len(black) - 1, count)].reshape(shape)
    return np.asarray(drawn * (1 - 2 * colour))


# A's scales are above 1 and B's below, so that none can be left out unseen.
_LEAST_EXPONENTS = (1, -2)


def _scale_exponents(
    sources: tuple[Source, Source],
    shapes: Shapes,
    sizes: list[int],
    has_range: bool,
    random: Random,
) -> list[Any]:
    """Most of their variety costs no bits: what a block of A gains, that of B loses, and what a
    row of A or a column of B gains is common to a whole sum."""

    def varied(count: int, choices: int) -> Integers:
        """Even numbers, of which neighbours differ."""
        return np.asarray(2 * (np.cumsum(random.between(1, choices - 1, count)) % choices))

    counts = [-(-shapes.a[-1] // size) if size else 0 for size in sizes]
    by_block = varied(counts[0], 3) if sizes[0] == sizes[1] else 0
    exponents: list[Any] = [None, None]
    for side, source in enumerate(sources):
        if isinstance(source, BlockFormat):
            lines = (shapes.a[-2], shapes.b[-1])[side]
            by_line = varied(lines, 8)[:, None] if has_range and source.scale == E8M0 else 0
            shape = (*shapes.a[:-2], lines, counts[side])
            own = random.coins(math.prod(shape)).reshape(shape)
            each = _LEAST_EXPONENTS[side] + own + (by_line + by_block) * (1 - 2 * side)
            exponents[side] = each.swapaxes(-1, -2) if side else each
    return exponents


def _operand(
    source: Source, units: Integers, exponents: Any, side: int, size: int, random: Random
) -> Matrix:
    elements = convert(asarray(units * _unit(source)), _element_format(source))
    if not isinstance(source, BlockFormat):
        return elements
    more: dict[str, Any] = {}
    for name, fmt in source.part_formats.items():
        if name == "tensor_scale":
            more[name] = _TENSOR_SCALES[side]
        elif name in MICRO_SPANS:
            more[name] = (
                random.words(exponents.size).astype(fmt.code_dtype).reshape(exponents.shape)
            )
    scales = convert(asarray(np.ldexp(1.0, exponents)), source.scale)
    return BlockArray(elements, scales, source, axis=-1 - side, block_size=size, **more)


def _blind_spots(a: Floats, b: Floats, sizes: list[int]) -> tuple[str, ...]:
    """What a narrow shape can hide."""
    lines = (x.swapaxes(-1, -2) if turned else x for x in (a, b) for turned in (False, True))
    spots = ["swaps of equal rows or columns"] * any(map(_has_equal_rows, lines))
    for x, y, size in ((a, b, sizes[0]), (b.swapaxes(-1, -2), a.swapaxes(-1, -2), sizes[1])):
        cuts = (slice(k, k + size) for k in range(0, x.shape[-1], size or 1))
        if size and not all((x[..., cut] @ y[..., cut, :16]).any(-1).all() for cut in cuts):
            return (*spots, "the scales of blocks that add up to zero")
    return tuple(spots)


def _hides_elements(a: Matrix, b: Matrix, c: Array | None, fmt: FloatFormat) -> bool:
    """Whether a line of results stays the same without one element. The smallest are tried."""
    x, y = (values_of(each)[(0,) * (len(each.shape) - 2)] for each in (a, b))
    sums = x @ y + (0 if c is None else values_of(c)[(0,) * (c.ndim - 2)])
    for left, right, lines in ((x, y, sums), (y.T, x.T, sums.T)):
        smallest = np.argsort(abs(right), axis=None, kind="stable")[: _TRIED // len(left) + 1]
        k, columns = np.unravel_index(smallest, right.shape)
        whole, without = lines[:, columns], lines[:, columns] - left[:, k] * right[k, columns]
        if (convert(whole, fmt).codes == convert(without, fmt).codes).all(0).any():
            return True
    return False


def _has_equal_rows(x: Floats) -> bool:
    rows = np.ascontiguousarray(x).view(f"V{8 * x.shape[-1]}")[..., 0]
    return any(len(set(rows[at].tolist())) < x.shape[-2] for at in np.ndindex(x.shape[:-2]))
