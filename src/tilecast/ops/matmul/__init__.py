"""Matrix products of floats and of block arrays."""

from tilecast.ops.matmul.api import matmul, matmul_enclosure

__all__ = ["matmul", "matmul_enclosure"]
