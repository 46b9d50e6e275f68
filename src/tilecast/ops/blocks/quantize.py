"""Quantizing an array in blocks."""

import numpy as np

from tilecast.array import Array
from tilecast.block_conversion import BlockConversion, resolve_block_conversion
from tilecast.control import Rounding, RoundingLike, SpecialRounding, get_seed, get_switch
from tilecast.engine import Counter, Operand, run
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.blocks import MICRO_SPANS, BlockFormatLike, Family
from tilecast.formats.catalog import FP64
from tilecast.kernels.blocks.quantize import block_kernel, spans_of
from tilecast.ops.blocks.array import BlockArray
from tilecast.ops.blocks.layout import Layout, Slab, get_axis
from tilecast.ops.blocks.tensor_scale import get_tensor_scale, reciprocal_code, tensor_scale_of
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import valid_codes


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
        scale_rule: For MX "floor" (the default, as in OCP MX), "ceil", "even", "rceil" or
            "ascend". For NVFP4 "nearest" or "ceil". For HiF4 "reference" or "pto".
        rounding: Of the elements: RNE by default, but RNA for HiF4's reference.
        seed: For stochastic rounding, as in `convert`.
        tensor_scale: For NVFP4. By default the largest finite magnitude over 448 * 6; 1 leaves
            the block scales alone.
        element_flags: Also return the flags of each element.
    """
    array = asarray(x)
    request = resolve_block_conversion(array.format, format, block_size, scale_rule, rounding)
    return quantize_blocks(array, request, axis, seed, tensor_scale, element_flags)


def quantize_blocks(
    array: Array,
    request: BlockConversion,
    axis: int,
    seed: int | None = None,
    tensor_scale: Values = None,
    element_flags: bool = False,
) -> BlockArray:
    fmt = request.format
    layout = Layout(array.shape, get_axis(axis, array.shape), request.block_size)
    checked_seed = get_seed(seed, request.rounding)
    each = np.empty(array.shape, np.uint8) if get_switch(element_flags, "element_flags") else None
    if array.format != request.source:
        # A 64-bit integer may not be exact in FP64. Rounded to odd, it still rounds as it would.
        mode = Rounding.RTO if request.source == FP64 else Rounding.RNE
        array = convert(array, request.source, rounding=mode)

    parts: dict[str, Array] = {}
    constants: list[Operand] = []
    if fmt.family is Family.NVFP4:
        scale = tensor_scale_of(array) if tensor_scale is None else get_tensor_scale(tensor_scale)
        parts["tensor_scale"] = scale
        constants += int(scale.codes), reciprocal_code(scale)
    elif tensor_scale is not None:
        raise ArgumentError(f"only nvfp4 has a tensor_scale; {fmt} has block scales alone")
    if request.rounding is SpecialRounding.STOCHASTIC:
        constants += checked_seed, Counter()

    spans = spans_of(fmt, request.block_size)
    outputs = [np.empty(layout.group_shape(span), np.uint8) for span in (1, *spans)]
    if layout.is_fusable:
        flags = run(block_kernel(request, True), [valid_codes(array), *constants], outputs, each)
    else:
        flags = _run_in_slabs(request, layout, valid_codes(array), constants, outputs, each)

    elements, scales, *bits = outputs
    for (name, span), plane in zip(MICRO_SPANS.items(), bits, strict=False):
        parts[name] = Array(layout.pack_bits(plane, span), fmt.part_formats[name])
    return BlockArray(
        Array(elements, fmt.element, flags, each),
        Array(scales, fmt.scale),
        fmt,
        axis=layout.axis,
        block_size=layout.block_size,
        **parts,
    )


def _run_in_slabs(
    request: BlockConversion,
    layout: Layout,
    codes: Codes,
    constants: list[Operand],
    outputs: list[Codes],
    each: Codes | None,
) -> int:
    """For any axis and block size: NumPy finds the maxima, and the kernel does the rest."""
    kernel, spans = block_kernel(request, False), spans_of(request.format, request.block_size)
    codes, (elements, *planes) = layout.folded(codes), map(layout.folded, outputs)

    def work(slab: Slab) -> int:
        piece = np.ascontiguousarray(slab.of(codes), request.source.code_dtype)
        magnitudes = piece & ((1 << request.source.sign_bit) - 1)
        maxima = [slab.maxima(magnitudes, span) for span in spans]
        rest = [Counter(slab.first_index()) if isinstance(x, Counter) else x for x in constants]
        scales = [np.empty(piece.shape, np.uint8) for _ in spans]
        own_flags = None if each is None else slab.of(layout.folded(each))
        flags = run(kernel, [piece, *maxima, *rest], [slab.of(elements), *scales], own_flags)
        for plane, scale, span in zip(planes, scales, spans, strict=True):
            slab.of(plane, span)[...] = scale[:, ::span]
        return flags

    return layout.run_slabs(work)
