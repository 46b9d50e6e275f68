"""Reading operands and parameters, and checking their formats and values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.arguments import alternatives
from tilecast.array import Array
from tilecast.control import Flags
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes, Format
from tilecast.formats.base import integer_array
from tilecast.formats.catalog import FP32, S32
from tilecast.formats.storage import describe_index, first_index
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray


def is_untyped(values: Values) -> bool:
    """Whether these are Python numbers, or lists of them, which name no format of their own."""
    if isinstance(values, list | tuple):
        return not values or is_untyped(values[0])
    return isinstance(values, int | float | range) and not isinstance(values, np.generic)


def is_number(value: object) -> bool:
    """Whether this is one Python or NumPy number, which takes the format of an Array beside it."""
    return isinstance(value, int | float | np.generic)


def typed_operand(values: Values, name: str, accepted: Sequence[Format]) -> Array:
    """Returns an Array of an accepted format. Python numbers take the first of those formats.

    A float format rounds them to nearest even, and an integer format must hold them as they are.
    """
    array = asarray(values)
    if is_untyped(values):
        fmt = accepted[0]
        if fmt.is_integer:
            return exactly(
                array, fmt, f"{name} must hold whole numbers from {fmt.min} to {fmt.max}"
            )
        return convert(array, fmt)
    if array.format not in accepted:
        raise ArgumentTypeError(
            f"{name} must be {alternatives(accepted)}, not {array.format}; "
            "convert it first, with tilecast.convert"
        )
    return array


def same_format(operands: Mapping[str, Values], accepted: Sequence[Format]) -> list[Array]:
    """Returns the operands in the format of the arrays among them, or else the first accepted."""
    typed = {
        name: typed_operand(values, name, accepted)
        for name, values in operands.items()
        if not is_untyped(values)
    }
    formats = [array.format for array in typed.values()] or [accepted[0]]
    if any(fmt != formats[0] for fmt in formats):
        found = " and ".join(f"{name} is {array.format}" for name, array in typed.items())
        raise ArgumentTypeError(
            f"{found}; convert them to one format, with astype or tilecast.convert"
        )
    return [
        typed[name] if name in typed else stored_as(values, formats[0], name)
        for name, values in operands.items()
    ]


def stored_as(values: Values, fmt: Format, name: str) -> Array:
    """Rounds values that must take the format of an Array, and refuses any that would be lost.

    Otherwise an FP16 array divided by 1e5, or multiplied by 1e-10, would be all zeros with no flag.
    """
    array = asarray(values)
    if array.format == fmt:
        return array
    if fmt.is_integer:
        return exactly(array, fmt, f"{name} must hold whole numbers from {fmt.min} to {fmt.max}")
    stored = convert(array, fmt, element_flags=not is_number(values))
    advice = "compute in a wider format, or round it yourself with tilecast.convert"
    if Flags.OF in stored.flags:
        raise ArgumentError(
            f"{name} holds a number beyond {fmt}, whose largest is {fmt.max:g}; {advice}"
        )
    if is_number(values) and Flags.NX in stored.flags and not stored.decompose().significand:
        raise ArgumentError(
            f"{name} is {values}, which is too small for {fmt}, whose smallest is "
            f"{fmt.smallest_positive:g}; {advice}"
        )
    if fmt.canonical_nan is None or not fmt.descriptor.has_zero:
        changed = array.format.is_nan(array.codes) != fmt.is_nan(stored.codes)
        if found := first_wrong(array, np.asarray(changed)):
            raise ArgumentError(f"{name} holds {found}, and {fmt} has no such value")
    return stored


def read_parameter(values: Values, name: str) -> Array:
    """`asarray`, with errors that say which argument was wrong."""
    try:
        return asarray(values)
    except (ArgumentError, ArgumentTypeError) as error:
        raise type(error)(f"the {name} must be a number or an array of numbers: {error}") from None


def in_fp32(array: Array) -> Array:
    return array if array.format == FP32 else convert(array, FP32)


def exactly(array: Array, fmt: Format, demand: str | None = None) -> Array:
    """Returns the same values in `fmt`, or raises an error that starts with `demand`.

    Zero may lose its sign.
    """
    if array.format == fmt:
        return array
    # A conversion between integers raises no flag, so it is checked by converting back. It must
    # saturate, since a value that wrapped could wrap back to itself.
    saturate = array.format.is_integer and fmt.is_integer
    there = convert(array, fmt, saturate=saturate, element_flags=True)
    if saturate:
        changed = convert(there, array.format, saturate=True).codes != array.codes
    else:  # the flags do not show whether a NaN stayed a NaN
        was_nan = array.format.is_nan(array.codes)
        changed = np.where(
            was_nan, np.logical_not(fmt.is_nan(there.codes)), there.element_flags != 0
        )
    if found := first_wrong(array, changed):
        advice = f"{found} is not a value of {fmt}; round it first, with tilecast.convert"
        raise ArgumentError(f"{demand}, not {found}" if demand else advice)
    return Array(there.codes, fmt)


def whole_numbers(given: Array, low: int, high: int, demand: str) -> NDArray[np.int32]:
    values = exactly(given, S32, demand).to_numpy()
    if found := first_wrong(given, (values < low) | (values > high)):
        raise ArgumentError(f"{demand}, not {found}")
    return values


def first_wrong(values: Array | Codes, wrong: Codes, show: Callable[[Any], str] = str) -> str:
    """Describes the first wrong value and its index, or returns "" if there is none."""
    if not wrong.any():
        return ""
    index = first_index(np.asarray(wrong), np.asarray) or ()
    return show(values[index].item()) + (f" at {describe_index(index)}" if index else "")


def as_words(values: Values, name: str) -> Codes:
    """Returns the values as uint64.

    An int64 array, in which torch keeps words, is read as its bits.
    """
    words = integer_array(values, name)
    is_bits = words.itemsize == 8 and not isinstance(values, int | list | tuple)
    if not is_bits and words.size and words.min() < 0:
        raise ArgumentError(f"{name} cannot be negative; got {words.min()}")
    return words.astype(np.uint64)
