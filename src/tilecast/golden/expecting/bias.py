"""Tests of all elements together, for errors that are too small to show in any one of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilecast.golden.expecting.allowance import Allowance
from tilecast.golden.expecting.following import Trial
from tilecast.program.recorded.estimate import REACH, Values, wide
from tilecast.program.recorded.record import MOVES, SUMS

_FEWEST_TIES, _MOST_TIES_AWAY = 40, 0.95
# These never move an exact result to one side, as a product with a reciprocal does.
_EVEN_HANDED = MOVES | SUMS | {"given", "constant", "add", "subtract", "multiply", "square", "cast"}
_SUSPICIOUS = 5  # standard errors; a smaller mean is not worth the replays that would prove it
_PROVEN = 8  # standard errors, as random executions measure them


def ties_away(trial: Trial, name: str, allowance: Allowance) -> str | None:
    """A sum in another order may tip a tie, but it does not tip every tie away from zero."""
    x, dump = allowance.estimate, trial.computed(name)
    if x.is_exact or allowance.options or not trial.subject.last_rounding(name):
        return None
    if any(step.operation not in _EVEN_HANDED for step in trial.subject.steps_before(name)):
        return None
    if np.count_nonzero(dump != allowance.centre) < _FEWEST_TIES:
        return None
    value = wide(x.value).reshape(-1)
    is_tie = np.abs(value) - np.abs(allowance.centre) == allowance.ulp(value) / 2
    ties, first = np.unique(value[is_tie], return_index=True)
    away = np.count_nonzero(np.abs(dump[is_tie][first]) > np.abs(ties))
    if away < max(_FEWEST_TIES, _MOST_TIES_AWAY * ties.size):
        return None
    return "Ties are rounded away from zero, where the golden rounds them to even."


def bias(
    trial: Trial, name: str, allowance: Allowance, executions: Callable[[], list[Values]]
) -> str | None:
    """The noise of inner casts hides a small error in each element, but not in their mean."""
    steps = trial.subject.steps_before(name)
    if not any(step.settings.get("is_averaged") for step in steps):
        return None
    value, centre = wide(allowance.estimate.value).reshape(-1), allowance.centre
    ulp = allowance.ulp(value)
    weight = np.sign(value) / np.sqrt(allowance.deviation**2 + ulp**2 / 12)

    def weighted(errors: Values) -> Values:
        return np.nan_to_num(errors * weight, nan=0, posinf=0, neginf=0)

    errors = weighted(trial.computed(name) - centre)
    mean = errors.mean()
    if abs(mean) <= _SUSPICIOUS * _standard_error(errors, trial.dumps[name].shape):
        return None
    shared = trial.follow(is_careful=True, is_systematic=True).allowances[name].deviation
    limit = REACH * np.abs(weighted(shared)).mean()
    if abs(mean) <= limit:
        return None
    means = [weighted(x - value).mean() for x in executions()]
    # If values repeat, the last rounding need not average out either.
    repeats = abs(weighted(centre - value).mean()) + np.unique(centre).size ** -0.5
    if abs(mean) <= limit + _PROVEN * np.sqrt(np.mean(np.square(means))) + repeats:
        return None
    size = weighted(trial.computed(name) - centre).sum() / np.abs(weighted(ulp)).sum()
    side = "further from" if mean > 0 else "nearer to"
    return f"On average, the elements are {abs(size):.2g} ulp {side} zero than they should be."


def _standard_error(errors: Values, shape: tuple[int, ...]) -> float:
    """That of the mean. The errors of a row or of a column may agree."""
    rows = errors.reshape(-1, shape[-1] if shape and errors.size == np.prod(shape) else 1)
    groups = errors, rows.mean(0), rows.mean(1)
    return float(max(x.std() / x.size**0.5 for x in groups))
