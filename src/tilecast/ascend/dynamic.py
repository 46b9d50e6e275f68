"""DynamicQuant: a scale, and perhaps an offset, from each row's own range."""

from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast.array import Array
from tilecast.ascend.affine import quantized_format
from tilecast.ascend.device import Device, get_device
from tilecast.ascend.fp32_chain import (
    FLOATS,
    Step,
    fp32_operand,
    run_steps,
    with_earlier_flags,
)
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike
from tilecast.formats.catalog import FP32, HIF8
from tilecast.kernels.ascend.fp32_chain import Instruction
from tilecast.ops.creation import Values
from tilecast.ops.operands import in_fp32, typed_operand

_SMALLEST_SCALE = 0x2B8CBCCC  # 1e-12 in FP32
_MAGNITUDE = 0x7FFFFFFF


class DynamicQuantized(NamedTuple):
    """`x` is about `(y - offset) * scale`. The last two are FP32, with one value for each row."""

    y: Array
    scale: Array
    offset: Array | None  # None if symmetric


def dynamic_quant(
    x: Values,
    smooth_scales: Values = None,
    *,
    format: FormatLike = "s8",
    symmetric: bool = True,
    dst_type_max: Values = None,
    scale_by_reciprocal: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> DynamicQuantized:
    """DynamicQuant over the last axis. Its divisions are modelled as correctly rounded.

    Args:
        x: FP16, BF16 or FP32.
        smooth_scales: A vector as long as a row, which multiplies `x` first.
        format: S8 or S4; on the 950 also E4M3, E5M2 or HiF8.
        symmetric: Scale by the largest magnitude. False maps each row's range onto the format's.
        dst_type_max: For HiF8, the value that the largest element becomes. By default 32768.
        scale_by_reciprocal: Symmetric A2/A3 only: follow the kernels that report `1 / (D / amax)`
            as the scale, not `amax * (1 / D)`.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element of `y`.
        out: Where to write `y`, as for `tilecast.convert`.
    """
    array, target = typed_operand(x, "x", FLOATS), get_device(device)
    fmt, symmetric = quantized_format(format, target), get_switch(symmetric, "symmetric")
    reciprocal = get_switch(scale_by_reciprocal, "scale_by_reciprocal")
    if reciprocal and not (symmetric and target is Device.A2_A3):
        raise ArgumentError("scale_by_reciprocal is for symmetric quantization on A2/A3 only")
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ArgumentError(f"x needs rows of at least one element, not the shape {array.shape}")
    top = _largest_target(fmt, dst_type_max)
    if smooth_scales is not None:
        smooth = fp32_operand(smooth_scales, "smooth_scales")
        if smooth.shape != array.shape[-1:]:
            raise ArgumentError(
                f"smooth_scales must have the shape {array.shape[-1:]}, not {smooth.shape}"
            )
        array = run_steps(array, [(Instruction.MULTIPLY, smooth)], element_flags=element_flags)

    lowest, highest = _row_range(array)
    offset = None
    if symmetric:
        amax = Array(np.maximum(lowest.codes & _MAGNITUDE, highest.codes & _MAGNITUDE), FP32)
        scale, steps = _symmetric(amax, top, target, reciprocal)
    else:
        span = _step(Instruction.ADD, top, top if not fmt.is_integer else _number(-fmt.min))
        scale, offset, steps = _asymmetric(lowest, highest, top, span, target)
    y = run_steps(array, steps, fmt, element_flags=element_flags, out=out)
    if smooth_scales is not None:
        y = with_earlier_flags(y, array.flags, array.element_flags)
    return DynamicQuantized(y, scale[..., 0], None if offset is None else offset[..., 0])


def _symmetric(
    amax: Array, top: Array, device: Device, reciprocal: bool
) -> tuple[Array, list[Step]]:
    scale = _step(Instruction.MULTIPLY, amax, _inverse(top))
    if device is Device.ASCEND_950:
        return scale, [(Instruction.FLUSHING_DIVIDE, scale)]
    factor = _step(Instruction.DIVIDE, top, amax)
    return _inverse(factor) if reciprocal else scale, [(Instruction.MULTIPLY, factor)]


def _asymmetric(
    lowest: Array, highest: Array, top: Array, span: Array, device: Device
) -> tuple[Array, Array, list[Step]]:
    width = _step(Instruction.SUBTRACT, highest, lowest)
    if device is Device.ASCEND_950:
        scale = _step(Instruction.MULTIPLY, width, _inverse(span))
        division, scaling = Instruction.FLUSHING_DIVIDE, (Instruction.FLUSHING_DIVIDE, scale)
    else:
        quotient = _step(Instruction.DIVIDE, width, span)  # not negative, so its codes are in order
        scale = Array(np.maximum(quotient.codes, _SMALLEST_SCALE), FP32, quotient.flags)
        division, scaling = Instruction.DIVIDE, (Instruction.MULTIPLY, _inverse(scale))
    offset = _step(Instruction.SUBTRACT, top, _step(division, highest, scale))
    return scale, offset, [scaling, (Instruction.ADD, offset)]


def _row_range(x: Array) -> tuple[Array, Array]:
    """Each row's least and greatest element, in FP32. A NaN lies beyond the infinity of its sign.

    Codes are compared, since a host that flushes would take subnormal floats for equal.
    """
    codes = x.codes
    least, greatest = codes.min(-1, keepdims=True), codes.max(-1, keepdims=True)
    signed = codes.view(f"i{codes.itemsize}").max(-1, keepdims=True)
    lowest = np.where(greatest >> (x.format.bits - 1), greatest, least)
    highest = np.where(signed >= 0, signed.view(codes.dtype), least)
    return in_fp32(Array(lowest, x.format)), in_fp32(Array(highest, x.format))


def _largest_target(fmt: Format, dst_type_max: Values) -> Array:
    if dst_type_max is None:
        return _number(fmt.max)
    if fmt != HIF8:
        raise ArgumentError(f"dst_type_max is for HiF8 only, not for {fmt}")
    top = fp32_operand(dst_type_max, "dst_type_max")
    if top.size != 1 or not 0 < top.item() <= HIF8.max:
        raise ArgumentError(
            f"dst_type_max must be one number above 0 and up to 32768, not {dst_type_max!r}"
        )
    return top.reshape(())


def _number(value: float) -> Array:
    return fp32_operand(value, "a constant")


def _step(operation: Instruction, a: Array, b: Array) -> Array:
    return run_steps(a, [(operation, b)])


def _inverse(value: Array) -> Array:
    return _step(Instruction.DIVIDE, _number(1), value)
