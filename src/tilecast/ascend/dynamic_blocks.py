"""DynamicBlockQuant: an FP32 scale for each rectangular block of a matrix.

Source: hicann/ops-nn, quant/dynamic_block_quant/op_kernel/; the checks are from its op_host/.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import alternatives
from tilecast.array import Array
from tilecast.ascend.division import div
from tilecast.ascend.routines import FLOATS, fp32_operand, run_steps
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, E4M3, E5M2, FP16, FP32, HIF8, S8
from tilecast.ops.arithmetic import divide, maximum, minimum, multiply
from tilecast.ops.creation import Values
from tilecast.ops.operands import in_fp32, typed_operand
from tilecast.placement.shapes import ShapeLike, parse_shape
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.routine import Instruction


class _Offer(NamedTuple):
    """The types, numbers of axes and block sides that one device accepts."""

    sources: tuple[Format, ...]
    results: tuple[Format, ...]
    axes: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]


_OFFERS = {
    Device.A2_A3: _Offer((FP16, BF16), (S8,), (2,), (1,), (128,)),
    Device.ASCEND_950: _Offer(
        FLOATS, (S8, E4M3, E5M2, HIF8), (2, 3), (1, 64, 128, 256, 512), (64, 128, 192, 256)
    ),
}
_HIF8_MAXIMA = (15, 56, 224, 32768)


class BlockQuantized(NamedTuple):
    """Each element of `x` is about that of `y` times its block's scale."""

    y: Array
    scale: Array


def dynamic_block_quant(
    x: Values,
    format: FormatLike = "e4m3",
    block: ShapeLike = (1, 128),
    *,
    min_scale: float = 0.0,
    dst_type_max: float = 0.0,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> BlockQuantized:
    """DynamicBlockQuant. Its divisions are modelled as correctly rounded.

    Args:
        x: An FP16 or BF16 matrix. On the 950 also FP32, and a batch of matrices.
        format: E4M3, E5M2, HiF8 or S8. A2/A3 has only S8.
        block: 1, 64, 128, 256 or 512 rows by 64, 128, 192 or 256 columns; on A2/A3 only 1 by 128.
            The blocks at the edges may be smaller.
        min_scale: If not 0, its reciprocal is an upper limit on the scale.
        dst_type_max: For HiF8, what the largest element becomes: 15, 56, 224 or 32768. 0 stands
            for 32768.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element of `y`.
        out: Where to write `y`, as for `tilecast.convert`.
    """
    target, fmt, sides = get_device(device), get_format(format), parse_shape(block, "block")
    offer = _OFFERS[target]
    array = typed_operand(x, "x", offer.sources)
    _check(target, "format", fmt, offer.results)
    _check(target, "the number of axes of x", array.ndim, offer.axes)
    _check(target, "the number of sides of a block", len(sides), (2,))
    _check(target, "a block's height", sides[0], offer.rows)
    _check(target, "a block's width", sides[1], offer.columns)
    floor, top = _number(min_scale, "min_scale"), _number(dst_type_max, "dst_type_max")
    if top.codes:
        maxima = (0, *_HIF8_MAXIMA) if fmt == HIF8 else (0,)
        _check(target, f"dst_type_max for {fmt}", top.item(), maxima)
    else:
        top = _number(fmt.max, "the format's largest value")

    peaks = _peaks(array, sides)
    if target is Device.ASCEND_950:
        scale = div(peaks, top)  # not negative, so its codes are in order
        limited = np.minimum(scale.codes, div(1, floor).codes)
        scale = Array(np.where(scale.codes > FP32.max_code, scale.codes, limited), FP32)
        instruction, operand = Instruction.FLUSHING_DIVIDE, scale
    else:
        scale = minimum(multiply(peaks, divide(1, top)), divide(1, floor), nan="propagate")
        factor = maximum(multiply(divide(1, peaks), top), floor, nan="propagate")
        instruction, operand = Instruction.MULTIPLY, factor
    steps = [(instruction, _for_each_element(operand, sides, array.shape))]
    y = run_steps(array, steps, fmt, element_flags=element_flags, out=out)
    return BlockQuantized(y, Array(scale.codes, FP32))


def _check(device: Device, what: str, given: object, offered: Sequence[object]) -> None:
    if given not in offered:
        raise ArgumentError(f"on the {device} {what} must be {alternatives(offered)}, not {given}")


def _number(value: Values, name: str) -> Array:
    number = fp32_operand(value, name)
    if number.size != 1 or FP32.max_code < number.codes.item() != 1 << FP32.sign_bit:
        raise ArgumentError(f"{name} must be one finite number from 0 up, not {value!r}")
    return Array(np.asarray(number.codes.item() & 0x7FFFFFFF, np.uint32), FP32)


def _peaks(x: Array, sides: Sequence[int]) -> Array:
    """Each block's largest magnitude. The kernel compares codes, so NaN is above infinity."""
    peaks = x.codes & x.codes.dtype.type((1 << x.format.bits - 1) - 1)
    for axis in (-1, -2):
        peaks = np.maximum.reduceat(peaks, np.arange(0, peaks.shape[axis], sides[axis]), axis)
    return in_fp32(Array(peaks, x.format))


def _for_each_element(per_block: Array, sides: Sequence[int], shape: Sequence[int]) -> Array:
    codes = per_block.codes
    for axis in (-2, -1):
        starts = np.arange(0, shape[axis], sides[axis])
        codes = np.repeat(codes, np.minimum(sides[axis], shape[axis] - starts), axis)
    return Array(codes, FP32)
