"""Building a record while a golden runs. The front ends for torch and NumPy both use this."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import FloatFormat, Format
from tilecast.formats.catalog import FP32, FP64
from tilecast.placement.shapes import Shape
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.record import MOVES, Recorded
from tilecast.program.recorded.rules.moves import Window

_LIBRARIES = ("tilecast", "torch", "numpy", "ml_dtypes", "contextlib", "copy", "functools")
# Python may read a tiny input, such as a scale. With a larger one it could be computing.
_LARGEST_READABLE = 4


class Node(NamedTuple):
    """The result of a step. `format` is the type in which the next operation takes it."""

    recorder: Recorder
    name: str
    format: Format
    shape: Shape

    @property
    def step(self) -> Recorded:
        return self.recorder.steps[int(self.name)]

    def then(
        self, operation: str, *others: Node, shape: Shape | None = None, **settings: Any
    ) -> Node:
        """Records an operation in this node's type, with this node as its first operand."""
        return self.recorder.add(operation, (self, *others), self.format, shape, **settings)

    def to(self, fmt: Format, **settings: Any) -> Node:
        """Records a cast, unless the node has that type already."""
        if fmt == self.step.destination:
            return self._replace(format=fmt)
        operation = "widen" if holds(fmt, self.step.destination) else "cast"
        return self.recorder.add(operation, (self,), fmt, **settings)

    def reshape(self, shape: Shape) -> Node:
        if shape == self.shape:
            return self
        return self.then("move", shape=shape, function=lambda x: x.reshape(shape))

    def broadcast(self, shape: Shape) -> Node:
        if shape == self.shape:
            return self
        return self.then("move", shape=shape, function=lambda x: np.broadcast_to(x, shape))


class Place(NamedTuple):
    """Where an array of the golden lies. Its views have the same block of memory."""

    block: Hashable
    format: Format
    size: int  # of the whole block, in elements of that format
    window: Window
    memory: Callable[[], Array | Values]  # gives the whole block, flat; booleans as NumPy's


@dataclass
class _Block:
    """What a block of memory holds at present."""

    content: Node
    order: tuple[int, ...]  # the axes of the content, as they lie in memory
    seen: dict[tuple[Format, Window], Node] = field(default_factory=dict)
    shared: Recorded | None = None  # the step that holds the memory itself, and not a copy
    is_written: bool = False


class Recorder:
    """Turns reads and writes of memory into steps that each give a new value.

    So views and writes in place need no handling of their own in a front end.
    """

    def __init__(self) -> None:
        self.steps: list[Recorded] = []
        self.called, self.file, self.line = "input", "", 0
        self._blocks: dict[Hashable, _Block] = {}

    def enter(self, called: str) -> None:
        """Says which function the next steps are part of, and finds the line that called it."""
        frame = sys._getframe(1)
        while frame.f_back and is_library(frame):
            frame = frame.f_back
        self.called, self.file, self.line = called, frame.f_code.co_filename, frame.f_lineno

    def add(
        self,
        operation: str,
        inputs: Sequence[Node],
        fmt: Format,
        shape: Shape | None = None,
        **settings: Any,
    ) -> Node:
        """Records a step. Its shape is by default that of its inputs, broadcast."""
        if shape is None:
            shapes = {x.shape for x in inputs}
            shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        step = Recorded(
            tuple(x.name for x in inputs),
            fmt,
            settings,
            name=str(len(self.steps)),
            operation=operation,
            called=self.called,
            file=self.file,
            line=self.line,
            result_shape=shape,
        )
        self.steps.append(step)
        return Node(self, step.name, fmt, shape)

    def constant(self, number: Any, fmt: Format, *, is_rounded: bool = False) -> Node:
        return self.add("constant", (), fmt, (), number=number, is_rounded=is_rounded)

    def given(self, values: Array | Values, fmt: Format, shape: Shape, is_set: bool = True) -> Node:
        return self.add("given", (), fmt, shape, values=values, is_set=is_set)

    def distrust(self, node: Node) -> None:
        """Notes that a given array is the result of a computation that was not seen."""
        reason = "uses an array that was computed outside the record"
        remedy = "Pass the arrays that it is computed from as inputs, and not as globals."
        step = node.step.but(reason=reason, remedy=remedy)
        self.steps[int(node.name)] = replace(step, operation="unknown")

    def knows(self, place: Place) -> bool:
        return place.block in self._blocks

    def adopt(self, place: Place, *, is_shared: bool = False) -> _Block:
        """Takes what a block holds as given, if it is new. A shared one is copied when written."""
        if place.block not in self._blocks:
            memory = place.memory() if is_shared else place.memory().copy()
            content = self.given(memory, place.format, (place.size,))
            shared = content.step if is_shared else None
            self._blocks[place.block] = _Block(content, (0,), shared=shared)
        return self._blocks[place.block]

    def name_input(self, place: Place, name: str) -> str:
        """Gives the step that holds an input the setting `input`, and returns that step's name."""
        step = self.adopt(place).content.step
        step.settings.setdefault("input", name)  # type: ignore[attr-defined]
        return step.name

    def read(self, place: Place) -> Node:
        block, key = self.adopt(place), (place.format, place.window)
        if key not in block.seen:
            flat = self._flat(block, place)
            block.seen[key] = self._window_step("view", flat, place.window, place.window.shape)
        return block.seen[key]

    def before_write(self, place: Place) -> None:
        block = self.adopt(place)
        if block.shared:
            settings: Any = block.shared.settings
            settings["values"], block.shared = settings["values"].copy(), None

    def write(self, place: Place, node: Node) -> None:
        """A reduction keeps its axes in the record, so the node is first given the right shape."""
        shape = place.window.shape
        is_as_large = math.prod(node.shape) == math.prod(shape)
        node = node.reshape(shape) if is_as_large else node.broadcast(shape)
        if (order := place.window.order_filling(place.size)) is None:
            flat = self._flat(self.adopt(place), place)
            content = self._window_step("write", flat, place.window, flat.shape, node)
        else:
            content = node
        seen = {(place.format, place.window): node}
        self._blocks[place.block] = _Block(content, order or (0,), seen, is_written=True)

    def is_written(self, place: Place) -> bool:
        return self.adopt(place).is_written

    def escape(self, node: Node, values: Values | None) -> None:
        """Notes that Python has read these values, or, with None, has got at their memory."""
        if values is not None and node.format.is_integer:
            node.then("escape", values=values)
            return
        source = node.step
        while source.operation in MOVES and len(source.inputs) == 1:
            source = self.steps[int(source.inputs[0])]
        if values is None or source.operation != "given" or source.size > _LARGEST_READABLE:
            node.then("escape", reason="takes values out of the record")

    def _flat(self, block: _Block, place: Place) -> Node:
        """The content in the order of its memory, and in the type that the place has."""
        content = block.content
        if len(content.shape) != 1:
            order = block.order if content.shape else ()
            size = math.prod(content.shape)
            content = content.then(
                "move", shape=(size,), function=lambda x: x.transpose(order).reshape(-1)
            )
        if (source := content.step.destination) != place.format:
            shape = (place.size,)
            content = self.add("reinterpret", (content,), place.format, shape, source=source)
        block.content = content
        return content

    def _window_step(
        self, operation: str, flat: Node, window: Window, shape: Shape, *others: Node
    ) -> Node:
        changes = flat.step.operation == "write"
        return flat.then(operation, *others, shape=shape, window=window, block_changes=changes)


def is_library(frame: Any) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


@cache
def holds(wider: Format, fmt: Format) -> bool:
    """Whether every value of `fmt` is surely one of `wider`."""
    if wider.is_integer:
        return fmt.is_integer and wider.min <= fmt.min and fmt.max <= wider.max
    if isinstance(wider, FloatFormat) and fmt.is_integer:
        return wider.bits >= 16 and fmt.bits <= wider.precision
    return wider == FP64 or (wider == FP32 and fmt != FP64)
