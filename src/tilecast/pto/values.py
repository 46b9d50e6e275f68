"""Taking in values that must not be rounded on the way."""

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP32
from tilecast.ops.convert import convert
from tilecast.ops.parameters import first_wrong


def exactly(array: Array, fmt: Format) -> Array:
    """The same values in `fmt`, which must hold every one of them. Zero may lose its sign."""
    if array.format == fmt:
        return array
    # Between integers no flag tells of a change, and wrapping would survive the way back.
    saturate = array.format.is_integer and fmt.is_integer
    there = convert(array, fmt, saturate=saturate, element_flags=True)
    if saturate:
        changed = convert(there, array.format, saturate=True).codes != array.codes
    else:  # for a NaN the flags say nothing of whether it survived
        was_nan = _is_nan(array)
        changed = (was_nan != _is_nan(there)) | (~was_nan & (there.element_flags != 0))
    if found := first_wrong(array, changed):
        raise ArgumentError(
            f"{found} is not a value of {fmt}; round it first, with tilecast.convert"
        )
    return Array(there.codes, fmt)


def _is_nan(array: Array) -> Codes:
    return np.asarray(convert(array, FP32).codes == FP32.canonical_nan)
