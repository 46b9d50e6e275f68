"""What the vector operators share: their options and operands, and running a routine."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.arguments import get_switch, get_whole_number
from tilecast.array import Array, set_flags, stored_codes
from tilecast.control import ASCEND
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.kernels.ascend.routine import routine_kernel
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import apply
from tilecast.ops.operands import in_fp32, typed_operand
from tilecast.ops.operation import Operation
from tilecast.ops.options import DEVICE as DEVICE
from tilecast.ops.options import Option, Parameter, switch
from tilecast.plans.ascend.routine import Instruction, Routine, Step, arithmetic_routine

FLOATS = (FP32, FP16, BF16)
Steps = Sequence[tuple[Instruction, Array]]

HAS_OFFSET = switch("has_offset", False, "Add the offset.", "with an offset", "with no offset")


def _operand_codes(place: int, given: Values, routine: Routine) -> Codes | int:
    """The codes of a scale or an offset, in the type that the routine computes in."""
    if given is None:
        return 0
    array = asarray(given)
    if array.format != FP32:
        array = convert(array, FP32)
    if not any(isinstance(step, Step) and step.operand == place for step in routine.steps):
        if (array.codes << np.uint32(1)).any():
            raise ArgumentError(f"the device adds no offset to a result of {routine.destination}")
    elif routine.working != FP32:
        array = convert(array, routine.working, saturate=True, profile=ASCEND)
    return stored_codes(array)


# Named as in `tilecast.quantize`, so that commands offer them under the same options.
_AFFINE = tuple(
    Parameter(name, default, lambda routine: routine.working, partial(_operand_codes, place))
    for place, (name, default) in enumerate((("multiplier", 1), ("zero_point", 0)))
)


def affine_record(
    name: str, options: tuple[Option, ...], resolve: Callable[..., Routine], takes_format: bool
) -> Operation:
    """The record of an operator with a scale and an offset. An unused offset may be None."""
    exact = f"tilecast.exact.ascend:{name}"
    return Operation(name, ("x",), options, resolve, routine_kernel, exact, takes_format, _AFFINE)


def fp32_operand(values: Values, name: str) -> Array:
    return in_fp32(typed_operand(values, name, FLOATS))


def along_axis(array: Array, name: str, x: Array, axis: int) -> Array:
    """Reshapes a parameter so that it broadcasts to `x`. A vector is laid along `axis`."""
    axes = max(x.ndim, 1)
    axis = get_whole_number(axis, "axis", -axes, axes - 1)
    if array.size == 1:
        return array.reshape(())
    placed = array.reshape(array.size, *[1] * (~axis % axes)) if array.ndim == 1 else array
    lengths = zip(placed.shape[::-1], x.shape[::-1], strict=False)
    if placed.ndim > x.ndim or any(own not in (1, whole) for own, whole in lengths):
        raise ArgumentError(
            f"{name} has the shape {array.shape}; it must be one number, a vector along axis "
            f"{axis} of x {x.shape}, or an array that broadcasts to x"
        )
    return placed


def run_steps(
    x: Array,
    steps: Steps,
    fmt: Format = FP32,
    *,
    saturate: bool = True,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Rounds `x` and the result of each step to FP32, and casts the last to `fmt`."""
    numbered = [Step(instruction, place) for place, (instruction, _) in enumerate(steps)]
    routine = arithmetic_routine(x.format, numbered, len(steps), fmt, None, saturate)
    operands = [stored_codes(x), *(stored_codes(in_fp32(array)) for _, array in steps)]
    each = get_switch(element_flags, "element_flags")
    return apply(routine_kernel(routine), operands, fmt, each, out)


def with_earlier_flags(result: Array, flags: int, each: NDArray[np.uint8] | None) -> Array:
    """Adds an earlier step's `flags` to the result's, and `each` to its element flags."""
    if result.element_flags is not None and each is not None:
        np.bitwise_or(result.element_flags, each, out=result.element_flags)
    return set_flags(result, result.flags | flags, result.element_flags)
