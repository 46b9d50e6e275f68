"""Reading and writing raw, npy, safetensors and text files."""

from tilecast.io.reading import load
from tilecast.io.writing import save

__all__ = ["load", "save"]
