"""What element-wise operations share: broadcasting, `out=`, and the resulting Array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilecast.array import Array, set_flags, stored_codes
from tilecast.engine import Counter, Kernel, Operand, run
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes, Format
from tilecast.formats.dtypes import carries, format_of_dtype, from_torch, is_tensor, view_codes
from tilecast.formats.sharing import announce_write
from tilecast.formats.storage import check_encodings


def valid_codes(array: Array) -> Codes:
    """Returns the codes of an operand, and refuses any invalid encoding."""
    codes = stored_codes(array)
    check_encodings(codes, array.format)
    return codes


def apply(
    kernel: Kernel,
    operands: Sequence[Operand],
    fmt: Format,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Runs a kernel with one output of format `fmt`. The first operand must be an array."""
    first = operands[0]
    assert isinstance(first, np.ndarray)
    shape = first.shape
    if len(operands) > 1:
        shape, operands = broadcast(operands)

    if out is not None:
        codes = _writable_codes(out, fmt, shape)
        operands = [_apart_from(codes, operand) for operand in operands]
    elif first.ndim > 1 and first.flags.fnc and len(operands) == 1:
        return apply(kernel, [first.T], fmt, element_flags).T  # follow the order in memory
    else:
        codes = np.empty(shape, fmt.code_dtype)
    each = np.empty(shape, np.uint8) if element_flags else None
    flags = run(kernel, operands, [codes], each)
    return set_flags(out, flags, each) if isinstance(out, Array) else Array(codes, fmt, flags, each)


def deliver(result: Array, out: Any) -> Array:
    """Copies a finished result to `out`, if there is one."""
    if out is None:
        return result
    codes, flags, each = (
        _writable_codes(out, result.format, result.shape),
        result.flags,
        result.element_flags,
    )
    codes[...] = stored_codes(result)
    return (
        set_flags(out, flags, each)
        if isinstance(out, Array)
        else Array(codes, result.format, flags, each)
    )


def broadcast(operands: Sequence[Operand]) -> tuple[tuple[int, ...], list[Operand]]:
    shapes = [operand.shape for operand in operands if isinstance(operand, np.ndarray)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ArgumentError(
            f"the shapes {' and '.join(map(str, shapes))} do not broadcast together"
        ) from None

    def spread(operand: Operand) -> Operand:
        if isinstance(operand, int | Counter) or operand.shape == shape:
            return operand
        return int(operand.item()) if operand.size == 1 else np.broadcast_to(operand, shape)

    return shape, [spread(operand) for operand in operands]


def _writable_codes(out: Any, fmt: Format, shape: tuple[int, ...]) -> Codes:
    if isinstance(out, Array):
        codes, held = stored_codes(out), out.format
    elif isinstance(out, np.ndarray):
        held = format_of_dtype(out.dtype)
        codes = view_codes(np.asarray(out), held)
    elif is_tensor(out):
        codes, held = from_torch(out)
        if held.bits == 4 or out.requires_grad or out.is_neg():
            raise ArgumentTypeError(
                "out cannot be a packed tensor, a negated view, or one that requires a gradient"
            )
    else:
        raise ArgumentTypeError(
            f"out must be an Array, a NumPy array or a tensor, not {type(out).__name__}"
        )
    if not (held == fmt if isinstance(out, Array) else carries(held, fmt)):
        raise ArgumentTypeError(
            f"out holds {held}; it must hold {fmt}, or be a {fmt.code_dtype} array for the codes"
        )
    if codes.shape != shape:
        raise ArgumentError(f"out has the shape {codes.shape}; the result has {shape}")
    repeats = any(step == 0 and size > 1 for step, size in zip(codes.strides, shape, strict=True))
    if not codes.flags.writeable or (repeats and codes.size):
        raise ArgumentError("out is read-only or broadcast; pass an array that can be written")
    announce_write(codes)
    return codes


def _apart_from(output: Codes, operand: Operand) -> Operand:
    """Copies an operand that the output would overwrite before it is read."""
    if not isinstance(operand, np.ndarray) or not np.may_share_memory(operand, output):
        return operand
    in_place = (
        operand.ctypes.data == output.ctypes.data
        and operand.strides == output.strides
        and operand.itemsize == output.itemsize
    )
    return operand if in_place else operand.copy()
