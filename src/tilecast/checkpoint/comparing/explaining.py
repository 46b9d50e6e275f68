"""Finding the scale rule and the rounding that made a quantized model from its original."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tilecast._support.atomic import PathLike
from tilecast.checkpoint.comparing.candidates import Candidates
from tilecast.checkpoint.comparing.findings import Explanation, Finding, Rerounding
from tilecast.checkpoint.comparing.pairs import Pair, describe, pair_up
from tilecast.checkpoint.comparing.trials import Misses, Trials, Way, encoding_of
from tilecast.checkpoint.comparing.verifying import Bounds, differences
from tilecast.checkpoint.scheduling import Progress, Runner, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.plans.recipe import Recipe

Item = TypeVar("Item")


def explain(
    original: PathLike,
    quantized: PathLike,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    scheduler: Scheduler = None,
    progress: Progress = None,
) -> Explanation:
    """Which scale rule and rounding give the quantized model, in any layout, from its original.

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
            "no tensor is in both models and stored in two ways, so there is no quantization to "
            "explain; verify compares their values"
        )
    advance = counting(progress, sum(x.tensor.size for pairs in kinds.values() for x in pairs))
    findings = []
    with running_on(scheduler) as runner:
        for finding in (x for pairs in kinds.values() for x in _search(pairs, runner)):
            findings.append(finding)
            advance(finding.weights)
        compared = differences(kept, runner, None, Bounds(), None)
        changed = tuple(name for name, difference in compared if difference.mismatches)
    pairing.check_unchanged()
    return Explanation(tuple(findings), changed, pairing.unpaired)


def _search(pairs: Sequence[Pair], runner: Runner) -> Iterator[Finding]:
    """Each round takes away the tensors that one recipe explains, or else all that are left."""
    trials = Trials(pairs, runner)
    while pairs:
        recipes = _contenders(pairs[0], trials)
        misses = trials.of_recipes(recipes, [x.tensor.name for x in pairs]) if recipes else {}
        exact = [
            [x for x in pairs if not misses[x.tensor.name][n].weights] for n in range(len(recipes))
        ]
        covered = max(exact, key=len, default=[]) or pairs
        rows = [misses[x.tensor.name] for x in covered] if recipes else []
        totals = [Misses.total(column) for column in zip(*rows, strict=True)]
        costs = [(total.cost, total.scales) for total in totals]
        yield _finding(covered, _best(recipes, costs), _best(totals, costs), trials)
        done = {x.tensor.name for x in covered}
        pairs = [x for x in pairs if x.tensor.name not in done]


def _contenders(pair: Pair, trials: Trials) -> list[Recipe]:
    """The best on a sample: first by their scales, then by their values."""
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
    recipes = candidates.roundings(_best(rules, [x.scales for x in misses]))
    return _best(recipes, [x.cost for x in sample(recipes)])


def _finding(
    pairs: Sequence[Pair], best: list[Recipe], totals: list[Misses], trials: Trials
) -> Finding:
    names, weights = [x.tensor.name for x in pairs], sum(x.tensor.size for x in pairs)
    total = totals[0] if totals else Misses(weights, weights, weights)
    is_open = total.weights and pairs[0].tensor.is_scaled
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
        _rerounding(pairs[0], names, trials) if is_open else None,
    )


def _rerounding(first: Pair, names: list[str], trials: Trials) -> Rerounding:
    own = encoding_of(first.reference).value_format  # in which some tools compute
    ways = [Way(mode, fmt) for fmt in [FP32, *[own] * (own in (BF16, FP16))] for mode in Rounding]
    ways = _best(ways, trials.of_ways(ways, names[:1], sample=True)[:-1])
    *counts, strays = trials.of_ways(ways, names)
    way = _best(ways, counts)[0]
    return Rerounding(way.rounding.value, way.quotient.name, min(counts), strays)


def _best(items: Sequence[Item], costs: Sequence[Any]) -> list[Item]:
    return [item for item, cost in zip(items, costs, strict=True) if cost == min(costs)]
