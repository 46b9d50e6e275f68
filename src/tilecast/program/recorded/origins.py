"""Finding the step that computed each element of an output, however it was moved afterwards."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tilecast.program.recorded.estimate import Estimate, Values
from tilecast.program.recorded.model import Model, Run
from tilecast.program.recorded.record import MOVES, Record, Recorded
from tilecast.program.recorded.replay import replay
from tilecast.program.recorded.rules import RULES

Positions = Any  # flat indices, or ALL
ALL = slice(None)
NONE = np.zeros(0, np.intp)
# The labels of elements that no step computes. A move fills with zeros, which are thus copied.
_COPIED, _UNTOUCHED, _UNSET = 0, -1, -2
_CHOICE_BITS = {"rank": 16, "compare": 8}


class Piece(NamedTuple):
    """The elements `source` of this step are the elements `target` of an output."""

    step: Recorded
    source: Positions
    target: Positions


class Origins(NamedTuple):
    """Where the elements of an output come from. Those not listed are copies of given values."""

    pieces: list[Piece]
    computed: Positions = ALL  # the targets of all pieces, in turn
    untouched: Positions = NONE  # they still hold what the input held
    unset: Positions = NONE  # they come from `empty`


def find_origins(record: Record, moves: set[str], output: str, initial: str | None) -> Origins:
    """Replays the plain moves before an output on labels in place of values.

    `initial` is the step that gave its memory, if the output is an input that was written.
    """
    tail, sources, waiting = set(), set(), [output]
    while waiting:
        name = waiting.pop()
        if name not in moves:
            sources.add(name)
        elif name not in tail:
            tail.add(name)
            waiting += record[name].data
    computing = [x for x in record.steps if x.name in sources and not _is_given(x)]
    if computing and not tail:
        return Origins([Piece(computing[0], ALL, ALL)])

    starts = np.cumsum([1, *(step.size for step in computing)])
    dtype = np.int32 if starts[-1] < 2**31 else np.int64
    labels = {
        step.name: np.arange(start, start + step.size, dtype=dtype).reshape(step.shape)
        for step, start in zip(computing, starts, strict=False)
    }
    for name in sources - labels.keys():
        is_set = record[name].settings.get("is_set", True)
        label = _UNTOUCHED if name == initial else _COPIED if is_set else _UNSET
        labels[name] = np.broadcast_to(dtype(label), record[name].shape)
    found = _moved(record, [x for x in record.steps if x.name in tail], labels, output).reshape(-1)

    at = np.flatnonzero(found > 0)
    ordered = found if at.size == found.size else found[at]
    if not (ordered[1:] >= ordered[:-1]).all():
        order = np.argsort(ordered, kind="stable")
        at, ordered = at[order], ordered[order]
    elif at.size == found.size and len(computing) == 1 and _is_each_once(ordered, computing[0]):
        return Origins([Piece(computing[0], ALL, ALL)])
    bounds, pieces = ordered.searchsorted(starts), []
    for step, start, first, end in zip(computing, starts, bounds, bounds[1:], strict=False):
        if end > first:
            own = ordered[first:end]
            pieces.append(
                Piece(step, ALL if _is_each_once(own, step) else own - start, at[first:end])
            )
    return Origins(pieces, at, found == _UNTOUCHED, np.flatnonzero(found == _UNSET))


def _is_each_once(ordered: Values, step: Recorded) -> bool:
    return ordered.size == step.size and bool((ordered[1:] > ordered[:-1]).all())


def _is_given(step: Recorded) -> bool:
    return step.operation == "given" or bool(step.settings.get("is_rounded"))


def plain_moves(record: Record) -> set[str]:
    """The steps that only move elements, to places that no rounding can change."""
    moves: set[str] = set()
    uncertain: set[str] = set()  # rounding may change their values
    # Kernels store a ranking or a mask in a type of their own. It needs at least so many bits.
    choices: dict[str, int] = {}
    for step in record.steps:
        is_move = step.operation in MOVES
        computes = not (is_move or step.destination.is_integer or _is_given(step))
        if (
            computes
            or step.operation in ("rank", "unknown")
            or not uncertain.isdisjoint(step.inputs)
        ):
            uncertain.add(step.name)
        if step.operation == "cast" and step.inputs[0] in choices:
            fmt = step.destination
            is_move = fmt.is_integer and fmt.bits >= choices[step.inputs[0]]
        if step.operation in _CHOICE_BITS:
            choices[step.name] = _CHOICE_BITS[step.operation]
        elif is_move and step.destination.is_integer and not choices.keys().isdisjoint(step.data):
            choices[step.name] = max(choices.get(x, _CHOICE_BITS["rank"]) for x in step.data)
        if is_move and uncertain.isdisjoint(step.inputs[len(step.data) :]):
            moves.add(step.name)
    return moves


def _moved(record: Record, tail: list[Recorded], labels: dict[str, Values], output: str) -> Values:
    run = Run(Model())
    indices = replay(record, {x for step in tail for x in step.inputs[len(step.data) :]}, run)
    last_reader = {name: step for step in tail for name in step.data}
    for step in tail:
        operands = [Estimate(labels[x]) for x in step.data]
        operands += [indices[x] for x in step.inputs[len(step.data) :]]
        is_cast = step.operation in ("widen", "cast")
        labels[step.name] = (
            operands[0] if is_cast else RULES[step.operation](step, run, *operands)
        ).value
        for name in step.data:
            if last_reader[name] is step:
                labels.pop(name, None)
    return labels[output]
