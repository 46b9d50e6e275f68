"""How the weights of one tensor are held: elements, and the scales that go with them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import FP32, FP64, HF32, TF32
from tilecast.io.containers.safetensors import describe
from tilecast.ops.arithmetic import divide
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.slabs import Shape, Slab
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
    tile_height: int | None = None  # if a tile is no square
    is_divided: bool = False  # one FP32 number divides all scales; NVFP4 then has no other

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
        """Of all parts, with FP6 counted as 6 bits although it is stored in a byte."""
        return sum(
            (fmt.descriptor.lane_bits or fmt.bits) * math.prod(self.part_shape(part))
            for part, fmt in self.part_formats.items()
        )

    def part_shape(self, part: str) -> Shape:
        return self.part_slab(part, Slab.whole(self.shape)).shape

    def part_slab(self, part: str, slab: Slab) -> Slab:
        """What of a part belongs to a slab of the weights."""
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
    """Some tools store them as floats, and store zeros for elements that have none."""
    if stored is None:
        return None
    codes = exactly(stored, fmt, f"zero points must be {fmt} values").codes
    if not fmt.ordinal(codes).any():
        return None
    if not fmt.is_integer:
        raise ArgumentError(f"{fmt} elements cannot have zero points other than 0")
    return codes
