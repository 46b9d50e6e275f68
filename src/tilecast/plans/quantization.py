"""An affine quantization or its inverse, without the multiplier and the zero point."""

from dataclasses import dataclass

from tilecast.control import Rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, FormatLike, IntegerFormat, get_format
from tilecast.formats.catalog import FP32, S8, U8


@dataclass(frozen=True)
class Quantization:
    source: Format
    destination: Format
    quantized: IntegerFormat  # one of those two; the zero point has this type
    rounding: Rounding
    saturate: bool = False


def resolve_quantization(
    source: Format, format: FormatLike, rounding: Rounding, saturate: bool
) -> Quantization:
    fmt = quantized_format(format)
    return Quantization(source, fmt, fmt, rounding, saturate)


def resolve_dequantization(source: Format, rounding: Rounding) -> Quantization:
    if source not in (S8, U8):
        raise ArgumentTypeError(
            f"dequantize takes S8 or U8 elements, not {source}; "
            "pass an int8 or uint8 array, or the result of quantize"
        )
    return Quantization(source, FP32, quantized_format(source), rounding)


def quantized_format(format: FormatLike) -> IntegerFormat:
    fmt = get_format(format)
    if fmt not in (S8, U8):
        raise ArgumentError(f"quantized elements are S8 or U8, not {fmt}")
    return S8 if fmt == S8 else U8
