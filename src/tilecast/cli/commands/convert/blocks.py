"""`tilecast convert` to or from a block format."""

import math
from dataclasses import replace
from typing import Any

from tilecast._support.escaping import printable
from tilecast.cli.commands.convert.request import Request, refuse
from tilecast.cli.output import print_json, progress
from tilecast.control import Flags, get_rounding, get_seed
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import get_format
from tilecast.formats.blocks import BlockFormat, find_block_format
from tilecast.io.blocks import open_block_sink, open_block_source, part_paths
from tilecast.io.quantizing import dequantize_stream, quantize_stream, tensor_scale_for
from tilecast.io.reading import open_source
from tilecast.io.source import ArrayReader
from tilecast.io.writing import open_sink, refuse_overwriting
from tilecast.ops.blocks.blocking import Blocking, get_axis
from tilecast.placement.shapes import spell_shape
from tilecast.plans.ascend.blocks import blocks_on_device
from tilecast.plans.blocks import resolve_block_conversion
from tilecast.plans.conversion import TEXT_TO_FP64


def convert_blocks(request: Request) -> None:
    source, destination = find_block_format(request.source), find_block_format(request.to)
    if source and destination:
        raise ArgumentError(
            f"{source} and {destination} are both block formats; convert to fp64, which is exact, "
            "and from there"
        )
    if request.profile is not None:
        raise ArgumentError("block formats take no --profile; --scale-rule chooses the algorithm")
    refuse(request.some("staged"), "goes with an element type")
    if source:
        refuse(request.some("device"), f"does not apply to reading {source}, which has one meaning")
    if destination and request.saturate is False:
        raise ArgumentError(
            f"--no-saturate does not apply to {destination}, which always saturates"
        )
    scales = request.scale_path
    inputs = part_paths(request.input, source, scales).values() if source else [request.input]
    outputs = (
        part_paths(request.output, destination, scales).values()
        if destination
        else [request.output]
    )
    for path in outputs:
        refuse_overwriting(path, inputs)

    axis = -1 if request.axis is None else request.axis
    if destination:
        facts = _quantize(request, destination, axis)
    else:
        assert source is not None
        facts = _dequantize(request, source, axis)
    if request.json:
        files = list(map(str, outputs))
        print_json({"output": request.output, "files": files, "input": request.input, **facts})
        return
    rule = f", scale rule {facts['scale_rule']}" if destination else ""
    rule += ", on the 950" * ("device" in facts)
    print(
        printable(
            f"{', '.join(map(str, outputs))}: {spell_shape(facts['shape'])} {facts['format']} from "
            f"{facts['from']}, blocks of {facts['block_size']} along axis {facts['axis']}{rule}, "
            f"{facts['rounding']}; flags {facts['flags']}"
        )
    )


def _quantize(request: Request, fmt: BlockFormat, axis: int) -> dict[str, Any]:
    with open_source(
        request.input, request.source, request.reading, text_conversion=lambda: TEXT_TO_FP64
    ) as source:
        conversion = resolve_block_conversion(
            source.format, fmt, request.block_size, request.scale_rule, request.rounding
        )
        conversion = blocks_on_device(conversion, source.format, request.device)
        get_seed(request.seed, conversion.rounding)
        _refuse_empty(source)
        blocking = Blocking(source.shape, get_axis(axis, source.shape), conversion.block_size)
        tensor_scale = tensor_scale_for(source, fmt, request.tensor_scale)
        writing = replace(request.writing, shape=request.writing.shape or source.physical_shape)
        with (
            open_block_sink(
                request.output, fmt, blocking, writing, request.scale_file, request.scale_path
            ) as write,
            progress(request.output, source.size) as advance,
        ):
            flags = quantize_stream(
                source, write, conversion, blocking, request.seed, tensor_scale, advance
            )
    facts = _facts(fmt, "text" if source.is_converted else source.format, blocking, flags)
    facts.update(
        scale_rule=conversion.scale_rule, rounding=conversion.rounding.name, seed=request.seed
    )
    facts |= {"device": "950"} if conversion.device else {}
    return {**facts, "tensor_scale": None if tensor_scale is None else tensor_scale.item()}


def _dequantize(request: Request, fmt: BlockFormat, axis: int) -> dict[str, Any]:
    destination, mode = get_format(request.to), get_rounding(request.rounding)
    get_seed(request.seed, mode)
    if request.scale_rule is not None or request.tensor_scale is not None:
        raise ArgumentError(
            f"--scale-rule and --tensor-scale apply to writing {fmt}; its files hold their scales"
        )
    with open_block_source(
        request.input,
        fmt,
        axis,
        request.block_size,
        request.reading,
        request.scale_file,
        scale_file=request.scale_path,
    ) as source:
        elements, blocking = source.parts["elements"], source.blocking
        _refuse_empty(elements)
        writing = replace(request.writing, valid=blocking.shape)
        with (
            open_sink(request.output, destination, elements.physical_shape, writing) as write,
            progress(request.output, elements.size) as advance,
        ):
            flags = dequantize_stream(
                source, write, destination, mode, bool(request.saturate), advance
            )
    facts = _facts(destination, fmt, blocking, flags)
    return {**facts, "rounding": mode.name, "saturate": bool(request.saturate)}


def _refuse_empty(source: ArrayReader) -> None:
    if not math.prod(source.physical_shape):
        raise FileError(f"{source.name} is empty")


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
