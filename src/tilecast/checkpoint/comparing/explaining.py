"""Finding the scale rule and the rounding that made a quantized model from its original."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from tilecast._support.atomic import PathLike
from tilecast._support.escaping import printable
from tilecast._support.guesses import Advising
from tilecast.checkpoint.comparing.pairs import Pair, describe, pair_up
from tilecast.checkpoint.comparing.trials import (
    Candidates,
    ElementRule,
    Misses,
    ScaleFault,
    Trials,
    encoding_of,
)
from tilecast.checkpoint.comparing.verifying import differences
from tilecast.checkpoint.scheduling import Progress, Runner, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns, first_and_count
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.golden.limits import Limits
from tilecast.plans.recipe import Recipe

Item = TypeVar("Item")

_FEWEST_SCALES = 4  # if fewer differ, a limit may fit them by chance


@dataclass(frozen=True)
class Rerounding:
    """The best result of dividing the original by the stored scales, and rounding again."""

    rounding: str
    quotient: str  # the type that the quotient is rounded to first
    mismatches: int
    strays: int  # elements that no rounding of their quotient gives


@dataclass(frozen=True)
class Finding:
    """The recipe that made some tensors, or else the recipe that comes nearest."""

    tensors: tuple[str, ...]
    stored_as: str
    weights: int
    recipe: str | None  # as `convert` takes it; None if no recipe has such scales
    options: Mapping[str, Any]  # every option, with the defaults filled in
    mismatches: int  # weights to which the recipe gives another value
    other_scales_share: float
    has_other_tensor_scales: bool  # NVFP4's tensor scales are not the recipe's
    alternatives: tuple[str, ...]  # recipes that do just as well
    shares_tensor_scales: bool  # among the layers that runtimes fuse
    rerounding: Rerounding | None  # None unless the recipe misses some weights
    gives_elements: bool  # the recipe gives every stored element, whatever the scales
    inverted: str | None  # "scales" or "tensor scale", if that is stored as its reciprocal
    factors: tuple[float, float] | None  # the least and the most by which a whole tensor is off
    limits: Limits | None  # where an MX exponent steps up, if no recipe has such a rule

    def __str__(self) -> str:
        lines = [f"{first_and_count(self.tensors)}: {self.stored_as}"]
        if self.recipe is not None:
            named = ("preset", "scale_rule", "scale_to", "scale_format", "rounding")
            how = (f"{x.replace('_', ' ')} {self.options[x]}" for x in named if x in self.options)
            outcome = f"gives all {self.weights:,} weights"
            if self.mismatches and self.gives_elements:
                outcome = "gives every element, but not the stored scales"
            elif self.mismatches:
                outcome = f"comes nearest, and misses {self._share(self.mismatches)}"
            lines.append(f"--to {self.recipe} {outcome}: {', '.join(how)}.")
            if self.other_scales_share:
                lines.append(f"{100 * self.other_scales_share:.3g}% of its scales differ.")
        if self.inverted:
            lines.append(
                f"What is stored is the reciprocal of the {self.inverted}, so the model computes "
                "wrongly. Some layouts multiply by it, and others divide."
            )
        elif self.factors:
            factors = " to ".join(dict.fromkeys(f"{x:.3g}" for x in self.factors))
            lines.append(
                f"Each tensor is its original times about {factors}: "
                "either its scales are off by that factor, or the weights were scaled."
            )
        elif self.has_other_tensor_scales:
            lines.append("A stored tensor scale is not the largest magnitude over 2688, in FP32.")
        if self.limits:
            lines.append(f"One rule gives the scales: {self.limits}.")
        if self.alternatives:
            lines.append(f"These do just as well: {', '.join(self.alternatives)}.")
        if self.shares_tensor_scales:
            lines.append("Fused layers share a tensor scale, as with --target compressed-tensors.")
        if self.rerounding is not None and not self.gives_elements:
            lines.append(self._describe_rerounding(self.rerounding))
        return "\n  ".join(map(printable, lines))

    def _describe_rerounding(self, found: Rerounding) -> str:
        scales = "that undone" if self.inverted or self.factors else "the stored scales"
        way = f"With {scales}, {found.rounding.upper()} of the {found.quotient} quotient"
        if not found.mismatches:
            return f"{way} gives every element."
        way += f" misses {self._share(found.mismatches)}."
        if found.strays:
            return (
                f"{way} {found.strays:,} are not a neighbour of their quotient: the weights were "
                "changed, as calibration does, or the elements are stored wrongly, or this is not "
                "their original."
            )
        return (
            f"{way} Each is the other neighbour, as in stochastic or learned rounding, or after a "
            "small change to the weights."
        )

    def _share(self, count: int) -> str:
        return f"{count:,} of {self.weights:,} weights ({100 * count / self.weights:.3g}%)"


@dataclass(frozen=True)
class Explanation(Advising):
    """True if recipes account for the whole model."""

    findings: tuple[Finding, ...]
    changed: tuple[str, ...]  # tensors that are stored as in the original, with other values
    unpaired: Mapping[str, str]  # why each of the other tensors could not be compared

    def __bool__(self) -> bool:
        return not (self.changed or self.unpaired or any(x.mismatches for x in self.findings))

    def __str__(self) -> str:
        parts = list(map(str, self.findings))
        if self.changed:
            parts.append(
                f"{first_and_count(self.changed)}: stored as in the original, with other values. "
                "Smoothing and rotation do that, and so does another original."
            )
        if names := list(self.unpaired):
            parts.append(
                f"{first_and_count(names)}: not compared ({printable(self.unpaired[names[0]])})."
            )
        return "\n\n".join(parts)

    def to_dict(self) -> dict[str, Any]:
        return {"explained": bool(self), **asdict(self)}


def explain(
    original: PathLike,
    quantized: PathLike,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    scheduler: Scheduler = None,
    progress: Progress = None,
) -> Explanation:
    """Finds the scale rule and the rounding that give a quantized model from its original.

    Args:
        include: Patterns such as "*.mlp.*", of which a tensor's name must match one.
        exclude: Patterns of names to leave out.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of weights done and the number of all.
    """
    pairing = pair_up(quantized, original, include, exclude)
    kinds: dict[object, list[Pair]] = {}
    kept = []
    for pair in pairing.pairs:
        stored, before = map(encoding_of, pair)
        if stored == before or not all(side.holds_weights for side in pair):
            kept.append(pair)
        else:
            kind = replace(stored, shape=()), len(stored.shape), pair.tensor.scheme
            kinds.setdefault(kind, []).append(pair)
    if not kinds:
        raise ArgumentError(
            "no tensor is in both models and stored in two rules, so there is no quantization to "
            "explain; verify compares their values"
        )
    advance = counting(progress, sum(x.tensor.size for pairs in kinds.values() for x in pairs))
    findings = []
    with running_on(scheduler) as runner:
        for finding in (x for pairs in kinds.values() for x in _search(pairs, runner)):
            findings.append(finding)
            advance(finding.weights)
        compared = differences(kept, runner)
        changed = tuple(name for name, difference in compared if difference.mismatches)
    pairing.check_unchanged()
    return Explanation(tuple(findings), changed, pairing.unpaired)


def _search(pairs: Sequence[Pair], runner: Runner) -> Iterator[Finding]:
    """Yields a finding for each set of tensors that one recipe gives exactly, then for the rest."""
    trials = Trials(pairs, runner)
    while pairs:
        recipes = _contenders(pairs[0], trials)
        misses = trials.of_recipes(recipes, [x.tensor.name for x in pairs]) if recipes else {}
        exact = [
            [x for x in pairs if not misses[x.tensor.name][n].weights] for n in range(len(recipes))
        ]
        covered = max(exact, key=len, default=[]) or _alike(pairs, trials)
        rows = [misses[x.tensor.name] for x in covered if recipes]
        totals = [Misses.total(column) for column in zip(*rows, strict=True)]
        costs = [(total.cost, total.scales) for total in totals]
        yield _finding(covered, _best(recipes, costs), _best(totals, costs), trials)
        done = {x.tensor.name for x in covered}
        pairs = [x for x in pairs if x.tensor.name not in done]


def _alike(pairs: Sequence[Pair], trials: Trials) -> Sequence[Pair]:
    """The tensors whose scales have the same kind of fault as the first one's, or none as it."""
    if not pairs[0].tensor.is_scaled:
        return pairs
    faults = trials.scale_faults([x.tensor.name for x in pairs])
    return [x for x, fault in zip(pairs, faults, strict=True) if fault.kind == faults[0].kind]


def _contenders(pair: Pair, trials: Trials) -> list[Recipe]:
    """The recipes that do best on a sample: first by their scales, and then by their values."""
    candidates, name = Candidates(pair), pair.tensor.name

    def sample(recipes: list[Recipe]) -> list[Misses]:
        return trials.of_recipes(recipes, [name], sample=True)[name] if recipes else []

    rules = candidates.scale_rules()
    misses = sample(rules)
    if misses and all(x.scales for x in misses) and "scale_to" in rules[0].options:
        # Tools scale to many values, such as 127.5 or 240; the stored scales tell which.
        scale_to = rules[0].options["scale_to"] * misses[0].scale_ratio
        more = candidates.scale_rules(round(2 * scale_to) / 2) if math.isfinite(scale_to) else []
        rules, misses = rules + more, misses + sample(more)
    best = _best(rules, [x.scales for x in misses])
    # If only the scales are stored wrongly, the elements still show the rule.
    best += (rule for rule, x in zip(rules, misses, strict=True) if x.weights and not x.elements)
    recipes = candidates.roundings(best)
    return _best(recipes, [x.cost for x in sample(recipes)])


def _finding(
    pairs: Sequence[Pair], best: list[Recipe], totals: list[Misses], trials: Trials
) -> Finding:
    names, weights = [x.tensor.name for x in pairs], sum(x.tensor.size for x in pairs)
    total = totals[0] if totals else Misses(weights, weights, weights)
    can_reround = total.weights and pairs[0].tensor.is_scaled
    faults = trials.scale_faults(names) if can_reround else [ScaleFault()]
    factors, inverted = [x.factor for x in faults], faults[0].inverted
    stored = encoding_of(pairs[0].tensor)
    is_mx = isinstance(stored.format, BlockFormat) and stored.format.family is Family.MX
    # Scales that are all off by one factor also fit a limit, but the elements do not follow it.
    has_other_rule = (
        is_mx and factors[0] == 1 and total.scales >= _FEWEST_SCALES * stored.block_size
    )
    return Finding(
        tuple(names),
        describe(pairs[0].tensor),
        weights,
        best[0].spec if best else None,
        {key: x for key, x in best[0].options.items() if x is not None} if best else {},
        total.weights,
        total.scales / weights,
        bool(total.tensor_scales),
        tuple(recipe.spec for recipe in best[1:]),
        any(name in trials.fused for name in names),
        _rerounding(pairs[0], names, trials) if can_reround else None,
        not total.elements and pairs[0].tensor.is_scaled,
        inverted if inverted in (None, "scales") else "tensor scale",
        (min(factors), max(factors)) if factors[0] != 1 else None,
        trials.limits(names) if has_other_rule else None,
    )


def _rerounding(first: Pair, names: list[str], trials: Trials) -> Rerounding:
    own = first.reference.value_format  # some tools compute in the original's type
    quotients = [FP32, own] if own in (BF16, FP16) else [FP32]
    rules = [ElementRule(mode, fmt) for fmt in quotients for mode in Rounding]
    rules = _best(rules, trials.of_element_rules(rules, names[:1], sample=True)[:-1])
    *counts, strays = trials.of_element_rules(rules, names)
    rule = _best(rules, counts)[0]
    return Rerounding(rule.rounding.value, rule.quotient.name, min(counts), strays)


def _best(items: Sequence[Item], costs: Sequence[Any]) -> list[Item]:
    return [item for item, cost in zip(items, costs, strict=True) if cost == min(costs)]
