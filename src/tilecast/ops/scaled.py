"""Applying a recipe to an array, and the float scales of a tensor, channel, group or tile.

`spans` says how many neighbours along each axis share a scale. The scales have as many axes as
the array.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.control import OCP, Rounding
from tilecast.engine import Counter, Operand, run
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP32
from tilecast.kernels.scaled import element_kernel, extents_kernel, scale_kernel, value_kernel
from tilecast.ops.blocks.array import BlockArray
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.blocks.tensor_scale import tensor_scale_of
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values
from tilecast.ops.elementwise import valid_codes
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.conversion import Conversion, resolve_conversion
from tilecast.plans.recipe import Plan
from tilecast.plans.scaling import ScaledConversion

Spans = tuple[int, ...]

_RUN = 16  # elements for which a kernel reads one scale, where the groups allow it


class Scales(NamedTuple):
    scales: Codes  # FP32
    zero_points: Codes | None = None  # of the element type


class ScaledArray(NamedTuple):
    """Elements with their float scales, or with none."""

    elements: Array
    scales: Scales | None
    spans: Spans

    def dequantize(self, fmt: Format, *, saturate: bool = False) -> Array:
        """The values, rounded once to the float `fmt`. A NaN stays one, as in a `BlockArray`."""
        if self.scales is None:
            return convert(self.elements, fmt, saturate=saturate, profile=OCP)
        conversion = resolve_conversion(self.elements.format, fmt, Rounding.RNE, saturate, OCP)
        return dequantize_scaled(self.elements, self.scales, self.spans, conversion)


def apply_recipe(
    values: Array,
    plan: Plan,
    spans: Spans,
    axis: int,
    seed: int | None,
    *,
    extents: Sequence[Codes] | None = None,
    tensor_scale: Values = None,
    element_flags: bool = False,
) -> ScaledArray | BlockArray:
    """Quantizes `values` by a recipe's plan for their type.

    If they are a part of a larger tensor whose scales depend on all of it, `extents` are those
    of the whole: the result of `extents_of`, or for NVFP4 the largest magnitude as an FP32 code.
    """
    if isinstance(plan, BlockConversion):
        if extents is not None:
            tensor_scale = tensor_scale_of([Array(extents[0], FP32)])
        return quantize_blocks(values, plan, axis, seed, tensor_scale, element_flags)
    if isinstance(plan, ScaledConversion):
        scales = scales_for(extents or extents_of(values, plan, spans), plan)
        elements = quantize_scaled(values, plan, scales, spans, seed, element_flags)
        return ScaledArray(elements, scales, spans)
    elements = convert(
        values,
        plan.destination,
        rounding=plan.rounding,
        saturate=plan.saturate,
        profile=plan.profile,
        seed=seed,
        element_flags=element_flags,
    )
    return ScaledArray(elements, None, spans)


def extents_of(array: Array, plan: ScaledConversion, spans: Spans) -> list[Codes]:
    """How far each group reaches from zero: its largest magnitude, or that on each side of zero.

    The extent of a group that lies in several slabs is the maximum of theirs.
    """
    per = _run_length(array.shape, spans)
    sides = [np.empty(_in_runs(array.shape, per), plan.source.code_dtype)]
    sides += [np.empty_like(sides[0])] * plan.zero_point
    run(extents_kernel(plan.source, plan.zero_point, per), [_readable(array, plan)], sides)
    for axis, span in enumerate(_in_runs(spans, per)):
        if span > 1:
            sides = [_largest(side, axis, span) for side in sides]
    return sides


def scales_for(extents: Sequence[Codes], plan: ScaledConversion) -> Scales:
    outputs = [np.empty(extents[0].shape, np.uint32)]
    outputs += [np.empty(extents[0].shape, np.uint8)] * plan.zero_point
    run(scale_kernel(plan), extents, outputs)
    return Scales(*outputs)


def quantize_scaled(
    array: Array,
    plan: ScaledConversion,
    scales: Scales,
    spans: Spans,
    seed: int | None = None,
    element_flags: bool = False,
) -> Array:
    """Divides by the scales and rounds. `seed` is None unless the rounding is stochastic."""
    per = _run_length(array.shape, spans)
    operands: list[Operand] = [_readable(array, plan), *_spread(scales, array.shape, spans, per)]
    operands += [] if seed is None else [seed, Counter()]
    codes = np.empty(array.shape, plan.format.code_dtype)
    each = np.empty(array.shape, np.uint8) if element_flags else None
    return Array(codes, plan.format, run(element_kernel(plan, per), operands, [codes], each), each)


def dequantize_scaled(
    elements: Array, scales: Scales, spans: Spans, conversion: Conversion
) -> Array:
    """(element - zero point) * scale, rounded once. `conversion` is from the element type."""
    per = _run_length(elements.shape, spans)
    kernel = value_kernel(conversion, scales.zero_points is not None, per)
    operands = [valid_codes(elements), *_spread(scales, elements.shape, spans, per)]
    codes = np.empty(elements.shape, conversion.destination.code_dtype)
    return Array(codes, conversion.destination, run(kernel, operands, [codes]))


def _readable(array: Array, plan: ScaledConversion) -> Codes:
    return valid_codes(array if array.format == plan.source else convert(array, FP32))


def _run_length(shape: tuple[int, ...], spans: Spans) -> int:
    fits = shape and shape[-1] % _RUN == 0 and (spans[-1] % _RUN == 0 or spans[-1] >= shape[-1])
    return _RUN if fits else 1


def _in_runs(lengths: tuple[int, ...], per: int) -> tuple[int, ...]:
    return (*lengths[:-1], *(-(-last // per) for last in lengths[-1:]))


def _largest(codes: Codes, axis: int, span: int) -> Codes:
    if span >= codes.shape[axis]:
        return np.asarray(codes.max(axis, keepdims=True, initial=0))
    return np.maximum.reduceat(codes, np.arange(0, codes.shape[axis], span), axis)


def _spread(scales: Scales, shape: tuple[int, ...], spans: Spans, per: int) -> list[Codes]:
    """Repeats the scales and zero points, so that every run of elements has an entry."""
    parts = [part for part in scales if part is not None]
    lengths = zip(_in_runs(shape, per), _in_runs(spans, per), strict=True)
    for axis, (length, span) in reversed(list(enumerate(lengths))):
        if span > 1:
            counts = np.diff(np.arange(0, length, min(span, max(length, 1))), append=length)
            parts = [part.repeat(counts if length else 0, axis) for part in parts]
    return parts
