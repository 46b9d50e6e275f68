"""What the operators and the computing methods of `Array` do."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilecast._support.floors import normalize_axis_tuple
from tilecast._support.guesses import guided
from tilecast.array import Array, set_flags, stored_codes
from tilecast.errors import ArgumentError, ArgumentTypeError, ArrayIndexError, as_argument_errors
from tilecast.formats import Codes, FloatFormat, Format, ScaleFormat
from tilecast.formats.catalog import FP32, FP64, S64, U64, fits_fp32
from tilecast.formats.dtypes import is_tensor
from tilecast.formats.sharing import announce_write
from tilecast.ops import arithmetic, functions, sums
from tilecast.ops.convert import convert as convert
from tilecast.ops.creation import Values
from tilecast.ops.elementwise import valid_codes
from tilecast.ops.operands import is_number, stored_as

ARITHMETIC = {
    operator.add: arithmetic.ADD.prepared,
    operator.sub: arithmetic.SUBTRACT.prepared,
    operator.mul: arithmetic.MULTIPLY.prepared,
    operator.truediv: arithmetic.DIVIDE.prepared,
}
_sum = guided(sums.sum)
_POWERS: dict[float, Callable[..., Array]] = {
    2: lambda x, out: arithmetic.multiply(x, x, out=out),
    0.5: functions.sqrt,
    -0.5: functions.rsqrt,
    -1: functions.reciprocal,
}


def operate(symbol: Callable[..., Any], a: Values, b: Values, out: Array | None = None) -> Any:
    """Applies an operator of the module `operator` to two operands, of which one is an Array."""
    array, other = (a, b) if isinstance(a, Array) else (b, a)
    if is_tensor(other):
        raise ArgumentTypeError(
            "an Array and a tensor cannot share an operator; use tilecast.asarray(tensor) to "
            "compute in tilecast, or array.to_torch() to compute in torch"
        )
    if symbol is operator.matmul:
        return _matrix_product(a, b, out)
    is_typed = isinstance(other, Array) or (out is not None and isinstance(other, np.ndarray))
    if not (is_typed or is_number(other) or isinstance(other, list | tuple)):
        return NotImplemented  # a plain NumPy array then computes on the values, in NumPy
    if symbol is operator.pow:
        if not (is_number(b) and b in _POWERS):
            raise ArgumentError(
                "an Array has only the powers 2, 0.5, -0.5 and -1; write another with *, or with "
                "tilecast.exp and tilecast.log, or use to_numpy() for the values"
            )
        return _POWERS[b](a, out=out)
    if array.format.is_integer:
        _refuse_float_result(symbol, array.format, other)
    if isinstance(other, np.float64):  # the native entry knows a Python float by its value
        a, b = (a, float(b)) if b is other else (float(a), b)
    return ARITHMETIC[symbol].enter(a, b, None, None, False, False, out)


def _refuse_float_result(symbol: Callable[..., Any], fmt: Format, other: Values) -> None:
    """NumPy and torch give floats in these cases, so an integer result would be a wrong one."""
    if symbol is operator.truediv:
        raise ArgumentTypeError(
            f"/ gives fractions, which {fmt} cannot hold; convert first, with astype('fp32'), or "
            "use tilecast.divide, which divides integers toward zero"
        )
    if not isinstance(other, Array) and np.asarray(other).dtype.kind not in "biuO":
        raise ArgumentTypeError(
            f"one operand is {fmt} and the other is a float; convert the array first, with "
            "astype('fp32') or tilecast.dequantize"
        )


def _matrix_product(a: Values, b: Values, out: Array | None) -> Any:
    from tilecast.ops.matmul import matmul

    if out is None and (isinstance(a, np.ndarray) or isinstance(b, np.ndarray)):
        return NotImplemented
    if isinstance(a, Array) and isinstance(b, Array) and a.format != b.format:
        raise ArgumentTypeError(
            f"a is {a.format} and b is {b.format}; convert them to one format, with astype or "
            "tilecast.convert, or call tilecast.matmul, which takes two formats"
        )
    return matmul(a, b) if out is None else matmul(a, b, format=out.format, out=out)


def negative(x: Array) -> Array:
    if x.format.is_integer:
        return arithmetic.subtract(0, x)
    if not isinstance(x.format, FloatFormat):
        raise ArgumentError(f"{x.format} has no negative values; convert it with astype('fp32')")
    return _with_sign(x, x.format, np.bitwise_xor, 1 << x.format.sign_bit)


def absolute(x: Array) -> Array:
    if isinstance(x.format, FloatFormat):
        return _with_sign(x, x.format, np.bitwise_and, (1 << x.format.sign_bit) - 1)
    if isinstance(x.format, ScaleFormat) or x.format.min == 0:
        return Array(x.codes.copy(), x.format)
    return arithmetic.maximum(x, negative(x))


def _with_sign(x: Array, fmt: FloatFormat, edit: np.ufunc, mask: int) -> Array:
    """Edits the sign bit alone, as IEEE 754 does, also in a NaN."""
    codes, sign = valid_codes(x), fmt.code_dtype.type(1 << fmt.sign_bit)
    edited = edit(codes, fmt.code_dtype.type(mask))
    if fmt.canonical_nan == sign:  # the format keeps its NaN where others keep -0
        edited = np.where(codes & ~sign, edited, codes)
    return Array(np.asarray(edited, fmt.code_dtype), fmt)


def select(
    choose: Callable[..., Any], *arrays: Array, nan_is_lowest: bool = False, **options: Any
) -> Array:
    """Applies a NumPy function that picks elements by their order, such as `max` or `sort`.

    It sees integers in the order of the values. So -0 is below +0, and a host that flushes
    subnormals changes nothing.
    """
    fmt = arrays[0].format
    if fmt.is_integer:
        with as_argument_errors():
            chosen = np.asarray(choose(*(x.to_numpy() for x in arrays), **options))
        codes = chosen.view(fmt.code_dtype)
        return Array(np.asarray(codes & np.uint8(0xF)) if fmt.bits == 4 else codes, fmt)
    wide = FP32 if fits_fp32(fmt) else FP64
    keys = [_mirror_negatives(convert(x, wide).codes) for x in arrays]  # every NaN is positive now
    if nan_is_lowest:
        for each in keys:
            each[each == wide.canonical_nan] = np.iinfo(each.dtype).min
    with as_argument_errors():
        chosen = np.asarray(choose(*keys, **options))
    values = Array(_mirror_negatives(chosen).view(wide.code_dtype), wide)
    return Array(convert(values, fmt).codes, fmt)


def _mirror_negatives(words: Codes) -> Codes:
    """Turns the codes of FP32 or FP64 into signed integers of the same order, and back."""
    signed = words.view(f"i{words.itemsize}").reshape(words.shape or 1)
    mirrored: Codes = signed >> 8 * words.itemsize - 1
    mirrored &= np.iinfo(signed.dtype).max
    mirrored ^= signed
    return mirrored.reshape(words.shape)


def total(x: Array, axis: Any, keepdims: bool, **options: Any) -> Array:
    if x.format.is_integer and options.get("format") is None and options.get("out") is None:
        options["format"] = U64 if x.format.min == 0 else S64
    if not isinstance(axis, tuple):
        return _sum(x, axis, keepdims=keepdims, **options)
    with as_argument_errors():
        summed = sorted(normalize_axis_tuple(axis, x.ndim))
    others = [place for place in range(x.ndim) if place not in summed]
    shape = [1 if place in summed else size for place, size in enumerate(x.shape)]
    shape = shape if keepdims else [x.shape[place] for place in others]
    terms = math.prod(x.shape[place] for place in summed)
    return _sum(x.transpose(others + summed).reshape(*shape, terms), -1, **options)


def assign(target: Array, index: Any, values: Values) -> None:
    codes, each = stored_codes(target), target.element_flags
    if not codes.flags.writeable:
        raise ArgumentError("this Array is read-only or broadcast; assign to a copy() of it")
    stored = stored_as(values, target.format, "the assigned value")
    try:
        with as_argument_errors():
            codes[index] = stored_codes(stored)
    except IndexError as error:
        raise ArrayIndexError(str(error)) from None
    announce_write(codes)
    if each is not None:
        each[index] = stored.flags if stored.element_flags is None else stored.element_flags
    set_flags(target, int(target.flags | stored.flags), each)
