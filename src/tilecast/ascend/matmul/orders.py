"""The order of steps for each kind of scaling. Every step rounds to FP32, and none is fused.

The sources that the functions cite are in hicann/ops-nn, matmul/.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.ascend.accumulators import FIXPIPE
from tilecast.ascend.matmul.combinations import PACKED
from tilecast.ascend.matmul.operands import spread
from tilecast.ascend.quant_param import unpack_quant_param
from tilecast.ascend.routines import run_steps, with_earlier_flags
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import MXFP4, MXFP8_E4M3, MXFP8_E5M2
from tilecast.formats.catalog import E4M3, FP32, S8, S32
from tilecast.kernels.core.number import OVERFLOW
from tilecast.ops.arithmetic import add, multiply, subtract
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.ops.matmul import matmul
from tilecast.ops.matmul.integers import integer_product
from tilecast.ops.operands import first_wrong, in_fp32
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.routine import Instruction

_MX_FORMATS = {fmt.element: fmt for fmt in (MXFP8_E4M3, MXFP8_E5M2, MXFP4)}
_TIMES, _PLUS = Instruction.MULTIPLY, Instruction.ADD


@dataclass
class Pipeline:
    """Runs steps on the matrix unit, the vector unit and the fixpipe, and collects their flags."""

    format: Format
    accumulation: Any
    saturate: bool
    device: Device
    element_flags: bool
    out: Any
    _flags: int = 0
    _each: Codes | None = None

    def cube(
        self, a: Array | BlockArray, b: Array | BlockArray, bias: Array | None = None
    ) -> Array:
        """The matrix unit's accumulators for `a @ b`. They start from the bias."""
        if not (isinstance(a, Array) and isinstance(b, Array) and a.format.is_integer):
            kept_in = None if self.accumulation == "exact" else FP32
            options: dict[str, Any] = {
                "saturate": self.saturate,
                "element_flags": self.element_flags,
            }
            return self.noted(matmul(a, b, bias, self.accumulation, accumulator=kept_in, **options))
        total = integer_product(a, b, bias)
        if total.dtype == np.int32:
            return asarray(total)
        # The vendor's Mmad.md says that integer sums saturate, but not at which step.
        kept = total.clip(S32.min, S32.max).astype(np.int32)
        clamped = (total != kept) * np.uint8(OVERFLOW)
        return self.noted(Array(kept.view(np.uint32), S32, int(clamped.max(initial=0)), clamped))

    def step(self, operation: Any, *operands: Array) -> Array:
        return self.noted(operation(*map(in_fp32, operands), element_flags=self.element_flags))

    def noted(self, result: Array) -> Array:
        self._flags |= result.flags
        if (each := result.element_flags) is not None:
            self._each = each if self._each is None else self._each | each
        return result

    def fixpipe(self, sums: Array, words: Codes) -> Array:
        options = True, False, self.saturate, self.device
        return self._last(
            FIXPIPE([sums], self.format, options, (words,), self.element_flags, self.out)
        )

    def vector(self, sums: Array, *steps: tuple[Instruction, Array | None]) -> Array:
        """Applies those steps that have an operand, and casts to the result's format."""
        given = [(instruction, x) for instruction, x in steps if x is not None]
        options: dict[str, Any] = {"element_flags": self.element_flags, "out": self.out}
        if not given and sums.format == self.format:
            return self._last(convert(sums, self.format, **options))
        return self._last(run_steps(sums, given, self.format, saturate=self.saturate, **options))

    def _last(self, result: Array) -> Array:
        return with_earlier_flags(result, self._flags, self._each)


def over_whole_k(
    units: Pipeline, a: Array, b: Array, s1: Array | None, s2: Array, bias: Array | None
) -> Array:
    """Scales the finished sums.

    Source: quant_batch_matmul_v3/op_kernel/qbmm_cube_on_the_fly.h and qbmm_mix_online_dynamic.h.
    """
    packed = s2.format in PACKED
    early, late = (
        (bias, None) if packed or (bias is not None and bias.format == S32) else (None, bias)
    )
    sums = units.cube(a, b, early)
    if units.format == S32:
        return units.vector(sums)
    if packed:
        if units.format == S8:
            _refuse_unsigned(s2.codes)
        return units.fixpipe(sums, s2.codes)
    if units.device is Device.ASCEND_950 and s2.size == 1 and late is None:
        # One multiplier goes through the fixpipe, which reads its upper 19 bits.
        if s1 is None:
            return units.fixpipe(sums, in_fp32(s2).codes.astype(np.uint64))
        if s1.size == 1 and not a.format.is_integer:
            merged = units.step(multiply, s1.reshape(1), s2)
            return units.fixpipe(sums, merged.codes.astype(np.uint64))
    return units.vector(sums, (_TIMES, s2), (_TIMES, s1), (_PLUS, late))


def in_blocks(
    units: Pipeline, a: Array, b: Array, s1: Array, s2: Array, bias: Array | None, size: int
) -> Array:
    """Scales the sum of each block of k, and adds those up. The scales are per row and per column.

    Source: common/cmct/epilogue/block_epilogue_pertile.h.
    """
    total = None
    for block, ks in enumerate(_runs(a, size)):
        scale = units.step(multiply, s1[..., block, None], s2[..., block, None, :])
        term = units.step(multiply, units.cube(a[..., ks], b[..., ks, :]), scale)
        total = term if total is None else units.step(add, total, term)
    assert total is not None
    return units.vector(total, (_PLUS, bias))


def in_groups(
    units: Pipeline, a: Array, b: Array, s1: Array, s2: Array, offset: Array, size: int
) -> Array:
    """Removes the offset from the sum of each group of k, scales it, and adds those up.

    Source: quant_batch_matmul_v4/op_kernel/quant_batch_matmul_v4_pergroup.h.
    """
    total = asarray(np.float32(0))
    for group, ks in enumerate(_runs(a, size)):
        row_sums = asarray(a[..., ks].to_numpy().sum(-1, np.int32, keepdims=True))
        excess = units.step(multiply, row_sums, offset[group])
        term = units.step(subtract, units.cube(a[..., ks], b[..., ks, :]), excess)
        total = units.step(add, total, units.step(multiply, term, s2[group]))
    return units.vector(total, (_TIMES, s1))


def microscaled(
    units: Pipeline, a: Array, b: Array, s1: Array, s2: Array, bias: Array | None
) -> Array:
    """Multiplies MX operands in the matrix unit, and adds the bias last.

    Source: quant_batch_matmul_v3/tests/assets/qbmmv3_kernel_golden.py.
    """
    if units.saturate:  # hicann/asc-devkit, mmad_mx_interface_boundary_value_summary.md
        a, b = (convert(x, x.format, saturate=True) for x in (a, b))
        bias = None if bias is None else convert(bias, FP32, saturate=True)
    return units.vector(units.cube(as_mx(a, s1, -1), as_mx(b, s2, -2)), (_PLUS, bias))


def as_mx(x: Array, scales: Array, axis: int) -> BlockArray:
    codes = np.broadcast_to(scales.codes, x.shape[:-2] + scales.shape[-2:])
    return BlockArray(x, codes, _MX_FORMATS[x.format], axis=axis)


def with_scaled_weights(
    units: Pipeline, a: Array, b: Array, s2: Array, words: Codes, size: int
) -> Array:
    """Scales the weights first, which rounds them twice: to the scales' type, and to E4M3.

    Source: quant_batch_matmul_v4/op_kernel/arch35/quant_batch_matmul_v4_vf.h.
    """
    scales = spread(s2, size, b.shape[-2], -2)
    weights = run_steps(b, [(_TIMES, scales)], s2.format, saturate=units.saturate)
    return units.fixpipe(units.cube(a, convert(weights, E4M3, saturate=units.saturate)), words)


def _runs(a: Array, size: int) -> list[slice]:
    return [slice(k, k + size) for k in range(0, a.shape[-1], size)]


def _refuse_unsigned(words: Codes) -> None:
    if found := first_wrong(words, ~unpack_quant_param(words).signed, hex):
        raise ArgumentError(
            f"the scale {found} has bit 46 clear, which asks for a U8 result; "
            "S8 needs it set, as trans_quant_param does"
        )
