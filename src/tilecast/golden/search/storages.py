"""The ways in which right values can lie in a dump: layouts, strides, nibbles and padding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.dtypes import without_sign_extension
from tilecast.formats.storage import unpack_nibbles
from tilecast.golden.layouts import arrangements, divisors
from tilecast.golden.search.account import Account, Departure
from tilecast.io.options import WriteOptions
from tilecast.placement.geometry import Geometry, arrange, stored_positions
from tilecast.placement.layouts import Layout, Placement, fractal_shape
from tilecast.placement.shapes import Shape, spell_shape
from tilecast.program.elements import Indices, Mask

_ALIGNMENT_BITS = 256  # what a device moves at a time
_PACKINGS = {
    "flat": "nibbles are packed across the ends of rows",
    "rows": "each row is padded to a whole byte",
    "unpacked": "each 4-bit element has a byte to itself",
}


@dataclass(frozen=True)
class Dump:
    """A device's output as it lies in memory: codes, or for a 4-bit type, bytes."""

    words: Codes
    format: Format

    @cached_property
    def nibbles(self) -> Codes:
        return unpack_nibbles(self.words)

    @cached_property
    def may_be_unpacked(self) -> bool:
        return bool((without_sign_extension(self.words, self.format) <= 0xF).all())

    @cached_property
    def low_nibbles(self) -> Codes:
        return self.words & 0xF


@dataclass(frozen=True, eq=False)
class Storage:
    """Where each element of a region, in C order, lies in a dump."""

    dump: Dump
    region: Shape
    options: WriteOptions  # with the physical shape
    departures: Account = ()  # from the storage that the user gave
    written: Shape | None = None  # the corner of the region that the kernel filled
    moved: Indices | None = None  # where each element of the input belongs
    has_tail: bool = False  # the dump goes on after the last row

    @cached_property
    def geometry(self) -> Geometry:
        assert self.options.shape is not None
        whole = arrange(self.options.shape, self.dump.format, self.options)
        return replace(whole, shape=self.region)

    @property
    def is_packed(self) -> bool:
        return self.dump.format.bits == 4 and self.options.packing != "unpacked"

    @property
    def sequence(self) -> Codes:
        if self.dump.format.bits > 4:
            return self.dump.words
        return self.dump.nibbles if self.is_packed else self.dump.low_nibbles

    @property
    def needed_words(self) -> int:
        return -(-self.geometry.length // (1 + self.is_packed))

    @property
    def fits(self) -> bool:
        held, per_word = self.dump.words.size, 1 + self.is_packed
        shortest = -(-(self.geometry.length - self.geometry.final_padding) // per_word)
        if self.dump.format.bits == 4 and not self.is_packed and not self.dump.may_be_unpacked:
            return False
        return held > self.needed_words if self.has_tail else held in (shortest, self.needed_words)

    @cached_property
    def is_plain(self) -> bool:
        swapped = self.is_packed and self.options.nibble_order == "high-first"
        return self.geometry.is_contiguous and self.moved is None and not swapped

    def positions(self, at: Indices) -> Indices:
        if self.is_plain:
            return at
        stored = stored_positions(self.geometry, at if self.moved is None else self.moved[at])
        return (
            stored ^ 1 if self.is_packed and self.options.nibble_order == "high-first" else stored
        )

    def read(self, at: Indices | None = None) -> Codes:
        size = math.prod(self.region)
        if at is None and self.is_plain:
            return self.sequence[:size]
        return self.sequence[self.positions(np.arange(size) if at is None else at)]

    def is_written(self, at: Indices) -> Mask:
        inside = np.ones(at.size, bool)
        for along, size in zip(np.unravel_index(at, self.region), self.written or (), strict=False):
            inside &= along < size
        return inside

    def padding(self) -> Codes:
        """All that the dump holds outside the elements, but for the spare nibble at its end."""
        size = math.prod(self.region)
        length = self.sequence.size if self.has_tail else self.geometry.length
        if length == size and self.written is None:
            return self.sequence[:0]
        at = np.arange(size)
        outside = np.ones(self.sequence.size, bool)
        outside[self.positions(at[self.is_written(at)])] = False
        if self.is_packed and length < outside.size:
            outside[length ^ (self.options.nibble_order == "high-first")] = False
        return self.sequence[outside]

    def but(self, name: str, text: str, **changes: object) -> Storage:
        """With other options of the output's file."""
        stated = {f"out_{key}": value for key, value in changes.items() if value is not None}
        options = replace(self.options, **changes)  # type: ignore[arg-type]
        return replace(self, options=options).departing(name, text, **stated)

    def departing(self, name: str, text: str, **options: object) -> Storage:
        departure = Departure(name, text, options=tuple(options.items()))
        return replace(self, departures=(*self.departures, departure))


def likely_storages(given: Storage) -> list[Storage]:
    """The storages of the given shape that the dump has the size of. `given` is the first."""
    orders = itertools.chain([given], _layouts(given), _strides(given))
    found = [variant for order in orders for variant in _nibble_variants(order) if _fits(variant)]
    return found + [corner for one in found if len(one.departures) < 2 for corner in _corners(one)]


def unlikely_storages(given: Storage, source: Format | None) -> list[Storage]:
    """Matrices of a shape that nobody gave, and inputs that were not read as they are stored.

    `source` is the type of the inputs, if reading them in another order only moves the results.
    """
    size, found = math.prod(given.region), []
    if given.region != given.options.shape or given.options.row_stride is not None:
        return []
    if len(given.region) == 1:
        for rows in divisors(size):
            shape = rows, size // rows
            matrix = Storage(given.dump, shape, replace(given.options, shape=shape))
            for one in (*_layouts(matrix), *_strides(matrix), *_short_rows(matrix)):
                (own,) = one.departures
                text, options = (
                    f"{own.text}, as {spell_shape(shape)}",
                    (("shape", shape), *own.options),
                )
                found.append(replace(one, departures=(replace(own, text=text, options=options),)))
    if source is not None:
        found += _input_orders(given, source, size)
    return [variant for one in found for variant in _nibble_variants(one) if _fits(variant)]


def _fits(storage: Storage) -> bool:
    try:
        return storage.fits
    except ArgumentError:  # these options do not go together
        return False


def _layouts(given: Storage) -> Iterator[Storage]:
    if len(given.region) < 2 or given.options.row_stride is not None:
        return
    fmt, layout = given.dump.format, given.options.layout or Layout.ND
    present = layout, fractal_shape(layout, fmt.bits, given.options.fractal)
    for name, text, layout, sides, is_usual in arrangements(fmt):
        if (layout, sides) != present:
            is_stated = not is_usual or (given.options.fractal and layout.has_fractals)
            fractal = sides if is_stated else None
            yield given.but(name, f"the output is {text}", layout=layout, fractal=fractal)


def _strides(given: Storage) -> Iterator[Storage]:
    shape, region, bits = given.options.shape, given.region, given.dump.format.bits
    assert shape is not None
    if region != shape:
        yield given.but("no-padding", "only the valid region is stored", shape=region)
    if len(shape) < 2 or (given.options.layout or Layout.ND) is not Layout.ND:
        return
    rows, lanes = math.prod(shape[:-1]), _ALIGNMENT_BITS // bits
    present = given.options.row_stride or shape[-1]
    pitches = [given.sequence.size // rows, region[-1], -(-region[-1] // lanes) * lanes]
    for pitch in dict.fromkeys(pitches):
        if pitch < region[-1] or pitch == present:
            continue
        text = f"rows start {pitch:,} elements apart, not {present:,}"
        if pitch >= shape[-1]:
            one = given.but("row-stride", text, row_stride=pitch)
        else:
            one = given.but("row-stride", text, shape=(*shape[:-1], pitch), row_stride=None)
        is_listed = one.options.shape == region != shape and one.options.row_stride is None
        if not (is_listed or (bits == 4 and pitch == shape[-1] + shape[-1] % 2)):
            yield one
        if pitch < present and _fits(given):
            yield replace(one, has_tail=True)


def _nibble_variants(storage: Storage) -> Iterator[Storage]:
    yield storage
    if storage.dump.format.bits > 4:
        return
    present, packings = storage.options.packing or "flat", [storage]
    assert storage.options.shape is not None
    stored_row = storage.options.shape[-1 - (storage.options.layout is Layout.DN)]
    has_odd_rows = stored_row % 2 and len(storage.region) > 1
    for packing, text in _PACKINGS.items():
        differs = "unpacked" in (packing, present) or has_odd_rows
        if packing != present and differs and (packing != "rows" or has_odd_rows):
            packings.append(storage.but(f"packing-{packing}", text, packing=packing))
            yield packings[-1]
    order = "low-first" if storage.options.nibble_order == "high-first" else "high-first"
    for packed in packings:
        if packed.is_packed:
            text = "the two nibbles of each byte are swapped"
            yield packed.but("swapped-nibbles", text, nibble_order=order)


def _corners(storage: Storage) -> Iterator[Storage]:
    """If the last rows or columns all hold one code, the kernel may have stopped short of them."""
    size = math.prod(storage.region)
    if size < 4 or storage.has_tail:
        return
    steps = [math.prod(storage.region[axis + 1 :]) for axis in range(len(storage.region))]
    ends = storage.read(np.array([size - 1, *(size - 1 - step for step in steps if step < size)]))
    if not (ends[1:] == ends[0]).any():
        return
    filled = (storage.read() != ends[0]).reshape(storage.region)
    if not filled.any():
        return
    axes = range(filled.ndim)
    reached = (filled.any(axis=tuple(other for other in axes if other != axis)) for axis in axes)
    written = tuple(int(np.flatnonzero(along)[-1]) + 1 for along in reached)
    if size - math.prod(written) >= 2:
        text = f"only the first {spell_shape(written)} elements hold results"
        yield replace(storage, written=written).departing("valid-region", text, valid=written)


def _short_rows(matrix: Storage) -> Iterator[Storage]:
    """The corners that the flat dump does not have already."""
    if _fits(matrix):
        yield from (x for x in _corners(matrix) if x.written and x.written[-1] < x.region[-1])


def _input_orders(given: Storage, source: Format, size: int) -> Iterator[Storage]:
    def order(name: str, text: str, moved: Indices, **changes: object) -> Storage:
        return replace(given, moved=moved).departing(name, text, **changes)

    every = np.arange(size)
    if source.bits == 4 and size % 2 == 0:
        text = "the two nibbles of each input byte are swapped"
        yield order("swapped-input-nibbles", text, every ^ 1, nibble_order="high-first")
    if len(given.region) < 2:
        return
    for layout in (Layout.DN, Layout.NZ, Layout.ZN, Layout.ZZ):
        moved = arrange(given.region, source, Placement(layout=layout)).store(every)
        if moved.size == size:
            text = f"the kernel reads its input in the {layout} layout"
            yield order(f"input-layout-{layout.lower()}", text, moved, layout=layout)
