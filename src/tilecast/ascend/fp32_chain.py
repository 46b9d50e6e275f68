"""Running FP32 steps over arrays, as the device's vector routines do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.arguments import get_switch
from tilecast.array import Array, set_flags, stored_codes
from tilecast.control import ASCEND, RoundingLike
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.kernels.ascend.fp32_chain import Instruction, steps_kernel
from tilecast.ops.creation import Values
from tilecast.ops.elementwise import apply
from tilecast.ops.operands import in_fp32, typed_operand
from tilecast.plans.conversion import resolve_conversion

FLOATS = (FP32, FP16, BF16)
Step = tuple[Instruction, Array]


def fp32_operand(values: Values, name: str) -> Array:
    return in_fp32(typed_operand(values, name, FLOATS))


def run_steps(
    x: Array,
    steps: Sequence[Step],
    fmt: Format = FP32,
    *,
    rounding: RoundingLike = None,
    saturate: bool = True,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Rounds `x` and the result of each step to FP32, and casts the last to `fmt`."""
    cast = resolve_conversion(FP32, fmt, rounding, saturate, ASCEND)
    kernel = steps_kernel(x.format, tuple(instruction for instruction, _ in steps), cast)
    operands = [stored_codes(x), *(stored_codes(in_fp32(operand)) for _, operand in steps)]
    return apply(kernel, operands, fmt, get_switch(element_flags, "element_flags"), out)


def with_earlier_flags(result: Array, flags: int, each: NDArray[np.uint8] | None) -> Array:
    """Adds the flags of an earlier step: in all, and for `each` element if the result has those."""
    if result.element_flags is not None and each is not None:
        np.bitwise_or(result.element_flags, each, out=result.element_flags)
    return set_flags(result, result.flags | flags, result.element_flags)
