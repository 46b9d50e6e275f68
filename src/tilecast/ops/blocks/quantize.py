"""Quantizing an array in blocks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast.array import Array
from tilecast.control import Rounding, RoundingLike, SpecialRounding, get_seed
from tilecast.engine import Counter, Operand, run
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.blocks import MICRO_SPANS, BlockFormatLike, Family
from tilecast.formats.catalog import FP64
from tilecast.kernels.blocks import hif4, nvfp4
from tilecast.kernels.blocks.quantize import (
    UNUSUAL,
    MxNarrowing,
    block_kernel,
    mx_narrowing,
    spans_of,
)
from tilecast.kernels.core.rounding import seed_from
from tilecast.ops.blocks.array import BlockArray
from tilecast.ops.blocks.blocking import (
    Blocking,
    Plane,
    Slab,
    get_axis,
    largest_magnitudes,
    run_on_blocks,
)
from tilecast.ops.blocks.tensor_scale import get_tensor_scale, tensor_scale_of
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import valid_codes
from tilecast.plans.blocks import BlockConversion, resolve_block_conversion


def block_quantize(
    x: Values,
    format: BlockFormatLike,
    *,
    axis: int = -1,
    block_size: int | None = None,
    scale_rule: str | None = None,
    rounding: RoundingLike = None,
    seed: int | None = None,
    tensor_scale: Values = None,
    element_flags: bool = False,
) -> BlockArray:
    """Divides each block along `axis` by a scale of its own, and rounds its elements.

    Elements saturate. A block with a NaN or an infinity gets a NaN scale and raises NV.

    Args:
        format: mxfp8_e4m3, mxfp8_e5m2, mxfp6_e3m2, mxfp6_e2m3, mxfp4, mxfp4_e1m2, mxint8, nvfp4
            or hif4.
        block_size: By default 32 for MX and 16 for NVFP4; HiF4 has 64. The last may be short.
        scale_rule: For MX "floor" (the default, as in OCP MX), "ceil", "even", "rceil", "ascend"
            or "compressed-tensors". For NVFP4 "nearest" or "ceil". For HiF4 "reference" or "pto".
        rounding: Of the elements: RNE by default, but RNA for HiF4's reference.
        seed: For stochastic rounding, as in `convert`.
        tensor_scale: For NVFP4. By default the largest finite magnitude over 448 * 6; 1 leaves
            the block scales alone.
        element_flags: Also return the flags of each element.
    """
    array = asarray(x)
    request = resolve_block_conversion(array.format, format, block_size, scale_rule, rounding)
    return quantize_blocks(array, request, axis, seed, tensor_scale, element_flags)


def quantize_slab(
    values: Array,
    slab: Slab,
    request: BlockConversion,
    axis: int,
    seed: int | None,
    tensor_scale: Array | None,
    element_flags: bool = False,
) -> BlockArray:
    """Quantizes the values of one slab as they would be in the whole array."""
    options = request.format, request.block_size, request.scale_rule, request.rounding
    request = replace(request, source=resolve_block_conversion(values.format, *options).source)
    seed = None if seed is None else seed_from(seed, slab.first)
    return quantize_blocks(values, request, axis, seed, tensor_scale, element_flags)


def quantize_blocks(
    array: Array,
    request: BlockConversion,
    axis: int,
    seed: int | None = None,
    tensor_scale: Values = None,
    element_flags: bool = False,
) -> BlockArray:
    fmt = request.format
    blocking = Blocking(array.shape, get_axis(axis, array.shape), request.block_size)
    seed = get_seed(seed, request.rounding)
    is_stochastic = request.rounding is SpecialRounding.STOCHASTIC
    random: list[Operand] = [seed, Counter()] if is_stochastic else []
    if tensor_scale is not None and fmt.family is not Family.NVFP4:
        raise ArgumentError(f"only nvfp4 has a tensor_scale; {fmt} has block scales alone")
    each = np.empty(array.shape, np.uint8) if get_switch(element_flags, "element_flags") else None
    if array.format != request.source:
        # A 64-bit integer may not be exact in FP64. Rounded to odd, it still rounds as it would.
        mode = Rounding.RTO if request.source == FP64 else Rounding.RNE
        array = convert(array, request.source, rounding=mode)

    spans = spans_of(fmt, request.block_size)
    outputs = [Plane(np.empty(blocking.group_shape(n), np.uint8), n) for n in (1, *spans)]
    job = _Buffers(request, blocking, valid_codes(array), random, outputs, each)
    parts: dict[str, Array] = {}
    if fmt.family is Family.NVFP4:
        flags, parts["tensor_scale"] = _quantize_nvfp4(job, tensor_scale)
    else:
        flags = _quantize(job)

    elements, scales, *bits = outputs
    for name, plane in zip(MICRO_SPANS, bits, strict=False):
        parts[name] = Array(blocking.pack_bits(*plane), fmt.part_formats[name])
    return BlockArray(
        Array(elements.codes, fmt.element, flags, each),
        Array(scales.codes, fmt.scale),
        fmt,
        axis=blocking.axis,
        block_size=blocking.block_size,
        **parts,
    )


class _Buffers(NamedTuple):
    request: BlockConversion
    blocking: Blocking
    codes: Codes
    random: list[Operand]
    outputs: list[Plane]  # the elements, and then each level of scale
    element_flags: Codes | None


def _quantize(job: _Buffers) -> int:
    request, blocking, codes, random, outputs, each = job
    inputs = [Plane(codes)]
    if not blocking.is_fusable:
        finer = inputs[0]
        for level in reversed(outputs[1:]):
            finer = largest_magnitudes(blocking, finer, request.source, level.span)
            inputs.insert(1, finer)
        if request.format.family is Family.HIF4:
            return _quantize_hif4(job, inputs[1:])
    if narrowing := mx_narrowing(request):
        flags = _narrow(narrowing, job, inputs)
        if not flags & UNUSUAL:
            return flags
    kernel = block_kernel(request, blocking.is_fusable)
    return run_on_blocks(kernel, blocking, inputs, random, outputs, each)


def _quantize_hif4(job: _Buffers, maxima: list[Plane]) -> int:
    request, blocking, codes, random, (elements, *scales), each = job
    fours = Blocking(blocking.group_shape(4), blocking.axis, blocking.block_size // 4)
    stages = hif4.stages(request, fours.is_fusable)
    run(stages.scale, [maxima[0].codes], [scales[0].codes])
    planes = [Plane(x, span // 4) for x, span in (scales[0], *maxima[1:], *scales[1:])]
    run_on_blocks(stages.finer_scales, fours, planes[:3], (), planes[3:], None)
    inputs = Plane(codes), *scales
    return run_on_blocks(stages.elements, blocking, inputs, random, [elements], each)


def _narrow(kernels: MxNarrowing, job: _Buffers, inputs: list[Plane]) -> int:
    blocking, (elements, scales), each = job.blocking, job.outputs, job.element_flags
    if blocking.is_fusable:
        return run_on_blocks(kernels.fused, blocking, inputs, (), job.outputs, each)
    codes, largest = inputs
    lowering = Plane(np.empty(largest.codes.shape, np.uint16), largest.span)
    unusual = run(kernels.scales, [largest.codes], [scales.codes, lowering.codes])
    operands = codes, lowering
    return unusual or run_on_blocks(kernels.elements, blocking, operands, (), [elements], each)


def _quantize_nvfp4(job: _Buffers, given_scale: Values) -> tuple[int, Array]:
    request, blocking, codes, random, (elements, scales), each = job
    source = request.source
    maxima = largest_magnitudes(blocking, Plane(codes), source, blocking.block_size).codes
    if given_scale is not None:
        tensor_scale = get_tensor_scale(given_scale)
    else:
        hides_finite_values = int(maxima.max(initial=0)) > source.max_code
        held = blocking.folded(codes) if hides_finite_values else None
        pieces = [maxima] if held is None else (held[slab.box] for slab in blocking.slabs())
        tensor_scale = tensor_scale_of(Array(piece, source) for piece in pieces)
    multipliers = Plane(np.empty(maxima.shape, np.uint32), blocking.block_size)
    operands = maxima, int(tensor_scale.codes)
    run(nvfp4.scale_kernel(request), operands, [scales.codes, multipliers.codes])
    kernel = nvfp4.element_kernel(request, blocking.is_fusable)
    flags = run_on_blocks(kernel, blocking, [Plane(codes), multipliers], random, [elements], each)
    return flags, tensor_scale
