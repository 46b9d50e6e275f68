"""aclnnWeightQuantBatchMatmulV2: float activations times weights that are dequantized first.

Source: hicann/ops-nn, matmul/weight_quant_batch_matmul_v2/ (docs/, op_kernel/, tests/assets/).
"""

from typing import Any

from tilecast._support.arguments import get_switch, get_whole_number
from tilecast.array import Array
from tilecast.ascend.matmul import operands
from tilecast.ascend.matmul.combinations import PACKED
from tilecast.ascend.matmul.orders import Pipeline, as_mx
from tilecast.ascend.quant_param import unpack_quant_param
from tilecast.ascend.routines import run_steps
from tilecast.ascend.status import as_status, require
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, E2M1X2, E4M3, E8M0, FP16, FP32, HIF8, S4X2, S8, S32
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import typed_operand, whole_numbers
from tilecast.plans.accumulation import Accumulation, get_accumulation
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.routine import Instruction

_WEIGHTS = {Device.A2_A3: (S8, S4X2, S32), Device.ASCEND_950: (S8, S4X2, S32, E4M3, HIF8, E2M1X2)}
_GROUP_STEP = 32


def weight_quant_matmul(
    x: Values,
    weight: Values,
    scale: Values,
    offset: Values = None,
    *,
    bias: Values = None,
    group_size: int = 0,
    transpose_x: bool = False,
    transpose_weight: bool = False,
    accumulation: str | Accumulation = "exact",
    saturate: bool = True,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """`x @ ((weight + offset) * scale) + bias`, in x's type. Refusals raise `StatusError`.

    Args:
        x: FP16 or BF16, of shape (m, k).
        weight: Of shape (k, n): S8, S4, or S32 that each hold eight S4. On the 950 also E4M3,
            HiF8, or E2M1 with E8M0 scales.
        scale: In x's type: one, n, or (k / group_size, n). On A2/A3 also n words from
            `trans_quant_param`, which scale the sums instead.
        offset: For integer weights, in the type and shape of `scale`; S32 beside words.
        bias: n values in x's type, or in FP32 for BF16.
        group_size: How many rows of `weight` share a scale: a multiple of 32, or 0 for all.
        transpose_weight: `weight` is (n, k), and 2-D scales and offsets are transposed with it.
        accumulation: As for `tilecast.matmul`. The device's way is unknown.

    The other arguments are as for `quant_matmul`.
    """
    require(x=x, weight=weight, scale=scale)
    with as_status():
        target = get_device(device)
        a = operands.read_matrix(x, "x", (FP16, BF16), transpose_x, 2)
        w = operands.read_matrix(weight, "weight", _WEIGHTS[target], transpose_weight, 2)
        _, n = operands.result_shape(a.shape, w.shape, ("x", "weight"))
        operands.refuse_empty(x=a, weight=w)
        fmt, clamps = a.format, get_switch(saturate, "saturate")
        each = get_switch(element_flags, "element_flags")
        units = Pipeline(fmt, get_accumulation(accumulation), clamps, target, each, out)
        biases = None
        if bias is not None:
            biases = typed_operand(bias, "bias", _bias_types(fmt, w.format, target))
            operands.with_shape(biases, "bias", (n,), (1, n))

        s = operands.read_scale(scale, "scale", _scale_types(fmt, w.format, target))
        o = None if offset is None else _offsets(offset, s, w.format)
        size = _group_size(group_size, w, s.format)
        s = _placed(s, w, size, bool(transpose_weight))
        o = None if o is None else _placed(o, w, size, bool(transpose_weight))
        factor = None
        if s.format == E8M0:
            weights = as_mx(w, s, -2).dequantize(fmt, saturate=clamps)
        elif s.format in PACKED:
            weights, factor = (
                _dequantized(w, o, None, 0, units),
                asarray(unpack_quant_param(s).scale),
            )
        else:
            weights = _dequantized(w, o, s, size, units)
        sums = units.cube(a, weights)
        return units.vector(sums, (Instruction.MULTIPLY, factor), (Instruction.ADD, biases))


def _dequantized(
    w: Array, offset: Array | None, scale: Array | None, size: int, units: Pipeline
) -> Array:
    """(w + offset) * scale, with both steps rounded to x's type. A2/A3 rounds BF16 only once."""
    steps = [
        (instruction, operands.spread(operand, size, len(w), 0) if size else operand)
        for instruction, operand in ((Instruction.ADD, offset), (Instruction.MULTIPLY, scale))
        if operand is not None
    ]
    at_once = units.device is Device.A2_A3 and units.format == BF16
    for some in [steps] if at_once else [[step] for step in steps]:
        w = run_steps(w, some, units.format, saturate=units.saturate)
    return w if steps else convert(w, units.format)


def _scale_types(fmt: Format, weight: Format, device: Device) -> tuple[Format, ...]:
    if weight == E2M1X2:
        return (E8M0,)
    return (fmt, *PACKED) if (fmt, weight, device) == (FP16, S8, Device.A2_A3) else (fmt,)


def _bias_types(fmt: Format, weight: Format, device: Device) -> tuple[Format, ...]:
    if fmt == FP16 or not weight.is_integer:
        return (fmt,)
    return (FP32,) if device is Device.A2_A3 else (FP32, BF16)


def _offsets(values: Values, scale: Array, weight: Format) -> Array:
    if not weight.is_integer:
        raise ArgumentError(f"weights of {weight} take no offset")
    offsets = typed_operand(values, "offset", (S32 if scale.format in PACKED else scale.format,))
    if offsets.format == S32:
        whole_numbers(offsets, -128, 127, "beside packed scales, offset must be from -128 to 127")
    return (
        offsets
        if offsets.size == scale.size == 1
        else operands.with_shape(offsets, "offset", scale.shape)
    )


def _group_size(given: object, w: Array, scale: Format) -> int:
    size, k = get_whole_number(given, "group_size", 0), len(w)
    if scale == E8M0:
        if size not in (0, _GROUP_STEP):
            raise ArgumentError(f"with E8M0 scales group_size must be {_GROUP_STEP}, not {size}")
        return _GROUP_STEP
    if size and (scale in PACKED or not w.format.is_integer):
        lacking = "packed scales" if scale in PACKED else f"weights of {w.format}"
        raise ArgumentError(f"{lacking} take no group_size")
    if size % _GROUP_STEP or (size and size >= k):
        raise ArgumentError(
            f"group_size must be 0, or a multiple of {_GROUP_STEP} below k = {k}, not {size}"
        )
    return size


def _placed(values: Array, w: Array, size: int, transposed: bool) -> Array:
    """Checks the shape of scales or offsets, and returns them with n as the last axis."""
    if size:
        return operands.per_block(values, "scale", w, (size, 1), transposed)
    is_column = transposed and values.shape == (w.shape[1], 1)
    return operands.per_column(values.T if is_column else values, "scale", w.shape[1])
