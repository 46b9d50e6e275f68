"""The device's quantized matrix products."""

from tilecast.ascend.matmul.quantized import quant_matmul
from tilecast.ascend.matmul.weights import weight_quant_matmul

__all__ = ["quant_matmul", "weight_quant_matmul"]
