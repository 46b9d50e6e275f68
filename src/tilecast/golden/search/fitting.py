"""Finding the rules that turn one step's results into a dump, on a sample of the elements.

Each round scores every action in every region at once, by the elements that it fixes and breaks,
and lays the best rule over those found so far. Then it tries to do with fewer or simpler ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, FloatFormat
from tilecast.golden.causes.catalog import causes_for
from tilecast.golden.causes.cause import Cause
from tilecast.golden.causes.code_edits import CODE_EDITS, CONSTANT, MOST_STEPS
from tilecast.golden.causes.regions import BELOW, FROM, NOT, SIGNS, TERMS, Facts
from tilecast.golden.causes.rules import Action, Rule, Shorthand, split_rules, trace
from tilecast.golden.search.evidence import action_cost, cost, evidence, region_cost
from tilecast.program.elements import Mask, Sort, place
from tilecast.program.steps import Step

Terms = tuple[str, ...]
_cost = cache(region_cost)

MOST_RULES = 10
ELEMENT_COST = 24  # of one that stays wrong, beside the costs of `evidence`
_OFFERS = 6  # amounts that are tried for each edit
_RUNNERS_UP = 6


class Fitter:
    """`step` is flat, and `held` is a sample of a dump of `size` elements.

    With `only_nans`, all results are NaN in both, and the rules say so.
    """

    def __init__(self, step: Step, held: Codes, size: int, only_nans: bool = False) -> None:
        base, given = split_rules(step)
        if given:  # they decide their elements, so no new rule could reach those
            free = ~np.logical_or.reduce([where for where, _ in trace(given, Facts(base))])
            base, held = base.select(np.flatnonzero(free)), held[free]
        self.facts, self.held, self.size = Facts(base), held, size
        self.format, self._only_nans = step.destination, only_nans

    @cached_property
    def alternatives(self) -> dict[Cause, Codes]:
        """The results with each further cause."""
        step, outputs = self.facts.step, {}
        if self._only_nans:
            return {}
        for cause in causes_for(step.without_quirks()):
            with suppress(ArgumentError):  # as for HYBRID under a quirk that widens the input
                if cause not in step.quirks:
                    outputs[cause] = cause.result_of(step).codes
        return {cause: y for cause, y in outputs.items() if (y != self.facts.result).any()}

    def results(self, rules: list[Rule]) -> Codes:
        codes = self.facts.result
        for rule in reversed(rules):
            codes = self._after(rule, codes)
        return codes

    def _after(self, rule: Rule, codes: Codes) -> Codes:
        return np.where(self.facts.region(rule.terms, codes), self._done(rule.action, codes), codes)

    def _done(self, action: Action, codes: Codes) -> Codes:
        if action.cause:
            return self.alternatives[action.cause]
        return np.asarray(
            CODE_EDITS[action.edit].apply(codes, action.amount, self.facts), codes.dtype
        )

    def grown(self, rules: list[Rule], most: int = MOST_RULES) -> list[Rule]:
        """Puts further rules in front, for as long as they fix more than chance would."""
        codes = self.results(rules)
        while len(rules) < most and (codes != self.held).any():
            for rule in itertools.islice(self._best_rules(codes), _RUNNERS_UP):
                after = self._after(rule, codes)
                bits = evidence(rule, codes, Array(after, self.format), self.held, self.size)
                if bits > 0 or rule.is_nan_code:
                    rules, codes = [rule, *rules], after
                    break
            else:
                break
        return rules

    def simplified(self, rules: list[Rule]) -> list[Rule]:
        """Finds fewer or wider rules. An early one may have been fitted around later faults."""
        if self.price(other := self._widened(rules)) < self.price(rules):
            return self.simplified(other)
        if len(rules) < 2:
            return rules
        for count in (1, 2):
            for dropped in itertools.combinations(rules, count):
                kept = [rule for rule in rules if rule not in dropped]
                other = self.grown(kept, len(kept) + 1)
                if self.price(other) < self.price(rules):
                    return self.simplified(other)
        return rules

    def _widened(self, rules: list[Rule]) -> list[Rule]:
        """Tries each rule with one term less, since two faults may both act where they meet."""
        if (self.results(rules) == self.held).all():
            return rules
        options = [rules]
        for rule in (rule for rule in rules if len(rule.terms) > 1):
            others = [x for x in rules if x is not rule]
            for term in rule.terms:
                wider = Rule.of(tuple(x for x in rule.terms if x != term), rule.action, self.format)
                options += [[wider, *others], [*others, wider]]
        return min(options, key=self.price)

    def price(self, rules: list[Rule]) -> int:
        left = np.count_nonzero(self.results(rules) != self.held)
        return sum(map(cost, rules)) + ELEMENT_COST * int(left)

    def _best_rules(self, codes: Codes) -> Iterator[Rule]:
        wrong = codes != self.held
        cells = Cells(self.facts, codes, wrong)
        actions, outputs = self._actions(codes, wrong, cells)
        # An element that is changed and still wrong counts a little against the rule.
        loss = np.where(wrong, 1, 4).astype(np.int8)
        gains = np.where(outputs == self.held, np.int8(4), -loss) * (outputs != codes)
        regions, members, costs = cells.regions()
        gain = members.astype(np.float32) @ cells.totals(gains).T.astype(np.float32)
        scores = gain * (ELEMENT_COST / 4) - costs[:, None] - [*map(action_cost, actions)]
        scores[gain <= 0] = -np.inf
        best = scores.max(axis=0)
        for column in np.argsort(-best, kind="stable"):
            if best[column] > -np.inf:
                terms = regions[scores[:, column].argmax()]
                if self._only_nans:
                    terms = (*(term for term in terms if term != "all"), "nan-result")
                yield Rule.of(terms, actions[column], self.format)

    def _actions(self, codes: Codes, wrong: Mask, cells: Cells) -> tuple[list[Action], Codes]:
        offered = [Action(None, name, amount) for name, amount in self._edits(codes, wrong, cells)]
        offered += (Action(x) for x in self.alternatives if not isinstance(x, Shorthand))
        outputs = {action: self._done(action, codes) for action in offered}
        wanted = self.held[wrong]
        actions = [x for x in offered if x == offered[0] or (outputs[x][wrong] == wanted).any()]
        return actions, np.stack([outputs[action] for action in actions])

    def _edits(self, codes: Codes, wrong: Mask, cells: Cells) -> Iterator[tuple[str, int]]:
        """Each edit, with the amounts that the wrong elements of some cell suggest."""
        numbers = cells.numbers()[wrong]
        suggested = self._amounts(codes[wrong], self.held[wrong], wrong, numbers)
        for name, edit in CODE_EDITS.items():
            if edit.applies(self.format):
                amounts = _commonest(*suggested[name]) if edit.takes else [0]
                yield from ((name, amount) for amount in amounts)

    def _amounts(
        self, was: Codes, now: Codes, wrong: Mask, numbers: Codes
    ) -> dict[str, tuple[Codes, Codes]]:
        """For each edit, the amount that would fix each of some elements, and their cells."""
        fmt, negative = self.format, self.facts.negative[wrong]
        spare = 64 - fmt.bits
        added = ((now - was).astype(np.uint64) << np.uint64(spare)).view(np.int64) >> spare
        up, away = added, np.where(negative, -added, added)
        moves = np.ones(was.size, bool)
        if isinstance(fmt, FloatFormat):
            before, after = place(was, fmt), place(now, fmt)
            moves = (before.sort < Sort.NAN) & (after.sort < Sort.NAN)
            up, away = after.ordinal - before.ordinal, abs(after.ordinal) - abs(before.ordinal)
        amounts = {CONSTANT: (now, numbers), "flip": (was ^ now, numbers)}
        amounts["plus-minus"] = now[~negative], numbers[~negative]
        amounts["limit"] = now, np.zeros_like(numbers)
        for name, steps in (("add", added), ("up", up), ("away", away)):
            is_short = (steps != 0) & (steps >= -MOST_STEPS) & (steps <= MOST_STEPS)
            fits = is_short & (moves | (name == "add"))
            amounts[name] = steps[fits], numbers[fits]
        for name, bits, others in (
            ("clear", was & ~now, now & ~was),
            ("set", now & ~was, was & ~now),
        ):
            masks = np.zeros(numbers.max() + 1, was.dtype)
            only = others == 0
            np.bitwise_or.at(masks, numbers[only], bits[only])
            amounts[name] = masks[numbers[only]], numbers[only]
        return amounts


def _commonest(amounts: Codes, cells: Codes) -> list[int]:
    """Of the amounts that a good part of some cell's elements ask for, the most asked for."""
    values, which = np.unique(amounts, return_inverse=True)
    if not values.size:
        return []
    pairs, counts = np.unique(cells * values.size + which, return_counts=True)
    is_typical = 4 * counts > np.bincount(cells)[pairs // values.size]
    votes = np.bincount(pairs % values.size, counts * is_typical)
    return [int(values[at]) for at in np.argsort(-votes, kind="stable")[:_OFFERS] if votes[at]]


class Cells:
    """Elements that no term tells apart form a cell, so a region is a set of a few dozen cells."""

    def __init__(self, facts: Facts, codes: Codes, wrong: Mask) -> None:
        self._names = [*TERMS, *_thresholds(facts, wrong)]
        masks = np.stack([facts.holds(name, codes) for name in self._names])
        weights = np.uint64(1) << np.arange(len(masks), dtype=np.uint64)
        keys = np.bitwise_or.reduce(masks * weights[:, None])
        self.order = np.argsort(keys, kind="stable")  # the elements, cell by cell
        keys = keys[self.order]
        self.starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        self._members = masks[:, self.order[self.starts]]
        self._wrong = _as_bits(self.totals(wrong) > 0)

    def totals(self, values: Codes) -> Codes:
        """The sum over each cell, along the last axis."""
        return np.add.reduceat(values.take(self.order, -1), self.starts, -1, np.int32)

    def numbers(self) -> Codes:
        """Each element's cell."""
        numbers = np.empty(self.order.size, np.intp)
        sizes = np.diff(np.append(self.starts, self.order.size))
        numbers[self.order] = np.repeat(np.arange(sizes.size), sizes)
        return numbers

    def regions(self) -> tuple[list[Terms], Codes, Codes]:
        """The regions that hold a wrong element: their simplest terms, their cells, their costs."""
        everything = (1 << self.starts.size) - 1
        terms: dict[int, str] = {}
        for name, members in zip(self._names, self._members, strict=True):
            terms.setdefault(_as_bits(members), name)
        for bits, name in list(terms.items()):
            terms.setdefault(everything & ~bits, NOT + name)
        signs = [(_as_bits(self._members[self._names.index(sign)]), sign) for sign in SIGNS]
        useful = [(bits, name) for bits, name in terms.items() if bits & self._wrong]

        found: dict[int, Terms] = {}

        def offer(bits: int, region: Terms) -> None:
            if bits & self._wrong and (bits not in found or _cost(region) < _cost(found[bits])):
                found[bits] = region

        for position, (bits, name) in enumerate(useful):
            offer(bits, (name,))
            for other, second in useful[:position]:
                offer(bits & other, (second, name))
        for bits, region in list(found.items()):
            for half, sign in signs:
                offer(bits & half, (sign, *region))

        width = -(-self.starts.size // 8)
        packed = np.frombuffer(b"".join(bits.to_bytes(width, "little") for bits in found), np.uint8)
        cells = np.unpackbits(packed.reshape(-1, width), 1, self.starts.size, "little")
        return list(found.values()), cells, np.array([*map(_cost, found.values())])


def _as_bits(members: Mask) -> int:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def _thresholds(facts: Facts, wrong: Mask) -> Iterator[str]:
    """Where the wrong numbers begin and end, and where they begin to outnumber the right ones."""
    exponents, is_wrong = facts.exponent[facts.is_number], wrong[facts.is_number]
    if not is_wrong.any():
        return
    lowest = int(exponents.min())
    balance = np.cumsum(np.bincount(exponents - lowest, np.where(is_wrong, 1, -1)))
    first, last = int(exponents[is_wrong].min()), int(exponents[is_wrong].max())
    for power in {first, lowest + int(balance.argmin()) + 1}:
        yield f"{FROM}{power}"
    for power in {last + 1, lowest + int(balance.argmax()) + 1}:
        yield f"{BELOW}{power}"
