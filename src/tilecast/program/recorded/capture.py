"""Running a golden once, on copies of its inputs, to get its record and its outputs."""

from __future__ import annotations

import copy
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats.dtypes import is_tensor
from tilecast.ops.blocks import BlockArray
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.freedoms import with_freedoms
from tilecast.program.recorded.from_numpy import NumpyFront
from tilecast.program.recorded.kinds import as_array, has_fractions
from tilecast.program.recorded.record import Record
from tilecast.program.recorded.recorder import Recorder, is_library
from tilecast.program.recorded.traced import Traced, leaves, parts, real, standing_in

SOLE_OUTPUT = "output"
_PLAIN = "Write that line with plain operations on arrays of real numbers."


class Output(NamedTuple):
    step: str  # the name of the step that gives it
    own: Array  # what the golden itself gave
    initial: str | None = None  # for an input, the step that gives what its memory held at first
    stale: Values = None  # for an input that was written, the codes that it held at first


@dataclass(frozen=True, eq=False)
class Recording:
    """A golden's record. Each output is named by its key, its position or its parameter."""

    record: Record
    returned: Mapping[str, Output]
    written: Mapping[str, Output]  # the inputs that it wrote
    unwritten: Mapping[str, Output]
    is_edited: bool = False  # the golden's own results then need not fit the record

    @property
    def outputs(self) -> Mapping[str, Output]:
        return self.returned or self.written

    def __getitem__(self, name: str) -> Output:
        return self.returned.get(name) or self.written.get(name) or self.unwritten[name]


def capture(function: Callable[..., Any], inputs: Any) -> Recording:
    """If the golden runs only when it is not watched, the record says where it stopped."""
    if not callable(function):
        raise ArgumentTypeError(f"the golden must be a function, not {type(function).__name__}")
    if not isinstance(inputs, tuple | list | Mapping):
        raise ArgumentTypeError(
            "inputs must be a tuple of the golden's arguments, such as (x,), or a dict of them by "
            f"name, not {type(inputs).__name__}"
        )
    inputs = dict(inputs) if isinstance(inputs, Mapping) else tuple(inputs)
    obstacle = None
    undoing: list[Callable[[], None]] = []
    try:
        with _followed_by(undoing):
            recording = _watch(function, inputs, undoing)
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        lines = [(x.f_code.co_filename, line) for x, line in frames if not is_library(x)]
        obstacle = f"{type(error).__name__}: {error}", *(lines or [_caller()])[-1]
    if obstacle:  # an error of the golden's own is raised again here, with a plain traceback
        with _followed_by(undoing):
            recording = _run_unwatched(function, inputs, *obstacle)
    if not recording.outputs:
        raise ArgumentError("the golden returns no array and writes none of its inputs")
    return recording


@contextmanager
def _followed_by(actions: list[Callable[[], None]]) -> Iterator[None]:
    try:
        yield
    finally:
        for action in actions:
            action()


def _watch(
    function: Callable[..., Any], inputs: Any, undoing: list[Callable[[], None]]
) -> Recording:
    recorder, torch_front = Recorder(), None
    given: list[Any] = []
    _each_input(given.append, inputs)
    has_tensors = any(map(is_tensor, given))
    if "torch" in sys.modules:
        from tilecast.program.recorded.from_torch import TorchFront

        torch_front = TorchFront(recorder, follows_numpy=not has_tensors)
        undoing.append(torch_front.restore)
    front = NumpyFront(recorder, torch_front)
    copies: dict[int, Any] = {}
    module_parts: dict[int, Any] = {}  # it keeps alive a buffer that the golden replaces

    def copied(x: Any) -> Any:
        if _is_module(x):  # it may write its buffers
            return copy.deepcopy(x, module_parts)
        if _is_array(x) and id(x) not in copies:
            copies[id(x)] = (
                torch_front.copy_of_input(x)
                if torch_front and is_tensor(x)
                else front.copy_of_input(x, given)
            )
        return copies.get(id(x), x)

    arguments = _each_input(copied, inputs)
    before = dict(_named_inputs(function, arguments))
    places = {name: front.place(x) for name, x in before.items()}
    initial = {name: recorder.name_input(place, name) for name, place in places.items()}
    with ExitStack() as watching:
        watching.enter_context(standing_in(front, function, traces_new_arrays=not has_tensors))
        if torch_front:
            watching.enter_context(torch_front.watching())
        result = _call(function, arguments)

    front.finish()
    if torch_front:
        torch_front.finish()
    code = getattr(function, "__code__", None)
    recorder.enter("the golden's result")
    if code:
        recorder.file, recorder.line = code.co_filename, code.co_firstlineno

    def output(x: Any, name: str | None = None) -> Output:
        own = _own(x)
        if name is None or real(x) is not real(before.get(name)):
            own = own.copy()  # it may lie in a buffer that the caller or the kernel writes next
        if front.is_followed(x) and recorder.knows(front.place(x)):
            return Output(front.node(x).name, own, initial.get(name or ""))
        node = recorder.given(own.copy(), own.format, own.shape)
        if has_fractions(own):
            recorder.distrust(node)
        return Output(node.name, own.copy())

    returned = {name: output(x) for name, x in _named_arrays(result, has_numbers=True)}
    steps = {x.step for x in returned.values()}
    written, unwritten = {}, {}
    for name, x in _named_inputs(function, arguments):
        is_replaced = real(x) is not real(before.get(name))
        if not (is_replaced or recorder.is_written(front.place(x))):
            unwritten[name] = output(x, name)
        elif (found := output(x, name)).step not in steps:
            written[name] = found
            if not is_replaced and front.place(x).window == places[name].window:
                memory = as_array(recorder.steps[int(initial[name])]["values"])
                written[name] = found._replace(stale=places[name].window.onto(memory.codes))
    return Recording(with_freedoms(Record(tuple(recorder.steps))), returned, written, unwritten)


def _run_unwatched(
    function: Callable[..., Any], inputs: Any, error: str, file: str, line: int
) -> Recording:
    arguments = _each_input(_plain_copy, inputs)
    result = _call(function, arguments)
    recorder = Recorder()
    recorder.called, recorder.file, recorder.line = "the code", file, line
    recorder.constant(0, as_array(0).format).then(
        "escape", reason=f"cannot be recorded ({error})", remedy=_PLAIN
    )

    def output(x: Any) -> Output:
        own = _own(x)
        return Output(recorder.given(own, own.format, own.shape).name, own)

    returned = {name: output(x) for name, x in _named_arrays(result, has_numbers=True)}
    before = dict(_named_inputs(function, inputs))
    written, unwritten = {}, {}
    for name, x in _named_inputs(function, arguments):
        if name in before and np.array_equal(_own(x).codes, _own(before[name]).codes):
            unwritten[name] = output(x)
        else:
            written[name] = output(x)
    return Recording(Record(tuple(recorder.steps)), returned, written, unwritten)


def _named_arrays(
    tree: Any, name: str = "", *, has_numbers: bool = False, above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The arrays in a result. One inside another container has a name such as `cache.0`."""
    if id(tree) in above:  # an object may refer back to its owner
        return
    above = (*above, id(tree))
    if isinstance(tree, BlockArray | Traced) and isinstance(real(tree), BlockArray):
        tree = dict(zip(real(tree).parts, parts(tree), strict=True))
    if _is_record(tree):
        tree = _attributes(tree)
    if isinstance(tree, list | tuple):
        tree = dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    if isinstance(tree, Mapping):
        for key, x in tree.items():
            yield from _named_arrays(
                x, f"{name}.{key}" if name else str(key), has_numbers=has_numbers, above=above
            )
    elif _is_array(tree) or (has_numbers and isinstance(tree, int | float | np.generic)):
        yield name or SOLE_OUTPUT, tree


def _named_inputs(function: Callable[..., Any], arguments: Any) -> Iterator[tuple[str, Any]]:
    """An array in a dict goes by its key alone, unless that name is taken."""
    if not isinstance(arguments, dict):
        names = dict(enumerate(arguments))
        with suppress(TypeError, ValueError):
            names = inspect.signature(function).bind(*arguments).arguments  # type: ignore[assignment]
        arguments = names
    taken = set(arguments)
    for parameter, value in arguments.items():
        is_bare = isinstance(value, dict) and taken.isdisjoint(value.keys() - {parameter})
        taken |= value.keys() if is_bare else set()
        yield from _named_arrays(value, "" if is_bare else str(parameter))


def _each_input(change: Callable[[Any], Any], inputs: Any) -> Any:
    """Also goes into objects such as dataclasses, and keeps the class of a dict."""
    twins: dict[int, Any] = {}

    def changed(tree: Any) -> Any:
        if id(tree) in twins:
            return twins[id(tree)]
        if isinstance(tree, list | tuple):
            return getattr(tree, "_make", type(tree))([changed(x) for x in tree])
        if not (isinstance(tree, dict) or _is_record(tree)):
            return change(tree)
        twin = twins[id(tree)] = copy.copy(tree)
        if isinstance(twin, dict):
            twin.update({key: changed(x) for key, x in twin.items()})
        else:
            for key, x in _attributes(tree).items():
                object.__setattr__(twin, key, changed(x))  # the class may be frozen
        return twin

    return changed(inputs)


def _is_record(x: Any, depth: int = 2) -> bool:
    """Whether it is an object that holds arrays as its attributes, or in objects that it holds."""
    if _is_array(x) or callable(x) or isinstance(x, ModuleType):
        return False
    held = leaves(_attributes(x))
    return any(_is_array(y) or (depth and _is_record(y, depth - 1)) for y in held)


def _attributes(x: Any) -> dict[str, Any]:
    if is_dataclass(x) and not hasattr(x, "__dict__"):
        return {field.name: getattr(x, field.name, None) for field in fields(x)}
    return getattr(x, "__dict__", {})


def _is_module(x: Any) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].nn.Module)


def _caller() -> tuple[str, int]:
    recorder = Recorder()
    recorder.enter("expect")
    return recorder.file, recorder.line


def _call(function: Callable[..., Any], arguments: Any) -> Any:
    return function(**arguments) if isinstance(arguments, dict) else function(*arguments)


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | Array | BlockArray | Traced) or is_tensor(x)


def _own(x: Any) -> Array:
    return as_array(real(x))


def _plain_copy(x: Any) -> Any:
    if is_tensor(x):
        return x.detach().clone().requires_grad_(x.requires_grad)
    return copy.deepcopy(x) if _is_array(x) or _is_module(x) else x
