"""Taking a file to or from a block format a slab at a time, as if it were one array."""

from collections.abc import Callable
from dataclasses import replace

from tilecast.array import Array
from tilecast.control import Flags, Rounding
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.catalog import FP32, FP64
from tilecast.io.blocks import BlockSource, read_slab
from tilecast.io.source import ArrayReader
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking
from tilecast.ops.blocks.quantize import quantize_slab
from tilecast.ops.blocks.tensor_scale import tensor_scale_of
from tilecast.ops.creation import from_codes
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.conversion import resolve_conversion

_SLAB_ELEMENTS = 1 << 22  # one of these repays compiling its kernel


def tensor_scale_for(source: ArrayReader, fmt: BlockFormat, decimal: str | None) -> Array | None:
    """The `decimal` that was given, or else NVFP4's own, for which the source is read once."""
    if decimal is not None:
        code = convert_value(parse_value(decimal), resolve_conversion(FP64, FP32)).code
        return from_codes(code, FP32)
    if fmt.family is not Family.NVFP4:
        return None
    return tensor_scale_of(Array(codes, source.format) for codes in source.checked().pieces())


def quantize_stream(
    source: ArrayReader,
    write: Callable[[BlockArray], None],
    conversion: BlockConversion,
    blocking: Blocking,
    seed: int | None,
    tensor_scale: Array | None,
    advance: Callable[[int], None],
) -> Flags:
    source.refuse_missing_scales()
    checked, flags = source.checked(), Flags.NONE
    for slab in blocking.slabs(_SLAB_ELEMENTS):
        blocks = quantize_slab(read_slab(checked, slab), slab, conversion, 1, seed, tensor_scale)
        write(blocks)
        flags |= blocks.flags
        advance(slab.size)
    return flags


def dequantize_stream(
    source: BlockSource,
    write: Callable[[Codes], None],
    destination: Format,
    rounding: Rounding,
    saturate: bool,
    advance: Callable[[int], None],
) -> Flags:
    elements, flags = source.parts["elements"].checked(), Flags.NONE
    checked = replace(source, parts={**source.parts, "elements": elements})
    for slab in source.blocking.slabs(_SLAB_ELEMENTS):
        values = checked.read(slab).dequantize(destination, rounding=rounding, saturate=saturate)
        write(values.codes)
        flags |= values.flags
        advance(slab.size)
    return flags
