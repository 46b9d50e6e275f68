"""aclnnQuantMatmulV4: an integer matrix product, scaled on its way out.

Source: hicann/ops-nn, matmul/quant_batch_matmul_v3/ (docs/, op_kernel/ and tests/assets/).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.arguments import alternatives, get_switch
from tilecast.array import Array
from tilecast.ascend.accumulators import FIXPIPE
from tilecast.ascend.integer_product import integer_product
from tilecast.ascend.quant_param import unpack_quant_param
from tilecast.ascend.routines import run_steps, with_earlier_flags
from tilecast.ascend.status import as_status, require
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, FP16, FP32, S4X2, S8, S32, S64, U64
from tilecast.formats.storage import unpack_nibbles
from tilecast.kernels.core.number import OVERFLOW
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import first_wrong, in_fp32, is_untyped, typed_operand
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.routine import Instruction

_PACKED = (U64, S64)
_MAX_AXES = 6


class _Combination(NamedTuple):
    out: Format
    scales: tuple[Format, ...]
    biases: tuple[Format, ...] = (S32,)
    per_token: tuple[bool, ...] = (False,)
    only_950: bool = False

    def __str__(self) -> str:
        scale = "packed" if self.scales == _PACKED else alternatives(self.scales)
        token = "an optional" if len(self.per_token) > 1 else "a" if self.per_token[0] else "no"
        return (
            f"{scale} scales, {token} per-token scale and any bias in {alternatives(self.biases)}"
        )


_COMBINATIONS = (
    _Combination(S8, _PACKED),
    _Combination(FP16, _PACKED),
    _Combination(BF16, _PACKED, only_950=True),
    _Combination(S32, (FP32, BF16)),
    _Combination(BF16, (FP32, BF16), (S32, BF16, FP32), per_token=(False, True)),
    _Combination(FP16, (FP32,), (S32, FP16, FP32), per_token=(True,)),
)


def quant_matmul(
    x1: Values,
    x2: Values,
    scale: Values,
    format: FormatLike,
    *,
    bias: Values = None,
    pertoken_scale: Values = None,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    saturate: bool = True,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """`x1 @ x2`, scaled to `format`: S8, FP16, BF16 or S32. Refusals raise `StatusError`.

    Args:
        x1: S8 or S4, of shape (..., m, k). On A2/A3 also S32, each holding eight S4.
        x2: The same type, of shape (..., k, n). The batch axes broadcast.
        scale: 1 or n words from `trans_quant_param`, or as many FP32 or BF16 values. An S32 result
            ignores it, and takes None too.
        bias: Of shape (n,), or (batch, 1, n) for a 3-D result. S32 is added before the scaling,
            and a float after it.
        pertoken_scale: m FP32 values, one for each row.
        transpose_x1: x1 has its last two axes swapped. `transpose_x2` says the same of x2.
        saturate: Clamp a float result, as the device does. False gives infinity instead.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    require(x1=x1, x2=x2)
    with as_status():
        fmt, target = get_format(format), get_device(device)
        if fmt != S32:
            require(scale=scale)
        a, a_bits = _matrix(x1, "x1", get_switch(transpose_x1, "transpose_x1"), target)
        b, b_bits = _matrix(x2, "x2", get_switch(transpose_x2, "transpose_x2"), target)
        if a_bits != b_bits:
            raise ArgumentTypeError(f"x1 is S{a_bits} and x2 is S{b_bits}; they must be alike")
        shape = _result_shape(a.shape, b.shape)
        scales = _scales(1.0 if scale is None else scale, shape[-1])
        biases = None if bias is None else _biases(bias, shape)
        tokens = None if pertoken_scale is None else _token_scales(pertoken_scale, shape[-2])
        _check_combination(fmt, scales, biases, tokens is not None, target)
        saturate, each = (
            get_switch(saturate, "saturate"),
            get_switch(element_flags, "element_flags"),
        )

        early = biases.to_numpy() if biases is not None and biases.format == S32 else None
        late = biases if early is None else None
        total = integer_product(a, b, a_bits, early)
        accumulator = asarray(total.astype(np.int32, copy=False))
        if fmt == S32:
            result = convert(accumulator, S32, element_flags=each, out=out)
        elif (words := _words(scales, tokens is None and late is None, target)) is not None:
            if fmt == S8:
                _refuse_unsigned(words)
            options = True, False, saturate, target
            result = FIXPIPE([accumulator], fmt, options, (words,), each, out)
        else:
            steps = (Instruction.MULTIPLY, scales), (Instruction.MULTIPLY, tokens)
            given = [(step, x) for step, x in (*steps, (Instruction.ADD, late)) if x is not None]
            result = run_steps(
                accumulator, given, fmt, saturate=saturate, element_flags=each, out=out
            )
    if total.dtype == np.int32:
        return result
    wrapped = (total != accumulator.to_numpy()) * np.uint8(OVERFLOW)
    return with_earlier_flags(result, int(wrapped.max(initial=0)), wrapped)


def _matrix(
    values: Values, name: str, transposed: bool, device: Device
) -> tuple[NDArray[np.int8], int]:
    """The elements, and how many bits each has."""
    array = typed_operand(values, name, (S8, S4X2, S32) if device is Device.A2_A3 else (S8, S4X2))
    if not 2 <= array.ndim <= _MAX_AXES:
        raise ArgumentError(f"{name} must have 2 to {_MAX_AXES} axes, not the shape {array.shape}")
    if array.format == S32:
        array = Array(unpack_nibbles(np.ascontiguousarray(array.codes, "<u4").view(np.uint8)), S4X2)
    elements = array.to_numpy()
    return elements.swapaxes(-1, -2) if transposed else elements, array.format.bits


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    shapes = f"after any transposing, x1 is {a} and x2 is {b}"
    if a[-1] != b[-2]:
        raise ArgumentError(f"{shapes}; they must be (..., m, k) and (..., k, n)")
    try:
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    except ValueError:
        raise ArgumentError(f"{shapes}; their batch axes do not broadcast") from None


def _scales(values: Values, columns: int) -> Array:
    array = asarray(values)
    # Python ints are words, which are too large to be mistaken for scales.
    if not (array.format in _PACKED and is_untyped(values) and np.all(array.to_numpy() >> 32 > 0)):
        array = typed_operand(values, "scale", (FP32, BF16, *_PACKED))
    if array.shape not in ((), (1,), (1, 1), (columns,), (1, columns)):
        raise ArgumentError(f"scale must have the shape (1,) or ({columns},), not {array.shape}")
    return array.reshape(-1)


def _biases(values: Values, shape: tuple[int, ...]) -> Array:
    whole = is_untyped(values) and asarray(values).format.is_integer
    array = typed_operand(values, "bias", (S32,) if whole else (FP32, FP16, BF16, S32))
    shapes = [shape[-1:], *([(shape[0], 1, shape[2])] if len(shape) == 3 else [])]
    if array.shape not in shapes:
        raise ArgumentError(f"bias must have the shape {alternatives(shapes)}, not {array.shape}")
    return array


def _token_scales(values: Values, rows: int) -> Array:
    array = typed_operand(values, "pertoken_scale", (FP32,))
    if array.shape != (rows,):
        raise ArgumentError(f"pertoken_scale must have the shape ({rows},), not {array.shape}")
    return array.reshape(rows, 1)


def _check_combination(
    fmt: Format, scale: Array, bias: Array | None, per_token: bool, device: Device
) -> None:
    offered = [
        row
        for row in _COMBINATIONS
        if row.out == fmt and (device is Device.ASCEND_950 or not row.only_950)
    ]
    if not offered:
        raise ArgumentError(f"the result must be S8, FP16, BF16 or S32, not {fmt}")
    if not any(
        scale.format in row.scales
        and (bias is None or bias.format in row.biases)
        and per_token in row.per_token
        for row in offered
    ):
        given = "packed" if scale.format in _PACKED else scale.format
        raise ArgumentError(
            f"got {given} scales, {'a' if per_token else 'no'} per-token scale and "
            f"{'no bias' if bias is None else f'a bias in {bias.format}'}; for {fmt} the {device} "
            f"takes {'; or '.join(map(str, offered))}. trans_quant_param packs a scale"
        )


def _words(scale: Array, is_alone: bool, device: Device) -> Codes | None:
    """The fixpipe's words, or None if the vector unit scales the sums."""
    if scale.format in _PACKED:
        return scale.codes
    if device is Device.ASCEND_950 and scale.size == 1 and is_alone:
        return in_fp32(scale).codes.astype(np.uint64)
    return None


def _refuse_unsigned(words: Codes) -> None:
    if found := first_wrong(words, ~unpack_quant_param(words).signed, hex):
        raise ArgumentError(
            f"the scale {found} has bit 46 clear, which asks for a U8 result; "
            "S8 needs it set, as trans_quant_param does"
        )
