"""Quantization inside a torch model."""

from tilecast.torch.layers import FakeQuantize, quantize_linears
from tilecast.torch.quantize import fake_quantize

__all__ = ["FakeQuantize", "fake_quantize", "quantize_linears"]
