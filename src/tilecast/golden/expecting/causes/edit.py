"""What an edit of a record is, how a quirk spells it, and how it is made."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.golden.expecting.causes.sample import in_window, window_of
from tilecast.golden.expecting.causes.sites import Site, label, subject
from tilecast.golden.expecting.causes.values import is_pointwise
from tilecast.placement.shapes import Shape
from tilecast.program.elements import Indices
from tilecast.program.recorded.record import Record, Recorded

Region = tuple[tuple[int, int], ...]  # for each axis, the first index and the one after the last
Test = Callable[[Record, Recorded], Any]
_REAL_BITS = 16
_UNUSUAL_BITS = 14


class Scope(enum.IntEnum):
    """What an edit acts on. Edits of one step are made in this order."""

    STEP = 1  # it does the step's work in another way
    VALUE = 2  # it changes the result of a step, or an operand as one step reads it
    LINES = 3  # it changes all the steps of a line, or of the golden


def anything(record: Record, step: Recorded) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Kind:
    """One way in which a kernel may depart from its golden."""

    name: str
    text: str  # its fields are `it`, for the values at the site, `step`, `amount` and the options
    scope: Scope
    # Takes a patch, the step, the amount if it has one, and the options. It gives the new result.
    build: Callable[..., Recorded]
    when: Test = anything
    # For a whole amount, the values at which the search starts. For a real one, that of no change.
    amounts: Callable[[Record, Recorded], Iterable[int]] | None = None
    neutral: Callable[[Recorded], float] | None = None
    least: float = -math.inf  # the least and the largest amount that mean anything
    most: float = math.inf
    is_gradual: bool = False  # a whole amount that is nearly right gives nearly the right results
    # For each option, its values and the words for each. The first is the default.
    options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    tried_options: int = 0  # so many are varied even if the default comes no nearer to the dump
    is_habit: bool = False  # a kernel may well have it at all of its steps
    is_local: bool = False  # a kernel may well have it in one tile only
    bits: float = 0  # how much less likely it is than others that would give the same dump


@dataclass(frozen=True, eq=False)
class Edit:
    """Edits are equal if their spellings are. `str` gives that, which `quirks` takes."""

    kind: Kind
    site: Site
    amount: float | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # those that are not the default
    region: Region | None = None  # the only part of the values that it changes

    @cached_property
    def _spelled(self) -> str:
        parts = [self.kind.name if self.amount is None else f"{self.kind.name}={self.amount:.9g}"]
        parts += [f"{key}={value}" for key, value in sorted(self.options.items())]
        if self.region:
            parts.append("in=" + "x".join(f"{low}:{high}" for low, high in self.region))
        return ",".join(parts) + (f"@{self.site.text}" if self.site.text else "")

    def __str__(self) -> str:
        return self._spelled

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def settings(self) -> dict[str, str]:
        return {key: self.options.get(key, next(iter(x))) for key, x in self.kind.options.items()}

    def with_option(self, key: str, value: str) -> Edit:
        options = {**self.options, key: value}
        if value == next(iter(self.kind.options[key])):
            del options[key]
        return replace(self, options=options)

    def with_amount(self, amount: float) -> Edit:
        return replace(self, amount=float(f"{amount:.9g}") if self.kind.neutral else int(amount))

    def targets(self, record: Record) -> Iterator[tuple[Recorded, Recorded]]:
        """Each step of the site to which it applies, with the values that it changes there."""
        for step in self.site.steps:
            at = self.site.operand
            x = step if at is None else record[step.inputs[at]]
            if at is not None and is_pointwise(step):
                x = replace(x, result_shape=step.shape)
            is_inside = not self.region or (
                len(self.region) == len(x.shape)
                and all(high <= size for (_, high), size in zip(self.region, x.shape, strict=True))
            )
            if is_inside and self.kind.when(record, x):
                yield step, x

    def places(self, record: Record) -> tuple[Recorded, ...]:
        """The last step of each line that it changes, or none if it changes the whole golden."""
        if self.kind.scope is Scope.LINES and not self.site.text:
            return ()
        return tuple({(x.file, x.line): x for x, _ in self.targets(record)}.values())

    def bits(self, record: Record) -> float:
        """What it takes to state this edit, once its kind and its site are chosen."""
        bits = self.kind.bits + 2 * len(self.options) + (not self.site.text)
        if self.amount is not None:
            bits += _REAL_BITS if self.kind.neutral else 2 + math.log2(abs(self.amount) + 1)
        if self.region:
            _, x = next(self.targets(record))
            bits += 2 * math.log2(x.size) + (0 if self.kind.is_local else _UNUSUAL_BITS)
        return bits

    def describe(self, record: Record) -> str:
        words = {key: self.kind.options[key][value] for key, value in self.settings.items()}
        it = subject(record, self.site)
        if self.kind.scope is Scope.LINES:
            it = "every step of this line" if self.site.text else "every step"
        elif not self.site.text:
            names = sorted({label(record, step) for step, _ in self.targets(record)})
            it = f"the result of every {' and '.join(names) if len(names) < 3 else 'step'}"
        _, x = next(self.targets(record))
        text = self.kind.text.format(it=it, amount=self.amount, step=x, **words)
        if not self.region:
            return text
        sides = zip(self.region, x.shape, strict=True)
        axes = (":" if high - low == n else f"{low}:{high}" for (low, high), n in sides)
        return f"in [{', '.join(axes)}] only, {text}"


Account = tuple[Edit, ...]


class Patch:
    """Makes one edit at one step, by adding steps before it. The last one takes over its name."""

    def __init__(self, editor: _Editor, step: Recorded, tag: str) -> None:
        self.record, self.step, self._editor, self._tag = editor.record, step, editor, tag
        self._added = editor.added.setdefault(step.name, [])
        self._start = len(self._added)
        self.target = step  # what is being changed, as the record has it

    def operands(self, step: Recorded) -> list[Recorded]:
        return [self._editor.steps[name] for name in step.inputs]

    def at(self, step: Recorded) -> Patch:
        """The same edit, at a later step."""
        return Patch(self._editor, step, self._tag)

    def add(
        self,
        operation: str,
        *inputs: Recorded,
        fmt: Format | None = None,
        shape: Shape | None = None,
        **settings: Any,
    ) -> Recorded:
        """By default, the new step has its first input's type and the shape of all, broadcast."""
        name = f"{self.step.name} {self._tag} {len(self._added) - self._start}"
        step = replace(
            self.step,
            name=name,
            operation=operation,
            inputs=tuple(x.name for x in inputs),
            destination=fmt or inputs[0].destination,
            result_shape=np.broadcast_shapes(*(x.shape for x in inputs))
            if shape is None
            else shape,
            settings={**settings, "added_by": name},
        )
        return self._keep(step)

    def again(
        self, step: Recorded, *inputs: Recorded, shape: Shape | None = None, **settings: Any
    ) -> Recorded:
        """A step like this one, with other inputs or settings."""
        shape = step.shape if shape is None else shape
        inputs, settings = inputs or tuple(self.operands(step)), {**step.settings, **settings}
        return self.add(step.operation, *inputs, fmt=step.destination, shape=shape, **settings)

    def number(self, number: float, fmt: Format) -> Recorded:
        return self.add("constant", fmt=fmt, shape=(), number=number, is_rounded=False)

    def filler(self, x: Recorded, value: Any = False, *, is_set: bool = True) -> Recorded:
        """One value for `gather`. It is zero by default. One that is not set may be anything."""
        values = np.asarray(value)
        return self.add("given", fmt=x.destination, shape=(), values=values, is_set=is_set)

    def gather(
        self,
        x: Recorded,
        sources: Callable[[Indices], Indices],
        shape: Shape | None = None,
        other: Recorded | None = None,
    ) -> Recorded:
        """Takes each element from a flat index of `x`, or where that is -1, from `other`."""
        whole = x.shape if shape is None else shape

        def function(values: Any, others: Any) -> Any:
            at = sources(np.arange(math.prod(whole))).reshape(whole)
            return np.where(at < 0, others, values.take(at))

        other = other or self.filler(x)
        return self.add("move", x, other, shape=whole, function=function, sources=sources)

    def spread(self, x: Recorded, shape: Shape) -> Recorded:
        if x.shape == shape:
            return x
        return self.gather(x, lambda at: in_window(window_of(x.shape, shape), at), shape)

    def change_result(self, change: Callable[[Recorded], Recorded]) -> None:
        old = self._editor.steps[self.step.name]
        name = f"{old.name} before {self._tag}"
        if name in self._editor.steps:  # several targets of one edit have led to this step
            return
        own = self._keep(replace(old, name=name))
        new = self.spread(change(own), old.shape)
        if self._added[-1] is not new or new is own:
            new = self.add("widen", new)
        self._editor.steps[old.name] = replace(self._added.pop(), name=old.name)

    def change_operand(self, at: int, change: Callable[[Recorded], Recorded]) -> None:
        old = self._editor.steps[self.step.name]
        x, self.target = self.operands(old)[at], self.record[self.step.inputs[at]]
        x = self.spread(x, old.shape) if is_pointwise(old) else x
        new = self.spread(change(x), x.shape)
        inputs = *old.inputs[:at], new.name, *old.inputs[at + 1 :]
        self._editor.steps[old.name] = replace(old, inputs=inputs)

    def _keep(self, step: Recorded) -> Recorded:
        self._added.append(step)
        self._editor.steps[step.name] = step
        return step


class _Editor:
    def __init__(self, record: Record) -> None:
        self.record, self.steps = record, {step.name: step for step in record.steps}
        self.added: dict[str, list[Recorded]] = {}  # before each step of the record

    def make(self, edit: Edit, step: Recorded) -> None:
        patch, kind = Patch(self, step, str(edit)), edit.kind
        amounts = () if edit.amount is None else (edit.amount,)

        def change(x: Recorded) -> Recorded:
            if kind.scope is Scope.STEP and x.operation != step.operation:
                raise ArgumentError(f"the quirk {edit} and another one change the same step")
            new = kind.build(patch, x, *amounts, **edit.settings)
            if not edit.region:
                return new
            return patch.gather(patch.spread(new, x.shape), _inside(edit.region, x.shape), other=x)

        if edit.site.operand is None:
            patch.change_result(change)
        else:
            patch.change_operand(edit.site.operand, change)


def _inside(region: Region, shape: Shape) -> Callable[[Indices], Indices]:
    def sources(at: Indices) -> Indices:
        is_inside = np.ones(at.shape, bool)
        for index, (low, high) in zip(np.unravel_index(at, shape), region, strict=True):
            is_inside &= (low <= index) & (index < high)
        return np.where(is_inside, at, -1)

    return sources


def edited(record: Record, account: Iterable[Edit]) -> Record:
    """The record with these edits. Each of its names still stands for the same quantity."""
    editor = _Editor(record)
    for edit in sorted(
        dict.fromkeys(account), key=lambda x: (x.site.operand is None, x.kind.scope)
    ):
        for step, _ in edit.targets(record):
            editor.make(edit, step)
    steps = (y for x in record.steps for y in (*editor.added.get(x.name, ()), editor.steps[x.name]))
    return Record(tuple(steps))
