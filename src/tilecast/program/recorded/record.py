"""The steps of a recorded golden."""

from __future__ import annotations

import linecache
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from tilecast._support.floors import cached_property
from tilecast.placement.shapes import Shape
from tilecast.program.steps import Program, Step


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These give elements of their data operands unchanged.
MOVES = frozenset({"view", "write", "move", "widen"})
SUMS = frozenset({"sum", "accumulate", "matmul", "contract"})


@dataclass(frozen=True, eq=False)
class Recorded(Step):
    """One operation of a golden. Its inputs are names of steps, and `operation` names its rule.

    Arithmetic in a type narrower than FP32 is two steps: the operation in FP32, and a cast. A
    boolean result has the type U8.
    """

    operation: str = field(kw_only=True)
    called: str = field(kw_only=True)  # the torch or NumPy function that it is a part of
    file: str = field(kw_only=True)
    line: int = field(kw_only=True)
    result_shape: Shape = field(kw_only=True)

    @property
    def shape(self) -> Shape:
        return self.result_shape

    @property
    def data(self) -> tuple[str, ...]:
        """The inputs that are not indices or masks."""
        return self.inputs[: self.settings.get("data_count")]

    @property
    def source_line(self) -> str:
        linecache.checkcache(self.file)  # the golden may have been edited and loaded again
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.called} at {self.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class Record(Program):
    """A golden's steps. `replay` runs them, and keeps a value only while a later step needs it."""

    steps: tuple[Recorded, ...]

    def __getitem__(self, name: str) -> Recorded:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> Mapping[str, Recorded]:
        return {step.name: step for step in self.steps}

    @cached_property
    def readers(self) -> Mapping[str, list[Recorded]]:
        """For each step, the steps that read it."""
        found: dict[str, list[Recorded]] = {step.name: [] for step in self.steps}
        for step in self.steps:
            for name in step.inputs:
                found[name].append(step)
        return found

    def leading_to(self, names: Iterable[str], known: Container[str] = ()) -> list[Recorded]:
        """These steps and all that they depend on, in order, without going through known ones."""
        needed = set(names)
        for step in reversed(self.steps):
            if step.name in needed:
                needed.update(x for x in step.inputs if x not in known)
        return [step for step in self.steps if step.name in needed]
