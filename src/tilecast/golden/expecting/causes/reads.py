"""Edits that read an array wrongly. Each says from which flat index every element is taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilecast.errors import ArgumentError
from tilecast.golden.expecting.causes.edit import Kind, Patch, Scope, Test
from tilecast.golden.expecting.causes.sample import in_window, window_of
from tilecast.placement.shapes import Shape
from tilecast.program.elements import Indices
from tilecast.program.recorded.record import Record, Recorded
from tilecast.program.recorded.rules.moves import Window

Sources = Callable[[Indices], Indices]
# What a kernel finds past the ends of an array.
ENDS = {
    "wrap": "",
    "zeros": ", with zeros past the end",
    "edge": ", with the last element again past the end",
    "own": ", but what would lie past the end is read rightly",
    "unknown": ", with unknown values past the end",
}
_FRACTAL = 16
_BLOCKS = 8, 16, 32  # the elements of 32 bytes, by which a device pads and aligns
_NEAREST_LINES = 4


def within(patch: Patch, x: Recorded, sources: Sources, ends: str, shape: Shape) -> Recorded:
    """Gathers from flat indices that may lie outside `x`."""

    def inside(at: Indices) -> Indices:
        found = sources(at)
        if ends in ("wrap", "edge"):
            return found % x.size if ends == "wrap" else found.clip(0, x.size - 1)
        is_inside = (found >= 0) & (found < x.size)
        return np.where(is_inside, found, at % x.size if ends == "own" else -1)

    return patch.gather(x, inside, shape, patch.filler(x, is_set=ends != "unknown"))


def _is_array(record: Record, x: Recorded) -> bool:
    return x.size > 1


def _has_rows(record: Record, x: Recorded) -> bool:
    return x.size > 1 and 1 < x.shape[-1] < x.size


def _has_pairs(record: Record, x: Recorded) -> bool:
    return x.size > 1 and x.shape[-1] > 2 and x.shape[-1] % 2 == 0


def _shifted(patch: Patch, x: Recorded, amount: int, ends: str) -> Recorded:
    return within(patch, x, lambda at: at + amount, ends, x.shape)


def _shifted_in_rows(patch: Patch, x: Recorded, amount: int, ends: str) -> Recorded:
    width = x.shape[-1]

    def sources(at: Indices) -> Indices:
        own = at % width
        column = own + amount
        if ends in ("wrap", "edge"):
            return at - own + (column % width if ends == "wrap" else column.clip(0, width - 1))
        return np.where((column >= 0) & (column < width), at + amount, at if ends == "own" else -1)

    return patch.gather(x, sources, other=patch.filler(x, is_set=ends != "unknown"))


def _strided(patch: Patch, x: Recorded, amount: int, ends: str) -> Recorded:
    width = x.shape[-1]
    return within(patch, x, lambda at: at // width * amount + at % width, ends, x.shape)


def _stepped(patch: Patch, x: Recorded, amount: int, ends: str) -> Recorded:
    width = x.shape[-1] if x.shape[-1] > 1 else x.size
    return within(patch, x, lambda at: at + at % width * (amount - 1), ends, x.shape)


def _shifts(record: Record, x: Recorded) -> list[int]:
    strides = sorted(set(window_of(x.shape).strides) - {0})
    return [*strides, *(-n for n in strides), *(n for n in _BLOCKS if n < x.size)]


def _strides(record: Record, x: Recorded) -> list[int]:
    width = x.shape[-1]
    padded = (width + -width % n for n in (16, 64, 256))
    return sorted({0, width // 2, 2 * width, *padded, *(width + n for n in _BLOCKS)} - {width})


def _periods(size: int) -> list[int]:
    return [n for n in (1, 8, 16, 32, 64, 128, 256, 512) if 2 * n < size] + [max(size // 2, 1)]


def _transposed(shape: Shape, order: tuple[int, ...]) -> Sources:
    """As `x.reshape(shape).transpose(order)`."""
    strides = window_of(shape).strides
    window = Window(tuple(shape[n] for n in order), tuple(strides[n] for n in order))
    return partial(in_window, window)


def _unzipped(x: Recorded) -> Sources:
    return _transposed((x.size // x.shape[-1], x.shape[-1] // 2, 2), (0, 2, 1))


def _zipped(x: Recorded) -> Sources:
    return _transposed((x.size // x.shape[-1], 2, x.shape[-1] // 2), (0, 2, 1))


def _matrices(x: Recorded) -> tuple[int, int, int]:
    """How many matrices it has, and their sides. Axes of one element do not count."""
    *batch, rows, columns = (n for n in x.shape if n > 1)
    return math.prod(batch), rows, columns


def _in_fractals(order: tuple[int, ...], is_undone: bool, x: Recorded) -> Sources:
    batch, rows, columns = _matrices(x)
    shape = batch, rows // _FRACTAL, _FRACTAL, columns // _FRACTAL, _FRACTAL
    if is_undone:
        return _transposed(tuple(shape[n] for n in order), tuple(np.argsort(order).tolist()))
    return _transposed(shape, order)


def _has_fractals(record: Record, x: Recorded) -> bool:
    return _has_rows(record, x) and not any(n % _FRACTAL for n in _matrices(x)[1:])


def _has_three_axes(record: Record, x: Recorded) -> bool:
    return _has_rows(record, x) and _matrices(x)[0] > 1


def _reading(
    name: str, text: str, sources: Callable[..., Sources], when: Test, amounts: Any = None
) -> Kind:
    def build(patch: Patch, x: Recorded, *amount: int) -> Recorded:
        return patch.gather(x, sources(x, *amount))

    return Kind(name, text, Scope.VALUE, build, when, amounts, least=1)


def _layouts() -> Iterator[Kind]:
    for name, order in (("nz", (0, 3, 1, 2, 4)), ("zz", (0, 1, 3, 2, 4)), ("zn", (0, 1, 3, 4, 2))):
        layout = f"{name.upper()}, with fractals of 16x16"
        text = f"{{it}} is stored as {layout}, and read by rows"
        yield _reading(f"stored-{name}", text, partial(_in_fractals, order, False), _has_fractals)
        text = f"{{it}} is stored by rows, and read as {layout}"
        yield _reading(f"read-{name}", text, partial(_in_fractals, order, True), _has_fractals)
    text = "each 16x16 tile of {it} is transposed in its place"
    tiles = partial(_in_fractals, (0, 1, 4, 3, 2), False)
    yield _reading("tiles-transposed", text, tiles, _has_fractals)


def _joins(record: Record, x: Recorded) -> list[Recorded]:
    """The later steps as large as `x` that follow a split of it into halves."""
    whole, halves, joins = {x.name}, set[str](), []
    for step in record.steps:
        if not halves.isdisjoint(step.data):
            halves.add(step.name)
            if step.size == x.size and step.operation != "write":
                joins.append(step)
        elif not whole.isdisjoint(step.data) and step.operation in ("move", "view", "widen"):
            (halves if 2 * step.size == x.size else whole).add(step.name)
    return joins


def _whole(record: Record, x: Recorded) -> Recorded:
    """The array to be split. An input that is only read in halves goes by its first half."""
    if x.operation != "view" or not x.shape:
        return x
    memory = record[x.inputs[0]]
    halves = (y for y in record.readers[memory.name] if 2 * y.size == memory.size)
    if memory.operation != "given" or next(halves, None) is not x:
        return x
    return replace(memory, result_shape=(x.size // x.shape[-1], 2 * x.shape[-1]))


def _paired(name: str, text: str, there: Any, back: Any) -> Kind:
    """The elements are reordered before they are split, and put back once they are joined."""

    def build(patch: Patch, x: Recorded, until: str) -> Recorded:
        whole = _whole(patch.record, patch.target)
        joins = _joins(patch.record, whole)
        if until == "sum":
            joins = [y for y in joins if y.operation in ("add", "subtract")] or joins
        later = patch.at(joins[0])
        later.change_result(lambda y: later.gather(y, back(whole)))
        if whole is patch.target:
            return patch.gather(x, there(x))

        def read_again(own: Patch, view: Recorded) -> Recorded:
            return own.again(view, own.gather(patch.record[whole.name], there(whole)))

        for view in patch.record.leading_to([joins[0].name]):
            is_read = view.inputs == (whole.name,) and (view.size == x.size or until == "sum")
            if is_read and view is not patch.target:
                other = patch.at(view)
                other.change_result(partial(read_again, other))
        return read_again(patch, x)

    def when(record: Record, x: Recorded) -> bool:
        whole = _whole(record, x)
        return _has_pairs(record, whole) and bool(_joins(record, whole))

    until = {"join": "", "sum": ", and so is what they are multiplied by"}
    text = f"the elements of {{it}} are paired {text}{{until}}"
    return Kind(name, text, Scope.VALUE, build, when, options={"until": until}, tried_options=1)


def _alike(record: Record, x: Recorded) -> Iterator[Recorded]:
    """The other arrays that could be mistaken for this one."""
    for y in record.steps:
        is_alike = y.shape == x.shape and y.destination.is_integer == x.destination.is_integer
        if is_alike and y.file == x.file and y.name != x.name and y.operation != "given":
            yield y


def _other_lines(record: Record, x: Recorded) -> list[int]:
    lines = sorted({y.line for y in _alike(record, x)}, key=lambda n: (abs(n - x.line), n))
    return lines[:_NEAREST_LINES]


def _of_line(patch: Patch, x: Recorded, line: int) -> Recorded:
    steps = patch.record.steps
    earlier = set(steps[: steps.index(patch.step)])
    target = replace(patch.target, result_shape=x.shape)
    found = [y for y in _alike(patch.record, target) if y.line == line and y in earlier]
    if not found:
        raise ArgumentError(f"line {line} computes no such array before line {patch.step.line}")
    return found[-1]


_WITH_ENDS: dict[str, Any] = {"options": {"ends": ENDS}}
# fmt: off
ZEROS = Kind("zeros", "{it} is read as zeros", Scope.VALUE,
             lambda patch, x: patch.filler(x), _is_array, is_local=True, bits=1)
SHIFT = Kind("shift", "{it} is read with an offset of {amount:+,} in its flat index{ends}",
             Scope.VALUE, _shifted, _is_array, _shifts, is_local=True, **_WITH_ENDS)
STRIDE = Kind("stride", "the rows of {it} are read {amount:,} elements apart{ends}", Scope.VALUE,
              _strided, _has_rows, _strides, least=0, **_WITH_ENDS)
KINDS = (
    ZEROS,
    SHIFT,
    STRIDE,
    Kind("row-shift", "each row of {it} is read with an offset of {amount:+,} within it{ends}",
         Scope.VALUE, _shifted_in_rows, _has_rows, lambda record, x: (1, -1, x.shape[-1] // 2),
         **_WITH_ENDS),
    Kind("step", "the elements of {it} are read {amount:,} apart{ends}", Scope.VALUE, _stepped,
         _is_array, lambda record, x: (2,), least=2, **_WITH_ENDS),
    _reading("first-columns", "{it} is read as the first {amount:,} of each row, again and again",
             lambda x, n: lambda at: at - at % x.shape[-1] // n * n,
             lambda record, x: x.size > 1 and x.shape[-1] > 1,
             lambda record, x: _periods(x.shape[-1])),
    _reading("first-rows", "{it} is read as the first {amount:,} of its rows, again and again",
             lambda x, n: lambda at: at % (n * x.shape[-1]),
             lambda record, x: x.size > 1 and x.size > x.shape[-1],
             lambda record, x: _periods(x.size // x.shape[-1])),
    _reading("doubled", "each element in the first half of a row of {it} is read twice",
             lambda x: lambda at: at - (at % x.shape[-1] + 1) // 2, _has_pairs),
    _reading("transposed", "{it} is stored by columns, and read by rows",
             lambda x: _transposed(_matrices(x), (0, 2, 1)), _has_rows),
    _reading("by-columns", "{it} is stored by rows, and read by columns",
             lambda x: _transposed(tuple(_matrices(x)[n] for n in (0, 2, 1)), (0, 2, 1)),
             lambda record, x: _has_rows(record, x) and _matrices(x)[1] != _matrices(x)[2]),
    _reading("axes-swapped", "{it} is stored with its leading axes swapped",
             lambda x: _transposed(_matrices(x), (1, 0, 2)), _has_three_axes),
    _reading("read-axes-swapped", "{it} is read as if its leading axes were swapped",
             lambda x: _transposed(tuple(_matrices(x)[n] for n in (1, 0, 2)), (1, 0, 2)),
             _has_three_axes),
    *_layouts(),
    _reading("reversed", "each row of {it} is read backwards",
             lambda x: lambda at: at + x.shape[-1] - 1 - 2 * (at % x.shape[-1]), _is_array),
    _reading("neighbours-swapped", "neighbouring elements of {it} have changed places",
             lambda x: partial(np.bitwise_xor, 1), _has_pairs),
    _reading("unzipped", "in each row of {it}, the even columns are read before the odd ones",
             _unzipped, _has_pairs),
    _reading("zipped", "the two halves of each row of {it} are read interleaved",
             _zipped, _has_pairs),
    Kind("from-line", "what line {amount} computes is used in place of {it}", Scope.VALUE, _of_line,
         _is_array, _other_lines, least=1, bits=6),
    _paired("pairs-neighbours", "with their neighbours, and not across halves", _unzipped, _zipped),
    _paired("pairs-halves", "across halves, and not with their neighbours", _zipped, _unzipped),
)
# fmt: on
