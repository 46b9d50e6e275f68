"""Ascend C's Cast."""

from dataclasses import replace
from typing import Any, NoReturn

from tilecast._support.guesses import refuse_call
from tilecast.array import Array
from tilecast.ascend.routines import DEVICE, run_steps
from tilecast.control import RoundingLike
from tilecast.errors import ArgumentError
from tilecast.formats import FormatLike, get_format
from tilecast.formats.catalog import FP16, FP32, S32
from tilecast.kernels.ascend.routine import routine_kernel
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import is_untyped, typed_operand
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, switch
from tilecast.plans.ascend.casts import cast_table, parse_mode, resolve_cast
from tilecast.plans.ascend.device import get_device
from tilecast.plans.ascend.routine import Instruction

MODE = replace(ROUNDING, parse=parse_mode)
_KEEP_NAN = switch(
    "keep_nan", False, "A NaN survives saturation to FP8.", "keeping NaN", "zeroing NaN"
)
CAST = Operation(
    "cast",
    ("x",),
    (MODE, replace(SATURATE, default=True), _KEEP_NAN, DEVICE),
    resolve_cast,
    routine_kernel,
    "tilecast.exact.ascend:cast",
    takes_format=True,
    read=lambda x: [cast_operand(x)],
)


def cast(
    x: Values,
    format: FormatLike,
    rounding: RoundingLike = None,
    *misplaced: NoReturn,
    saturate: bool = True,
    keep_nan: bool = False,
    deq_scale: Values = None,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Converts as the device's Cast does, and refuses a pair or a mode that it lacks.

    FP32 to FP32 rounds to a whole number. Python floats count as FP32, and ints as S32.

    Args:
        rounding: A name such as "CAST_RINT" or "rne". By default the first of `cast_modes`.
        saturate: The device's saturation mode, which is on unless a kernel turns it off.
        keep_nan: Control bit 50: a NaN survives a saturating cast to E4M3 or E5M2.
        deq_scale: What SetDeqScale set: the FP16 factor of S32 to FP16. By default 1.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    if misplaced or unknown:
        refuse_call(cast, misplaced, unknown)
    options = rounding, saturate, keep_nan, device
    if deq_scale is None:
        return CAST.prepared.enter(x, format, *options, element_flags, out)
    array = cast_operand(x)
    fmt = CAST.prepare(array.format, format, *options).plan.destination
    if (array.format, fmt) != (S32, FP16):
        raise ArgumentError(f"deq_scale is for S32 to FP16, not for {array.format} to {fmt}")
    factor = typed_operand(deq_scale, "deq_scale", (FP16,))
    if factor.size != 1:
        raise ArgumentError(f"deq_scale must be one number, not of the shape {factor.shape}")
    steps = [(Instruction.MULTIPLY, factor.reshape(()))]
    return run_steps(array, steps, FP16, saturate=saturate, element_flags=element_flags, out=out)


def cast_modes(
    source: FormatLike, destination: FormatLike, *, device: str = "950"
) -> tuple[str, ...]:
    """The CAST_* modes of a pair, the default first. Empty if the device lacks the pair."""
    return cast_table(get_device(device)).get((get_format(source), get_format(destination)), ())


def cast_operand(x: Values) -> Array:
    """Python floats count as FP32, and ints as S32."""
    array = asarray(x)
    if is_untyped(x):
        return typed_operand(x, "x", (S32 if array.format.is_integer else FP32,))
    return array
