"""What a cause is, and the causes that many operations share.

A cause either changes settings, and is then printed as the options that say so, or wraps the
computation in a step, and is printed as `--quirk NAME`. A new one is an entry in a casebook.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import BinaryFormat, FloatFormat, Format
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
    # Two causes that share one of these words are not tried together. With a "-" before it, a word
    # only keeps out the causes that have it plain.
    topics: str
    applies: Test = always
    step: faults.Step | None = None
    change: Callable[[Job], Job] | None = None
    sums_up: tuple[str, ...] = ()  # the causes that this one is short for
    is_rare: bool = False  # tried only where the others explain nothing, or need company
    predicate: str = ""  # for a rule that has it as its action: completes "these values ..."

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

    def output(self, job: Job) -> Array:
        """With this cause in place of any quirk that it contradicts."""
        kept = tuple(other for other in job.quirks if go_together((self, other)))
        changed = self.apply(replace(job, quirks=kept))
        if (changed.source, changed.destination) != (job.source, job.destination):
            plain = replace(changed, quirks=())
            changed = replace(plain, quirks=tuple(x for x in changed.quirks if x.applies(plain)))
        return run(changed)

    def compute(self, job: Job) -> Array:
        """The result of `job` with this quirk around it."""
        job = self.change(job) if self.change else job
        return self.step(job) if self.step else run(job)


def setting(name: str, text: str, topics: str, applies: Test = always, **changes: Any) -> Cause:
    """A cause that is just other settings. It applies to a job that has them, with other values."""
    parts, predicate = changes.pop("sums_up", ()), changes.pop("predicate", "")

    def is_new(job: Job) -> bool:
        present = {**job.settings, "destination": job.destination}
        if job.operation is not job.book.operation:  # a device has options of its own
            present = {x.name: job[x.name] for x in job.operation.options if x.name != "device"}
            present |= {"destination": job.destination}
        if not (changes.keys() <= present.keys() and applies(job)):
            return False
        return any(present[key] != new for key, new in changes.items())

    def change(job: Job) -> Job:
        return job.but(**changes)

    return Cause(name, text, topics, is_new, None, change, parts, predicate=predicate)


def idiom(
    name: str, text: str, topics: str, applies: Test, step: faults.Step, does: str = ""
) -> Cause:
    return Cause(name, text, topics, applies, step, is_rare=True, predicate=does)


def causes_for(job: Job) -> list[Cause]:
    """Those that are not in force, and that do not contradict a quirk that is."""
    listed = job.book.causes
    quirks = [cause for cause in job.quirks if cause in listed]
    found = [c for c in listed if c.applies(job) and all(go_together((c, q)) for q in quirks)]
    if job.operation is job.book.operation:
        return found
    return [c for c in found if c.change is None or c.change(job).is_offered()]


def go_together(causes: Iterable[Cause]) -> bool:
    topics = [topic for cause in causes for topic in cause.topics.split()]
    plain = [topic for topic in topics if not topic.startswith("-")]
    return len(plain) == len(set(plain)) and not any(f"-{topic}" in topics for topic in plain)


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


def rounds(job: Job) -> bool:
    is_whole = job.source.is_integer and job.destination.is_integer and not job.parameters
    return "rounding" in job.settings and job.variant is None and not is_whole


def has_plain_mode(job: Job) -> bool:
    return isinstance(job.rounding, Rounding)


def is_float_to_float(job: Job) -> bool:
    is_binary = isinstance(job.destination, BinaryFormat)
    return is_binary and not job.source.is_integer and has_plain_mode(job)


def keeps_subnormals(fmt: Format, job: Job) -> bool:
    return isinstance(fmt, FloatFormat) and not job.settings.get("flush_subnormals")


_MODES = {
    Rounding.RNE: ("ties go to even", "round to nearest even"),
    Rounding.RNA: ("ties go away from zero", "round to nearest, away from zero on a tie"),
    Rounding.RHB: ("ties go up", "round to nearest, upward on a tie"),
    Rounding.RTZ: ("it truncates toward zero", "truncate toward zero"),
    Rounding.RTM: ("it rounds down", "round down"),
    Rounding.RTP: ("it rounds up", "round up"),
    Rounding.RTO: ("it rounds to odd", "round to odd"),
}

# fmt: off
MODES = [
    setting(mode.value, text, "rounding algo", rounds, rounding=mode, predicate=predicate)
    for mode, (text, predicate) in _MODES.items()
]
TRUNCATION = next(mode for mode in MODES if mode.name == "rtz")
SATURATION = (
    setting("saturate", "saturation is on", "saturation", saturate=True, predicate="saturate"),
    setting("no-saturate", "saturation is off", "saturation", saturate=False,
            predicate="do not saturate"),
)
FLUSH_INPUTS = Cause("flush-inputs", "subnormal inputs are flushed to zero", "in",
                     lambda job: keeps_subnormals(job.source, job), faults.flush_inputs)
NARROWED_INPUTS = _inputs_in(FP16), _inputs_in(BF16)
# fmt: on
