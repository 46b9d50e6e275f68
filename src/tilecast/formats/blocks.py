"""Block formats: narrow elements that share a scale."""

import enum
import math
from dataclasses import dataclass
from typing import Any

from tilecast._support.arguments import plain_name
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import catalog
from tilecast.formats.base import Format
from tilecast.formats.storage import byte_count

Shape = tuple[int, ...]
BlockFormatLike = Any  # a BlockFormat or its name


class Family(enum.Enum):
    MX = "mx"  # a power of two for each block
    NVFP4 = "nvfp4"  # a float for each block, and an FP32 for the tensor
    HIF4 = "hif4"  # a float for each block, and a doubling bit for each 8 and each 4 elements


# HiF4 has two parts of single bits. This is how many elements share one bit of each.
MICRO_SPANS = {"micro8": 8, "micro4": 4}


@dataclass(frozen=True, repr=False)
class BlockFormat:
    name: str
    family: Family
    element: Format
    scale: Format
    block_size: int  # the standard one
    element_exponent: int = 0  # an element stands for its value times this power of two

    def __repr__(self) -> str:
        return f"<tilecast block format {self.name}>"

    def __str__(self) -> str:
        return self.name

    @property
    def part_formats(self) -> dict[str, Format]:
        """The arrays that are stored, by name."""
        parts = {"elements": self.element, "scales": self.scale}
        if self.family is Family.NVFP4:
            parts["tensor_scale"] = catalog.FP32
        if self.family is Family.HIF4:
            parts.update(micro8=catalog.U8, micro4=catalog.U16)
        return parts

    def part_shapes(self, shape: Shape, axis: int, block_size: int) -> dict[str, Shape]:
        blocks = list(shape)
        blocks[axis] = -(-shape[axis] // block_size)
        special = {"elements": tuple(shape), "tensor_scale": ()}
        return {name: special.get(name, tuple(blocks)) for name in self.part_formats}

    def stored_bytes(self, shape: Shape, axis: int, block_size: int) -> int:
        """The bytes of all parts. FP6 elements take a byte each, as they do on the device."""
        shapes = self.part_shapes(shape, axis, block_size)
        return sum(byte_count(f, math.prod(shapes[name])) for name, f in self.part_formats.items())

    def information_bits(self, shape: Shape, axis: int, block_size: int) -> int:
        """The bits of all parts, with FP6 elements counted as 6 bits."""
        shapes = self.part_shapes(shape, axis, block_size)
        return sum(
            (fmt.descriptor.lane_bits or fmt.bits) * math.prod(shapes[name])
            for name, fmt in self.part_formats.items()
        )


MXFP8_E4M3 = BlockFormat("mxfp8_e4m3", Family.MX, catalog.E4M3, catalog.E8M0, 32)
MXFP8_E5M2 = BlockFormat("mxfp8_e5m2", Family.MX, catalog.E5M2, catalog.E8M0, 32)
MXFP6_E3M2 = BlockFormat("mxfp6_e3m2", Family.MX, catalog.E3M2, catalog.E8M0, 32)
MXFP6_E2M3 = BlockFormat("mxfp6_e2m3", Family.MX, catalog.E2M3, catalog.E8M0, 32)
MXFP4 = BlockFormat("mxfp4", Family.MX, catalog.E2M1X2, catalog.E8M0, 32)
MXFP4_E1M2 = BlockFormat("mxfp4_e1m2", Family.MX, catalog.E1M2X2, catalog.E8M0, 32)
MXINT8 = BlockFormat("mxint8", Family.MX, catalog.S8, catalog.E8M0, 32, element_exponent=-6)
NVFP4 = BlockFormat("nvfp4", Family.NVFP4, catalog.E2M1X2, catalog.E4M3, 16)
HIF4 = BlockFormat("hif4", Family.HIF4, catalog.HIF4X2, catalog.E6M2, 64)

BLOCK_FORMATS = (
    *(MXFP8_E4M3, MXFP8_E5M2, MXFP6_E3M2, MXFP6_E2M3, MXFP4, MXFP4_E1M2, MXINT8),
    *(NVFP4, HIF4),
)
ACCEPTED_BLOCK_FORMATS = ", ".join(fmt.name for fmt in BLOCK_FORMATS)

_BY_NAME = {fmt.name: fmt for fmt in BLOCK_FORMATS} | {
    "mxfp8": MXFP8_E4M3,
    "mxfp4_e2m1": MXFP4,
    "hifloat4": HIF4,
}


def find_block_format(format: object) -> BlockFormat | None:
    if isinstance(format, str):
        return _BY_NAME.get(plain_name(format))
    return format if isinstance(format, BlockFormat) else None


def get_block_format(format: BlockFormatLike) -> BlockFormat:
    if found := find_block_format(format):
        return found
    error = ArgumentError if isinstance(format, str) else ArgumentTypeError
    raise error(
        f"{format!r} is not a block format; use one of {ACCEPTED_BLOCK_FORMATS}, "
        "or convert for an element type"
    )
