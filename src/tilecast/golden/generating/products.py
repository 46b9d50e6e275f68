"""Test cases for matrix products."""

from collections.abc import Sequence
from typing import Any

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats.catalog import FP32
from tilecast.golden.generating.case import Case, Frame, padded
from tilecast.golden.operands import PathOrValues
from tilecast.golden.operations.streams import Dice
from tilecast.golden.products.exact_inputs import Inputs, exact_inputs
from tilecast.golden.products.probe import probe_inputs
from tilecast.golden.products.product import Product
from tilecast.golden.products.request import ProductRequest, Shapes
from tilecast.golden.request import GENERATING_PRODUCTS, Request, get_pad
from tilecast.io.options import ReadOptions, spell_option
from tilecast.ops.options import DEVICE
from tilecast.placement.shapes import Shape
from tilecast.plans.matmul import resolve_matmul

DEFAULT_SHAPE = (64, 128, 64)

_BY_ROWS = dict.fromkeys(("layout", "fractal", "row_stride"))


def product_case(
    source: Any,
    request: Request,
    reading: ReadOptions,
    seed: int,
    own: Sequence[PathOrValues] | None,
    pad: int,
) -> Case:
    given = request.settings
    # Generated inputs serve any device.
    more = (*GENERATING_PRODUCTS, *["device"] * (own is None))
    asked = ProductRequest.of(source, request, reading, more)
    DEVICE.parse(given.get("device", DEVICE.default))
    is_probe, bits = get_switch(given.get("probe", False), "probe"), given.get("kept_bits")
    if bits is not None:
        bits = get_whole_number(bits, "kept_bits", 1, FP32.fraction_bits)

    enclosure, blind_spots = None, tuple[str, ...]()
    if own is None:
        physical, valid = asked.shapes(reading.valid or DEFAULT_SHAPE)
        inputs = _generated(asked, valid, is_probe, bits, Dice(seed))
        product, blind_spots = asked.product(inputs.a, inputs.b, inputs.c), inputs.blind_spots
        note = (
            "a probe" if is_probe else f"exact in any order with {inputs.kept_bits} fraction bits"
        )
    else:
        for name in (name for name in ("probe", "start") if given.get(name)):
            raise ArgumentError(f"{spell_option(name)} chooses inputs, and these are your own")
        product, physical = asked.load(own)
        if product.quirks and bits is not None:
            raise ArgumentError("a golden with quirks has no enclosure, and so no kept_bits")
        note = "with no enclosure"
        if not product.quirks:
            enclosure = _enclosure(product, bits := bits or product.kept_bits)
            note = f"enclosed for any unit with {bits} fraction bits"

    pad, region = get_pad(pad, product.destination), product.shape
    frames = [
        Frame("input_a", physical.a, product.a.shape, {}, asked.placement("scale")),
        Frame(
            "input_b",
            physical.b,
            product.b.shape,
            asked.placement("b"),
            asked.placement("b_scale", "scale"),
        ),
    ]
    operands = [product.a, product.b]
    if (c := product.c) is not None:
        frames.append(Frame("input_c", physical.result[-c.ndim :], c.shape, _BY_ROWS))
        operands.append(c)
    held = (
        padded(x, y.shape, 0) if isinstance(x, Array) else x
        for x, y in zip(operands, frames, strict=True)
    )
    if enclosure is not None:
        enclosure = (
            padded(enclosure[0], physical.result, pad),
            padded(enclosure[1], physical.result, pad),
        )
    return Case(
        tuple(held),
        padded(product.run(), physical.result, pad),
        region,
        f"{product}, {note}",
        _pad=pad,
        _frames=(*frames, Frame("golden", physical.result, region)),
        _blind_spots=blind_spots,
        enclosure=enclosure,
    )


def _generated(
    asked: ProductRequest, shapes: Shapes, is_probe: bool, bits: int | None, dice: Dice
) -> Inputs:
    (a, b), given = asked.sources, asked.request.settings
    if a is None or b is None:
        raise ArgumentError("generate needs the type of the operands (source, or --from)")
    destination = resolve_matmul((a, b), asked.destination).destination
    start: Shape | None = None
    if "start" in given:
        start = choose(
            given["start"], {"matrix": shapes.result, "bias": shapes.result[-1:]}, "start"
        )
    if not is_probe:
        return exact_inputs((a, b), shapes, start, destination, given.get("block_size"), bits, dice)
    if bits is not None:
        raise ArgumentError("a probe finds the bits that a unit keeps, and takes no kept_bits")
    return probe_inputs((a, b), shapes, start, destination, given.get("block_size"), dice)


def _enclosure(product: Product, bits: int) -> tuple[Array, Array]:
    if bits > product.kept_bits:
        raise ArgumentError(f"{product} keeps {product.kept_bits} fraction bits, not {bits}")
    return product.enclosure(bits)
