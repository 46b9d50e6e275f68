"""`tilecast convert` to or from a block format, a slab of whole blocks at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilecast._support.escaping import printable
from tilecast.array import Array
from tilecast.cli.commands.convert.request import Request
from tilecast.cli.options.blocks import BlockOptions
from tilecast.cli.output import print_json, progress
from tilecast.control import Flags, get_rounding, get_seed
from tilecast.errors import ArgumentError, FileError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import get_format
from tilecast.formats.blocks import BlockFormat, Family, find_block_format
from tilecast.formats.catalog import FP32, FP64
from tilecast.io.blocks import open_block_sink, open_block_source, part_paths, read_slab
from tilecast.io.reading import open_source
from tilecast.io.source import ArrayReader
from tilecast.io.streaming import checked_source
from tilecast.io.writing import open_sink, refuse_overwriting
from tilecast.kernels.core.thresholds import seed_from
from tilecast.ops.blocks.blocking import Blocking, Slab, get_axis
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.blocks.tensor_scale import tensor_scale_of
from tilecast.ops.creation import from_codes
from tilecast.placement.shapes import spell_shape
from tilecast.plans.blocks import resolve_block_conversion
from tilecast.plans.conversion import TEXT_TO_FP64, resolve_conversion

_SLAB_ELEMENTS = 1 << 22  # one of these repays compiling its kernel
_EMPTY_SLAB = Slab(slice(0, 0), 0, 0, 1, 0)  # an empty valid region still has a tensor scale


def convert_blocks(request: Request) -> None:
    source, destination = find_block_format(request.source), find_block_format(request.to)
    if source and destination:
        raise ArgumentError(
            f"{source} and {destination} are both block formats; convert to fp64, which is exact, "
            "and from there"
        )
    if request.profile is not None:
        raise ArgumentError("block formats take no --profile; --scale-rule chooses the algorithm")
    if destination and request.saturate is False:
        raise ArgumentError(
            f"--no-saturate does not apply to {destination}, which always saturates"
        )
    inputs = part_paths(request.input, source).values() if source else [request.input]
    outputs = part_paths(request.output, destination).values() if destination else [request.output]
    for path in outputs:
        refuse_overwriting(path, inputs)

    if destination:
        facts = _quantize(request, destination)
    else:
        assert source is not None
        facts = _dequantize(request, source)
    if request.json:
        files = list(map(str, outputs))
        print_json({"output": request.output, "files": files, "input": request.input, **facts})
        return
    rule = f", scale rule {facts['scale_rule']}" if destination else ""
    print(
        printable(
            f"{', '.join(map(str, outputs))}: {spell_shape(facts['shape'])} {facts['format']} from "
            f"{facts['from']}, blocks of {facts['block_size']} along axis {facts['axis']}{rule}, "
            f"{facts['rounding']}; flags {facts['flags']}"
        )
    )


def _quantize(request: Request, fmt: BlockFormat) -> dict[str, Any]:
    options = request.blocks
    with open_source(
        request.input, request.source, request.reading, text_conversion=lambda: TEXT_TO_FP64
    ) as source:
        conversion = resolve_block_conversion(
            source.format, fmt, options.block_size, options.scale_rule, request.rounding
        )
        get_seed(request.seed, conversion.rounding)
        _refuse_empty(source)
        blocking = Blocking(
            source.shape, get_axis(_axis(options), source.shape), conversion.block_size
        )
        tensor_scale = _tensor_scale(options.tensor_scale, fmt, source)
        writing = replace(request.writing, shape=request.writing.shape or source.physical_shape)
        checked, flags = checked_source(source), Flags.NONE
        with open_block_sink(request.output, fmt, blocking, writing, options.scale_file) as write:
            for slab in _slabs(request.output, blocking):
                seed = None if request.seed is None else seed_from(request.seed, slab.first_index())
                blocks = quantize_blocks(
                    read_slab(checked, slab), conversion, 1, seed, tensor_scale
                )
                write(blocks)
                flags |= blocks.flags
    facts = _facts(fmt, "text" if source.is_converted else source.format, blocking, flags)
    facts.update(
        scale_rule=conversion.scale_rule, rounding=conversion.rounding.name, seed=request.seed
    )
    return {**facts, "tensor_scale": None if tensor_scale is None else tensor_scale.item()}


def _dequantize(request: Request, fmt: BlockFormat) -> dict[str, Any]:
    options = request.blocks
    destination, mode = get_format(request.to), get_rounding(request.rounding)
    get_seed(request.seed, mode)
    if options.scale_rule is not None or options.tensor_scale is not None:
        raise ArgumentError(
            f"--scale-rule and --tensor-scale apply to writing {fmt}; its files hold their scales"
        )
    with open_block_source(
        request.input, fmt, _axis(options), options.block_size, request.reading, options.scale_file
    ) as source:
        elements, blocking, flags = source.parts["elements"], source.blocking, Flags.NONE
        _refuse_empty(elements)
        checked = replace(source, parts={**source.parts, "elements": checked_source(elements)})
        writing = replace(request.writing, valid=blocking.shape)
        with open_sink(request.output, destination, elements.physical_shape, writing) as write:
            for slab in _slabs(request.output, blocking):
                part = checked.read(slab).dequantize(
                    destination, rounding=mode, saturate=bool(request.saturate)
                )
                write(part.codes)
                flags |= part.flags
    facts = _facts(destination, fmt, blocking, flags)
    return {**facts, "rounding": mode.name, "saturate": bool(request.saturate)}


def _axis(options: BlockOptions) -> int:
    return -1 if options.axis is None else options.axis


def _refuse_empty(source: ArrayReader) -> None:
    if not math.prod(source.physical_shape):
        raise FileError(f"{source.name} is empty")


def _slabs(description: str, blocking: Blocking) -> Iterator[Slab]:
    with progress(description, math.prod(blocking.shape)) as advance:
        for slab in blocking.slabs(_SLAB_ELEMENTS) or [_EMPTY_SLAB]:
            yield slab
            advance(math.prod(slab.shape()))


def _tensor_scale(text: str | None, fmt: BlockFormat, source: ArrayReader) -> Array | None:
    if text is not None:
        code = convert_value(parse_value(text), resolve_conversion(FP64, FP32)).code
        return from_codes(code, FP32)
    if fmt.family is not Family.NVFP4:
        return None
    pieces = (Array(codes, source.format) for codes in checked_source(source).pieces())
    scales = (tensor_scale_of(piece) for piece in pieces)
    return max(scales, key=lambda scale: int(scale.codes), default=tensor_scale_of(0))


def _facts(to: object, origin: object, blocking: Blocking, flags: Flags) -> dict[str, Any]:
    return {
        "format": str(to),
        "from": str(origin),
        "shape": blocking.shape,
        "elements": math.prod(blocking.shape),
        "axis": blocking.axis,
        "block_size": blocking.block_size,
        "flags": str(flags),
    }
