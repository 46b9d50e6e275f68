"""Making an Array from values, codes or device bytes."""

import math
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from tilecast._support.guesses import refuse_call
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.base import integer_array
from tilecast.formats.dtypes import (
    ACCEPTED_DTYPES,
    format_of_dtype,
    from_torch,
    is_tensor,
    view_codes,
    without_sign_extension,
)
from tilecast.formats.storage import byte_count, check_width, from_device_bytes
from tilecast.placement.buffers import recover
from tilecast.placement.layouts import LayoutLike, Placement
from tilecast.placement.shapes import ShapeLike, parse_shape

# An Array, a NumPy, ml_dtypes or en_dtypes array, a CPU torch tensor, a number, or lists of them.
Values = Any
_NOT_PLACEMENT = ("data", "format", "shape", "misplaced", "unknown")
_MAX_RANK = 64  # NumPy's


def asarray(values: Values, format: FormatLike = None, **unknown: NoReturn) -> Array:
    """The values as an Array of the format that their dtype stands for, without a copy.

    Python floats are FP64, and Python ints S64, or U64 if they need it. With a `format`, the
    result is a copy in that format, as from `convert`. A float format is refused for unsigned
    integers, since they may be its codes.
    """
    if unknown:
        refuse_call(asarray, (), unknown)
    if format is not None:
        array, fmt = asarray(values), get_format(format)
        if array.format.is_integer and array.format.min == 0 and not fmt.is_integer:
            raise ArgumentTypeError(
                f"unsigned integers may be numbers or bit patterns of {fmt}; use "
                "tilecast.convert for numbers, or tilecast.from_codes for bit patterns"
            )
        return array.astype(fmt)
    if type(values) is not np.ndarray:
        if isinstance(values, Array):
            return values
        if hasattr(type(values), "_as_array"):  # a BlockArray or a lazy array
            return cast(Array, values._as_array())
        if is_tensor(values):
            return Array(*from_torch(values))
        if isinstance(values, deque):
            values = list(values)
        if isinstance(values, list | tuple) and _holds_typed_items(values):
            return _join([asarray(item) for item in values])
        values = _to_ndarray(values)
    fmt = format_of_dtype(values.dtype)
    codes = view_codes(values, fmt)
    if fmt.bits == 4 and codes.max(initial=0) > 0xF:
        codes = without_sign_extension(codes, fmt)
        check_width(codes, fmt)
    return Array(codes, fmt)


def from_codes(codes: Values, format: FormatLike, **unknown: NoReturn) -> Array:
    """An Array of the given bit patterns, one per element.

    A signed array as wide as the format is read as its bits. Invalid encodings are let in, so
    that they can be classified; operations refuse them.
    """
    if unknown:
        refuse_call(from_codes, (), unknown)
    fmt = get_format(format)
    _refuse_mask(codes)
    words = integer_array(codes, "codes")
    if words.dtype.itemsize * 8 == fmt.bits and not isinstance(codes, list | tuple | range | int):
        return Array(view_codes(words, fmt), fmt)
    check_width(words, fmt)
    return Array(words.astype(fmt.code_dtype, copy=False), fmt)


def frombuffer(
    data: Any,
    format: FormatLike,
    shape: ShapeLike | None = None,
    *misplaced: NoReturn,
    valid: ShapeLike | None = None,
    row_stride: int | None = None,
    layout: LayoutLike | None = None,
    fractal: ShapeLike | None = None,
    packing: str | None = None,
    nibble_order: str | None = None,
    **unknown: NoReturn,
) -> Array:
    """The inverse of `Array.tobytes`. An odd number of 4-bit elements needs a `shape`.

    The options are those of `load`: `shape` is the physical one, and the result is the valid
    region in C order. It shares the buffer's memory unless elements had to be moved or unpacked.
    """
    if misplaced or unknown:
        refuse_call(frombuffer, misplaced, unknown)
    given = {name: x for name, x in locals().items() if name not in _NOT_PLACEMENT}
    fmt = get_format(format)
    try:
        raw = np.frombuffer(data, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise ArgumentTypeError(f"data must be bytes or a contiguous buffer: {error}") from None
    if isinstance(shape, str) or any(value is not None for value in given.values()):
        physical = None if shape is None else parse_shape(shape, open_axis=True)
        return Array(recover(raw, fmt, replace(Placement.parse(**given), shape=physical)), fmt)
    dimensions = _shape_of_bytes(raw.size, fmt, shape)
    return Array(from_device_bytes(raw, fmt)[: math.prod(dimensions)], fmt).reshape(dimensions)


def _shape_of_bytes(size: int, fmt: Format, shape: ShapeLike | None) -> tuple[int, ...]:
    """The shape of `size` device bytes. One axis of `shape` may be -1."""
    elements, spare = divmod(8 * size, fmt.bits)
    if spare:
        raise ArgumentError(
            f"the buffer holds {size:,} bytes, which is not a whole number of {fmt} elements "
            f"({fmt.bits // 8} bytes each)"
        )
    if shape is None:
        return (elements,)
    axes = integer_array(shape, "the axes of a shape").reshape(-1).tolist()
    if min(axes, default=0) < -1 or axes.count(-1) > 1:
        raise ArgumentError(f"a shape has no negative axis but at most one -1; got {shape}")
    known = math.prod(axis for axis in axes if axis != -1)
    dimensions = tuple(elements // max(known, 1) if axis == -1 else axis for axis in axes)
    if byte_count(fmt, math.prod(dimensions)) != size:
        raise ArgumentError(
            f"the buffer holds {size:,} bytes, or {elements:,} {fmt} elements, "
            f"which does not fit the shape {tuple(axes)}"
        )
    return dimensions


def _holds_typed_items(items: Sequence[Any], depth: int = 0) -> bool:
    kinds = set(map(type, items))
    if any(hasattr(kind, "__array__") for kind in kinds):
        return True
    if depth == _MAX_RANK or not kinds & {list, tuple}:
        return False
    return any(_holds_typed_items(x, depth + 1) for x in items if isinstance(x, list | tuple))


def _join(parts: list[Array]) -> Array:
    """Stacks the parts without NumPy's casts to one dtype, which may round or flush."""
    first = parts[0]
    if all(part.format == first.format and part.shape == first.shape for part in parts):
        return Array(np.stack([part.codes for part in parts]), first.format)
    return asarray([part.tolist() for part in parts])


def _refuse_mask(values: object) -> None:
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        raise ArgumentTypeError("a masked array would lose its mask; pass values.filled(...)")


def _to_ndarray(values: object) -> Codes:
    _refuse_mask(values)
    if isinstance(values, str | bytes | os.PathLike):
        raise ArgumentTypeError(
            f"expected an array or a number, not {values!r:.60}; check the order of the arguments, "
            "or read a file with tilecast.load and bytes with tilecast.frombuffer"
        )
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"the values do not form a regular array: {error}") from None
    if isinstance(values, list | tuple | range | int) and (
        array.dtype == object or (array.dtype == np.float64 and _reaches_2_to_53(array))
    ):
        return _exact_array(np.array(values, dtype=object))
    if array.dtype == object and not isinstance(values, np.ndarray):
        raise ArgumentTypeError(
            f"unsupported value of type {type(values).__name__}; tilecast takes Python floats "
            f"and ints, and arrays of {ACCEPTED_DTYPES}"
        )
    return array


def _reaches_2_to_53(doubles: Codes) -> bool:
    return bool(np.any(doubles.view(np.uint64) >> 52 & 0x7FF >= 1023 + 53))


def _exact_array(items: Codes) -> Codes:
    """Makes an array of Python numbers without rounding any.

    NumPy would round a large int in a list of floats.
    """
    if all(isinstance(item, int) and 0 <= item < 1 << 64 for item in items.flat):
        return items.astype(np.uint64)
    for item in items.flat:
        if isinstance(item, int):
            whole = abs(int(item))
            if whole >> 1024 or int(float(whole)) != whole:
                raise ArgumentError(
                    f"the integer {int(item):#x} is not an FP64 value, and the values do not all "
                    "fit S64 or U64; pass it in an int64 or uint64 array, or as a float"
                )
        elif not isinstance(item, float):
            raise ArgumentTypeError(
                f"unsupported value of type {type(item).__name__}; use floats or ints"
            )
    return items.astype(np.float64)
