"""One operation with its inputs and settings, which a cause can change."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import Error
from tilecast.formats import Codes, Format
from tilecast.golden.elements import Mask, largest_along_rows, shortest_decimal
from tilecast.golden.memo import remembered
from tilecast.ops.operation import Operation, Plan
from tilecast.ops.options import Option

if TYPE_CHECKING:
    from tilecast.golden.operations.causes import Cause
    from tilecast.golden.operations.streams import Dice


class Variant(NamedTuple):
    """A device's own way to do an operation, in force whenever its option is set."""

    option: Option
    compute: Callable[[Job], Array]
    bound: Callable[[Job], int] = lambda job: 0  # the ulp by which the device may differ from it


@dataclass(frozen=True, eq=False)
class Casebook:
    """What `generate` and `explain` know about an operation, beyond its record."""

    operation: Operation
    edges: Callable[[Job, Dice], Codes]  # a row of hard operands for each element of the job
    causes: tuple[Cause, ...]  # their steps nest in this order, the first outermost
    is_tie: Callable[[Job], Mask]
    roles: tuple[str, ...] = ("input",)  # what a report calls each operand
    command: str | None = None  # the one that computes it, other than `generate --input`
    variants: tuple[Variant, ...] = ()
    exact: Callable[[Job], Array] | None = None  # the unrounded result, as FP64 rounded to odd
    on_device: Operation | None = None  # the record that computes once a device is named
    device_only: bool = False  # whether the book goes by that record's name, and implies a device

    @property
    def name(self) -> str:
        return (self.on_device if self.on_device and self.device_only else self.operation).name

    @property
    def general_options(self) -> tuple[Option, ...]:
        stated = (option for option in self.operation.options if not option.implied_by)
        return (*stated, *(variant.option for variant in self.variants))

    @property
    def options(self) -> tuple[Option, ...]:
        names = [option.name for option in self.general_options]
        added = self.on_device.options if self.on_device else ()
        return (*self.general_options, *(option for option in added if option.name not in names))

    @property
    def setting_names(self) -> list[str]:
        names = [x.name for x in self.options] + [x.name for x in self.operation.parameters]
        return names + ["axis"] * self.reduces

    @property
    def reduces(self) -> bool:
        return self.operation.kernel is None


@dataclass(frozen=True, eq=False)
class Job:
    """Every array but `terms` is 0-d, or has the shape of the first input.

    An element of a reduction has a row of terms, and the largest of them stands as its input.
    """

    book: Casebook
    inputs: tuple[Array, ...]
    destination: Format
    settings: Mapping[str, Any]  # each option, parsed, and each parameter, as an Array
    quirks: tuple[Cause, ...] = ()  # the outermost first
    places: Codes | None = None  # each element's flat index, for channels and for `terms`
    terms: Array | None = None

    def __getitem__(self, setting: str) -> Any:
        return self.settings[setting]

    @property
    def x(self) -> Array:
        return self.inputs[0]

    @property
    def source(self) -> Format:
        return self.x.format

    @property
    def rounding(self) -> Any:
        return self.settings.get("rounding", Rounding.RNE)

    @property
    def operation(self) -> Operation:
        """The record in force. Only a job on a device has the device's settings too."""
        return ("device" in self.settings and self.book.on_device) or self.book.operation

    @property
    def parameters(self) -> dict[str, Array]:
        return {each.name: self[each.name] for each in self.operation.parameters}

    @property
    def variant(self) -> Variant | None:
        return next((x for x in self.book.variants if self[x.option.name] is not None), None)

    def but(self, x: Array | None = None, destination: Format | None = None, **new: Any) -> Job:
        inputs = self.inputs if x is None else (x, *self.inputs[1:])
        settings = {**self.settings, **new}
        fmt = destination or self.destination
        return Job(self.book, inputs, fmt, settings, self.quirks, self.places, self.terms)

    @property
    def rows(self) -> Array:
        """The terms of each element, along a last axis."""
        assert self.terms is not None
        return Array(self.terms.codes[self.places], self.terms.format)

    @property
    def length(self) -> int:
        """How many terms an element has."""
        return 1 if self.terms is None else self.terms.shape[-1]

    def with_terms(self, rows: Array) -> Job:
        *shape, length = rows.shape
        places = np.arange(math.prod(shape)).reshape(shape)
        return replace(self, terms=rows.reshape(places.size, length), places=places)

    def reducing(self, rows: Array) -> Job:
        return replace(self.with_terms(rows), inputs=(largest_along_rows(rows),))

    @property
    def stated(self) -> dict[str, Any]:
        """The settings, less those that a command has no way to give, or no need to."""
        implied = {x.name: x.implied_by for x in self.operation.options if x.implied_by}
        absent = {*implied, *(name for switch, name in implied.items() if not self[switch])}
        return {name: value for name, value in self.settings.items() if name not in absent}

    def with_inputs(self, change: Callable[[Array], Array]) -> Job:
        return replace(self, inputs=tuple(map(change, self.inputs)))

    def select(self, pick: Callable[[Any], Any]) -> Job:
        """The same job on the elements that `pick` takes out of an array."""

        def part(array: Array) -> Array:
            return Array(pick(array.codes), array.format) if array.ndim else array

        parameters: dict[str, Any] = {name: part(x) for name, x in self.parameters.items()}
        places = None if self.places is None else pick(self.places)
        return replace(self.with_inputs(part).but(**parameters), places=places)

    def plan(self) -> Plan:
        options = (self[option.name] for option in self.operation.options)
        return self.operation.prepare(self.source, self.destination, *options).plan

    def is_offered(self) -> bool:
        """Whether the job's device, if it has one, takes these types and settings."""
        if self.operation is self.book.operation:
            return True
        try:
            plan = self.plan()
            for parameter in self.operation.parameters:
                parameter.codes(self[parameter.name], plan)
        except Error:
            return False
        return True

    def needs(self, option: Option) -> bool:
        """Whether leaving the option out would change the result."""
        if option in (variant.option for variant in self.book.variants):
            return self[option.name] is not None
        own = {each.name: each for each in self.operation.options}
        if option.name not in own or option.name == "device":
            return option.name in own
        option = own[option.name]
        try:
            return bool(self.but(**{option.name: option.default}).plan() != self.plan())
        except Error:  # another option depends on it
            return True

    def __str__(self) -> str:
        """The settings in a few words, such as "RNE (saturating, profile ocp)"."""
        options = [option for option in self.book.options if option.name != "rounding"]
        words = [option.describe(self[option.name]) for option in options if self.needs(option)]
        if self.variant is None:
            words.insert(0, str(self.settings.get("rounding", self.book.name)))
        for name, value in self.parameters.items():
            shown = "by channel" if value.ndim else shortest_decimal(value)
            words += [f"{name.replace('_', ' ')} {shown}"] * (name in self.stated)
        first, *others = *words, *(cause.name for cause in self.quirks)
        return f"{first} ({', '.join(others)})" if others else first


def run(job: Job) -> Array:
    if job.quirks:
        outermost, *inner = job.quirks
        return Array(outermost.compute(replace(job, quirks=tuple(inner))).codes, job.destination)
    if job.variant:
        return job.variant.compute(job)
    # A cause may go through types that the device's instruction lacks, and so by other means.
    operation = job.operation if job.is_offered() else job.book.operation
    options = tuple(job[option.name] for option in operation.options)
    inputs = job.inputs if job.terms is None else (job.rows,)
    return _compute(operation, job.destination, options, *inputs, *job.parameters.values())


@remembered
def _compute(operation: Operation, fmt: Format, options: tuple[Any, ...], *arrays: Array) -> Array:
    count = len(operation.operands)
    return operation(arrays[:count], fmt, options, arrays[count:])
