"""DynamicQuant: a scale, and perhaps an offset, from the data's own range.

Source: hicann/ops-nn, quant/dynamic_quant/ (op_kernel/ and docs/aclnnDynamicQuantV3.md).
"""

from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import choose, get_switch
from tilecast.array import Array
from tilecast.ascend.routines import FLOATS, Steps, fp32_operand, run_steps, with_earlier_flags
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format, FormatLike
from tilecast.formats.catalog import FP32, HIF8, S32
from tilecast.ops.creation import Values
from tilecast.ops.operands import exactly, first_wrong, in_fp32, read_parameter, typed_operand
from tilecast.plans.ascend.affine import quantized_format
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.routine import Instruction

_SMALLEST_SCALE = 0x2B8CBCCC  # 1e-12 in FP32
_MAGNITUDE = 0x7FFFFFFF
_MOST_EXPERTS = 1024
# The axis along which elements share a scale; None for all axes.
_QUANT_MODES = {"pertoken": -1, "pertensor": None, "perchannel": -2}


class DynamicQuantized(NamedTuple):
    """`x` is about `(y - offset) * scale`. Scale and offset are FP32, without the reduced axis."""

    y: Array
    scale: Array
    offset: Array | None  # None if symmetric


def dynamic_quant(
    x: Values,
    smooth_scales: Values = None,
    *,
    format: FormatLike = "s8",
    symmetric: bool = True,
    quant_mode: str = "pertoken",
    group_index: Values = None,
    dst_type_max: Values = None,
    scale_by_reciprocal: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> DynamicQuantized:
    """DynamicQuant, V1 to V3. Its divisions are modelled as correctly rounded.

    Args:
        x: FP16, BF16 or FP32.
        smooth_scales: A vector that multiplies `x` first. It lies along the last axis, or for
            "perchannel" along the last but one. With `group_index`, one such row for each expert.
        format: S8 or S4; on the 950 also E4M3, E5M2 or HiF8.
        symmetric: Scale by the largest magnitude. False maps each row's range onto the format's.
        quant_mode: A scale for each row ("pertoken"); on the 950 also one for all of `x`
            ("pertensor"), or one for each column of each matrix ("perchannel").
        group_index: For "pertoken": the cumulative number of rows at the end of each expert.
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
    axis = choose(quant_mode, _QUANT_MODES, "quant_mode")
    if axis != -1 and (target is Device.A2_A3 or group_index is not None):
        raise ArgumentError(f"quant_mode {quant_mode} needs the 950, and takes no group_index")
    if array.ndim < -(axis or -1) or not (array.shape[axis] if axis else array.size):
        raise ArgumentError(
            f"x needs {'columns' if axis == -2 else 'rows'} of at least one element, "
            f"not the shape {array.shape}"
        )
    top = _largest_target(fmt, dst_type_max)
    if smooth_scales is not None:
        smooth = _smoothing(smooth_scales, group_index, array, axis or -1)
        array = run_steps(array, [(Instruction.MULTIPLY, smooth)], element_flags=element_flags)
    elif group_index is not None:
        raise ArgumentError("group_index chooses among rows of smooth_scales, which is missing")

    lowest, highest = _range(array, axis)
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
    shape = scale.codes.squeeze(axis).shape if axis else (1,)
    return DynamicQuantized(
        y, scale.reshape(shape), None if offset is None else offset.reshape(shape)
    )


def _smoothing(smooth_scales: Values, group_index: Values, x: Array, axis: int) -> Array:
    """The smoothing scales as FP32, in a shape that broadcasts to `x`."""
    smooth, shape = fp32_operand(smooth_scales, "smooth_scales"), (x.shape[axis],)
    rows = None if group_index is None else _rows_of_each_expert(group_index, x.size // shape[0])
    wanted = shape if rows is None else (len(rows), *shape)
    if smooth.shape != wanted:
        raise ArgumentError(f"smooth_scales must have the shape {wanted}, not {smooth.shape}")
    if rows is None:
        return smooth.reshape(-1, 1) if axis == -2 else smooth
    return Array(np.repeat(smooth.codes, rows, axis=0).reshape(x.shape), FP32)


def _rows_of_each_expert(group_index: Values, rows: int) -> Codes:
    given = read_parameter(group_index, "group_index")
    ends = exactly(given, S32, "group_index must hold row numbers").to_numpy().astype(np.int64)
    if ends.ndim != 1 or not 1 <= ends.size <= _MOST_EXPERTS:
        raise ArgumentError(
            f"group_index must be a vector for 1 to {_MOST_EXPERTS} experts, not {ends.shape}"
        )
    counts = np.diff(ends, prepend=0)
    if found := first_wrong(ends, counts < 0):
        raise ArgumentError(f"group_index holds cumulative row ends, and cannot fall to {found}")
    if ends[-1] != rows:
        raise ArgumentError(f"group_index must end at the {rows} rows of x, not at {ends[-1]}")
    return counts


def _symmetric(amax: Array, top: Array, device: Device, reciprocal: bool) -> tuple[Array, Steps]:
    scale = _step(Instruction.MULTIPLY, amax, _inverse(top))
    if device is Device.ASCEND_950:
        return scale, [(Instruction.FLUSHING_DIVIDE, scale)]
    factor = _step(Instruction.DIVIDE, top, amax)
    return _inverse(factor) if reciprocal else scale, [(Instruction.MULTIPLY, factor)]


def _asymmetric(
    lowest: Array, highest: Array, top: Array, span: Array, device: Device
) -> tuple[Array, Array, Steps]:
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


def _range(x: Array, axis: int | None) -> tuple[Array, Array]:
    """The least and greatest elements, in FP32. A NaN lies beyond the infinity of its sign.

    Codes are compared, since a host that flushes would take subnormal floats for equal.
    """
    codes = x.codes
    least, greatest = codes.min(axis, keepdims=True), codes.max(axis, keepdims=True)
    signed = codes.view(f"i{codes.itemsize}").max(axis, keepdims=True)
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
