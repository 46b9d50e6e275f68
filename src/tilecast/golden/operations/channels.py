"""The causes of parameters per channel: only the first is used, or they run along another axis.

They depend on an element's place, which a job keeps for them while its elements are picked.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.job import Job
from tilecast.golden.operations.causes import Cause
from tilecast.placement.shapes import Shape


def with_channel_causes(job: Job, given: Mapping[str, Codes]) -> Job:
    """`given` has each parameter before it was spread over the elements, or cut to them."""
    shape = job.x.shape
    varied = {name: codes for name, codes in given.items() if job[name].ndim and np.ptp(codes)}
    if not varied:
        return job
    groups = {"": varied}
    if len(varied) > 1:
        groups |= {name: {name: codes} for name, codes in varied.items()}
    causes = [cause for name, group in groups.items() for cause in _causes(name, group, shape)]
    book = replace(job.book, causes=(*causes, *job.book.causes))
    return replace(job, book=book, places=np.arange(job.x.size).reshape(shape))


def _causes(alone: str, group: Mapping[str, Codes], shape: Shape) -> Iterator[Cause]:
    """`alone` is the name of a parameter that has the fault while the others do not."""
    what, word = " and ".join(group).replace("_", " "), alone.replace("_", "-")
    first = {name: np.broadcast_to(codes.flat[0], shape) for name, codes in group.items()}
    text = f"every element takes the {what} of the first channel"
    yield Cause(f"first-{word or 'channel'}", text, "channels", change=partial(_misread, first))

    own = {axis for codes in group.values() for axis in _axes(codes.shape, len(shape))}
    others = [axis for axis in _axes(shape, len(shape)) if axis not in own]
    for axis in others if len(own) == 1 else ():
        lying = [size if along == axis else 1 for along, size in enumerate(shape)]
        # Past the last channel they start again; a kernel that reads on gives other data there.
        turned = {name: np.broadcast_to(np.resize(x, lying), shape) for name, x in group.items()}
        name = f"{word}-" * bool(word) + "wrong-axis" + f"-{axis}" * (len(others) > 1)
        text = f"the channels of the {what} run along axis {axis}, not along axis {min(own)}"
        yield Cause(name, text, "channels", change=partial(_misread, turned))


def _axes(shape: Shape, ndim: int) -> list[int]:
    return [axis for axis, size in enumerate(shape, ndim - len(shape)) if size > 1]


def _misread(parameters: Mapping[str, Codes], job: Job) -> Job:
    assert job.places is not None
    at = np.unravel_index(job.places, next(iter(parameters.values())).shape)
    kept = {name: codes for name, codes in parameters.items() if job[name].ndim}
    return job.but(None, None, **{name: Array(x[at], job[name].format) for name, x in kept.items()})
