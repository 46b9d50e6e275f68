"""How the weights of one tensor are stored: their elements, their scales, and their packing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import FP32, FP64, HF32, TF32
from tilecast.formats.storage import Bytes, from_device_bytes, to_device_bytes
from tilecast.io.safetensors import describe
from tilecast.ops.arithmetic import divide
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Shape, Slab
from tilecast.ops.convert import convert
from tilecast.ops.operands import exactly, in_fp32
from tilecast.ops.scaled import Scales, dequantize_scaled
from tilecast.plans.conversion import resolve_conversion
from tilecast.plans.scaling import Scaling, spans_of

Parts = Mapping[str, Array]


@dataclass(frozen=True)
class Encoding:
    format: Format | BlockFormat
    shape: Shape
    scaling: Scaling = Scaling.NONE
    axis: int = 0  # of the channels, groups or blocks, from 0 up
    block_size: int = 1
    scale_format: Format = FP32  # unless the format is a block format
    zero_format: Format | None = None  # of the zero points, if there are any
    # These two occur in other tools' layouts only.
    tile_height: int | None = None  # given if a tile is not a square
    is_divided: bool = False  # one FP32 number divides all scales, in place of a tensor scale

    @cached_property
    def spans(self) -> Shape:
        """How many neighbours along each axis share a scale."""
        spans = spans_of(self.scaling, self.shape, self.axis, self.block_size)
        return spans if self.tile_height is None else (*spans[:-2], self.tile_height, spans[-1])

    @cached_property
    def part_formats(self) -> dict[str, Format]:
        if isinstance(self.format, BlockFormat):
            parts = self.format.part_formats
        else:
            parts = {"elements": self.format}
            parts |= {} if self.scaling is Scaling.NONE else {"scales": self.scale_format}
        if self.zero_format is not None:
            parts["zero_points"] = self.zero_format
        if self.is_divided:
            parts.pop("tensor_scale", None)
            parts["divisor"] = FP32
        return parts

    @property
    def value_format(self) -> Format:
        """What `decode` gives by default, which holds every value exactly."""
        if self.scaling is Scaling.NONE:
            return self.part_formats["elements"]
        return FP32 if self.is_divided else FP64

    @property
    def is_opaque(self) -> bool:
        """Whether a reader that knows only safetensors' dtypes would get other values."""
        if self.scaling is not Scaling.NONE:
            return True
        fmt = self.value_format
        return fmt.bits < 8 or (fmt not in (TF32, HF32) and bool(describe("", fmt, ())[1]))

    @property
    def bits(self) -> int:
        """The size of all parts. FP6 counts as 6 bits, although it is stored in a byte."""
        return sum(
            (fmt.descriptor.lane_bits or fmt.bits) * math.prod(self.part_shape(part))
            for part, fmt in self.part_formats.items()
        )

    def part_shape(self, part: str) -> Shape:
        return self.part_slab(part, Slab.whole(self.shape)).shape

    def part_slab(self, part: str, slab: Slab) -> Slab:
        """The slab of a part, such as the scales, that goes with a slab of the weights."""
        if part == "elements":
            return slab
        if part in ("tensor_scale", "divisor") or self.scaling is Scaling.TENSOR:
            return Slab.whole(())
        return slab.grouped(dict(enumerate(self.spans)))

    def decode(self, parts: Parts, fmt: Format | None = None) -> Array:
        """The values of the parts of a slab: exact, or else rounded once to the float `fmt`."""
        fmt, values = fmt or self.value_format, parts["elements"]
        if isinstance(self.format, BlockFormat) and not self.is_divided:
            size = self.block_size
            blocks = BlockArray(format=self.format, axis=self.axis, block_size=size, **parts)
            return blocks.dequantize(fmt)
        if self.scaling is not Scaling.NONE:
            rounded_to = FP32 if self.is_divided else fmt
            conversion = resolve_conversion(values.format, rounded_to, Rounding.RNE)
            values = dequantize_scaled(values, self.scales_in(parts), self.spans, conversion)
        return values if values.format == fmt else convert(values, fmt)

    def scales_in(self, parts: Parts) -> Scales:
        scales, elements = in_fp32(parts["scales"]), parts["elements"]
        if self.is_divided:
            scales = divide(scales, parts["divisor"])
        shape = scales.shape or (1,) * elements.ndim
        zero_points = _zero_points(parts.get("zero_points"), elements.format)
        return Scales(
            scales.codes.reshape(shape), None if zero_points is None else zero_points.reshape(shape)
        )


def _zero_points(stored: Array | None, fmt: Format) -> Codes | None:
    """Some tools store zero points as floats, and store zeros where there are none."""
    if stored is None:
        return None
    codes = exactly(stored, fmt, f"zero points must be {fmt} values").codes
    if not fmt.ordinal(codes).any():
        return None
    if not fmt.is_integer:
        raise ArgumentError(f"{fmt} elements cannot have zero points other than 0")
    return codes


class Packing(NamedTuple):
    """Other tools pack `per` neighbours along `axis` into a word, the first in its lowest bits."""

    per: int
    axis: int = -1
    is_biased: bool = False  # a signed integer is stored plus half its range
    is_transposed: bool = False  # the last two axes are swapped first

    def stored_shape(self, shape: Shape) -> Shape:
        return self._words(self._oriented(Slab.whole(shape))).shape

    def unpack(
        self, read: Callable[[int, int], Bytes], word_bytes: int, fmt: Format, slab: Slab
    ) -> Codes:
        """A slab's codes. `read` gives the stored tensor's bytes from a start to a stop."""
        slab = self._oriented(slab)
        words, axis = self._words(slab), self.axis % len(slab.box)
        run = words
        if self.is_transposed:  # the slab is not contiguous in the file, so read its whole rows
            run = words._replace(box=(*words.box[:-1], slice(0, words.within[-1])))
        data = read(run.first * word_bytes, (run.first + run.size) * word_bytes)
        if self.is_transposed:
            data = data.reshape(*run.shape, word_bytes)[..., words.box[-1], :].reshape(-1)
        codes = from_device_bytes(data, fmt).reshape(*words.shape, -1)[..., : self.per]
        codes = np.moveaxis(codes, -1, axis + 1)
        codes = codes.reshape(*words.shape[:axis], -1, *words.shape[axis + 1 :])
        skipped = slab.box[axis].start % self.per
        codes = codes[(slice(None),) * axis + (slice(skipped, skipped + slab.shape[axis]),)]
        codes = self._flip_bias(codes, fmt)
        return np.ascontiguousarray(codes.swapaxes(-1, -2) if self.is_transposed else codes)

    def pack(self, codes: Codes, fmt: Format, slab: Slab) -> tuple[int, Bytes]:
        """A slab's offset in the stored tensor, and its bytes. It must start where a word does."""
        words, axis = self._words(slab), self.axis % codes.ndim
        assert not self.is_transposed and slab.box[axis].start % self.per == 0
        codes = self._flip_bias(codes, fmt)
        if spare := -codes.shape[axis] % self.per:
            codes = np.pad(codes, [(0, spare if n == axis else 0) for n in range(codes.ndim)])
        codes = codes.reshape(*words.shape[: axis + 1], self.per, *words.shape[axis + 1 :])
        data = to_device_bytes(np.moveaxis(codes, axis + 1, -1).reshape(-1), fmt)
        return words.first * self.per * fmt.bits // 8, data

    def _oriented(self, slab: Slab) -> Slab:
        if not self.is_transposed:
            return slab
        box, within = slab
        return Slab((*box[:-2], box[-1], box[-2]), (*within[:-2], within[-1], within[-2]))

    def _words(self, slab: Slab) -> Slab:
        return slab.grouped({self.axis % len(slab.box): self.per})

    def _flip_bias(self, codes: Codes, fmt: Format) -> Codes:
        """Flipping the top bit both adds the bias and takes it away."""
        return codes ^ np.uint8(1 << (fmt.bits - 1)) if self.is_biased else codes
