"""An account of a dump: the ways in which the kernel departs from the program."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilecast.golden.causes.cause import Cause
from tilecast.golden.causes.rules import Rule
from tilecast.program.steps import Program

if TYPE_CHECKING:
    from tilecast.golden.moves.result import Move


@dataclass(frozen=True)
class Departure:
    """A cause at one of the steps, another way to store the result, or a move of its elements."""

    name: str
    text: str
    step: str = ""
    cause: Cause | None = None
    options: tuple[tuple[str, object], ...] = ()  # those that state another storage
    caveats: tuple[str, ...] = ()  # what no option or quirk reproduces of it
    extent: str = ""  # where it acts, if that is not everywhere
    move: Move | None = None


Account = tuple[Departure, ...]


def edited(program: Program, account: Account) -> Program:
    """The program with the causes of the account. An account lists the innermost rule first."""
    causes = [x for x in account if not isinstance(x.cause, Rule)]
    rules = [x for x in account if isinstance(x.cause, Rule)]
    for departure in (*causes, *reversed(rules)):
        if departure.cause:
            program = program.with_step(departure.cause.apply(program[departure.step]))
    return program
