"""How the weights of one tensor are held: elements, and the scales that go with them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilecast._support.floors import StrEnum
from tilecast.array import Array
from tilecast.formats import Format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import FP32, FP64
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.slabs import Shape, Slab
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray

Parts = Mapping[str, Array]


class Scaling(StrEnum):
    NONE = "none"
    TENSOR = "tensor"
    CHANNEL = "channel"
    BLOCK = "block"


@dataclass(frozen=True)
class Encoding:
    format: Format | BlockFormat
    shape: Shape
    scaling: Scaling = Scaling.NONE
    axis: int = 0  # of the channels or the blocks, from 0 up
    block_size: int = 1

    @property
    def part_formats(self) -> dict[str, Format]:
        if isinstance(self.format, BlockFormat):
            return self.format.part_formats
        scales = {} if self.scaling is Scaling.NONE else {"scales": FP32}
        return {"elements": self.format, **scales}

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
        if part == "tensor_scale" or self.scaling is Scaling.TENSOR:
            return Slab.whole(())
        if self.scaling is Scaling.BLOCK:
            return slab.grouped({self.axis: self.block_size})
        return slab.grouped({n: max(x, 1) for n, x in enumerate(self.shape) if n != self.axis})

    def decode(self, parts: Parts) -> Array:
        """The exact values of the parts of a slab: FP64, unless the elements have no scale."""
        if isinstance(self.format, BlockFormat):
            blocks = BlockArray(
                format=self.format, axis=self.axis, block_size=self.block_size, **parts
            )
            return blocks.dequantize(FP64)
        if self.scaling is Scaling.NONE:
            return parts["elements"]
        # The product has at most 40 bits and is no FP64 subnormal, so no host mode can change it.
        values, scales = (convert(parts[part], FP64).to_numpy() for part in ("elements", "scales"))
        with np.errstate(all="ignore"):
            return asarray(np.multiply(values, scales, out=values))


def can_be_scaled(fmt: Format) -> bool:
    """Unsigned types would need a zero point, and wide ones gain nothing."""
    return fmt.bits <= 16 and fmt.min < 0 and 2**-64 < fmt.smallest_positive <= fmt.max < 2**64
