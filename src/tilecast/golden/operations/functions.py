"""The functions: the general casebook, inputs that cover exp's range, and rsqrt in two steps."""

from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, FloatFormat
from tilecast.golden.job import Casebook, Job
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.general import found_inputs, general_casebook
from tilecast.golden.operations.points import BESIDE, special_codes
from tilecast.golden.operations.streams import Dice, interleaved
from tilecast.ops import functions
from tilecast.ops.operation import Operation


def _exp_inputs(job: Job, dice: Dice) -> Codes:
    """Most codes give 0, 1 or infinity, so every other input is the logarithm of some result."""
    fmt, count = job.source, job.x.size
    assert isinstance(fmt, FloatFormat)
    found = found_inputs(job, Dice(int(dice.words(1)[0])))
    results = np.concatenate([*special_codes(fmt), dice.codes(fmt, count)])
    positive = Array(results & ((1 << fmt.sign_bit) - 1), fmt)
    logarithms = functions.log(positive).codes
    places = fmt.ordinal(np.where(fmt.is_nan(logarithms), 0, logarithms))
    near = np.add.outer(places, BESIDE).clip(*fmt.ordinals).reshape(-1, 1)
    return interleaved(found, fmt.from_ordinal(near[:count]))[:count]


def _in_two_steps(name: str, text: str, first: Operation, second: Operation) -> Cause:
    def step(job: Job) -> Array:
        options = job.rounding, job["flush_subnormals"]
        return second([first(job.inputs, None, options)], None, options)

    return Cause(name, text, "operands -ties -carry", step=step)


def _without_ties(operation: Operation) -> Casebook:
    """An irrational result is never halfway between two codes."""
    return replace(general_casebook(operation), is_tie=lambda job: np.zeros(job.x.shape, bool))


_ROOT, _RECIPROCAL = functions.SQRT, functions.RECIPROCAL
CASEBOOKS = (
    general_casebook(
        functions.RSQRT,
        _in_two_steps("root-first", "it divides 1 by the rounded root", _ROOT, _RECIPROCAL),
        _in_two_steps("root-last", "it takes the root of a rounded 1 / x", _RECIPROCAL, _ROOT),
    ),
    replace(_without_ties(functions.EXP), edges=_exp_inputs),
    _without_ties(functions.LOG),
)
