"""The kinds of array that a golden may use: NumPy's, torch's, and tilecast's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.formats import Format
from tilecast.formats.catalog import U8
from tilecast.formats.dtypes import format_of_dtype, is_tensor
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.program.recorded.estimate import Values


def is_array(x: Any) -> bool:
    """A NumPy scalar counts too, since NumPy gives those in place of arrays with no axes."""
    return isinstance(x, np.ndarray | np.generic | Array | BlockArray) or is_tensor(x)


def is_bool(x: Any) -> bool:
    return str(getattr(x, "dtype", "")) in ("bool", "torch.bool")


def format_of(x: Any) -> Format:
    """Booleans count as U8."""
    return x.format if isinstance(x, Array) else U8 if is_bool(x) else format_of_dtype(x.dtype)


def as_array(x: Any) -> Array:
    """Booleans count as U8, and complex tensors as pairs along a last axis."""
    if is_tensor(x) and x.is_complex():
        x = x.resolve_conj().unsqueeze(-1).contiguous().view(x.real.dtype)
    elif not (isinstance(x, Array) or is_tensor(x)):
        x = np.asarray(x)
    return asarray(np.asarray(x).view(np.uint8) if is_bool(x) else x)


def values_of(x: Any) -> Values:
    """The values in a dtype that NumPy computes with."""
    is_native = isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1
    return np.asarray(x) if is_native else as_array(x).to_numpy()


def has_fractions(array: Array) -> bool:
    """Whole numbers, such as a mask, are exact wherever they come from."""
    values = array.to_numpy()
    return not (array.format.is_integer or np.array_equal(np.trunc(values), values))


def restorer(x: Any) -> Callable[[Values], Any]:
    """Gives the function that turns the values of a replay into an array of this kind and type."""
    fmt, dtype, is_torch = format_of(x), getattr(x, "dtype", None), is_tensor(x)

    def restore(values: Values) -> Any:
        values = np.rint(values) if fmt.is_integer and values.dtype.kind == "f" else values
        if dtype is not None and not is_torch:
            return np.asarray(values).astype(dtype, copy=False)
        array = convert(as_array(values), fmt)
        return array.to_torch() if is_torch else array

    return restore


def blocks_maker(like: BlockArray) -> Callable[[Mapping[str, Any]], BlockArray]:
    """Gives the function that makes such a BlockArray from other parts."""
    fmt, axis, size = like.format, like.axis, like.block_size
    return lambda parts: BlockArray(**parts, format=fmt, axis=axis, block_size=size)
