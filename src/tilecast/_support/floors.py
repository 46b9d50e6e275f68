"""Substitutes for what Python 3.10 and NumPy 1.24 lack. Ascend's software needs those versions."""

import enum
import functools
import importlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

NUMPY_1 = np.__version__.startswith("1.")
normalize_axis_tuple = importlib.import_module(
    "numpy.core.numeric" if NUMPY_1 else "numpy.lib.array_utils"
).normalize_axis_tuple
_POWERS = np.uint64(1) << np.arange(64, dtype=np.uint64)


class StrEnum(str, enum.Enum):
    __str__ = str.__str__


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):  # noqa: N801
        """As from Python 3.12. Before that all instances share a lock, and threads can deadlock."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def bit_lengths(words: NDArray[Any], at_most: int = 64) -> NDArray[np.uint8]:
    """The bit length of each unsigned word. No word may be longer than `at_most` bits."""
    if not hasattr(np, "bitwise_count"):
        return np.searchsorted(_POWERS[:at_most].astype(words.dtype), words, "right").astype("u1")
    for step in range((at_most - 1).bit_length()):
        words = words | words >> (1 << step)
    return np.asarray(np.bitwise_count(words))


# The high half of a 128-bit product, which NumPy lacks.


Words = NDArray[np.uint64]
_LOW_HALF = 0xFFFFFFFF


def high_product(a: Words, b: Words) -> Words:
    a_high, a_low, b_high, b_low = a >> 32, a & _LOW_HALF, b >> 32, b & _LOW_HALF
    middle = a_high * b_low + (a_low * b_low >> 32)
    other = a_low * b_high + (middle & _LOW_HALF)
    product: Words = a_high * b_high + (middle >> 32) + (other >> 32)
    return product
