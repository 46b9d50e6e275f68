"""Substitutes for what Python 3.10 and NumPy 1.24 lack. Ascend's software needs those versions."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMPY_1 = np.__version__.startswith("1.")
_POWERS = np.uint64(1) << np.arange(64, dtype=np.uint64)


class StrEnum(str, enum.Enum):
    __str__ = str.__str__


def bit_lengths(words: NDArray[Any], at_most: int = 64) -> NDArray[np.uint8]:
    """The bit length of each unsigned word. No word may be longer than `at_most` bits."""
    if not hasattr(np, "bitwise_count"):
        return np.searchsorted(_POWERS[:at_most].astype(words.dtype), words, "right").astype("u1")
    for step in range((at_most - 1).bit_length()):
        words = words | words >> (1 << step)
    return np.asarray(np.bitwise_count(words))
