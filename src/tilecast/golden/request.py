"""What `generate` or `explain` was asked to compute, and the job that it stands for."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast._support.arguments import alternatives, get_switch, get_whole_number, plain_name
from tilecast.array import Array
from tilecast.ascend.records import refuse_idle_options
from tilecast.control import ASCEND, SpecialRounding
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format, FormatLike, get_format
from tilecast.formats.blocks import find_block_format
from tilecast.golden.job import Casebook, Job
from tilecast.golden.operations.casebooks import CASEBOOKS, get_casebook
from tilecast.golden.operations.channels import with_channel_causes
from tilecast.golden.operations.quirks import with_quirks
from tilecast.golden.summing import sum_job, summed_axis, summed_shape
from tilecast.io.channels import Channels
from tilecast.ops.matmul.api import MATMUL
from tilecast.ops.operation import Operation
from tilecast.placement.shapes import Shape

# The two operands of a product seldom lie alike: B is often stored by columns.
PLACEMENTS = tuple(f"{x}_{y}" for x in ("b", "scale", "b_scale") for y in ("layout", "fractal"))
GENERATING_PRODUCTS = ("probe", "start", "kept_bits")
PRODUCT_SETTINGS = (*(x.name for x in MATMUL.options), *PLACEMENTS, *GENERATING_PRODUCTS)


@dataclass(frozen=True)
class Request:
    operation: str | None
    format: FormatLike
    settings: Mapping[str, Any]  # options and parameters, as they were given
    quirks: tuple[str, ...]

    @classmethod
    def of(
        cls, operation: str | None, format: FormatLike, quirks: Iterable[str], **settings: Any
    ) -> "Request":
        given = {name: value for name, value in settings.items() if value is not None}
        return cls(operation, format, given, (quirks,) if isinstance(quirks, str) else (*quirks,))

    @property
    def is_product(self) -> bool:
        """Its operands differ in shape and type and may have scales, so `products/` serves it."""
        return isinstance(self.operation, str) and plain_name(self.operation) == MATMUL.name

    @property
    def takes_axis(self) -> bool:
        """As an option of its own, and not to place parameters per channel."""
        return bool(self.is_product or find_block_format(self.format) or self.casebook().reduces)

    def casebook(self, inputs: int | None = None) -> Casebook:
        """Of the operation that is named, or else of the first to take these inputs and options."""
        # To say that a switch is off asks nothing of an operation that lacks it.
        asked = [name for name, value in self.settings.items() if not _is_off(name, value)]

        def misfit(book: Casebook) -> tuple[bool, int]:
            strays = sum(name not in book.setting_names for name in asked)
            return inputs not in (None, 1, len(book.roles)), strays

        named = self.operation is not None
        book = get_casebook(self.operation) if named else min(CASEBOOKS.values(), key=misfit)
        operation = book.name
        for name in (name for name in asked if name not in book.setting_names):
            owners = [key for key, other in CASEBOOKS.items() if name in other.setting_names]
            owners += [MATMUL.name] * (name in PRODUCT_SETTINGS)
            if not owners:
                raise ArgumentError(
                    f"{name} is no option of {operation}; block options need a block format"
                )
            raise ArgumentError(f"{name} goes with {alternatives(owners)}, not with {operation}")
        if inputs not in (None, len(book.roles)):
            needed = ("one input", "two inputs", "three inputs")[len(book.roles) - 1]
            raise ArgumentError(f"{operation} takes {needed}, not {inputs}")
        return book

    def job(self, inputs: Sequence[Array], physical: Shape) -> Job:
        """`inputs` hold the valid region; parameters may also be those of the physical shape."""
        book, x = self.casebook(len(inputs)), inputs[0]
        if book.reduces:
            return with_quirks(sum_job(book, self.settings, self.format, x), self.quirks)
        operation = self._record(book)
        if operation.takes_format and self.format is None:
            raise ArgumentError(f"{book.name} needs the type of its result (format, or --to)")
        settings = {
            option.name: option.parse(self.settings.get(option.name, option.default))
            for option in (*book.general_options, *operation.options)
        }
        settings |= {
            x.name: x.implied_by in self.settings for x in operation.options if x.implied_by
        }
        if settings.get("rounding") is SpecialRounding.STOCHASTIC:
            raise ArgumentError("stochastic rounding has no one golden; use another mode")
        options = [settings[option.name] for option in operation.options]
        plan = operation.prepare(x.format, self.format, *options).plan
        operation.check_shape(plan, x.shape)
        # A device may also overrule what was given.
        is_general = operation is book.operation
        for name in (option.name for option in operation.options):
            if settings[name] is None or not is_general:
                settings[name] = getattr(plan, name, settings[name])
        if "profile" in settings and not is_general:
            settings["profile"] = ASCEND

        if self.format is not None and (asked := get_format(self.format)) != plan.destination:
            raise ArgumentError(f"{book.name} of {x.format} gives {plan.destination}, not {asked}")
        for other in (other.format for other in inputs if other.format != x.format):
            raise ArgumentError(f"{book.name} takes one type, not {x.format} and {other}")
        operands = tuple(
            Array(_spread(operand.codes, x.shape, role), x.format)
            for operand, role in zip(inputs, book.roles, strict=True)
        )
        stored = {}
        for parameter in operation.parameters:
            given, fmt = (
                self.settings.get(parameter.name, parameter.default),
                parameter.format(plan),
            )
            if isinstance(given, Channels):
                given = given.load(parameter, plan, x.shape)
            stored[parameter.name] = codes = np.asarray(
                parameter.codes(given, plan), fmt.code_dtype
            )
            role = parameter.name.replace("_", " ")
            settings[parameter.name] = Array(_in_region(codes, x.shape, physical, role), fmt)
        job = with_channel_causes(Job(book, operands, plan.destination, settings), stored)
        return with_quirks(job, self.quirks)

    def summed_axis(self, shape: Shape) -> int | None:
        book = self.casebook()
        return summed_axis(book, self.settings, shape) if book.reduces else None

    def result_shape(self, shape: Shape) -> Shape:
        axis = self.summed_axis(shape)
        return shape if axis is None else summed_shape(shape, axis)

    def _record(self, book: Casebook) -> Operation:
        """The general record or the device's, which must have each option that was given."""
        given = {name: x for name, x in self.settings.items() if not _is_off(name, x)}
        if book.on_device is None or not ("device" in given or book.device_only):
            for option in book.options[len(book.general_options) :]:
                if option.name in given:
                    raise ArgumentError(f"{option.name} needs a device (device, or --device)")
            return book.operation
        refuse_idle_options(book.operation, book.on_device, self.settings)
        return book.on_device


def get_pad(code: int, fmt: Format) -> int:
    return get_whole_number(code, f"the pad, a code of {fmt},", 0, (1 << fmt.bits) - 1)


def _is_off(name: str, value: Any) -> bool:
    options = (option for book in CASEBOOKS.values() for option in book.options)
    is_switch = any(option.name == name and option.metavar is None for option in options)
    return not get_switch(value, name) if is_switch else isinstance(value, str) and value == "none"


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
