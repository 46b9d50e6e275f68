"""Operands of arithmetic, which have one format that plain Python numbers take on."""

from collections.abc import Mapping, Sequence

import numpy as np

from tilecast._support.arguments import alternatives
from tilecast.array import Array
from tilecast.control import Flags
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray


def is_untyped(values: Values) -> bool:
    """Whether these are Python numbers, or lists of them, which name no format of their own."""
    if isinstance(values, list | tuple):
        return not values or is_untyped(values[0])
    return isinstance(values, int | float | range) and not isinstance(values, np.generic)


def typed_operand(values: Values, name: str, accepted: Sequence[Format]) -> Array:
    """An array of an accepted format. Python numbers take on the first.

    A float format rounds them to nearest even, and an integer format must hold them as they are.
    """
    array = asarray(values)
    if is_untyped(values):
        fmt = accepted[0]
        adopted = convert(array, fmt)
        if fmt.is_integer and np.any(adopted != array):
            raise ArgumentError(f"{name} must hold whole numbers from {fmt.min} to {fmt.max}")
        return adopted
    if array.format not in accepted:
        raise ArgumentTypeError(
            f"{name} must be {alternatives(accepted)}, not {array.format}; "
            "convert it first, with tilecast.convert"
        )
    return array


def same_format(operands: Mapping[str, Values], accepted: Sequence[Format]) -> list[Array]:
    """The named operands in the format of the arrays among them, or else in the first accepted."""
    typed = {
        name: typed_operand(values, name, accepted)
        for name, values in operands.items()
        if not is_untyped(values)
    }
    formats = [array.format for array in typed.values()] or [accepted[0]]
    if any(fmt != formats[0] for fmt in formats):
        found = " and ".join(f"{name} is {array.format}" for name, array in typed.items())
        raise ArgumentTypeError(f"{found}; convert them to one format, with tilecast.convert")
    return [
        typed[name] if name in typed else _within_range(values, name, formats[0])
        for name, values in operands.items()
    ]


def _within_range(numbers: Values, name: str, fmt: Format) -> Array:
    """Otherwise an FP16 array over 1e5 would be all zeros, and raise no flag."""
    array = typed_operand(numbers, name, (fmt,))
    if Flags.OF in array.flags:
        raise ArgumentError(f"{name} holds a number beyond {fmt}, whose largest is {fmt.max:g}")
    return array
