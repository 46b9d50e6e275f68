"""Finding out why a dump differs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.pipes import keeping_pipes
from tilecast.control import Profile, RoundingLike
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FormatLike, get_format
from tilecast.formats.blocks import find_block_format
from tilecast.golden.explaining.command_line import Origin
from tilecast.golden.explaining.diagnosis import Diagnosis
from tilecast.golden.explaining.dumps import STORAGE_OPTIONS, load_dump, type_of_dump
from tilecast.golden.explaining.findings import Describer
from tilecast.golden.explaining.placements import (
    Storage,
)
from tilecast.golden.explaining.result import Explanation
from tilecast.golden.job import Job
from tilecast.golden.operands import PathOrValues, is_path, load_operands
from tilecast.golden.request import Request, get_pad
from tilecast.io.channels import Channels
from tilecast.io.options import ReadOptions
from tilecast.ops.blocks import BlockArray
from tilecast.ops.creation import Values
from tilecast.placement.shapes import ShapeLike, check_valid


def explain(
    x: PathOrValues,
    actual: PathOrValues,
    *,
    source: FormatLike = None,
    format: FormatLike = None,
    divisor: PathOrValues = None,
    operation: str | None = None,
    shape: ShapeLike | None = None,
    valid: ShapeLike | None = None,
    rounding: RoundingLike = None,
    saturate: bool | None = None,
    profile: Profile | str | None = None,
    multiplier: Values = None,
    zero_point: Values = None,
    flush_subnormals: bool | None = None,
    algo: str | None = None,
    quirks: Iterable[str] = (),
    pad: int = 0,
    **options: Any,
) -> Explanation:
    """Finds the causes that turn the reference result for `x` into the device's, `actual`.

    Args:
        x: The input, an array or a file. For a named operation of several, a tuple of them.
        divisor: The second input, if `x` is only the first.
        actual: An array, a file, or the device's bytes, in whatever layout they came. For a
            block format, a BlockArray, or the elements' file; `scale_file`, `scale_layout` and
            `scale_fractal` then describe that of the scales.
        source, format: The types of the inputs and of the result, unless those say it.

    The other arguments are those of `generate`, and say what the kernel was meant to do.
    """
    options |= {"rounding": rounding, "saturate": saturate, "profile": profile, "algo": algo}
    options |= {"multiplier": multiplier, "zero_point": zero_point}
    if format is None and isinstance(actual, BlockArray):
        format = actual.format
    request = Request.of(operation, format, quirks, flush_subnormals=flush_subnormals, **options)
    inputs = [x] if divisor is None else [x, divisor]
    is_one = find_block_format(request.format) is not None
    is_several = request.is_product or not (is_one or len(request.casebook().roles) == 1)
    if divisor is None and isinstance(x, tuple | list) and is_several:
        inputs = list(x)
    reading = ReadOptions.parse(shape=shape, valid=valid)
    return diagnose(inputs, actual, source, request, pad, reading, ReadOptions())


@keeping_pipes()
def diagnose(
    inputs: Sequence[PathOrValues],
    actual: PathOrValues,
    source: FormatLike,
    request: Request,
    pad: int,
    reading: ReadOptions,
    dump_options: ReadOptions,
) -> Explanation:
    for operand in filter(is_path, inputs if is_path(actual) else ()):
        exist = os.path.exists(operand) and os.path.exists(actual)
        if exist and os.path.samefile(operand, actual) and reading.tensor == dump_options.tensor:
            raise FileError(f"{os.fspath(actual)} is both an input and the dump")
    if request.is_product:
        from tilecast.golden.explaining.products import explain_product

        return explain_product(inputs, actual, source, request, pad, reading, dump_options)
    if blocks := find_block_format(request.format):
        from tilecast.golden.explaining.blocks import explain_blocks

        if pad or len(inputs) > 1:
            raise ArgumentError("a block format takes one input, and no pad")
        return explain_blocks(inputs[0], actual, source, blocks, request, reading, dump_options)
    book = request.casebook(len(inputs))
    arrays, shape = load_operands(inputs, None if source is None else get_format(source), reading)
    if not shape:
        arrays, shape = [array.reshape(1) for array in arrays], (1,)
    if request.format is None and book.operation.takes_format:
        request = replace(request, format=type_of_dump(actual, dump_options))
    job = request.job(arrays, shape)
    region, fmt = job.x.shape, job.destination

    dump, writing = load_dump(actual, fmt, dump_options, request.result_shape(shape), region)
    assert writing.shape is not None
    given = Storage(dump, check_valid(region, writing.shape), writing)
    origin = _origin(inputs, job, request, reading, dump_options, request.summed_axis(shape))
    input_is_plain = reading.layout is None and reading.nibble_order is None and not book.reduces
    flat = job.select(np.ravel)
    describer = Describer(flat, get_pad(pad, fmt), origin)
    name = os.fspath(actual) if is_path(actual) else "the dump"
    return Diagnosis(flat, given, describer, name).result(input_is_plain)


def _origin(
    inputs: Sequence[PathOrValues],
    job: Job,
    request: Request,
    reading: ReadOptions,
    dump_options: ReadOptions,
    summed: int | None,
) -> Origin | None:
    """None unless all that the job reads is in files."""
    files = {name: request.settings[name] for name, x in job.parameters.items() if x.ndim}
    if not all(map(is_path, inputs)) or not all(isinstance(x, Channels) for x in files.values()):
        return None
    axis = next((x.axis for x in files.values()), None) if summed is None else summed
    options = files | {"axis": axis} | vars(reading)
    options |= {f"out_{name}": getattr(dump_options, name) for name in STORAGE_OPTIONS}
    given = {name: value for name, value in options.items() if value is not None}
    return Origin(tuple(map(os.fspath, inputs)), given)
