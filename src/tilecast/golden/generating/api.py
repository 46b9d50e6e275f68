"""Making a test case: hard inputs and their golden."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.array import Array
from tilecast.control import Profile, RoundingLike
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.blocks import find_block_format
from tilecast.golden import summing
from tilecast.golden.generating.case import Case, Frame, padded
from tilecast.golden.job import run
from tilecast.golden.operands import PathOrValues, load_operands
from tilecast.golden.operations.trials import with_edges
from tilecast.golden.request import Request, get_pad
from tilecast.io.options import ReadOptions
from tilecast.ops.creation import Values
from tilecast.placement.shapes import Shape, ShapeLike, check_valid

DEFAULT_SHAPE = (32, 32)


def generate(
    source: FormatLike = None,
    format: FormatLike = None,
    *,
    operation: str | None = None,
    shape: ShapeLike | None = None,
    valid: ShapeLike | None = None,
    seed: int = 0,
    inputs: Iterable[PathOrValues] | None = None,
    rounding: RoundingLike = None,
    saturate: bool | None = None,
    profile: Profile | str | None = None,
    multiplier: Values = None,
    zero_point: Values = None,
    flush_subnormals: bool | None = None,
    algo: str | None = None,
    quirks: Iterable[str] = (),
    pad: int = 0,
    **block_options: Any,
) -> Case:
    """Inputs of the type `source` that find bugs, the most telling first, and their golden.

    The inputs depend on the types, the seed, and a quantization's parameters, but not on the mode.

    Args:
        format: The result's type, or a block format. Arithmetic needs none.
        operation: Such as "quantize" or "multiply"; by default the first that has the options.
        shape, valid: The physical shape, 32x32 by default, and its corner that holds data.
        inputs: A list of your own arrays or files, in place of generated ones.
        rounding, saturate, profile: As for `convert` and `quantize`.
        multiplier, zero_point: As for `quantize`.
        flush_subnormals, algo: As for `divide` and `ascend.div`.
        quirks: Departures from the reference that the golden should have, as `explain` names them.
        pad: The code that the golden has outside the valid region.
        block_options: axis, block_size, scale_rule and tensor_scale, as for `block_quantize`; and
            any other option of the operation, such as `nan` for maximum. With `device` ("950",
            "a2" or "a3") the golden is that of the vendor's tile library, block formats included.
            For "matmul" the shape is (M, K, N), the source may be a block format or a pair, and
            there are the options of `tilecast.matmul`, `probe`, `start` and `kept_bits`.
    """
    options = {"rounding": rounding, "saturate": saturate, "profile": profile, "algo": algo}
    options |= {"multiplier": multiplier, "zero_point": zero_point, **block_options}
    request = Request.of(operation, format, quirks, flush_subnormals=flush_subnormals, **options)
    reading = ReadOptions.parse(shape=shape, valid=valid)
    if inputs is not None and not isinstance(inputs, list | tuple):
        inputs = [inputs]
    return make_case(source, request, reading, seed, inputs, pad)


def make_case(
    source: FormatLike,
    request: Request,
    reading: ReadOptions,
    seed: int,
    own: Iterable[PathOrValues] | None,
    pad: int,
) -> Case:
    seed = get_whole_number(seed, "seed", 0)
    if request.is_product:
        from tilecast.golden.generating.products import product_case

        return product_case(source, request, reading, seed, None if own is None else [*own], pad)
    fmt = None if source is None else get_format(source)
    blocks = find_block_format(request.format)
    if own is None:
        book = None if blocks else request.casebook()
        usual = summing.DEFAULT_SHAPE if book and book.reduces else DEFAULT_SHAPE
        arrays, shape = _placeholders(fmt, reading, usual, len(book.roles) if book else 1)
    else:
        arrays, shape = load_operands(list(own), fmt, reading)
    region = arrays[0].shape

    if blocks:
        from tilecast.golden.generating.blocks import block_job

        if pad or len(arrays) > 1:
            raise ArgumentError("a block format takes one input, and no pad")
        whole = block_job(arrays[0], blocks, request, seed if own is None else None)
        return Case((padded(whole.x, shape, 0),), whole.run(), region, str(whole))

    job = request.job(arrays, shape)
    pad = get_pad(pad, job.destination)
    if own is None:
        job = with_edges(job, seed)
    golden = padded(run(job), request.result_shape(shape), pad)
    if (axis := request.summed_axis(shape)) is None:
        inputs = tuple(padded(x, shape, 0) for x in job.inputs)
        return Case(inputs, golden, region, str(job), request, pad)
    terms = padded(summing.summed_input(job, axis), shape, 0)
    frames = Frame("input", shape, region), Frame("golden", golden.shape, job.x.shape)
    return Case((terms,), golden, region, str(job), request, pad, frames)


def _placeholders(
    fmt: Format | None, reading: ReadOptions, usual: Shape, count: int
) -> tuple[list[Array], Shape]:
    if fmt is None:
        raise ArgumentError("generate needs the type of the input (source, or --from)")
    shape = reading.shape if reading.shape is not None else reading.valid or usual
    region = check_valid(reading.valid, shape)
    if min(region, default=0) < 1:
        raise ArgumentError("a case needs a shape and a valid region with elements, such as 4x128")
    return [Array(np.broadcast_to(np.zeros((), fmt.code_dtype), region), fmt)] * count, shape
