"""`generate`: a test case of hard inputs and their golden."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.array import Array
from tilecast.control import Profile, RoundingLike
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, FormatLike, get_format
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.golden.case import Case
from tilecast.golden.inputs.blocks import block_inputs
from tilecast.golden.inputs.codes import Random
from tilecast.golden.inputs.edges import with_edges
from tilecast.golden.inputs.probe import probe_inputs
from tilecast.golden.inputs.products import Inputs, exact_inputs
from tilecast.golden.matrices import Shapes, get_sources, shapes_of
from tilecast.golden.operand import PathOrValues
from tilecast.golden.request import OF_GENERATED_PRODUCTS, Request, Setup, padded
from tilecast.io.options import ReadOptions, spell_option
from tilecast.ops.creation import Values
from tilecast.ops.options import DEVICE
from tilecast.placement.shapes import Shape, ShapeLike, check_valid
from tilecast.plans.matmul import resolve_matmul
from tilecast.program.products import Product

_USUAL_SHAPE = (32, 32)
# Rows and columns that are odd at several levels of a tree, and leave a tail after whole vectors.
_SHAPE_OF_SUMS = (47, 464)
_SHAPE_OF_PRODUCTS = (64, 128, 64)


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
    **options: Any,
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
        options: axis, block_size, scale_rule and tensor_scale, as for `block_quantize`; and
            any other option of the operation, such as `nan` for maximum. With `device` ("950",
            "a2" or "a3") the golden is that of the vendor's tile library, block formats included.
            For "matmul" the shape is (M, K, N), the source may be a block format or a pair, and
            there are the options of `tilecast.matmul`, `probe`, `start` and `kept_bits`.
    """
    options |= {"rounding": rounding, "saturate": saturate, "profile": profile, "algo": algo}
    options |= {"multiplier": multiplier, "zero_point": zero_point}
    options |= {"flush_subnormals": flush_subnormals}
    reading = ReadOptions.parse(shape=shape, valid=valid)
    if inputs is not None and not isinstance(inputs, list | tuple):
        inputs = [inputs]
    request = Request.of(operation, source, format, options, quirks, reading, pad)
    return make_case(request, seed, None if inputs is None else list(inputs))


def make_case(request: Request, seed: int, own: Sequence[PathOrValues] | None) -> Case:
    """`own` are the user's inputs, or None to have hard ones made from the seed."""
    seed = get_whole_number(seed, "seed", 0)
    if request.is_product:
        return _product_case(request, seed, own)
    request.refuse_stray_settings(("scale_layout", "scale_fractal"))
    inputs = _hard_inputs(request, seed) if own is None else request.load(own)
    setup = request.setup(*inputs)
    return _case(request, setup, blind_spots=() if request.block_format else None)


def _case(
    request: Request,
    setup: Setup,
    blind_spots: tuple[str, ...] | None,
    note: str = "",
    enclosure: tuple[Array, Array] | None = None,
) -> Case:
    program, inputs, frames, pad, whole = setup
    if whole and any(quirk.leaves_open for quirk in program.last.quirks):
        inputs = (*whole, *inputs[len(whole) :])  # the golden has terms from their padding
    result = frames[-1]
    if enclosure is not None:
        enclosure = padded(enclosure[0], result.shape, pad), padded(enclosure[1], result.shape, pad)
    return Case(
        tuple(padded(x, frame.shape) for x, frame in zip(inputs, frames, strict=False)),
        padded(program.run(), result.shape, pad),
        result.valid if request.is_product else frames[0].valid,
        enclosure,
        f"{program}, {note}" if note else str(program),
        frames,
        replace(request, pad=pad),
        blind_spots,
    )


def _hard_inputs(request: Request, seed: int) -> tuple[list[Array], list[Shape]]:
    """The inputs of any operation but a product, in the form that `Request.load` gives."""
    usual = _SHAPE_OF_SUMS if request.is_sum else _USUAL_SHAPE  # refuses an unknown operation
    if request.source is None:
        raise ArgumentError("generate needs the type of the input (source, or --from)")
    fmt, reading = get_format(request.source), request.reading
    shape = reading.shape if reading.shape is not None else reading.valid or usual
    region = check_valid(reading.valid, shape)
    if min(region, default=0) < 1:
        raise ArgumentError("a case needs a shape and a valid region with elements, such as 4x128")
    zeros = [
        Array(np.broadcast_to(np.zeros((), fmt.code_dtype), region), fmt)
    ] * request.input_count
    step = replace(request, quirks=()).setup(zeros, [shape]).program.last

    if blocks := request.block_format:
        if request.pad:
            raise ArgumentError("a block format takes one input, and no pad")
        if not isinstance(fmt, BinaryFormat) or fmt not in (FP32, FP16, BF16, FP64):
            raise ArgumentError(f"edge blocks are made in FP32, FP16, BF16 or FP64, not {fmt}")
        codes = block_inputs(fmt, blocks, region, step["axis"], step["block_size"], Random(seed))
        return [Array(codes, fmt)], [shape]
    step = with_edges(step, seed)
    if request.is_sum:  # its terms go back to the axis that they came from
        codes = step.x.codes.swapaxes(request.summed_axis(shape) - 1, -1)[..., 0]
        return [Array(np.ascontiguousarray(codes), fmt)], [shape]
    return list(step.inputs), [shape]


def _product_case(request: Request, seed: int, own: Sequence[PathOrValues] | None) -> Case:
    given = request.settings
    if (bits := given.get("kept_bits")) is not None:
        bits = get_whole_number(bits, "kept_bits", 1, FP32.fraction_bits)
    if own is None:
        request.refuse_stray_settings((*OF_GENERATED_PRODUCTS, "device"))
        DEVICE.parse(given.get("device", DEVICE.default))  # generated inputs serve any device
        physical, valid = shapes_of(request.reading, request.reading.valid or _SHAPE_OF_PRODUCTS)
        made, note = _product_inputs(request, valid, bits, Random(seed))
        operands = [x for x in (made.a, made.b, made.c) if x is not None]
        return _case(request, request.setup(operands, physical[:2]), made.blind_spots, note)

    request.refuse_stray_settings(OF_GENERATED_PRODUCTS)
    for name in (name for name in ("probe", "start") if given.get(name)):
        raise ArgumentError(f"{spell_option(name)} chooses inputs, and these are your own")
    setup = request.setup(*request.load(own))
    product = setup.program.last
    assert isinstance(product, Product)
    if product.quirks:
        if bits is not None:
            raise ArgumentError("a golden with quirks has no enclosure, and so no kept_bits")
        return _case(request, setup, (), "with no enclosure")
    if (bits := bits or product.kept_bits) > product.kept_bits:
        raise ArgumentError(f"{product} keeps {product.kept_bits} fraction bits, not {bits}")
    note = f"enclosed for any unit with {bits} fraction bits"
    return _case(request, setup, (), note, product.enclosure(bits))


def _product_inputs(
    request: Request, shapes: Shapes, bits: int | None, random: Random
) -> tuple[Inputs, str]:
    """The operands, and a few words on what they are good for."""
    (a, b), given = get_sources(request.source), request.settings
    if a is None or b is None:
        raise ArgumentError("generate needs the type of the operands (source, or --from)")
    destination, size = (
        resolve_matmul((a, b), request.format or FP32).destination,
        given.get("block_size"),
    )
    start: Shape | None = None
    if "start" in given:
        start = choose(
            given["start"], {"matrix": shapes.result, "bias": shapes.result[-1:]}, "start"
        )
    if not get_switch(given.get("probe", False), "probe"):
        made = exact_inputs((a, b), shapes, start, destination, size, bits, random)
        return made, f"exact in any order with {made.kept_bits} fraction bits"
    if bits is not None:
        raise ArgumentError("a probe finds the bits that a unit keeps, and takes no kept_bits")
    return probe_inputs((a, b), shapes, start, destination, size, random), "a probe"
