"""`tilecast convert` to or from a block format, a slab of whole blocks at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tilecast.array import Array
from tilecast.block_conversion import resolve_block_conversion
from tilecast.cli.block_options import BlockOptions
from tilecast.cli.output import print_json, printable, progress
from tilecast.control import PTO, Flags, get_profile, get_rounding, get_seed
from tilecast.conversion import TEXT_TO_FP64, resolve_conversion
from tilecast.errors import ArgumentError, FileError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import get_format
from tilecast.formats.blocks import BlockFormat, Family, find_block_format
from tilecast.formats.catalog import FP32, FP64
from tilecast.io.blocks import open_block_sink, open_block_source, part_paths, read_slab
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.shapes import spell_shape
from tilecast.io.source import Source
from tilecast.io.streaming import checked_source
from tilecast.io.writing import open_sink, refuse_overwriting
from tilecast.kernels.stochastic import seed_from
from tilecast.ops.blocks.layout import Layout, Slab, get_axis
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.blocks.tensor_scale import tensor_scale_of
from tilecast.ops.creation import from_codes

_SLAB_ELEMENTS = 1 << 22  # one of these repays compiling its kernel


@dataclass(frozen=True)
class Job:
    input: str
    output: str
    source: str | None
    to: str
    rounding: str | None
    seed: int | None
    saturate: bool
    profile: str
    reading: ReadOptions
    writing: WriteOptions


def convert_blocks(job: Job, options: BlockOptions, json: bool) -> None:
    source, destination = find_block_format(job.source), find_block_format(job.to)
    if source and destination:
        raise ArgumentError(
            f"{source} and {destination} are both block formats; convert to fp64, which is exact, "
            "and from there"
        )
    if get_profile(job.profile) != PTO:
        raise ArgumentError("block formats take no --profile; --scale-rule chooses the algorithm")
    inputs = part_paths(job.input, source).values() if source else [job.input]
    outputs = part_paths(job.output, destination).values() if destination else [job.output]
    for path in outputs:
        refuse_overwriting(path, inputs)

    if destination:
        facts = _quantize(job, destination, options)
    else:
        assert source is not None
        facts = _dequantize(job, source, options)
    if json:
        files = list(map(str, outputs))
        print_json({"output": job.output, "files": files, "input": job.input, **facts})
        return
    rule = f", scale rule {facts['scale_rule']}" if destination else ""
    print(
        printable(
            f"{', '.join(map(str, outputs))}: {spell_shape(facts['shape'])} {facts['format']} from "
            f"{facts['from']}, blocks of {facts['block_size']} along axis {facts['axis']}{rule}, "
            f"{facts['rounding']}; flags {facts['flags']}"
        )
    )


def _quantize(job: Job, fmt: BlockFormat, options: BlockOptions) -> dict[str, Any]:
    with open_source(
        job.input, job.source, job.reading, text_conversion=lambda: TEXT_TO_FP64
    ) as source:
        request = resolve_block_conversion(
            source.format, fmt, options.block_size, options.scale_rule, job.rounding
        )
        get_seed(job.seed, request.rounding)
        _refuse_empty(source)
        layout = Layout(source.shape, get_axis(_axis(options), source.shape), request.block_size)
        tensor_scale = _tensor_scale(options.tensor_scale, fmt, source)
        writing = replace(job.writing, shape=job.writing.shape or source.physical_shape)
        checked, flags = checked_source(source), Flags.NONE
        with open_block_sink(job.output, fmt, layout, writing, options.scale_file) as write:
            for slab in _slabs(job.output, layout):
                seed = None if job.seed is None else seed_from(job.seed, slab.first_index())
                blocks = quantize_blocks(read_slab(checked, slab), request, 1, seed, tensor_scale)
                write(blocks)
                flags |= blocks.flags
    facts = _facts(fmt, "text" if source.is_converted else source.format, layout, flags)
    facts.update(scale_rule=request.scale_rule, rounding=request.rounding.name, seed=job.seed)
    return {**facts, "tensor_scale": None if tensor_scale is None else tensor_scale.item()}


def _dequantize(job: Job, fmt: BlockFormat, options: BlockOptions) -> dict[str, Any]:
    destination, mode = get_format(job.to), get_rounding(job.rounding)
    get_seed(job.seed, mode)
    if options.scale_rule is not None or options.tensor_scale is not None:
        raise ArgumentError(
            f"--scale-rule and --tensor-scale apply to writing {fmt}; its files hold their scales"
        )
    with open_block_source(
        job.input, fmt, _axis(options), options.block_size, job.reading, options.scale_file
    ) as source:
        elements, layout, flags = source.parts["elements"], source.layout, Flags.NONE
        _refuse_empty(elements)
        checked = replace(source, parts={**source.parts, "elements": checked_source(elements)})
        writing = replace(job.writing, valid=layout.shape)
        with open_sink(job.output, destination, elements.physical_shape, writing) as write:
            for slab in _slabs(job.output, layout):
                part = checked.read(slab).dequantize(
                    destination, rounding=mode, saturate=job.saturate
                )
                write(part.codes)
                flags |= part.flags
    facts = _facts(destination, fmt, layout, flags)
    return {**facts, "rounding": mode.name, "saturate": job.saturate}


def _axis(options: BlockOptions) -> int:
    return -1 if options.axis is None else options.axis


def _refuse_empty(source: Source) -> None:
    if not math.prod(source.physical_shape):
        raise FileError(f"{source.name} is empty")


def _slabs(description: str, layout: Layout) -> Iterator[Slab]:
    with progress(description, math.prod(layout.shape)) as advance:
        for slab in layout.slabs(_SLAB_ELEMENTS):
            yield slab
            advance(math.prod(slab.shape()))


def _tensor_scale(text: str | None, fmt: BlockFormat, source: Source) -> Array | None:
    if text is not None:
        code = convert_value(parse_value(text), resolve_conversion(FP64, FP32)).code
        return from_codes(code, FP32)
    if fmt.family is not Family.NVFP4:
        return None
    pieces = (Array(codes, source.format) for codes in checked_source(source).pieces())
    return from_codes(max(int(tensor_scale_of(piece).codes) for piece in pieces), FP32)


def _facts(to: object, origin: object, layout: Layout, flags: Flags) -> dict[str, Any]:
    return {
        "format": str(to),
        "from": str(origin),
        "shape": layout.shape,
        "elements": math.prod(layout.shape),
        "axis": layout.axis,
        "block_size": layout.block_size,
        "flags": str(flags),
    }
