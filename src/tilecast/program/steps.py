"""A step of a computation, and a program, which is a list of steps.

Both are immutable. An edit gives a new step or program, and leaves the old one as it was.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import FP64
from tilecast.ops.convert import convert
from tilecast.placement.shapes import Shape
from tilecast.program.elements import RTO, Indices, Mask, largest_along_rows, rounded

AnyStep = TypeVar("AnyStep", bound="Step")


@dataclass(frozen=True, eq=False)
class Step:
    """One operation with its inputs, its settings and any quirks. Each kind is a subclass.

    An input is an array, or the name of an earlier step. `Program.bound` replaces such names by
    their values, and only a step whose inputs are all arrays can be run.

    A quirk has a `name`, and a method `run(step)` that gives the step's result with the quirk in
    force. The first quirk is the outermost, and the step that it gets has only those after it.
    """

    inputs: tuple[Any, ...]
    destination: Format
    settings: Mapping[str, Any]  # each option, parsed, and each parameter as an Array
    quirks: tuple[Any, ...] = ()
    name: str = "result"
    places: Indices | None = None  # the flat indices of the elements that `select` has kept
    stored: tuple[Array, ...] = ()  # the inputs with their padding, which a sum may run into

    quirk_prefix: ClassVar[str] = ""  # what a user writes before the name of one of its quirks
    takes_rules: ClassVar[bool] = True

    def __getitem__(self, setting: str) -> Any:
        return self.settings[setting]

    @property
    def x(self) -> Array:
        x: Array = self.inputs[0]
        return x

    @property
    def source(self) -> Format:
        return self.x.format

    @property
    def shape(self) -> Shape:
        """The shape of the result."""
        return self.x.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def physical_shape(self, whole: Shape) -> Shape:
        """The result's shape with its padding, if the program's result has the shape `whole`."""
        return whole

    # Running

    @cached_property
    def result(self) -> Array:
        if not self.quirks:
            return self.compute()
        result: Array = self.quirks[0].run(self.with_quirks(self.quirks[1:]))
        return result

    def compute(self) -> Array:
        """The result with no quirk."""
        raise NotImplementedError

    # Editing

    def but(self: AnyStep, x: Any = None, destination: Any = None, **settings: Any) -> AnyStep:
        """The same step with another first input, another result type, or other settings."""
        return replace(
            self,
            inputs=self.inputs if x is None else (x, *self.inputs[1:]),
            destination=destination or self.destination,
            settings={**self.settings, **settings},
        )

    def with_operands(self: AnyStep, change: Callable[[Array], Array]) -> AnyStep:
        return replace(self, inputs=tuple(map(change, self.inputs)))

    def with_quirks(self: AnyStep, quirks: tuple[Any, ...]) -> AnyStep:
        return self if quirks == self.quirks else replace(self, quirks=quirks)

    def without_quirks(self: AnyStep) -> AnyStep:
        return self.with_quirks(())

    def with_values(self: AnyStep, values: tuple[Any, ...]) -> AnyStep:
        """The step with these values in place of its named inputs."""
        return replace(self, inputs=values)

    # Taking some of the elements

    def select(self: AnyStep, at: Indices | slice) -> AnyStep:
        """The step for only those elements of the flattened result. Its own result is flat."""
        return self.with_operands(lambda x: Array(x.codes.reshape(-1)[at], x.format))

    @cached_property
    def flat(self) -> Step:
        return self.select(slice(None))

    # What a cause or a report may ask about a step

    @property
    def roles(self) -> tuple[str, ...]:
        """What a report calls each of `element_inputs`."""
        return ("input",)

    @property
    def element_inputs(self) -> tuple[Array, ...]:
        """The values that stand for the inputs of each element of the result."""
        return self.inputs

    @property
    def parameters(self) -> dict[str, Array]:
        """The settings that are numbers, such as a multiplier. Each is 0-d, or has the shape."""
        return {}

    @property
    def rounding(self) -> Any:
        return self.settings.get("rounding") or Rounding.RNE

    @property
    def rounds(self) -> bool:
        """Whether a rounding mode can change the result."""
        return False

    @property
    def max_ulp(self) -> int:
        """How far the device's documents allow it to be from this result."""
        return 0

    def exact(self) -> Array:
        """The unrounded result, as FP64 rounded to odd.

        Rounding to odd keeps it on the same side of every narrower value and tie.
        """
        return rounded(FP64, self.without_quirks().result, RTO)

    def is_tie(self) -> Mask:
        """Which exact results lie halfway between two values of the result's type."""
        return np.zeros(self.shape, bool)

    def may_pass_through(self, hop: Format) -> bool:
        """Whether a kernel could hold its result in this type before the last rounding."""
        return False

    def held_in(self, hop: Format) -> Array:
        """What a kernel would hold in this type before its last rounding."""
        raise NotImplementedError

    def finish(self, value: Array) -> Array:
        """The result, if the last rounding were given `value`."""
        saturate = self.settings.get("saturate", False)
        return convert(value, self.destination, rounding=self.rounding, saturate=saturate)

    # What a command can say about a step

    def has(self, setting: str) -> bool:
        """Whether the setting is in force, so that a cause may change it."""
        return setting in self.settings

    def is_offered(self) -> bool:
        """Whether the operation, or its device, takes these types and settings."""
        return True

    @property
    def stated(self) -> dict[str, Any]:
        """The types and settings that options of a command can state."""
        return {}

    def needs(self, setting: str) -> bool:
        """Whether leaving out this option would change the result."""
        return self.stated[setting] is not None


class Reduction(Step):
    """Each element of the result comes from one row of the first input, along its last axis."""

    @property
    def shape(self) -> Shape:
        return self.x.shape[:-1]

    @property
    def length(self) -> int:
        """How many terms each element has."""
        return self.x.shape[-1]

    @cached_property
    def element_inputs(self) -> tuple[Array, ...]:
        return (largest_along_rows(self.x),)

    def select(self: AnyStep, at: Indices | slice) -> AnyStep:
        rows = self.x.codes.reshape(-1, self.x.shape[-1])
        return self.but(x=Array(rows[at], self.source))


@dataclass(frozen=True, eq=False)
class Program:
    """Steps in the order of their execution. The last one gives the main result.

    `outputs` names the steps whose results a kernel writes. `known` holds values that later steps
    read in place of a step's own result, which lets `explain` go on from what a dump holds.
    """

    steps: tuple[Step, ...]
    outputs: tuple[str, ...] = ("result",)
    known: Mapping[str, Array] = field(default_factory=dict)
    _bound: dict[str, Step] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, name: str) -> Step:
        return next(step for step in self.steps if step.name == name)

    @property
    def last(self) -> Step:
        return self.steps[-1]

    def bound(self, name: str) -> Step:
        """The step of that name, with the values of the steps that it reads."""
        if name not in self._bound:
            step = self[name]
            if _names_read_by(step):
                values = (self.value(x) if isinstance(x, str) else x for x in step.inputs)
                step = step.with_values(tuple(values))
            self._bound[name] = step
        return self._bound[name]

    def value(self, name: str) -> Array:
        return self.known[name] if name in self.known else self.bound(name).result

    def results(self) -> dict[str, Array]:
        return {name: self.value(name) for name in self.outputs}

    def run(self) -> Any:
        """The program's result as a user gets it."""
        return self.value(self.last.name)

    def steps_before(self, name: str) -> list[Step]:
        """The steps that must be run to get the inputs of this one."""
        needed = _names_read_by(self[name]) - self.known.keys()
        for step in reversed(self.steps):
            if step.name in needed:
                needed |= _names_read_by(step) - self.known.keys()
        return [step for step in self.steps if step.name in needed]

    def with_step(self, new: Step) -> Program:
        """The program with `new` in place of the step of the same name."""
        return replace(self, steps=tuple(new if x.name == new.name else x for x in self.steps))

    def knowing(self, name: str, value: Array) -> Program:
        return replace(self, known={**self.known, name: value})

    @property
    def quirk_names(self) -> list[str]:
        """The quirks of all steps, as a user writes them."""
        return [step.quirk_prefix + quirk.name for step in self.steps for quirk in step.quirks]

    def __str__(self) -> str:
        return str(self.last)


def row_numbers(physical: Shape, valid: Shape) -> Indices:
    """For each row of a valid region, its number among the rows of the physical shape."""
    numbers = np.arange(math.prod(physical[:-1])).reshape(physical[:-1])
    return np.asarray(numbers[tuple(map(slice, valid[:-1]))])


def following(rows: Codes, numbers: Indices, length: int, count: int) -> Codes:
    """The `count` codes that follow the first `length` of each numbered row, as they lie in memory.

    Zeros stand for what lies past the last row.
    """
    at = (numbers * rows.shape[-1] + length)[..., None] + np.arange(count)
    codes = rows[np.unravel_index(np.minimum(at, rows.size - 1), rows.shape)]
    return np.where(at < rows.size, codes, rows.dtype.type(0))


def _names_read_by(step: Step) -> set[str]:
    return {x for x in step.inputs if isinstance(x, str)}


def with_details(subject: str, details: list[str]) -> str:
    return f"{subject} ({', '.join(details)})" if details else subject
