"""Rules: what a kernel does in one region, spelled `REGION=ACTION` and given as a quirk.

An action is an edit of the code, or any cause of the casebook, which then acts in that region
alone. Like every quirk, the rule given first is the outermost: it has the last word.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilecast._support.arguments import parse_integer
from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, Format
from tilecast.golden.elements import Mask
from tilecast.golden.job import Job
from tilecast.golden.operations import regions
from tilecast.golden.operations.causes import MODES, SATURATION, Cause, Test
from tilecast.golden.operations.edits import CODE, CONSTANT, EDITS, MOST_STEPS
from tilecast.golden.operations.regions import TERMS, Facts

_NAN = ("nan-result",)


@dataclass(frozen=True)
class Action:
    cause: Cause | None = None
    edit: str = ""
    amount: int = 0

    def applies(self, job: Job) -> bool:
        if self.cause is None:
            return EDITS[self.edit].applies(job.destination)
        # It does no harm to ask, in one region, for the mode or the saturation that all have.
        in_force = self.cause in MODES and job.rounding.value == self.cause.name and not job.variant
        return in_force or self.cause.applies(job) or _is_saturation(self.cause, job)

    def spell(self, fmt: Format) -> str:
        if self.cause:
            return self.cause.name
        takes = EDITS[self.edit].takes
        amount = fmt.hex(self.amount) if takes == CODE else str(self.amount)
        return amount if self.edit == CONSTANT else f"{self.edit}:{amount}" if takes else self.edit

    def describe(self, fmt: Format) -> str:
        if self.cause is None:
            return EDITS[self.edit].text(self.amount, fmt)
        return self.cause.predicate or f"follow {self.cause.name} ({self.cause.text})"

    def results(self, facts: Facts, codes: Codes, where: Mask) -> Codes:
        """`codes`, with this done to those in `where`."""
        if self.cause is None:
            edited = EDITS[self.edit].apply(codes, self.amount, facts)
            return np.where(where, edited, codes).astype(codes.dtype, copy=False)
        codes = codes.copy()
        codes[where] = self.cause.output(facts.job.select(lambda values: values[where])).codes
        return codes


def _is_saturation(cause: Cause, job: Job) -> bool:
    return cause in SATURATION and "saturate" in job.settings


@dataclass(frozen=True, eq=False)
class Rule(Cause):
    terms: tuple[str, ...] = ()
    action: Action = Action()

    @classmethod
    def of(cls, terms: tuple[str, ...], action: Action, fmt: Format) -> Rule:
        region = "nan" if terms == _NAN and _stays_nan(action, fmt) else ",".join(terms)
        text = f"{regions.describe(terms)} {action.describe(fmt)}"
        name = f"{region}={action.spell(fmt)}"
        return cls(name, text, "", action.applies, terms=terms, action=action)

    def compute(self, job: Job) -> Array:
        """Does the rules inside it too, since they all need the same facts."""
        base, inner = without_rules(job)
        return follow([self, *inner], base)


def _stays_nan(action: Action, fmt: Format) -> bool:
    return action.edit == "signed" or (action.edit == CONSTANT and fmt.is_nan(action.amount))


def without_rules(job: Job) -> tuple[Job, list[Rule]]:
    rules = [cause for cause in job.quirks if isinstance(cause, Rule)]
    return replace(job, quirks=tuple(x for x in job.quirks if not isinstance(x, Rule))), rules


def trace(rules: Sequence[Rule], facts: Facts) -> Iterator[tuple[Mask, Codes]]:
    """From the last rule to the first: its region, and the results after it."""
    codes = facts.result
    for rule in reversed(rules):
        where = facts.region(rule.terms, codes)
        if where.any():
            codes = rule.action.results(facts, codes, where)
        yield where, codes


class Outcome(NamedTuple):
    output: Array
    ruled_by: Codes  # for each element, 1 + the position of the rule with the last word, or 0


def outcome_of(job: Job) -> Outcome:
    """The result of a flat job, and where each of its rules acts."""
    base, rules = without_rules(job)
    facts = Facts(base)
    ruled_by, last = np.zeros(job.x.shape if rules else (), np.uint16), facts.result
    for done, (where, codes) in enumerate(trace(rules, facts)):
        ruled_by[where], last = len(rules) - done, codes
    return Outcome(Array(last, job.destination), ruled_by)


def follow(rules: Sequence[Rule], job: Job) -> Array:
    if not job.x.ndim:
        return follow(rules, job.with_inputs(lambda x: x.reshape(1))).reshape(())
    *_, (_, codes) = trace(rules, Facts(job))
    return Array(codes, job.destination)


@dataclass(frozen=True, eq=False)
class Shorthand(Cause):
    """A name for rules that many kernels follow. It has its place among a casebook's causes."""


def shorthand(name: str, text: str, topics: str, applies: Test, *spellings: str) -> Cause:
    def step(job: Job) -> Array:
        return follow([_parse(spelling, job) for spelling in spellings], job)

    return Shorthand(name, text, topics, applies, step)


def parse_rule(spelling: str, job: Job) -> Rule:
    try:
        rule = _parse(spelling, job)
        if not rule.applies(job):
            raise ArgumentError(f"{spelling.partition('=')[2]} does not apply; {_accepted(job)}")
    except ArgumentError as error:
        raise ArgumentError(f"in the quirk {spelling[:80]!r}, {error}") from None
    return rule


def _parse(spelling: str, job: Job) -> Rule:
    region, _, what = (part.strip() for part in spelling.partition("="))
    terms = _NAN if region == "nan" else tuple(term.strip() for term in region.split(","))
    for term in terms:
        if not regions.is_term(term):
            raise ArgumentError(
                f"{term[:40]!r} is no region; there are {', '.join(TERMS)}, {regions.FROM}N and "
                f"{regions.BELOW}N, each also after {regions.NOT}"
            )
    action, fmt = _parse_action(what, job), job.destination
    if region == "nan" and action.edit == CONSTANT and not _stays_nan(action, fmt):
        raise ArgumentError(f"the code must be a NaN of {fmt}; nan-result= and nan-input= take any")
    return Rule.of(terms, action, fmt)


def _parse_action(text: str, job: Job) -> Action:
    fmt = job.destination
    if cause := next((cause for cause in job.book.causes if cause.name == text), None):
        return Action(cause)
    name, colon, number = (CONSTANT, ":", text) if text.startswith("0x") else text.partition(":")
    if name not in EDITS or bool(colon) != bool(EDITS[name].takes):
        raise ArgumentError(f"{text[:40]!r} is no action; {_accepted(job)}")
    amount = parse_integer(number) if colon else 0
    if EDITS[name].takes == CODE and (amount is None or not 0 <= amount < 1 << fmt.bits):
        raise ArgumentError(f"a code of {fmt} runs from 0x0 to {fmt.hex(2**fmt.bits - 1)}")
    if amount is None or (EDITS[name].takes != CODE and abs(amount) > MOST_STEPS):
        raise ArgumentError(f"{name} takes a whole number of steps, such as {name}:-1")
    return Action(None, name, amount)


def _accepted(job: Job) -> str:
    edits = {name: x for name, x in EDITS.items() if x.applies(job.destination)}
    names = [f"{name}:{x.takes}" if x.takes else name for name, x in edits.items()]
    names = [CODE if name.startswith(CONSTANT) else name for name in names]
    names += [cause.name for cause in job.book.causes if Action(cause).applies(job)]
    return f"here there are {', '.join(names)}"
