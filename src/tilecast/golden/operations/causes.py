"""What a cause is, and the causes that many operations share.

A cause either changes settings, and is then printed as the options that say so, or wraps the
computation in a step, and is printed as `--quirk NAME`. A new one is an entry in a casebook.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import FloatFormat, Format
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.golden.job import Job, run
from tilecast.golden.operations import faults

Test = Callable[[Job], Any]
HOPS = (FP32, FP16, BF16)  # the types that a kernel may pass through


def always(job: Job) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Cause:
    name: str
    text: str
    topics: str  # two causes that share one of these words are not tried together
    applies: Test = always
    step: faults.Step | None = None
    change: Callable[[Job], Job] | None = None
    sums_up: tuple[str, ...] = ()  # the causes that this one is short for

    @cached_property
    def parts(self) -> frozenset[str]:
        return frozenset(self.sums_up or (self.name,))

    def apply(self, job: Job) -> Job:
        if self.change is None:
            return self.as_quirk(job)
        changed = self.change(job)
        # No option can spell a change to every channel's parameter.
        by_channel = any(new.ndim and new is not job[x] for x, new in changed.parameters.items())
        return self.as_quirk(job) if by_channel else changed

    def as_quirk(self, job: Job) -> Job:
        listed = job.book.causes
        quirks = sorted([*job.quirks, self], key=lambda x: listed.index(x) if x in listed else -1)
        return replace(job, quirks=tuple(quirks))

    def compute(self, job: Job) -> Array:
        """The result of `job` with this quirk around it."""
        job = self.change(job) if self.change else job
        return self.step(job) if self.step else run(job)


def setting(name: str, text: str, topics: str, applies: Test = always, **changes: Any) -> Cause:
    """A cause that is just other settings. It applies to a job that has them, with other values."""
    parts = changes.pop("sums_up", ())

    def is_new(job: Job) -> bool:
        present = {**job.settings, "destination": job.destination}
        if job.operation is not job.book.operation:  # a device has options of its own
            present = {x.name: job[x.name] for x in job.operation.options if x.name != "device"}
            present |= {"destination": job.destination}
        if not (changes.keys() <= present.keys() and applies(job)):
            return False
        return any(present[key] != new for key, new in changes.items())

    return Cause(name, text, topics, is_new, None, lambda job: job.but(**changes), parts)


def causes_for(job: Job) -> list[Cause]:
    """Those that are not in force, and that do not contradict a quirk that is."""
    listed = job.book.causes
    taken = {topic for cause in job.quirks if cause in listed for topic in cause.topics.split()}
    found = [c for c in listed if c.applies(job) and not taken.intersection(c.topics.split())]
    if job.operation is job.book.operation:
        return found
    return [c for c in found if c.change is None or c.change(job).is_offered()]


def loses(hop: Format, job: Job) -> bool:
    """Whether some source value is none of `hop`."""
    return job.source not in (HOPS if hop == FP32 else (hop,)) and job.source.bits > 8


def via(hop: Format, applies: Test, step: faults.Step) -> Cause:
    text = f"a hop through {hop}: two roundings"
    return Cause(f"via-{hop.name.lower()}", text, "hop", applies, step)


def all_in_fp16(applies: Test, step: faults.Step) -> Cause:
    text = "inputs and arithmetic are all in FP16"
    return Cause("all-in-fp16", text, "hop inputs", applies, step)


def _inputs_in(hop: Format) -> Cause:
    return Cause(
        f"inputs-in-{hop.name.lower()}",
        f"the inputs are rounded to {hop} first",
        "inputs",
        lambda job: loses(hop, job) and (job.parameters or not job.source.is_integer),
        faults.inputs_in(hop),
    )


def _rounds(job: Job) -> bool:
    is_whole = job.source.is_integer and job.destination.is_integer and not job.parameters
    return "rounding" in job.settings and job.variant is None and not is_whole


def keeps_subnormals(fmt: Format, job: Job) -> bool:
    return isinstance(fmt, FloatFormat) and not job.settings.get("flush_subnormals")


_MODES = {
    Rounding.RNE: "ties go to even",
    Rounding.RNA: "ties go away from zero",
    Rounding.RHB: "ties go up",
    Rounding.RTZ: "it truncates toward zero",
    Rounding.RTM: "it rounds down",
    Rounding.RTP: "it rounds up",
    Rounding.RTO: "it rounds to odd",
}

# fmt: off
MODES = [
    setting(mode.value, how, "rounding algo", _rounds, rounding=mode)
    for mode, how in _MODES.items()
]
SATURATION = (
    setting("saturate", "saturation is on", "saturation", saturate=True),
    setting("no-saturate", "saturation is off", "saturation", saturate=False),
)
POSITIVE_ZERO = Cause("positive-zero", "a zero result loses its sign", "zero",
                      lambda job: job.destination.descriptor.has_signed_zero, faults.positive_zero)
FLUSHES = (
    Cause("flush-results", "subnormal results are flushed to zero", "out",
          lambda job: keeps_subnormals(job.destination, job), faults.flush_results),
    Cause("flush-inputs", "subnormal inputs are flushed to zero", "in",
          lambda job: keeps_subnormals(job.source, job), faults.flush_inputs),
    Cause("flush-unrounded", "results that are subnormal before rounding are flushed", "out",
          lambda job: keeps_subnormals(job.destination, job) and _rounds(job),
          faults.flush_unrounded),
)
NARROWED_INPUTS = _inputs_in(FP16), _inputs_in(BF16)
# fmt: on
