"""The high half of a 128-bit product, which NumPy lacks."""

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
_LOW_HALF = 0xFFFFFFFF


def high_product(a: Words, b: Words) -> Words:
    a_high, a_low, b_high, b_low = a >> 32, a & _LOW_HALF, b >> 32, b & _LOW_HALF
    middle = a_high * b_low + (a_low * b_low >> 32)
    other = a_low * b_high + (middle & _LOW_HALF)
    product: Words = a_high * b_high + (middle >> 32) + (other >> 32)
    return product
