"""What `generate` or `explain` was asked to compute, and the program that computes it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import alternatives, choose, get_whole_number, plain_name
from tilecast._support.guesses import advice
from tilecast._support.pipes import keeping_pipes
from tilecast.array import Array
from tilecast.control import SpecialRounding
from tilecast.errors import ArgumentError, Error
from tilecast.formats import Codes, FormatLike, get_format
from tilecast.formats.blocks import BlockFormat, find_block_format
from tilecast.formats.catalog import FP32
from tilecast.golden.causes.catalog import with_quirks
from tilecast.golden.matrices import PLACEMENTS, load_matrices, product_frames
from tilecast.golden.operand import Frame, Operand, PathOrValues, load_inputs
from tilecast.io.channels import Channels
from tilecast.io.options import ReadOptions, spell_option
from tilecast.ops.blocks import BlockArray
from tilecast.ops.sums import SUM
from tilecast.placement.shapes import Shape
from tilecast.program.blocks import BLOCK_OPTIONS, BlockProgram
from tilecast.program.devices import DEVICE_SETTINGS, RECORDS, Records, is_off
from tilecast.program.elementwise import Arithmetic, Conversion, Division, Elementwise
from tilecast.program.fixpipe import Fixpipe
from tilecast.program.products import Product
from tilecast.program.quantization import Quantization
from tilecast.program.steps import Program
from tilecast.program.sums import Sum, summed_axis, summed_shape

_MATMUL = RECORDS["matmul"]
OF_GENERATED_PRODUCTS = ("probe", "start", "kept_bits")  # settings that choose the inputs
OF_SCALE_FILES = ("scale_file", "scale_layout", "scale_fractal")
_KINDS: dict[str, type[Elementwise]] = {
    "convert": Conversion,
    "quantize": Quantization,
    "divide": Division,
    "fixpipe": Fixpipe,
}
_ORDINALS = ("the input", "the second input", "the third input")


class Setup(NamedTuple):
    """A program, with the way in which its inputs and its result lie in memory."""

    program: Program
    inputs: tuple[Any, ...]  # the valid region of each
    frames: tuple[Frame, ...]  # one for each input, and then one for the result
    pad: int  # the code outside the result's valid region
    whole: tuple[Any, ...]  # the inputs of a sum or a product with their padding, if it was read


@dataclass(frozen=True)
class Request:
    operation: str | None
    source: Any  # the type of the inputs; for a product perhaps two
    format: FormatLike
    settings: Mapping[str, Any]  # options and parameters, as they were given
    quirks: tuple[str, ...] = ()
    reading: ReadOptions = field(default_factory=ReadOptions)
    pad: int = 0

    @classmethod
    def of(
        cls,
        operation: str | None,
        source: Any,
        format: FormatLike,
        settings: Mapping[str, Any],
        quirks: Iterable[str],
        reading: ReadOptions,
        pad: int,
    ) -> "Request":
        given = {name: value for name, value in settings.items() if value is not None}
        names = (quirks,) if isinstance(quirks, str) else tuple(quirks)
        return cls(operation, source, format, given, names, reading, pad)

    @property
    def is_product(self) -> bool:
        return isinstance(self.operation, str) and plain_name(self.operation) == _MATMUL.name

    @property
    def block_format(self) -> BlockFormat | None:
        return None if self.is_product else find_block_format(self.format)

    @property
    def is_sum(self) -> bool:
        return not (self.is_product or self.block_format) and self.records().general is SUM

    @property
    def takes_axis(self) -> bool:
        """Whether `axis` is an option of its own, and does not place parameters per channel."""
        return bool(self.is_product or self.block_format or self.is_sum)

    @property
    def input_count(self) -> int:
        return 1 if self.block_format else len(self.records().general.operands)

    def records(self, inputs: int | None = None) -> Records:
        """The operation that is named, or else the first that takes these inputs and options."""
        asked = [name for name, value in self.settings.items() if not is_off(name, value)]

        def misfit(records: Records) -> tuple[bool, int]:
            strays = sum(name not in _setting_names(records) for name in asked)
            return inputs not in (None, 1, len(records.general.operands)), strays

        if self.operation is None:
            records = min((x for x in RECORDS.values() if x is not _MATMUL), key=misfit)
        else:
            accepted = f"{', '.join(RECORDS)}, or judge a whole kernel with verify --reference"
            records = choose(self.operation, RECORDS, "operation", accepted)
        for name in (name for name in asked if name not in _setting_names(records)):
            owners = [x.name for x in RECORDS.values() if name in _setting_names(x)]
            if not owners and name not in BLOCK_OPTIONS:
                known = {f"{x}=" for each in RECORDS.values() for x in _setting_names(each)}
                raise ArgumentError(
                    f"{name} is not an option of {records.name}. "
                    + advice(name, ["source=", "format=", "shape=", *sorted(known)])
                )
            if not owners or name == "block_size":
                raise ArgumentError(
                    f"{name} is not an option of {records.name}; block options need a block format"
                )
            raise ArgumentError(f"{name} goes with {alternatives(owners)}, not with {records.name}")
        if inputs not in (None, count := len(records.general.operands)):
            needed = ("one input", "two inputs", "three inputs")[count - 1]
            raise ArgumentError(f"{records.name} takes {needed}, not {inputs}")
        return records

    def refuse_stray_settings(self, of_caller: Sequence[str]) -> None:
        """For a product or a block format. `of_caller` are the settings that the caller reads."""
        if self.is_product:
            known = {*_setting_names(_MATMUL)} - {*OF_GENERATED_PRODUCTS} | {*of_caller}
            for name in (x for x, value in self.settings.items() if value is not False):
                if name == "device" and name not in known:
                    raise ArgumentError(
                        "matmul takes no device, but an accumulation: a2-cube for FP32 and "
                        "950-cube for BF16 are the vendor's models; for other types, generate a "
                        "probe (--probe) to find how the device's Cube accumulates"
                    )
                if name not in known:
                    raise ArgumentError(f"{spell_option(name)} is not an option of matmul here")
        elif fmt := self.block_format:
            for name, value in {**self.settings, "operation": self.operation or "convert"}.items():
                is_implied = (name, value) in (("operation", "convert"), ("saturate", True))
                if name not in (*BLOCK_OPTIONS, *of_caller) and not is_implied:
                    raise ArgumentError(f"{fmt} takes {', '.join(BLOCK_OPTIONS)}, but not {name}")

    @keeping_pipes()
    def load(self, inputs: Sequence[PathOrValues]) -> tuple[list[Any], list[Shape], list[Any]]:
        """The valid region of each input, and their physical shapes.

        For a sum or a product with padding, the last list has the whole inputs.
        """
        arrays, physical = self._load(inputs)
        if self.reading.valid is not None and (self.is_product or self.is_sum):
            whole = replace(self, reading=replace(self.reading, valid=None))
            with suppress(Error):  # the padding may be cut short, or hold invalid codes
                return arrays, physical, whole._load(inputs[:2])[0]
        return arrays, physical, []

    def _load(self, inputs: Sequence[PathOrValues]) -> tuple[list[Any], list[Shape]]:
        if self.is_product:
            return load_matrices(inputs, self.source, self.settings, self.reading)
        if self.block_format and (self.pad or len(inputs) > 1):
            raise ArgumentError("a block format takes one input, and no pad")
        if not self.block_format:
            self.records(len(inputs) or None)
        fmt = None if self.source is None else get_format(self.source)
        operands = [
            Operand(x, fmt, self.reading, role=role, is_input=True)
            for x, role in zip(inputs, _ORDINALS, strict=False)
        ]
        arrays, shape = load_inputs(operands)
        return arrays, [shape]

    def setup(
        self, inputs: Sequence[Any], physical: Sequence[Shape], whole: Sequence[Any] = ()
    ) -> Setup:
        """The arguments are what `load` returns."""
        shape, region = physical[0], inputs[0].shape
        result = Frame("golden", shape, region)
        if self.is_product:
            stored = _stored(inputs, physical, whole)
            program = Program((replace(self._product(inputs), stored=stored),))
            *frames, result = product_frames(inputs, physical, self.settings)
        else:
            names = ["input"] if len(inputs) == 1 else [f"input_{x}" for x in "xyz"[: len(inputs)]]
            frames = [Frame(name, shape, region) for name in names]
            if self.block_format:
                program = BlockProgram.of(inputs[0], self.block_format, self.settings)
            elif self.is_sum:
                records, (x,) = (
                    self.records(len(inputs)),
                    _stored(inputs, physical, whole) or inputs,
                )
                step = Sum.of(records, inputs[0], x, self.format, self.settings)
                result = Frame("golden", summed_shape(shape, self.summed_axis(shape)), step.shape)
                program = Program((step,))
            else:
                program = Program((self._elementwise(inputs, shape),))
                inputs = program.last.inputs
        fmt = program.last.destination
        pad = get_whole_number(self.pad, f"the pad, a code of {fmt},", 0, (1 << fmt.bits) - 1)
        program = with_quirks(program, self.quirks)
        return Setup(program, tuple(inputs), (*frames, result), pad, tuple(whole))

    def summed_axis(self, shape: Shape) -> int:
        return summed_axis(self.records(), self.settings, shape)

    def _product(self, inputs: Sequence[Any]) -> Product:
        if not any(isinstance(x, BlockArray) for x in inputs):
            for name in (x for x in self.settings if x == "block_size" or "scale" in x):
                raise ArgumentError(f"{spell_option(name)} goes with operands of a block format")
        destination = FP32 if self.format is None else get_format(self.format)
        product = Product.of(inputs, destination, self.settings)
        product.dots(np.arange(1)).compute()  # which refuses what does not go together
        return product

    def _elementwise(self, inputs: Sequence[Array], physical: Shape) -> Elementwise:
        """A parameter may have the shape of the valid region, or the physical shape."""
        records, x, given = self.records(len(inputs)), inputs[0], self.settings
        operation = records.record(given)
        if operation.takes_format and self.format is None:
            raise ArgumentError(f"{records.name} needs the type of its result (format, or --to)")
        options = (*records.general_options, *operation.options)
        settings = {o.name: o.parse(given.get(o.name, o.default)) for o in options}
        settings |= {o.name: o.implied_by in given for o in operation.options if o.implied_by}
        if settings.get("rounding") is SpecialRounding.STOCHASTIC:
            raise ArgumentError("stochastic rounding has no one golden; use another mode")
        values = [settings[option.name] for option in operation.options]
        plan = operation.prepare(x.format, self.format, *values).plan
        operation.check_shape(plan, x.shape)
        # The plan has the defaults. A device may also overrule what was given.
        is_on_device = operation is not records.general
        for name in settings:
            is_own = any(option.name == name for option in operation.options)
            if settings[name] is None or (is_own and is_on_device):
                settings[name] = getattr(plan, name, settings[name])
        for option in records.general_options:
            if is_on_device and option.name in DEVICE_SETTINGS:
                settings[option.name] = option.parse(DEVICE_SETTINGS[option.name])

        fmt = plan.destination
        if self.format is not None and (asked := get_format(self.format)) != fmt:
            raise ArgumentError(f"{records.name} of {x.format} gives {fmt}, not {asked}")
        for other in (other.format for other in inputs if other.format != x.format):
            raise ArgumentError(f"{records.name} takes one type, not {x.format} and {other}")
        channels = {}
        for parameter in operation.parameters:
            name, held_in = parameter.name, parameter.format(plan)
            value = given.get(name, parameter.default)
            if isinstance(value, Channels):
                value = value.load(parameter, plan, x.shape)
            codes = np.asarray(parameter.codes(value, plan), held_in.code_dtype)
            settings[name] = Array(
                _in_region(codes, x.shape, physical, name.replace("_", " ")), held_in
            )
            if codes.size > 1 and np.ptp(codes):
                channels[name] = codes

        kind = _KINDS.get(records.general.name, Arithmetic)
        if kind is Fixpipe:
            settings |= Fixpipe.hidden_settings(fmt)
        step = kind((x,), fmt, settings, records=records, channels=channels, whole_shape=x.shape)
        operands = zip(inputs, step.roles, strict=True)
        return step.with_values(
            tuple(Array(_spread(each.codes, x.shape, role), x.format) for each, role in operands)
        )


def padded(values: Any, shape: Shape, pad: int = 0) -> Any:
    """An Array is filled up to its physical shape. A BlockArray stays as it is."""
    if values.shape == shape or isinstance(values, BlockArray):
        return values
    codes = np.full(shape, pad, values.format.code_dtype)
    codes[tuple(map(slice, values.shape))] = values.codes
    return Array(codes, values.format, values.flags)


def _stored(
    inputs: Sequence[Any], physical: Sequence[Shape], whole: Sequence[Any]
) -> tuple[Any, ...]:
    """The inputs with their padding, if they have any. Unless it was read, it holds zeros."""
    pairs = list(zip(inputs, physical, strict=False))
    if whole or all(x.shape == shape for x, shape in pairs):
        return tuple(whole)
    return tuple(padded(x, shape) for x, shape in pairs)


def _setting_names(records: Records) -> list[str]:
    names = [x.name for x in records.options] + [x.name for x in records.general.parameters]
    if records is _MATMUL:
        return [*names, *PLACEMENTS, *OF_GENERATED_PRODUCTS, "block_size"]
    return [*names, "axis"] if records.general is SUM else names


def _in_region(values: Codes, region: Shape, physical: Shape, role: str) -> Codes:
    if values.size == 1:
        return values.reshape(())
    with suppress(ValueError):
        return np.broadcast_to(values, physical)[tuple(map(slice, region))]
    return _spread(values, region, role)


def _spread(values: Codes, shape: Shape, role: str) -> Codes:
    try:
        return values if values.shape == shape else np.broadcast_to(values, shape)
    except ValueError:
        raise ArgumentError(
            f"the {role} has the shape {values.shape}, which does not broadcast to {shape}"
        ) from None
