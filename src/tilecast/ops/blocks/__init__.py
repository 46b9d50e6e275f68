"""Block quantization of whole arrays."""

from tilecast.ops.blocks.array import BlockArray
from tilecast.ops.blocks.quantize import block_quantize

__all__ = ["BlockArray", "block_quantize"]
