"""DynamicMxQuant, as its kernels for the Ascend 950 compute it.

Source: hicann/ops-nn, quant/dynamic_mx_quant/op_kernel/arch35/; the checks are from its op_host/.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast._support.arguments import alternatives, choose, get_whole_number
from tilecast.array import Array
from tilecast.ascend.status import as_status, refuse_both
from tilecast.control import Rounding, RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import FormatLike, blocks, get_format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, E8M0, FP16, FP32
from tilecast.ops.blocks.blocking import get_axis
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import typed_operand
from tilecast.placement.geometry import in_pairs
from tilecast.plans.blocks import BlockConversion, MxDialect, ScaleRule, resolve_block_conversion

# For each of ACL's type numbers, the block format and the values of scale_alg that it takes.
_TARGETS = {
    35: (blocks.MXFP8_E5M2, (0, 1)),
    36: (blocks.MXFP8_E4M3, (0, 1)),
    40: (blocks.MXFP4, (0, 2)),
    41: (blocks.MXFP4_E1M2, (0,)),
}
_ROUND_MODES = {"rint": Rounding.RNE, "round": Rounding.RNA, "floor": Rounding.RTM}
_SIX, _SEVEN, _TWELVE = 0x40C00000, 0x40E00000, 0x41400000  # in FP32
_MAX_RANK = 7


class MxQuantResult(NamedTuple):
    y: Array
    mxscale: Array


def dynamic_mx_quant(
    x: Values,
    *,
    format: FormatLike = None,
    rounding: RoundingLike = None,
    axis: int = -1,
    round_mode: str | None = None,
    dst_type: FormatLike = None,
    block_size: int = 32,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
    element_flags: bool = False,
) -> MxQuantResult:
    """The outputs `y` and `mxscale` of aclnnDynamicMxQuantV3, for FP32, FP16 or BF16 input.

    The scales come in pairs: that of block j has the index j // 2 along `axis`, and j % 2 along a
    new last axis. Arguments that the operator refuses raise a `StatusError`.

    Args:
        format: E2M1 (the default), E1M2, E4M3 or E5M2.
        rounding: RNE (the default); for FP4 also RNA and RTM.
        round_mode: In place of `rounding`, the vendor's "rint", "round" or "floor".
        dst_type: In place of `format`. It also takes ACL's numbers: 40, 41, 36 and 35.
        block_size: A multiple of 32 up to 1024.
        scale_alg: 0 follows OCP MX. 1 (for FP8) and 2 (for E2M1) round the scale up.
        dst_type_max: For algorithm 2: 0, or from 6 to 12.
        max_low_bound: For algorithm 1: a floor under each block's largest magnitude.
    """
    with as_status():
        array = typed_operand(x, "x", (FP32, FP16, BF16))
        axis = get_axis(axis, array.shape)
        refuse_both(format=format, dst_type=dst_type)
        refuse_both(rounding=rounding, round_mode=round_mode)
        if dst_type is None:
            dst_type = get_format("e2m1" if format is None else format)
        if round_mode is None:
            mode = get_rounding(rounding)
        else:
            mode = choose(round_mode, _ROUND_MODES, "round_mode")
        request = _request(
            array, axis, mode, dst_type, block_size, scale_alg, dst_type_max, max_low_bound
        )
    result = quantize_blocks(array, request, axis, element_flags=element_flags)
    pairs = in_pairs(result.scales.shape, axis)
    mxscale = pairs.store(result.scales.codes).reshape(pairs.stored_shape)
    return MxQuantResult(result.elements, Array(mxscale, E8M0))


def _request(
    array: Array,
    axis: int,
    mode: Rounding,
    dst_type: FormatLike,
    block_size: int,
    scale_alg: int,
    dst_type_max: float,
    max_low_bound: float,
) -> BlockConversion:
    fmt, algorithms = _target(dst_type)
    algorithm = get_whole_number(scale_alg, "scale_alg", 0, 2)
    if algorithm not in algorithms:
        raise ArgumentError(
            f"{fmt.element} takes scale_alg {alternatives(algorithms)}, not {algorithm}"
        )
    modes = dict(_ROUND_MODES) if fmt.element.bits == 4 else {"rint": Rounding.RNE}
    if mode not in modes.values():
        offered = alternatives(f"{name} ({each})" for name, each in modes.items())
        raise ArgumentError(f"{fmt.element} takes round_mode {offered}, not {mode}")
    size = get_whole_number(block_size, "block_size", 32, 1024)
    _check_shape(array, fmt, axis, size, algorithm)

    target_max, low_bound = (
        _fp32(dst_type_max, "dst_type_max"),
        _fp32(max_low_bound, "max_low_bound"),
    )
    if target_max and (algorithm != 2 or not _SIX <= target_max <= _TWELVE):
        raise ArgumentError(
            f"dst_type_max must be 0, or with scale_alg 2 from 6 to 12; got {dst_type_max!r}"
        )
    if low_bound and (algorithm != 1 or low_bound > FP32.max_code):
        raise ArgumentError(
            f"max_low_bound must be 0, or with scale_alg 1 finite above 0; got {max_low_bound!r}"
        )
    multiplies = algorithm == 1 or target_max not in (0, _SIX, _SEVEN)
    rule = ScaleRule.ASCEND if multiplies else ScaleRule.FLOOR
    return replace(
        resolve_block_conversion(array.format, fmt, size, rule, mode),
        device=MxDialect.ASCEND,
        target_max=target_max if algorithm == 2 else None,
        low_bound=low_bound,
    )


def _target(dst_type: FormatLike) -> tuple[BlockFormat, tuple[int, ...]]:
    if isinstance(dst_type, int | np.integer):
        found = _TARGETS.get(int(dst_type))
    else:
        element = get_format(dst_type)
        found = next((row for row in _TARGETS.values() if row[0].element == element), None)
    if found is None:
        accepted = [f"{fmt.element} ({number})" for number, (fmt, _) in _TARGETS.items()]
        raise ArgumentError(f"dst_type must be {alternatives(accepted)}, not {dst_type!r}")
    return found


def _check_shape(array: Array, fmt: BlockFormat, axis: int, size: int, algorithm: int) -> None:
    if array.ndim > _MAX_RANK:
        raise ArgumentError(f"x may have 1 to {_MAX_RANK} axes, not {array.ndim}")
    if size % 32:
        raise ArgumentError(f"block_size must be a multiple of 32, not {size}")
    if size != 32 and (array.format == FP32 or algorithm == 2):
        raise ArgumentError(f"with FP32 input or scale_alg 2, block_size must be 32, not {size}")
    if array.format == FP32 and array.shape[axis] < 32:
        raise ArgumentError(
            f"FP32 input needs 32 elements or more along the axis, not {array.shape[axis]}"
        )
    if fmt.element.bits == 4 and array.shape[-1] % 2:
        raise ArgumentError(f"{fmt.element} needs an even last axis, not {array.shape[-1]}")


def _fp32(value: float, name: str) -> int:
    """The FP32 code of one number. Both zeros give 0."""
    number = asarray(value)
    if number.size != 1:
        raise ArgumentError(f"{name} must be one number, not an array of the shape {number.shape}")
    code = int(convert(number.reshape(()), FP32).codes)
    return 0 if code == 1 << FP32.sign_bit else code
