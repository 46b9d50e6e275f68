"""Filling a step with hard inputs, and finding the causes that its inputs cannot show."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.causes.catalog import causes_for
from tilecast.golden.causes.cause import Cause
from tilecast.golden.inputs.arithmetic import division_inputs, exp_inputs, found_inputs
from tilecast.golden.inputs.codes import Random
from tilecast.golden.inputs.conversion import conversion_inputs
from tilecast.golden.inputs.quantization import fixpipe_inputs, quantization_inputs
from tilecast.golden.inputs.sums import sum_inputs
from tilecast.program.elements import differs
from tilecast.program.elementwise import Arithmetic, Division, Elementwise
from tilecast.program.fixpipe import Fixpipe
from tilecast.program.quantization import Quantization
from tilecast.program.steps import Step
from tilecast.program.sums import Sum

_TRIAL = 1024
_TRIAL_TERMS = 1 << 15
_PIECE = 1 << 20
# What a user expects a test to cover. The rarer causes would only crowd the list.
_COMMON = {"rne", "rna", "rhb", "rtz", "rtm", "rtp", "rto", "saturate", "no-saturate"}
_COMMON |= {"flush-inputs", "flush-results", "via-fp16", "via-fp32", "fp19-multiplier"}


def has_edges(step: Step) -> bool:
    """Whether hard inputs can be made for each of its elements alone."""
    return isinstance(step, Elementwise | Sum)


def with_edges(step: Step, seed: int) -> Step:
    """The step on hard inputs of the same type and shape."""
    rows = _rows(step, Random(seed)).reshape(*step.shape, -1)
    if isinstance(step, Sum):
        return step.but(x=Array(rows, step.source))
    columns = np.moveaxis(rows, -1, 0)
    return replace(step, inputs=tuple(Array(np.array(x, order="C"), step.source) for x in columns))


def _rows(step: Step, random: Random) -> Codes:
    """The operands or the terms of each element."""
    match step:
        case Sum():
            return sum_inputs(step, random)
        case Quantization():
            return quantization_inputs(step, random)
        case Fixpipe():
            return fixpipe_inputs(step, random)
        case Division():
            return division_inputs(step, random)
        case Arithmetic():
            return (exp_inputs if step.records.name == "exp" else found_inputs)(step, random)
    return conversion_inputs(step.source, step.destination, random, step.size)


def edge_trial(step: Step) -> Step:
    """A small step like this flat one, on hard inputs."""
    size = min(_TRIAL, max(_TRIAL_TERMS * step.size // step.x.size, 2))
    return with_edges(step.select(np.arange(size) % step.size), 0)


def unseen_causes(step: Step, result: Array, causes: Iterable[Cause]) -> list[Cause]:
    """The causes that would change no element of this flat step's result."""
    output, starts = result.codes, [0, *range(_TRIAL, step.size, _PIECE)]
    pieces = [slice(*ends) for ends in zip(starts, [*starts[1:], step.size], strict=True)]

    def shows(cause: Cause) -> bool:
        return any(differs(cause.apply(step.select(at)).result, output[at]).any() for at in pieces)

    return [cause for cause in causes if not shows(cause)]


def showable_causes(trial: Step) -> list[Cause]:
    """The common causes that the hard inputs of `trial` bring out."""
    unseen = unseen_causes(trial, trial.result, common_causes(trial))
    return [cause for cause in common_causes(trial) if cause not in unseen]


def common_causes(step: Step) -> list[Cause]:
    return [cause for cause in causes_for(step) if cause.name in _COMMON]
