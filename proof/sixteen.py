"""Every code of a 16-bit source, each one put to the exact model."""

from functools import lru_cache

import numpy as np

import tilecast as tc
from proof.judge import check_rearranged, exact_results
from tilecast.exact.values import Value, decode


def sweep(source: str, destination: str, rounding: str, saturate: bool, stride: int = 1) -> int:
    """Returns how many inputs it checked."""
    x = tc.from_codes(np.arange(0, 1 << 16, stride, dtype=np.uint16), source)
    expected = exact_results(_values(source, stride), source, destination, rounding, saturate)
    check_rearranged(x, expected, format=destination, rounding=rounding, saturate=saturate)
    return x.size


@lru_cache(maxsize=1)
def _values(source: str, stride: int) -> list[Value]:
    fmt = tc.get_format(source)
    return [decode(code, fmt) for code in range(0, 1 << 16, stride)]
