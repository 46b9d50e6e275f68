"""Quirks by name: the causes of a casebook, and rules."""

from collections.abc import Iterable

from tilecast.errors import ArgumentError
from tilecast.golden.job import Job
from tilecast.golden.operations.causes import Cause, go_together
from tilecast.golden.operations.rules import parse_rule


def with_quirks(job: Job, names: Iterable[str]) -> Job:
    given = job
    for name in dict.fromkeys(map(plain_quirk, names)):
        cause = _find(name, given)
        for other in job.quirks:
            if (cause.is_rare or other.is_rare) and not go_together((cause, other)):
                raise ArgumentError(f"the quirks {other.name} and {name} exclude each other")
        job = cause.as_quirk(job)
    return job


def plain_quirk(name: object) -> str:
    return str(name).strip().lower().replace("_", "-")


def _find(name: str, job: Job) -> Cause:
    if "=" in name:
        return parse_rule(name, job)
    known = {cause.name: cause for cause in job.book.causes}
    is_quirk = name in known and (known[name].step or job.parameters)
    if is_quirk and known[name].applies(job):
        return known[name]
    accepted = [key for key, cause in known.items() if cause.step and cause.applies(job)]
    raise ArgumentError(
        f"{job.book.name} from {job.source} to {job.destination} with these settings has "
        f"no quirk {name[:80]!r}; it has {', '.join([*accepted, 'and rules such as ties=rtz'])}"
    )
