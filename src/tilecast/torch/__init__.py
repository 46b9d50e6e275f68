"""Quantization inside a torch model."""

from tilecast._support.guesses import publish
from tilecast.torch.layers import FakeQuantize, quantize_linears
from tilecast.torch.quantize import fake_quantize

__all__ = ["FakeQuantize", "fake_quantize", "quantize_linears"]

publish(globals())
