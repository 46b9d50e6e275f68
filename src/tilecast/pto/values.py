"""Taking in values that must not be rounded on the way."""

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.validation import first_index
from tilecast.ops.convert import convert
from tilecast.ops.quantize import describe_element


def exactly(array: Array, fmt: Format) -> Array:
    """The same values in `fmt`, which must hold every one of them."""
    if array.format == fmt:
        return array
    # Between integers no flag tells of a change, and wrapping would survive the way back.
    saturate = array.format.is_integer and fmt.is_integer
    there = convert(array, fmt, saturate=saturate, element_flags=True)
    back = convert(there, array.format, saturate=saturate)
    changed = np.asarray(
        (there.element_flags != 0) | (back.codes != convert(array, array.format).codes)
    )
    if changed.any():
        raise ArgumentError(
            f"{describe_element(array, first_index(changed, np.asarray))} is not a value of "
            f"{fmt}; round it first, with tilecast.convert"
        )
    return Array(there.codes, fmt)
