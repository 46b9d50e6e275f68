"""The ways in which kernels misplace data. Each says where every element of a dump came from."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tilecast.formats.catalog import U8
from tilecast.golden.layouts import arrangements, divisors
from tilecast.golden.moves.pair import DumpAndGolden
from tilecast.golden.wording import counted
from tilecast.placement.geometry import Geometry, arrange, stored_positions
from tilecast.placement.layouts import Layout, Placement
from tilecast.placement.shapes import Shape, spell_shape
from tilecast.program.elements import Indices

_LISTED_BITS = 12  # to choose one of `usual_maps`
_NEAR = 8  # elements by which a shift or a pitch is often off
_MOST_DIVISORS = 16
_MOST_AXES = 5


class Map(NamedTuple):
    name: str
    text: str
    source: Callable[[Indices], Indices]  # a position outside the golden stands for none
    bits: float = _LISTED_BITS  # of choosing this map among all that are tried
    pitch: int = 0  # in the dump, if it is about rows
    options: tuple[str, ...] = ()  # with which `verify` reads such a dump


def shift(step: int, pair: DumpAndGolden) -> Map:
    """`step` leads from the dump to the golden. The text waits for the region."""
    bits = 4 + min(2 * math.log2(abs(step) + 1), pair.address_bits + 1)
    return Map("shift", "", lambda at: at + step, bits)


def rotations(step: int, pair: DumpAndGolden) -> Iterator[Map]:
    """Shifts in which what leaves at one end comes back at the other."""
    for length, what in ((pair.golden.size, "the whole"), (pair.columns, "each row")):
        if length and step % length and abs(step) < length:
            by = (step + length // 2) % length - length // 2
            text = f"{what} is rotated {counted(abs(by), 'element')} toward its "
            source = partial(_rotated, step=step, length=length)
            bits = shift(by, pair).bits + _LISTED_BITS
            yield Map("rotation", text + ("start" if by > 0 else "end"), source, bits)


def _rotated(at: Indices, step: int, length: int) -> Indices:
    return at - at % length + (at + step) % length


def rows(pitch: int, own: int, start: int, step: int, bits: float) -> Map:
    """Rows lie `pitch` apart in the dump and `own` in the golden. That at `start` is `step` off."""

    def source(at: Indices) -> Indices:
        return at + step + (at - start) // pitch * (own - pitch)

    if own == 0:
        text = f"the same {counted(pitch, 'element')} of the golden, again and again"
        return Map("repeat", text, source, bits, pitch)
    if own == -pitch:
        return Map("reversal", f"rows of {pitch:,} are in reverse order", source, bits, pitch)
    text = f"rows that start {own:,} elements apart in the golden start {pitch:,} apart"
    options = ("--shape", f"-1x{own}", "--out-row-stride", str(pitch)) if pitch > own else ()
    return Map("stride", text, source, bits, pitch, options)


def usual_maps(pair: DumpAndGolden) -> list[Map]:
    """Those that can be listed without a look at the data."""
    columns, size = pair.columns, pair.golden.size
    steps = {*range(_NEAR + 1), columns}
    maps = [shift(step, pair) for step in sorted(steps | {-step for step in steps})]
    maps += [*_swaps(pair), *_repeats(pair)]
    if columns:
        maps += [*_layouts(pair, pair.shape, _LISTED_BITS - 4), *_within_rows(pair)]
        maps += _other_axes(pair.shape)
        pitches = {*range(columns - _NEAR, columns + _NEAR + 1), columns // 2, 2 * columns}
        for pitch in sorted(x for x in pitches if 0 < x != columns):
            maps.append(rows(pitch, columns, 0, 0, _LISTED_BITS))
            maps.append(rows(columns, pitch, 0, 0, _LISTED_BITS))
        maps.append(rows(columns, -columns, 0, size - columns, _LISTED_BITS))
    for width in divisors(size):
        if (size // width, width) != pair.shape:
            maps += _layouts(pair, (size // width, width), _LISTED_BITS + 2)
    return maps


def _powers(limit: int) -> list[int]:
    return [1 << power for power in range((limit - 1).bit_length())]


def _swaps(pair: DumpAndGolden) -> Iterator[Map]:
    size, bits = pair.golden.size, pair.format.bits
    yield Map("reversal", "the whole is in reverse order", lambda at: size - 1 - at)
    for run in _powers(size):
        source = partial(np.bitwise_xor, run)
        if run == 1 and bits == 4:
            text, options = "the two nibbles of each byte", ("--out-nibble-order", "high-first")
            yield Map("swap", f"{text} are swapped", source, options=options)
        else:
            what = f"runs of {run:,} elements" if run > 1 else "elements"
            yield Map("swap", f"neighbouring {what} have changed places", source)
        if run > 1:
            text = f"each run of {2 * run:,} elements is in reverse order"
            yield Map("reversal", text, partial(np.bitwise_xor, 2 * run - 1), _LISTED_BITS + 1)
    for factor in (2, 3, 4, 8):
        text = f"the golden is read in steps of {factor} elements"
        yield Map("stride", text, partial(np.multiply, factor))
        yield Map("repeat", f"each element comes {factor} times", partial(_thinned, by=factor))


def _thinned(at: Indices, by: int) -> Indices:
    return at // by


def _repeats(pair: DumpAndGolden) -> Iterator[Map]:
    """The first tile, in place of the others."""
    columns = pair.columns or pair.golden.size
    count = pair.golden.size // columns

    def source(at: Indices, height: int, width: int) -> Indices:
        return at // columns % height * columns + at % columns % width

    sides = ({*_powers(x), *divisors(x)[-_MOST_DIVISORS:], x} for x in (count, columns))
    for height, width in itertools.product(*map(sorted, sides)):
        if width == columns:
            what = "the first row" if height == 1 else f"the first {height:,} rows"
        elif height == count:
            what = f"the first {counted(width, 'column' if count > 1 else 'element')}"
        else:
            what = f"the first {height}x{width} tile"
        tiled = partial(source, height=height, width=width)
        yield Map("repeat", f"{what}, again and again".replace(" 1 ", " "), tiled)


def _layouts(pair: DumpAndGolden, shape: Shape, bits: float) -> Iterator[Map]:
    is_given, fmt = shape == pair.shape, pair.format
    as_shape = "" if is_given else f", as {spell_shape(shape)}"
    for _, text, layout, sides, is_usual in arrangements(fmt):
        if layout is Layout.ND or (not is_given and (shape[0] % sides[0] or shape[1] % sides[1])):
            continue
        geometry = arrange(
            shape, fmt, Placement(layout=layout, fractal=None if is_usual else sides)
        )
        options: tuple[str, ...] = "--shape", spell_shape(shape), "--out-layout", layout.lower()
        if not is_usual:
            options += ("--out-fractal", spell_shape(sides))
        source = partial(_elements_at, geometry)
        yield Map("layout", text + as_shape, source, bits + (not is_usual), options=options)
        if is_given and geometry.length == pair.golden.size:
            undone = f"the golden was taken to be {text}, and that was undone"
            yield Map("layout", undone, partial(_stored_at, geometry), bits + 2)


def _elements_at(geometry: Geometry, stored: Indices) -> Indices:
    """The inverse of `stored_positions`, with -1 for padding."""
    flat, is_padding = np.zeros_like(stored), stored >= geometry.length
    for size, axis in zip(geometry.shape, geometry.axes, strict=True):
        index = stored // axis.stride % -(-size // axis.period)
        if axis.period > 1:
            index = index * axis.period + stored // axis.inner_stride % axis.period
            is_padding |= index >= size
        flat = flat * size + index
    flat[is_padding] = -1
    return flat


def _stored_at(geometry: Geometry, at: Indices) -> Indices:
    return np.where(at < geometry.length, stored_positions(geometry, at % geometry.length), -1)


def _transposed(shape: Shape, order: tuple[int, ...]) -> Callable[[Indices], Indices]:
    """As `golden.reshape(shape).transpose(order)`."""
    stored = arrange(tuple(shape[axis] for axis in order), U8, Placement())
    axes = tuple(stored.axes[order.index(axis)] for axis in range(len(shape)))
    return partial(_elements_at, replace(stored, shape=shape, axes=axes))


def _other_axes(shape: Shape) -> Iterator[Map]:
    if 2 < len(shape) <= _MOST_AXES:
        for order in itertools.islice(itertools.permutations(range(len(shape))), 1, None):
            yield Map("layout", f"the axes are in the order {order}", _transposed(shape, order))


def _within_rows(pair: DumpAndGolden) -> Iterator[Map]:
    columns = pair.columns
    count = pair.golden.size // columns
    text = "each row is in reverse order"
    yield Map("reversal", text, lambda at: at + columns - 1 - 2 * (at % columns))
    if columns % 2 == 0:
        text = "in each row, the even columns come before the odd ones"
        yield Map("layout", text, _transposed((count, columns // 2, 2), (0, 2, 1)))
        text = "the two halves of each row are interleaved"
        yield Map("layout", text, _transposed((count, 2, columns // 2), (0, 2, 1)))
    for side in _powers(min(count, columns))[1:]:
        if count % side == columns % side == 0:
            tiles = count // side, side, columns // side, side
            text = f"each {side}x{side} tile is transposed in its place"
            yield Map("layout", text, _transposed(tiles, (0, 3, 2, 1)))
