"""Filling a job with edge inputs, and what a set of inputs is blind to."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, Format
from tilecast.golden.explaining.search import differs
from tilecast.golden.job import CONVERT, QUANTIZE, Job, run
from tilecast.golden.operations.causes import Cause, causes_for
from tilecast.golden.operations.convert import conversion_inputs
from tilecast.golden.operations.divide import division_inputs
from tilecast.golden.operations.quantize import quantization_inputs
from tilecast.golden.operations.streams import Dice, take

_TRIAL = 1024
_PIECE = 1 << 20
# What a user expects a test to cover. The rarer causes would only crowd the list.
_COMMON = {"rne", "rna", "rhb", "rtz", "rtm", "rtp", "rto", "saturate", "no-saturate"}
_COMMON |= {"flush-inputs", "flush-results", "via-fp16", "via-fp32", "fp19-multiplier"}


def with_edges(job: Job, seed: int) -> Job:
    """The job on edge inputs of the same type and shape."""
    source, shape, size, dice = job.source, job.x.shape, job.x.size, Dice(seed)
    if job.operation == CONVERT:
        codes = take(conversion_inputs(source, job.destination, dice), size)
    elif job.operation == QUANTIZE:
        factors, offsets = (
            np.broadcast_to(each, shape).reshape(-1)
            for each in (job.multiplier.codes, job.zero_point)
        )
        codes = quantization_inputs(source, job.destination, factors, offsets, dice)
    else:
        assert isinstance(source, BinaryFormat)
        codes, divisors = take(division_inputs(source, dice), size).T.copy()
        job = job.but(divisor=Array(divisors.reshape(shape), source))
    return job.but(x=Array(codes.reshape(shape), source))


def edge_trial(job: Job) -> Job:
    """A small case like `job`, whose inputs must be flat."""
    if job.operation == CONVERT:
        return job.but(x=_conversion_trial(job.source, job.destination))
    return with_edges(job.select(lambda values: np.resize(values[:_TRIAL], _TRIAL)), 0)


@lru_cache(maxsize=16)
def _conversion_trial(source: Format, destination: Format) -> Array:
    return Array(take(conversion_inputs(source, destination, Dice(0)), _TRIAL), source)


def unseen_causes(job: Job, output: Codes, causes: Iterable[Cause] | None = None) -> list[Cause]:
    """Those of the common causes that would change no element of a flat job's output."""

    def shows(cause: Cause) -> bool:
        starts = [0, *range(_TRIAL, output.size, _PIECE)]
        for start, stop in zip(starts, [*starts[1:], output.size], strict=True):
            piece = job.select(lambda values, at=slice(start, stop): values[at])  # type: ignore[misc]
            if differs(run(cause.apply(piece)), output[start:stop]).any():
                return True
        return False

    if causes is None:
        causes = (cause for cause in causes_for(job) if cause.name in _COMMON)
    return [cause for cause in causes if not shows(cause)]


def showable_causes(trial: Job) -> list[Cause]:
    """The common causes that the edge inputs of `trial` bring out."""
    unseen = unseen_causes(trial, run(trial).codes)
    return [c for c in causes_for(trial) if c.name in _COMMON and c not in unseen]
