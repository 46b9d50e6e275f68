"""What a cause is: an edit of one step of a program.

If options can state the edit, `explain` prints them. Any other cause becomes one of the step's
quirks, and is printed as `--quirk NAME`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from types import UnionType
from typing import Any, cast

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.program.calls import Call
from tilecast.program.elements import Mask
from tilecast.program.products import Product
from tilecast.program.steps import AnyStep, Step

# Each of these takes a step of a kind that the cause serves.
Test = Callable[[Any], Any]
Edit = Callable[[Any], Any]
Compute = Callable[[Any], Array]
Kinds = type[Step] | tuple[type[Step], ...] | UnionType


def always(step: Step) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Cause:
    """It has either `edit` or `compute`. Causes of one step are equal if their names are."""

    name: str
    text: str
    replaces: str  # the parts of a kernel that it does in its own way, with spaces between them
    serves: Kinds = Call
    when: Test = always
    compute: Compute | None = None  # gives the result in place of the step, which it may also run
    edit: Edit | None = None  # gives a step with other settings or inputs
    excludes: str = ""  # the parts that a kernel with this cause does not have at all
    has_options: bool = False  # the edit changes only types, options and parameters
    is_rare: bool = False  # it is tried only if the common causes explain nothing
    stands_for: tuple[str, ...] = ()  # the causes that this one is short for
    verb: str = ""  # completes "these values ...", for a rule that has this cause as its action
    choices: int = 1  # among how many amounts its own was picked to fit the dump
    leaves_open: Test | None = None  # gives the elements that depend on data that nobody gave
    rank: int = -1  # its place in the catalog; a quirk encloses those of a higher rank

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cause) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def parts(self) -> frozenset[str]:
        return frozenset(self.stands_for or (self.name,))

    def applies(self, step: Step) -> bool:
        return isinstance(step, self.serves) and bool(self.when(step))

    def apply(self, step: AnyStep) -> AnyStep:
        if self.has_options and self.edit and _options_state(step, edited := self.edit(step)):
            return cast(AnyStep, edited)
        return self.as_quirk(step)

    def as_quirk(self, step: AnyStep) -> AnyStep:
        return step.with_quirks(tuple(sorted((*step.quirks, self), key=rank_of)))

    def run(self, step: Step) -> Array:
        """The result of `step` with this quirk around it."""
        if self.compute:
            return self.compute(step)
        assert self.edit is not None
        result: Array = self.edit(step).result
        return Array(result.codes, step.destination) if self.has_options else result

    def result_of(self, step: Step) -> Array:
        """The result with this cause in place of any quirk that it contradicts."""
        edited = self.apply(step.with_quirks(tuple(x for x in step.quirks if agree(self, x))))
        if (edited.source, edited.destination) != (step.source, step.destination):
            plain = edited.without_quirks()
            edited = plain.with_quirks(tuple(x for x in edited.quirks if x.applies(plain)))
        return edited.result


Causes = tuple[Cause, ...]


@dataclass(frozen=True)
class Family:
    """Causes whose names depend on the step, or whose amounts are fitted to the dump."""

    serves: Kinds
    members: Callable[[Any], Iterable[Cause]]  # all that a user can name
    # The members that are worth a try for a flat step and its dump, if there are too many to list.
    fitted: Callable[[Any, Array], Iterable[Cause]] | None = None
    parse: Callable[[str], Cause | None] | None = None  # from a name, if the members are endless
    is_rare: bool = False  # as its members are


def option(
    name: str,
    text: str,
    replaces: str,
    serves: Kinds = Call,
    when: Test = always,
    *,
    stands_for: tuple[str, ...] = (),
    is_rare: bool = False,
    verb: str = "",
    **settings: Any,
) -> Cause:
    """A cause that is just other settings. It applies to a step that has other values of them."""

    def edit(step: Step) -> Step:
        return step.but(**settings)

    def is_new(step: Step) -> bool:
        if not (all(map(step.has, settings)) and when(step)):
            return False
        present = {**step.settings, "destination": step.destination, "rounding": step.rounding}
        if all(present[key] == new for key, new in settings.items()):
            return False
        edited = edit(step)
        return edited.is_offered() or not _options_state(step, edited)

    more: dict[str, Any] = {"stands_for": stands_for, "is_rare": is_rare, "verb": verb}
    return Cause(name, text, replaces, serves, is_new, edit=edit, has_options=True, **more)


def _options_state(step: Step, edited: Step) -> bool:
    changed = {name for name, x in edited.settings.items() if x is not step.settings.get(name)}
    return changed <= step.stated.keys()


def label(name: str) -> str:
    """A cause's name as a report prints it."""
    return name.upper() if name in (*(mode.value for mode in Rounding), "hybrid") else name


def rank_of(cause: Cause) -> int:
    return cause.rank


def agree(first: Cause, second: Cause) -> bool:
    """Whether one kernel can have both causes."""
    own, other = set(first.replaces.split()), set(second.replaces.split())
    return own.isdisjoint((*other, *second.excludes.split())) and other.isdisjoint(
        first.excludes.split()
    )


def applied(step: AnyStep, causes: Iterable[Cause]) -> AnyStep:
    for cause in causes:
        step = cause.apply(step)
    return step


def as_read(step: AnyStep) -> AnyStep:
    """The step on what the kernel reads. Quirks that compute in their own way are left out."""
    plain = step.without_quirks()
    for quirk in step.quirks:
        if quirk.edit:
            plain = quirk.edit(plain)
    return plain


def is_modelled(step: Step) -> Mask:
    """The elements of a flat step that follow from its inputs."""
    known = np.ones(step.shape, bool)
    for quirk in step.quirks:
        if quirk.leaves_open:
            known &= ~quirk.leaves_open(step)
    return known


def clashing_quirks(step: Step) -> tuple[Cause, Cause] | None:
    """Two quirks that have no result together. Common ones simply act one after the other."""
    for first, second in combinations(step.quirks, 2):
        is_strict = first.is_rare or second.is_rare or isinstance(step, Product)
        if is_strict and not agree(first, second):
            return first, second
    return None


def can_be_stated(step: Step) -> bool:
    """Whether `generate` would accept the step's options and quirks together."""
    plain = step.without_quirks()
    is_valid = plain.is_offered() and not clashing_quirks(step)
    return is_valid and all(quirk.applies(plain) for quirk in step.quirks)
