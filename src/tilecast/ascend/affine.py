"""AscendQuant, AscendAntiQuant and Quantize: a scale and an offset, in the device's order."""

from dataclasses import replace
from typing import Any

from tilecast._support.arguments import get_switch, get_whole_number
from tilecast.array import Array
from tilecast.ascend.routines import (
    DEVICE,
    FLOATS,
    HAS_OFFSET,
    affine_record,
    along_axis,
    fp32_operand,
    run_steps,
)
from tilecast.control import RoundingLike
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, FP16, FP32, S8, S32, U8
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import in_fp32, is_untyped, typed_operand
from tilecast.ops.options import ROUNDING, Option, switch
from tilecast.plans.ascend.affine import (
    get_precision,
    quantized_format,
    resolve_quant,
    resolve_quantize,
)
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.routine import Instruction

_QUANT_OPTIONS = (
    HAS_OFFSET,
    switch("scales_twice", False, "Multiply by the scale twice.", "scaled twice", "scaled once"),
    replace(ROUNDING, parse=lambda given: given, default="round"),  # is parsed with the format
    Option("precision", get_precision, "fp32", "The type of the arithmetic.", "TYPE"),
    DEVICE,
)
QUANT = affine_record("quant", _QUANT_OPTIONS, resolve_quant, takes_format=True)
QUANTIZE = affine_record("quantize", (HAS_OFFSET, DEVICE), resolve_quantize, takes_format=True)


def quant(
    x: Values,
    scale: Values,
    offset: Values = None,
    *,
    format: FormatLike = "s8",
    rounding: RoundingLike = "round",
    sqrt_mode: bool = False,
    precision: FormatLike = "fp32",
    axis: int = -1,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """AscendQuant: `x * scale + offset`, with each step rounded to `precision`, then saturated.

    Args:
        x: FP32, FP16 or BF16, as `scale` and `offset` are. Python numbers count as FP32.
        scale: One number, a vector along `axis`, or an array that broadcasts to `x`.
        offset: In the same forms as `scale`, or None.
        format: S8 or S4; on the 950 also E4M3, E5M2 or HiF8.
        rounding: "round" is RNE, except that it is RNA for HiF8. Integers also take "floor",
            "ceil" and "trunc", and HiF8 also takes "hybrid".
        sqrt_mode: Apply the scale twice.
        precision: FP32 for aclnnAscendQuant, AscendQuantV2 and the 950's graph operator. FP16 for
            the kernel API AscendC::AscendQuant to S8 or HiF8, and the graph operator on A2/A3.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    array, target = typed_operand(x, "x", FLOATS), get_device(device)
    factor, twice = _parameter(scale, "scale", array, axis), get_switch(sqrt_mode, "sqrt_mode")
    per_head = any(length > 1 for length in factor.shape[:-1])
    if twice and target is Device.ASCEND_950 and get_precision(precision) == FP32 and not per_head:
        factor, twice = _squared(factor), False
    offsets = None if offset is None else _parameter(offset, "offset", array, axis)
    options = offset is not None, twice, rounding, precision, target
    return QUANT([array], format, options, (factor, offsets), element_flags, out)


def quantize(
    x: Values,
    scale: Values,
    zero_point: Values = None,
    format: FormatLike = "s8",
    *,
    axis: int | None = None,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """The 950's Quantize: `x / scale + zero_point` in FP32, then rounded to nearest and saturated.

    Unlike `tilecast.quantize`, which multiplies and takes the format second, this divides and
    takes the format fourth. The division flushes subnormals, and is modelled as correctly rounded.

    Args:
        x: FP32, FP16 or BF16, as `scale` is. Python numbers count as FP32.
        scale: One number, a vector along `axis`, or an array that broadcasts to `x`.
        zero_point: In the same forms as `scale`, or None. It may also be S8, U8 or S32, and is
            added before rounding.
        format: S8, U8, S32, E4M3, E5M2, or HiF8, whose ties go away from zero.
        axis: 1 by default, as the operator has it; 0 for a vector.
    """
    if isinstance(scale, str | Format) or isinstance(zero_point, str | Format):
        raise ArgumentTypeError(
            "tilecast.ascend.quantize takes x, scale, zero_point and then format"
        )
    array, zeros = typed_operand(x, "x", FLOATS), None
    axis = int(array.ndim > 1) if axis is None else axis
    if zero_point is not None:
        zeros = in_fp32(typed_operand(zero_point, "zero_point", (*FLOATS, S8, U8, S32)))
        zeros = along_axis(zeros, "zero_point", array, axis)
    parameters = _parameter(scale, "scale", array, axis), zeros
    return QUANTIZE([array], format, (zeros is not None, device), parameters, element_flags, out)


def anti_quant(
    x: Values,
    scale: Values,
    offset: Values = None,
    *,
    format: FormatLike = "fp16",
    sqrt_mode: bool = False,
    version: int = 1,
    axis: int = -1,
    saturate: bool = True,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """AscendAntiQuant: `(x + offset) * scale`, each step in FP32, then rounded to nearest even.

    Args:
        x: S8 or S4; on the 950 also E4M3, E5M2 or HiF8. Python numbers count as S8.
        format: FP16 or BF16.
        version: With `sqrt_mode`, 1 multiplies twice, and 2 (AscendAntiQuantV2) by the square.
        saturate: Clamp the result. False gives infinity instead.

    The other arguments are those of `quant`.
    """
    array = typed_operand(x, "x", (S8,)) if is_untyped(x) else asarray(x)
    fmt = get_format(format)
    quantized_format(array.format, get_device(device), "x")
    if fmt not in (FP16, BF16):
        raise ArgumentError(f"format must be FP16 or BF16, not {fmt}")
    version = get_whole_number(version, "version", 1, 2)
    factor = _parameter(scale, "scale", array, axis)
    steps = [(Instruction.MULTIPLY, factor)]
    if get_switch(sqrt_mode, "sqrt_mode"):
        steps = steps * 2 if version == 1 else [(Instruction.MULTIPLY, _squared(factor))]
    if offset is not None:
        steps.insert(0, (Instruction.ADD, _parameter(offset, "offset", array, axis)))
    return run_steps(array, steps, fmt, saturate=saturate, element_flags=element_flags, out=out)


def _squared(factor: Array) -> Array:
    return run_steps(factor, [(Instruction.MULTIPLY, factor)])


def _parameter(values: Values, name: str, x: Array, axis: int) -> Array:
    return along_axis(fp32_operand(values, name), name, x, axis)
