"""Numeric parameters that may be one number or an array, and errors that point into them."""

import numpy as np
from numpy.typing import NDArray

from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes
from tilecast.formats.catalog import S32
from tilecast.formats.validation import describe_index, first_index
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray


def read_parameter(values: Values, name: str) -> Array:
    """`asarray`, with errors that say which argument was wrong."""
    try:
        return asarray(values)
    except (ArgumentError, ArgumentTypeError) as error:
        raise type(error)(f"the {name} must be a number or an array of numbers: {error}") from None


def whole_numbers(given: Array, low: int, high: int, demand: str) -> NDArray[np.int32]:
    """The values, of whatever type, if all are whole and within bounds well inside 32 bits."""
    whole = convert(given, S32, saturate=True, element_flags=True)
    values = whole.to_numpy()
    if found := first_wrong(given, (whole.element_flags != 0) | (values < low) | (values > high)):
        raise ArgumentError(f"{demand}, not {found}")
    return values


def first_wrong(array: Array, wrong: Codes) -> str:
    """The first wrong value and its place, for a message; empty if there is none."""
    if not wrong.any():
        return ""
    index = first_index(np.asarray(wrong), np.asarray)
    return f"{array[index].item()} at {describe_index(index)}" if index else str(array.item())
