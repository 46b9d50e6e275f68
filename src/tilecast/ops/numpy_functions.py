"""What NumPy's own functions do with an `Array`.

Those that only move or pick elements keep the format, and those behind an operator are that
operator. All others compute in NumPy, on the exact values, and give plain NumPy arrays.
"""

import inspect
import operator
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from tilecast.array import Array, set_flags, stored_codes
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, as_argument_errors
from tilecast.formats import Codes, Format
from tilecast.formats.dtypes import format_of_dtype, is_tensor
from tilecast.ops.elementwise import deliver
from tilecast.ops.operands import is_number, stored_as
from tilecast.ops.operators import absolute, negative, operate, select

Function = Callable[..., Any]


def _numpy(names: str) -> set[Function]:
    return {getattr(np, name) for name in names.split() if hasattr(np, name)}


_ADD_ZEROS = _numpy("diag diagflat tril triu")
_MOVE = _numpy(
    "append array_split atleast_1d atleast_2d atleast_3d block broadcast_to column_stack compress "
    "concatenate copy delete diagonal dsplit dstack empty_like expand_dims extract flip fliplr "
    "flipud full_like hsplit hstack insert matrix_transpose moveaxis pad ravel repeat reshape "
    "resize roll rollaxis rot90 split squeeze stack swapaxes take take_along_axis tile transpose "
    "unstack vsplit vstack where"
)
_MOVE |= {*_ADD_ZEROS, np.lib.stride_tricks.sliding_window_view}
# The parameters of those functions that hold elements, and not indices, axes or conditions.
_ELEMENTS = {
    *("a", "A", "arr", "array", "arrays", "ary", "arys", "m", "prototype", "tup", "v", "x", "y"),
    *("constant_values", "fill_value", "values"),
}
_COPYING_PADS = ("constant", "edge", "empty", "reflect", "symmetric", "wrap")
_EACH_ALONE = _numpy("atleast_1d atleast_2d atleast_3d")
_FILL = {np.zeros_like: 0, np.ones_like: 1}
_PICK = _numpy("amax amin clip max min sort")
_READ_NO_VALUES = _numpy("may_share_memory ndim shape shares_memory size")
_WRITE = _numpy("copyto fill_diagonal place put put_along_axis putmask")
# Older versions of NumPy give no signatures for these, which are written in C.
_SIGNATURES: dict[Function, Function] = {
    np.concatenate: lambda arrays, axis=0, out=None, **options: None,
    np.empty_like: lambda prototype, dtype=None, order="K", subok=True, shape=None, **options: None,
    np.where: lambda condition, x=None, y=None: None,
}


def _extreme(choose: Function, nan_is_lowest: bool, *operands: Any) -> Array:
    fmt = _one_format(choose, operands)
    arrays = [stored_as(x, fmt, f"an operand of np.{choose.__name__}") for x in operands]
    rounded = [x for x, given in zip(arrays, operands, strict=True) if not isinstance(given, Array)]
    return set_flags(select(choose, *arrays, nan_is_lowest=nan_is_lowest), _flags(rounded), None)


def _flags(arrays: list[Array]) -> int:
    return reduce(operator.or_, (int(x.flags) for x in arrays), 0)


_UFUNCS: dict[np.ufunc, Function] = {
    np.add: partial(operate, operator.add),
    np.subtract: partial(operate, operator.sub),
    np.multiply: partial(operate, operator.mul),
    np.divide: partial(operate, operator.truediv),
    np.matmul: partial(operate, operator.matmul),
    np.negative: negative,
    np.positive: operator.pos,
    np.absolute: absolute,
    np.fabs: absolute,
    np.maximum: partial(_extreme, np.maximum, False),
    np.minimum: partial(_extreme, np.minimum, True),
    np.fmax: partial(_extreme, np.maximum, True),
    np.fmin: partial(_extreme, np.minimum, False),
}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
    out = options.get("out", (None,))[0]
    is_ours = (
        ufunc in _UFUNCS
        and method == "__call__"
        and options.keys() <= {"out"}
        and (out is None or isinstance(out, Array))
        and any(isinstance(x, Array) for x in inputs)
        and all(isinstance(x, Array | list | tuple) or is_number(x) for x in inputs)
    )
    if is_ours:
        return deliver(_UFUNCS[ufunc](*inputs), out)
    if method == "at" and isinstance(inputs[0], Array):
        raise _cannot_write(f"{ufunc.__name__}.at")
    return _on_values(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)


def call_function(function: Function, arguments: tuple[Any, ...], options: Any) -> Any:
    if function in _READ_NO_VALUES:
        return function(*_each_array(stored_codes, arguments), **_each_array(stored_codes, options))
    if function in _WRITE and arguments and isinstance(arguments[0], Array):
        raise _cannot_write(function.__name__)
    if function in _FILL and arguments:
        return np.full_like(arguments[0], _FILL[function], *arguments[1:], **options)
    if function in _EACH_ALONE and len(arguments) > 1:
        return type(function(0, 0))(map(function, arguments))  # a list in NumPy 1, else a tuple
    if function is np.trim_zeros:  # it reads the values, and then slices what it was given
        return inspect.unwrap(function)(*arguments, **options)
    if function not in _MOVE and function not in _PICK:
        return _on_values(function, arguments, options)

    with as_argument_errors():
        call = _signature(function).bind(*arguments, **options)
    given = call.arguments
    for name, parameter in call.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given = {**given, **given.get(name, {})}
    elements = [given[name] for name in given if name in _ELEMENTS]
    out = given.get("out")
    wants_numpy = given.get("dtype") is not None or isinstance(out, np.ndarray)
    if wants_numpy or not any(isinstance(x, Array) for x in _leaves(elements)):
        return _on_values(function, arguments, options)
    result = _pick(function, given) if function in _PICK else _move(function, call, given, elements)
    return _on_values(function, arguments, options) if result is None else deliver(result, out)


@cache
def _signature(function: Function) -> inspect.Signature:
    return inspect.signature(_SIGNATURES.get(function, function))


def _pick(function: Function, given: dict[str, Any]) -> Array | None:
    """Returns None if the call is one for NumPy, since a plain array takes part."""
    array = given["a"]
    if function is np.clip:
        low, high = (given.get(f"a_{end}", given.get(end)) for end in ("min", "max"))
        if "where" in given or isinstance(low, np.ndarray) or isinstance(high, np.ndarray):
            return None
        raised: Array = array.copy() if low is None else _UFUNCS[np.maximum](array, low)
        if high is None:
            return raised
        clipped: Array = _UFUNCS[np.minimum](raised, high)
        return clipped if low is None else set_flags(clipped, _flags([raised, clipped]), None)
    if "initial" in given or "where" in given:
        raise ArgumentTypeError(
            "max and min of an Array take no initial= or where=; index it first"
        )
    options = {name: given[name] for name in ("axis", "keepdims") if name in given}
    return select(function, array, nan_is_lowest=function in (np.min, np.amin), **options)


def _move(
    function: Function, call: inspect.BoundArguments, given: dict[str, Any], elements: list[Any]
) -> Any:
    """Runs the function on the codes. Returns None if a plain array of another format joins in."""
    fmt, leaves = _one_format(function, elements), list(_leaves(elements))
    plain = [x for x in leaves if isinstance(x, np.ndarray) or is_tensor(x)]
    if function is not np.pad and not all(_has_format(x, fmt) for x in plain):
        return None
    mode = given.get("mode", "constant")
    if function is np.pad and (mode not in _COPYING_PADS or given.get("reflect_type") == "odd"):
        raise ArgumentError(
            f"this mode of np.pad computes values that {fmt} may lack; pad to_numpy()"
        )
    pads_with_zero = function is np.pad and mode == "constant" and "constant_values" not in given
    if pads_with_zero or function in _ADD_ZEROS:
        stored_as(0, fmt, f"what np.{function.__name__} fills in")  # a zero has the code 0

    stored: list[Array] = []  # the operands, and the numbers as they were rounded

    def run(part: Callable[[Array], Codes]) -> Any:
        def of_elements(x: Any) -> Any:
            if isinstance(x, list | tuple) and any(isinstance(y, Array) for y in _leaves(x)):
                return type(x)(map(of_elements, x))
            stored.append(stored_as(x, fmt, f"a value given to np.{function.__name__}"))
            return part(stored[-1])

        def replaced(name: str, x: Any) -> Any:
            if isinstance(x, dict):  # the keywords of np.pad
                return {key: replaced(key, item) for key, item in x.items()}
            if name in _ELEMENTS:
                return of_elements(x)
            return None if name == "out" else _each_array(Array.to_numpy, x)

        ours = call.signature.bind_partial()
        ours.arguments.update({name: replaced(name, x) for name, x in call.arguments.items()})
        with as_argument_errors():
            return function(*ours.args, **ours.kwargs)

    moved = run(stored_codes)
    arrays = [x for x in leaves if isinstance(x, Array)]
    if function in (np.full_like, np.empty_like):  # no element of the first is in the result
        arrays, stored = [], stored[1:]
    flags = _flags(stored)
    has_each = bool(arrays) and all(x.element_flags is not None for x in arrays)

    def wrap(codes: Any, each: Any) -> Any:
        if isinstance(codes, list | tuple):
            return type(codes)(map(wrap, codes, each or [None] * len(codes)))
        if each is None:
            return Array(np.asarray(codes), fmt, flags)
        return Array(
            np.asarray(codes), fmt, int(np.bitwise_or.reduce(each, None)), np.asarray(each)
        )

    return wrap(moved, run(_flags_of_each) if has_each else None)


def _flags_of_each(array: Array) -> Codes:
    each = array.element_flags
    return np.full(array.shape, array.flags, np.uint8) if each is None else each


def _has_format(values: Any, fmt: Format) -> bool:
    try:
        return format_of_dtype(values.dtype) == fmt
    except Error:
        return False


def _one_format(function: Function, operands: Any) -> Format:
    first, *others = dict.fromkeys(x.format for x in _leaves(operands) if isinstance(x, Array))
    if others:
        raise ArgumentTypeError(
            f"np.{function.__name__} was given {first} and {others[0]}; convert them to one "
            "format, with astype or tilecast.convert"
        )
    return first


def _on_values(function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if any(isinstance(x, Array) for x in _leaves(options.get("out"))):
        raise _cannot_write(function.__name__)
    return function(*_each_array(_read_only, arguments), **_each_array(_read_only, options))


def _read_only(array: Array) -> Codes:
    """The values may be a copy, so NumPy must fail rather than write into them."""
    values = array.to_numpy().view()
    values.flags.writeable = False
    return values


def _cannot_write(name: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"np.{name} cannot write into an Array; assign to it, as in array[index] = values"
    )


def _leaves(items: Any) -> Iterator[Any]:
    if isinstance(items, list | tuple | deque):
        for item in items:
            yield from _leaves(item)
    else:
        yield items


def _each_array(change: Callable[[Array], Codes], items: Any) -> Any:
    if isinstance(items, dict):
        return {name: _each_array(change, x) for name, x in items.items()}
    if isinstance(items, list | tuple | deque):
        changed = [_each_array(change, x) for x in items]
        return tuple(changed) if isinstance(items, tuple) else changed
    return change(items) if isinstance(items, Array) else items
