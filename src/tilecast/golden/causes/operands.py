"""Causes that change what a step reads: flushed or narrowed operands, and the wrong channels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, FP16
from tilecast.golden.causes.cause import Cause, Family
from tilecast.golden.causes.results import FLUSH_UNROUNDED, keeps_subnormals
from tilecast.placement.shapes import Shape
from tilecast.program.blocks import BlockElements, BlockInput
from tilecast.program.calls import Call
from tilecast.program.elements import flushed, rounded
from tilecast.program.elementwise import Arithmetic, Elementwise
from tilecast.program.fixpipe import Fixpipe
from tilecast.program.products import Product
from tilecast.program.quantization import Quantization
from tilecast.program.steps import Step


def _reads_subnormals(step: Step) -> bool:
    """The cast of a block's elements reads no input of the kernel."""
    fmt = step.source.element if isinstance(step.source, BlockFormat) else step.source
    return keeps_subnormals(fmt, step) and not isinstance(step, BlockElements)


def _inputs_in(hop: Format) -> Cause:
    def narrows(step: Elementwise) -> bool:
        if isinstance(step, Quantization) and not step.has_general_parameters:
            return False
        return step.loses_bits_in(hop) and bool(step.parameters or not step.source.is_integer)

    def edit(step: Step) -> Step:
        return step.with_operands(lambda x: rounded(step.source, rounded(hop, x)))

    name, text = f"inputs-in-{hop.name.lower()}", f"the inputs are rounded to {hop} first"
    return Cause(name, text, "inputs", (Arithmetic, Quantization), narrows, edit=edit)


def _channel_causes(step: Elementwise) -> Iterator[Cause]:
    """Only the first channel's parameters are used, or the channels run along another axis."""
    if step.channels:
        yield from _misread_channels("", step.channels, step.whole_shape)
    if len(step.channels) > 1:
        for name, codes in step.channels.items():
            yield from _misread_channels(name, {name: codes}, step.whole_shape)


def _misread_channels(alone: str, group: Mapping[str, Codes], shape: Shape) -> Iterator[Cause]:
    """`alone` is the name of a parameter that has the fault while the others do not."""
    what, word = " and ".join(group).replace("_", " "), alone.replace("_", "-")
    first = {name: np.broadcast_to(codes.flat[0], shape) for name, codes in group.items()}
    text = f"every element takes the {what} of the first channel"
    yield Cause(f"first-{word or 'channel'}", text, "channels", edit=partial(_reading, first))

    own = {axis for codes in group.values() for axis in _long_axes(codes.shape, len(shape))}
    if len(own) > 1:
        return
    others = [axis for axis in _long_axes(shape, len(shape)) if axis not in own]
    for axis in others:
        lying = [size if along == axis else 1 for along, size in enumerate(shape)]
        # Past the last channel they start again. A kernel that reads on gives other data there.
        turned = {name: np.broadcast_to(np.resize(x, lying), shape) for name, x in group.items()}
        name = f"{word}-wrong-axis" if word else "wrong-axis"
        if len(others) > 1:
            name += f"-{axis}"
        text = f"the channels of the {what} run along axis {axis}, not along axis {min(own)}"
        yield Cause(name, text, "channels", edit=partial(_reading, turned))


def _long_axes(shape: Shape, ndim: int) -> list[int]:
    return [axis for axis, size in enumerate(shape, ndim - len(shape)) if size > 1]


def _reading(parameters: Mapping[str, Codes], step: Elementwise) -> Step:
    at = ... if step.places is None else np.unravel_index(step.places, step.whole_shape)
    varied = {name: codes for name, codes in parameters.items() if step[name].ndim}
    return step.but(**{name: Array(x[at], step[name].format) for name, x in varied.items()})


CHANNELS = Family(Elementwise, _channel_causes)
# fmt: off
CAUSES = (
    Cause("flush-inputs", "subnormal inputs are flushed to zero", "flush-in", (Call, BlockInput),
          _reads_subnormals, edit=lambda step: step.with_operands(flushed)),
    replace(FLUSH_UNROUNDED, serves=(Arithmetic, Fixpipe, Product)),
)
NARROWED = (
    _inputs_in(FP16),
    _inputs_in(BF16),
    Cause("swapped-operands", "the two operands are swapped", "operands", Arithmetic,
          lambda step: len(step.inputs) == 2 and step.is_in_floats,
          edit=lambda step: replace(step, inputs=step.inputs[::-1])),
)
# fmt: on
