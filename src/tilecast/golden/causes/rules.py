"""Rules: causes that are limited to some of the elements, spelled `REGION=ACTION`.

The action is an edit of the result's code, or any other cause, which then acts in that region
alone. Where regions overlap, the rule that was given first decides the result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilecast._support.arguments import parse_integer
from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.golden.causes import regions
from tilecast.golden.causes.cause import Cause
from tilecast.golden.causes.code_edits import CODE, CODE_EDITS, CONSTANT, MOST_STEPS
from tilecast.golden.causes.regions import TERMS, Facts
from tilecast.golden.causes.settings import MODES, SATURATION
from tilecast.program.elements import Mask
from tilecast.program.steps import Step

_NAN = ("nan-result",)  # a rule that leaves these NaN spells the region as "nan"


@dataclass(frozen=True)
class Action:
    """Either a cause, or the name of a code edit with its amount."""

    cause: Cause | None = None
    edit: str = ""
    amount: int = 0

    def applies(self, step: Step) -> bool:
        if self.cause is None:
            return CODE_EDITS[self.edit].applies(step.destination)
        # It does no harm to ask, in one region, for the mode or the saturation that all have.
        is_own_mode = self.cause in MODES and step.rounds and step.rounding.value == self.cause.name
        is_saturation = self.cause in SATURATION and "saturate" in step.settings
        return is_own_mode or is_saturation or self.cause.applies(step)

    def spell(self, fmt: Format) -> str:
        if self.cause:
            return self.cause.name
        takes = CODE_EDITS[self.edit].takes
        amount = fmt.hex(self.amount) if takes == CODE else str(self.amount)
        if self.edit == CONSTANT:
            return amount
        return f"{self.edit}:{amount}" if takes else self.edit

    def describe(self, fmt: Format) -> str:
        if self.cause is None:
            return CODE_EDITS[self.edit].text(self.amount, fmt)
        return self.cause.verb or f"follow {self.cause.name} ({self.cause.text})"

    def results(self, facts: Facts, codes: Codes, where: Mask) -> Codes:
        """`codes`, with this action done to those in `where`."""
        if self.cause is None:
            edited = CODE_EDITS[self.edit].apply(codes, self.amount, facts)
            return np.where(where, edited, codes).astype(codes.dtype, copy=False)
        codes = codes.copy()
        codes[where] = self.cause.result_of(facts.step.select(np.flatnonzero(where))).codes
        return codes


@dataclass(frozen=True, eq=False)
class Rule(Cause):
    terms: tuple[str, ...] = ()
    action: Action = Action()

    @classmethod
    def of(cls, terms: tuple[str, ...], action: Action, fmt: Format) -> Rule:
        region = "nan" if terms == _NAN and _stays_nan(action, fmt) else ",".join(terms)
        text = f"{regions.describe(terms)} {action.describe(fmt)}"
        name = f"{region}={action.spell(fmt)}"
        return cls(name, text, "", Step, action.applies, terms=terms, action=action)

    @property
    def is_nan_code(self) -> bool:
        """Whether it only says which NaN the kernel writes. One NaN is evidence enough for that."""
        return self.name.startswith("nan=")

    def run(self, step: Step) -> Array:
        """Also follows the rules inside this one, since they all need the same facts."""
        base, inner = split_rules(step)
        return _followed([self, *inner], base)


@dataclass(frozen=True, eq=False)
class Shorthand(Cause):
    """A name for rules that many kernels follow. Unlike a rule, it has a place in the catalog."""

    rules: tuple[str, ...] = ()

    def run(self, step: Step) -> Array:
        return _followed([_parse(rule, step, SATURATION) for rule in self.rules], step)


def _stays_nan(action: Action, fmt: Format) -> bool:
    return action.edit == "signed" or (action.edit == CONSTANT and fmt.is_nan(action.amount))


def split_rules(step: Step) -> tuple[Step, list[Rule]]:
    """The step without its rules, and those rules."""
    rules = [cause for cause in step.quirks if isinstance(cause, Rule)]
    return step.with_quirks(tuple(x for x in step.quirks if not isinstance(x, Rule))), rules


def trace(rules: Sequence[Rule], facts: Facts) -> Iterator[tuple[Mask, Codes]]:
    """For each rule from the last to the first, its region and the results after it."""
    codes = facts.result
    for rule in reversed(rules):
        where = facts.region(rule.terms, codes)
        if where.any():
            codes = rule.action.results(facts, codes, where)
        yield where, codes


def _followed(rules: Sequence[Rule], step: Step) -> Array:
    *_, (_, codes) = trace(rules, Facts(step if step.shape else step.flat))
    return Array(codes.reshape(step.shape), step.destination)


class Outcome(NamedTuple):
    output: Array
    ruled_by: Codes  # for each element, 1 + the position of the rule that decides it, or 0


def outcome_of(step: Step) -> Outcome:
    """The result of a flat step, and where each of its rules acts."""
    base, rules = split_rules(step)
    facts = Facts(base)
    ruled_by, last = np.zeros(step.shape if rules else (), np.uint16), facts.result
    for done, (where, codes) in enumerate(trace(rules, facts)):
        ruled_by[where], last = len(rules) - done, codes
    return Outcome(Array(last, step.destination), ruled_by)


def parse_rule(spelling: str, step: Step, causes: Sequence[Cause]) -> Rule:
    """`causes` are those that its action may name."""
    try:
        rule = _parse(spelling, step, causes)
        if not rule.applies(step):
            action = spelling.partition("=")[2]
            raise ArgumentError(f"{action} does not apply; {_accepted(step, causes)}")
    except ArgumentError as error:
        raise ArgumentError(f"in the quirk {spelling[:80]!r}, {error}") from None
    return rule


def _parse(spelling: str, step: Step, causes: Sequence[Cause]) -> Rule:
    region, _, what = (part.strip() for part in spelling.partition("="))
    terms = _NAN if region == "nan" else tuple(term.strip() for term in region.split(","))
    for term in terms:
        if not regions.is_term(term):
            raise ArgumentError(
                f"{term[:40]!r} is not a region; there are {', '.join(TERMS)}, {regions.FROM}N and "
                f"{regions.BELOW}N, each also after {regions.NOT}"
            )
    action, fmt = _parse_action(what, step, causes), step.destination
    if region == "nan" and action.edit == CONSTANT and not _stays_nan(action, fmt):
        raise ArgumentError(f"the code must be a NaN of {fmt}; nan-result= and nan-input= take any")
    return Rule.of(terms, action, fmt)


def _parse_action(text: str, step: Step, causes: Sequence[Cause]) -> Action:
    fmt = step.destination
    if named := [Action(cause) for cause in causes if cause.name == text]:
        return max(named, key=lambda action: action.applies(step))
    name, colon, number = (CONSTANT, ":", text) if text.startswith("0x") else text.partition(":")
    if name not in CODE_EDITS or bool(colon) != bool(CODE_EDITS[name].takes):
        raise ArgumentError(f"{text[:40]!r} is not an action; {_accepted(step, causes)}")
    amount = parse_integer(number) if colon else 0
    if CODE_EDITS[name].takes == CODE and (amount is None or not 0 <= amount < 1 << fmt.bits):
        raise ArgumentError(f"a code of {fmt} runs from 0x0 to {fmt.hex(2**fmt.bits - 1)}")
    if amount is None or (CODE_EDITS[name].takes != CODE and abs(amount) > MOST_STEPS):
        raise ArgumentError(f"{name} takes a whole number of steps, such as {name}:-1")
    return Action(None, name, amount)


def _accepted(step: Step, causes: Sequence[Cause]) -> str:
    edits = {name: x for name, x in CODE_EDITS.items() if x.applies(step.destination)}
    names = [f"{name}:{x.takes}" if x.takes else name for name, x in edits.items()]
    names = [CODE if name.startswith(CONSTANT) else name for name in names]
    names += [cause.name for cause in causes if Action(cause).applies(step)]
    return f"here there are {', '.join(names)}"
