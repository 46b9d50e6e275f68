"""The places in a golden where an edit can act, and how a quirk spells them."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from tilecast.golden.expecting.causes.values import is_pointwise
from tilecast.program.recorded.record import Record, Recorded

_MOST_REPEATS = 4  # of more steps that are alike, as in a loop, only a few are tried alone
_ORDINALS = "first", "second", "third"


class Site(NamedTuple):
    """Some steps, or one operand of each as only that step reads it."""

    text: str  # such as `26:rsqrt`, `27:multiply#2/1`, `26`, `rsqrt`, or nothing for all steps
    steps: tuple[Recorded, ...]
    operand: int | None = None


def label(record: Record, step: Recorded) -> str:
    """A step goes by its operation, or by the name of the input that it reads."""
    source = record[step.inputs[0]] if step.operation == "view" else step
    return str(source.settings.get("input", step.operation))


def subject(record: Record, site: Site) -> str:
    """What a sentence calls the values at a site."""
    step = site.steps[-1]
    name = label(record, step)
    if site.operand is not None:
        if step.operation in ("move", "view", "widen") or len(step.inputs) == 1:
            return f"the operand of {step.called if name == 'move' else name}"
        return f"the {_ORDINALS[min(site.operand, 2)]} operand of {name}"
    if name != step.operation:
        return f"the input {name}"
    return {"view": "the view", "move": f"the result of {step.called}"}.get(
        name, f"the result of {name}"
    )


class Sites:
    """All the sites of a record. `choose` picks the steps of a loop that are tried alone."""

    def __init__(
        self, record: Record, choose: Callable[[list[Recorded]], Container[Recorded]] = set
    ) -> None:
        self._record = record
        steps = [x for x in record.steps if x.line and x.operation != "escape"]
        has_one_file = len({x.file for x in steps}) == 1
        groups: dict[str, list[Recorded]] = {"": steps}
        lines, places = {}, {}
        for step in steps:
            line = str(step.line) if has_one_file else f"{os.path.basename(step.file)}:{step.line}"
            name = label(record, step)
            for text in (name, line, f"{line}:{name}"):
                groups.setdefault(text, []).append(step)
            lines[line], places[f"{line}:{name}"] = groups[line], groups[f"{line}:{name}"]
        self.everywhere = Site("", tuple(steps))
        self.lines = [Site(text, tuple(group)) for text, group in lines.items()]
        self.places: list[Site] = []
        for text, group in places.items():
            alone = {f"{text}#{n}": [x] for n, x in enumerate(group, 1) if len(group) > 1}
            groups |= alone
            chosen = group if len(group) <= _MOST_REPEATS else choose(group)
            tried = [name for name, (step,) in alone.items() if step in chosen]
            self.places += [Site(x, tuple(groups[x])) for x in (text, *tried)]
        self._groups = groups
        self.results_and_operands = list(self._values(with_aliases=False))
        self.with_aliases = list(self._values(with_aliases=True))

    def find(self, text: str) -> Site | None:
        if text in self._groups:
            return Site(text, tuple(self._groups[text]))
        place, _, number = text.rpartition("/")
        if not (place and place in self._groups and number.isdecimal()):
            return None
        steps = tuple(x for x in self._groups[place] if 0 < int(number) <= len(x.inputs))
        return Site(text, steps, int(number) - 1) if steps else None

    def _values(self, *, with_aliases: bool) -> Iterator[Site]:
        """The results and operands. An alias is the same values as some result, read by a step."""
        for site in self.places:
            step = site.steps[-1]
            if self._is_value(step) and step.operation != "widen":
                yield site
            for at, source in enumerate(map(self._record.__getitem__, step.inputs)):
                is_shared = len(self._record.readers[source.name]) > 1
                is_spread = is_pointwise(step) and source.size < step.size
                is_tried = self._is_value(source) and (with_aliases or is_shared or is_spread)
                if is_tried and (found := self.find(f"{site.text}/{at + 1}")):
                    yield found

    def _is_value(self, step: Recorded) -> bool:
        """Whether a kernel has such an array, unlike a number or the flat memory behind a view."""
        readers = self._record.readers[step.name]
        is_memory = any(x.inputs[0] == step.name for x in readers if "window" in x.settings)
        is_flattened = is_memory and step.operation in ("move", "given", "reinterpret")
        return not (is_flattened or step.operation in ("write", "constant") or not step.size)
