"""Ascend's HYBRID rounding to HiF8, as a threshold for the shared rounding step."""

from tilecast.engine import Lanes, where
from tilecast.formats import Format
from tilecast.kernels.core.number import Number
from tilecast.kernels.core.rounding import Threshold


def hybrid_threshold(codes: Lanes, number: Number, source: Format) -> Threshold:
    """For FP32 or FP16 codes in 32-bit lanes."""
    exponent = number.normalized().exponent
    from_input = codes << 18 if source.bits == 32 else (codes << 1 | 1) << 30
    level = where(abs(exponent) < 4, 1 << 31, from_input)
    return Threshold(where((exponent < -23) | (number.significand == 0), -1, level))
