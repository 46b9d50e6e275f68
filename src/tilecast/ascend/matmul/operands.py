"""Reads the matrices and scales of a quantized product, and checks their shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast._support.arguments import alternatives, get_switch, get_whole_number
from tilecast.array import Array
from tilecast.ascend.matmul.combinations import PACKED
from tilecast.control import Flags
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format
from tilecast.formats.catalog import E8M0, S4X2, S32, U8
from tilecast.formats.storage import unpack_nibbles
from tilecast.ops.creation import Values, asarray, from_codes
from tilecast.ops.operands import first_wrong, is_untyped, typed_operand

Shape = tuple[int, ...]
Group = tuple[int, int, int]  # along m, n and k

_FIELD_BITS = 16
_LARGEST_PACKED = (1 << 3 * _FIELD_BITS) - 1


def read_matrix(
    values: Values, name: str, accepted: Sequence[Format], transposed: object, most_axes: int
) -> Array:
    """The matrix after any transposing. Each S32 is unpacked into eight S4 along the last axis."""
    array = typed_operand(values, name, accepted)
    if not 2 <= array.ndim <= most_axes:
        axes = f"2 to {most_axes}" if most_axes > 2 else "2"
        raise ArgumentError(f"{name} must have {axes} axes, not the shape {array.shape}")
    if array.format == S32:
        array = Array(unpack_nibbles(np.ascontiguousarray(array.codes, "<u4").view(np.uint8)), S4X2)
    return swapped(array) if get_switch(transposed, f"transpose_{name}") else array


def swapped(array: Array, first: int = -2, second: int = -1) -> Array:
    return Array(array.codes.swapaxes(first, second), array.format)


def result_shape(a: Shape, b: Shape, names: tuple[str, str]) -> Shape:
    shapes = f"after any transposing, {names[0]} is {a} and {names[1]} is {b}"
    if a[-1] != b[-2]:
        raise ArgumentError(f"{shapes}; they must be (..., m, k) and (..., k, n)")
    try:
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    except ValueError:
        raise ArgumentError(f"{shapes}; their batch axes do not broadcast") from None


def refuse_empty(**operands: Array) -> None:
    for name, array in operands.items():
        if not array.size:
            raise ArgumentError(
                f"{name} is empty, of the shape {array.shape}; the device refuses it"
            )


def read_scale(values: Values, name: str, accepted: Sequence[Format]) -> Array:
    array = asarray(values)
    if is_untyped(values):
        # Python ints of more than 32 bits are packed words; no scale is typed like that.
        if (
            array.format in PACKED
            and array.format in accepted
            and (array.to_numpy() >> 32 > 0).all()
        ):
            return array
    elif array.format == U8 and E8M0 in accepted:
        return from_codes(array.codes, E8M0)
    scale = typed_operand(values, name, accepted)
    if scale.format != array.format and scale.flags & (Flags.OF | Flags.UF):
        # Zeros are found by their bits, since the host may take a subnormal for one.
        lost = (scale.decompose().significand == 0) != (array.decompose().significand == 0)
        lost |= scale.format.is_infinite(scale.codes)
        if found := first_wrong(array, np.asarray(lost)):
            raise ArgumentError(
                f"{name} holds {found}, which is out of the range of {scale.format}"
            )
    return scale


def with_shape(array: Array, name: str, *shapes: Shape) -> Array:
    if array.shape not in shapes:
        wanted = alternatives(dict.fromkeys(shapes))
        raise ArgumentError(f"{name} must have the shape {wanted}, not {array.shape}")
    return array


def per_column(array: Array, name: str, columns: int) -> Array:
    """Checks for one value, or one for each column, and returns a vector."""
    if array.shape not in ((), (1, 1), (1, columns)):
        with_shape(array, name, (1,), (columns,))
    return array.reshape(-1)


def per_block(
    array: Array,
    name: str,
    matrix: Array,
    block: tuple[int, int],
    transposed: bool,
    pairs: bool = False,
) -> Array:
    """Checks the shape of a matrix's block scales, and transposes them if the matrix was.

    With `pairs`, the scales have an extra last axis of length 2, as MX scales do.
    """
    counts = tuple(
        -(-length // size) for length, size in zip(matrix.shape[-2:], block, strict=True)
    )
    own = (counts[::-1] if transposed else counts) + ((2,) if pairs else ())
    with_shape(array, name, matrix.shape[:-2] + own, own)
    return swapped(array, -2 - pairs, -1 - pairs) if transposed else array


def spread(scales: Array, size: int, length: int, axis: int) -> Array:
    """Repeats each scale `size` times along `axis`, up to a total of `length`."""
    return Array(scales.codes.take(np.arange(length) // size, axis), scales.format)


def read_group_size(given: Any) -> Group:
    """Reads (m, n, k), or the device's m << 32 | n << 16 | k. A size of 0 is inferred later."""
    if isinstance(given, tuple | list):
        if len(given) != 3:
            raise ArgumentTypeError(
                f"group_size must be (m, n, k) or one packed int, not {given!r}"
            )
        m, n, k = (get_whole_number(size, "each of group_size", 0) for size in given)
    else:
        word = get_whole_number(0 if given is None else given, "group_size", 0, _LARGEST_PACKED)
        m, n, k = (word >> _FIELD_BITS * place & (1 << _FIELD_BITS) - 1 for place in (2, 1, 0))
    return m, n, k
