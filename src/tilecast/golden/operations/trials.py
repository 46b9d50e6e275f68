"""Filling a job with edge inputs, and what a set of inputs is blind to."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.elements import differs
from tilecast.golden.job import Job, run
from tilecast.golden.operations.causes import Cause, causes_for
from tilecast.golden.operations.streams import Dice

_TRIAL = 1024
_TRIAL_TERMS = 1 << 15
_PIECE = 1 << 20
# What a user expects a test to cover. The rarer causes would only crowd the list.
_COMMON = {"rne", "rna", "rhb", "rtz", "rtm", "rtp", "rto", "saturate", "no-saturate"}
_COMMON |= {"flush-inputs", "flush-results", "via-fp16", "via-fp32", "fp19-multiplier"}


def with_edges(job: Job, seed: int) -> Job:
    """The job on edge inputs of the same type and shape."""
    if job.terms is not None:
        rows = job.book.edges(job, Dice(seed)).reshape(*job.x.shape, -1)
        return job.reducing(Array(rows, job.source))
    columns = job.book.edges(job, Dice(seed)).reshape(job.x.size, -1).T
    inputs = (np.ascontiguousarray(column).reshape(job.x.shape) for column in columns)
    return replace(job, inputs=tuple(Array(codes, job.source) for codes in inputs))


def edge_trial(job: Job) -> Job:
    """A small case like `job`, whose inputs must be flat."""
    size = min(_TRIAL, max(_TRIAL_TERMS // job.length, 2))
    return with_edges(job.select(lambda values: np.resize(values[:size], size)), 0)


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
