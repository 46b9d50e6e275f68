"""Quirks by name, and those of NaN codes, which are read off a dump and not searched for."""

from collections.abc import Iterable

from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat, Format
from tilecast.golden.job import Job
from tilecast.golden.operations import faults
from tilecast.golden.operations.causes import Cause

SIGNED_NAN = Cause(
    "nan=signed",
    "a NaN result has the sign of its input",
    "nan",
    lambda job: isinstance(job.source, FloatFormat) and job.destination.descriptor.has_signed_zero,
    faults.signed_nan,
)


def nan_cause(code: int, fmt: Format) -> Cause:
    text = f"a NaN is written as {fmt.hex(code)}"
    return Cause(f"nan={fmt.hex(code)}", text, "nan", step=faults.nan_code(code))


def with_quirks(job: Job, names: Iterable[str]) -> Job:
    given = job
    for name in dict.fromkeys(str(name).strip().lower().replace("_", "-") for name in names):
        job = _find(name, given).as_quirk(job)
    return job


def _find(name: str, job: Job) -> Cause:
    fmt = job.destination
    known = {cause.name: cause for cause in (*job.book.causes, SIGNED_NAN)}
    is_quirk = name in known and (known[name].step or job.parameters)
    if is_quirk and known[name].applies(job):
        return known[name]
    if name.startswith("nan=0x"):
        try:
            code = int(name.removeprefix("nan="), 16)
        except ValueError:
            code = -1
        if not (0 <= code < 1 << fmt.bits and fmt.is_nan(code)):
            raise ArgumentError(f"in the quirk {name!r}, the code must be a NaN of {fmt}")
        return nan_cause(code, fmt)
    accepted = [key for key, cause in known.items() if cause.step and cause.applies(job)]
    accepted += [f"nan={fmt.hex(fmt.canonical_nan)}"] if fmt.canonical_nan else []
    raise ArgumentError(
        f"{job.book.name} from {job.source} to {fmt} with these settings has no quirk "
        f"{name!r}; it has {', '.join(accepted) or 'none'}"
    )
