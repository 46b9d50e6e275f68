"""A block quantization as steps: read the input, find the scales, multiply, and cast."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.control import PTO, SpecialRounding
from tilecast.errors import ArgumentError, Error
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import MICRO_SPANS, BlockFormat, Family
from tilecast.formats.catalog import BF16, E4M3, FP32, FP64
from tilecast.ops.arithmetic import divide, multiply
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking, get_axis
from tilecast.ops.blocks.quantize import quantize_blocks
from tilecast.ops.blocks.tensor_scale import get_tensor_scale, tensor_scale_of
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.placement.shapes import Shape
from tilecast.plans.ascend.blocks import blocks_on_device
from tilecast.plans.blocks import BlockConversion, ScaleRule, resolve_block_conversion
from tilecast.program.devices import RECORDS
from tilecast.program.elements import RNE, RTO, is_nan, number, rounded
from tilecast.program.elementwise import Conversion
from tilecast.program.steps import Program, Reduction, Step, with_details

BLOCK_OPTIONS = ("axis", "block_size", "scale_rule", "tensor_scale", "rounding", "device")


class Whole(NamedTuple):
    """What all the steps of one quantization are about."""

    format: BlockFormat
    source: Format
    shape: Shape


@dataclass(frozen=True, eq=False)
class BlockStep(Step):
    """All the steps have the same options. The rounding is None if the scale rule decides it."""

    whole: Whole = field(kw_only=True)

    takes_rules: ClassVar[bool] = False

    @property
    def blocking(self) -> Blocking:
        return Blocking(self.whole.shape, self["axis"], self["block_size"])

    def request(self, rounding: Any = None) -> BlockConversion:
        fmt, source, _ = self.whole
        options = self["block_size"], self["scale_rule"], rounding
        return blocks_on_device(
            resolve_block_conversion(source, fmt, *options), source, self["device"]
        )

    def is_offered(self) -> bool:
        try:
            self.request(self["rounding"])
        except Error:
            return False
        return True

    @property
    def stated(self) -> dict[str, Any]:
        types = {"from": self.whole.source, "to": self.whole.format}
        return types | {name: self[name] for name in BLOCK_OPTIONS}

    def physical_shape(self, whole: Shape) -> Shape:
        return replace(self.blocking, shape=whole).part_shapes(self.whole.format)[self.name] or (1,)

    def grouped(self, values: Any, span: int) -> Any:
        """With a last axis for the elements of each group. Zeros fill a short group."""
        axis, length = self["axis"], self.whole.shape[self["axis"]]
        lines, span = np.moveaxis(values, axis, -1), min(span, length)
        lines = np.pad(lines, [(0, 0)] * (lines.ndim - 1) + [(0, -length % span)])
        return np.moveaxis(lines.reshape(*lines.shape[:-1], -1, span), -2, axis)

    def spread(self, values: Any, span: int) -> Any:
        """Repeats the value of each group for its elements."""
        if values.shape != self.blocking.group_shape(span):
            raise ArgumentError("the scales belong to other blocks")
        return values.take(np.arange(self.whole.shape[self["axis"]]) // span, self["axis"])


class BlockInput(BlockStep):
    """The input in the type that the kernel works in."""

    def compute(self) -> Array:
        source = self.request().source
        return rounded(source, self.x, RTO if source == FP64 else RNE)


class TensorScale(BlockStep):
    """NVFP4's scale for the whole tensor."""

    @property
    def shape(self) -> Shape:
        return (1,)

    @property
    def roles(self) -> tuple[str, ...]:
        return ()

    @property
    def element_inputs(self) -> tuple[Array, ...]:
        return ()

    def select(self, at: Any) -> TensorScale:
        return self

    def compute(self) -> Array:
        given = self["tensor_scale"]
        return (tensor_scale_of([self.x]) if given is None else given).reshape(1)


class UsedTensorScale(BlockStep):
    """The tensor scale that the blocks are quantized under. It reads the stored one, and x."""

    def compute(self) -> Array:
        return self.x


class BlockScales(Reduction, BlockStep):
    """The scale of each block. It reads the input, and NVFP4's tensor scale."""

    quirk_prefix: ClassVar[str] = "scales:"
    takes_rules: ClassVar[bool] = True

    @property
    def roles(self) -> tuple[str, ...]:
        return ("block's largest",)

    def with_values(self, values: tuple[Any, ...]) -> BlockScales:
        x, *others = values
        rows = Array(self.grouped(x.codes, self["block_size"]), x.format)
        return replace(self, inputs=(rows, *others))

    def compute(self) -> Array:
        # A cause may have widened the terms.
        own = resolve_block_conversion(self.source, self.whole.format, None, self["scale_rule"])
        request = replace(self.request(), source=own.source)
        return quantize_blocks(self.x, request, -1, None, *self.inputs[1:]).scales[..., 0]


class Multipliers(BlockStep):
    """What the elements of each block are multiplied by, in FP64.

    It reads the scales, and then all that the scales were computed from.
    """

    def right_scales(self) -> Array:
        scales = BlockScales((), self.source, self.settings, whole=self.whole)
        return scales.with_values(self.inputs[1:]).result

    def compute(self) -> Array:
        fmt, one, scales = self.whole.format, number(1, FP32), self.x
        if fmt.family is Family.HIF4:
            return rounded(FP64, rounded(BF16, divide(one, rounded(FP32, scales))))
        if fmt.family is Family.NVFP4:
            return rounded(FP64, divide(divide(one, self.inputs[2]), rounded(FP32, scales)))
        powers = np.ldexp(1.0, 127 - scales.codes.astype(np.intc) - fmt.element_exponent)
        return asarray(np.where(is_nan(scales.codes, scales.format), np.nan, powers))


class Scaled(BlockStep):
    """The input times its multipliers, in FP32.

    What is inexact there is rounded to odd, so that it still rounds as the exact value would.
    """

    def compute(self) -> Array:
        multipliers = Array(self.spread(self.inputs[1].codes, self["block_size"]), FP64)
        exact = multiply(rounded(FP64, self.x), multipliers, rounding=RTO)
        odd = rounded(FP32, exact, RTO)
        if self.whole.format.family is Family.MX:
            return odd
        near = rounded(FP32, rounded(BF16 if self["scale_rule"] is ScaleRule.PTO else FP32, exact))
        # These kernels round the product, but it does not underflow.
        return Array(np.where(odd.codes & 0x7F000000, near.codes, odd.codes), FP32)


class Halved(BlockStep):
    """HiF4 halves each 8 elements if one of them reaches 4, and then each 4 if one reaches 2."""

    def halving(self) -> tuple[Array, dict[str, Codes]]:
        """The halved values, and the words of each part that records the halving."""
        values, words = rounded(FP64, self.x).to_numpy(), {}
        for part, span in MICRO_SPANS.items():
            bits = np.abs(self.grouped(values, span)).max(-1) >= span // 2
            words[part] = self.blocking.pack_bits(bits.astype(np.uint8), span)
            values = np.ldexp(values, -self.spread(bits, span).astype(np.intc))
        return rounded(FP32, asarray(values), RTO), words

    def compute(self) -> Array:
        return self.halving()[0]


class HalvingBits(Halved):
    """HiF4's part of this name. Its input is one finished word for each block."""

    @property
    def roles(self) -> tuple[str, ...]:
        return ("right word",)

    def with_values(self, values: tuple[Any, ...]) -> HalvingBits:
        words = replace(self, inputs=values).halving()[1][self.name]
        return replace(self, inputs=(Array(words, self.destination),))

    def compute(self) -> Array:
        return self.x


@dataclass(frozen=True, eq=False)
class BlockElements(BlockStep, Conversion):
    """A saturating cast of the scaled values."""

    takes_rules: ClassVar[bool] = True

    @property
    def command(self) -> str | None:
        return None

    @property
    def operation(self) -> Any:
        return self.records.general

    @property
    def roles(self) -> tuple[str, ...]:
        return ("scaled input",)

    @property
    def rounding(self) -> Any:
        return self["rounding"] or self.request().rounding

    def has(self, setting: str) -> bool:
        return setting in ("rounding", "saturate")

    @property
    def stated(self) -> dict[str, Any]:
        """A device has no choice of rounding, so there another mode is a quirk."""
        stated = super().stated
        return {name: x for name, x in stated.items() if name != "rounding" or not self["device"]}

    def needs(self, setting: str) -> bool:
        return self.stated[setting] is not None

    def compute(self) -> Array:
        fmt, options = self.destination, {name: self[name] for name in ("saturate", "profile")}
        codes = convert(self.x, fmt, rounding=self.rounding, **options).codes
        # This is also the code of every element under a NaN scale.
        for_nan = 0 if self["device"] is None else 0x7F if fmt == E4M3 else 7
        is_number = ~is_nan(self.x.codes, self.source)
        return Array(np.where(is_number, codes, fmt.code_dtype.type(for_nan)), fmt)


class BlockProgram(Program):
    @classmethod
    def of(cls, x: Array, fmt: BlockFormat, given: Mapping[str, Any]) -> BlockProgram:
        settings = _resolved(x, fmt, given)
        whole, parts = Whole(fmt, x.format, x.shape), fmt.part_formats

        def step(kind: type[BlockStep], name: str, *inputs: Any) -> BlockStep:
            return kind(inputs, parts.get(name, FP32), settings, name=name, whole=whole)

        shared = ["tensor_scale"] if "tensor_scale" in parts else []
        used = [f"used_{name}" for name in shared]
        micro = [name for name in MICRO_SPANS if name in parts]
        steps = [
            step(BlockInput, "input", x),
            *(step(TensorScale, name, x) for name in shared),
            *(step(UsedTensorScale, name, "tensor_scale", x) for name in used),
            step(BlockScales, "scales", "input", *used),
            step(Multipliers, "multipliers", "scales", "input", *used),
            step(Scaled, "scaled", "input", "multipliers"),
        ]
        if micro:
            steps += [step(HalvingBits, name, "scaled") for name in micro]
            steps.append(step(Halved, "halved", "scaled"))
        cast = BlockElements(
            (steps[-1].name,),
            fmt.element,
            settings | {"saturate": True, "profile": PTO},
            name="elements",
            whole=whole,
            records=RECORDS["convert"],
        )
        return cls((*steps, cast), (*shared, "scales", "elements", *micro))

    def with_step(self, new: Step) -> Program:
        """An option of one step is an option of all."""
        options = {name: new[name] for name in BLOCK_OPTIONS}
        steps = (new if x.name == new.name else x.but(**options) for x in self.steps)
        return replace(self, steps=tuple(steps))

    def results(self) -> dict[str, Array]:
        return {name: x if x.ndim else x.reshape(1) for name, x in self.run().parts.items()}

    def run(self) -> BlockArray:
        first = self.steps[0]
        assert isinstance(first, BlockStep)
        request, axis = first.request(first["rounding"]), first["axis"]
        if not (self.quirk_names or self.known):  # one kernel gives the same bits far sooner
            return quantize_blocks(first.x, request, axis, None, first["tensor_scale"])
        parts = super().results()
        return BlockArray(format=request.format, axis=axis, block_size=request.block_size, **parts)

    def __str__(self) -> str:
        last = self.last
        words = [f"blocks of {last['block_size']}", f"scale rule {last['scale_rule']}"]
        if last["device"] is not None:
            words.append("on the 950")
        return with_details(str(last.rounding), [*words, *self.quirk_names])


def _resolved(x: Array, fmt: BlockFormat, given: Mapping[str, Any]) -> dict[str, Any]:
    size, rule, rounding = map(given.get, ("block_size", "scale_rule", "rounding"))
    request = resolve_block_conversion(x.format, fmt, size, rule, rounding)
    if request.rounding is SpecialRounding.STOCHASTIC:
        raise ArgumentError("stochastic rounding has no one golden; use another mode")
    blocks_on_device(request, x.format, given.get("device"))
    if (scale := given.get("tensor_scale")) is not None and fmt.family is not Family.NVFP4:
        raise ArgumentError(f"only nvfp4 has a tensor_scale; {fmt} has block scales alone")
    return {
        "axis": get_axis(given.get("axis", -1), x.shape),
        "block_size": request.block_size,
        "scale_rule": request.scale_rule,
        "tensor_scale": None if scale is None else get_tensor_scale(scale),
        "rounding": None if rounding is None else request.rounding,
        "device": given.get("device"),
    }
