"""Differences that a device's documents allow, where they fix no bits."""

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, FloatFormat
from tilecast.golden.elements import Sort, differs, distance, place, share
from tilecast.golden.explaining.findings import Finding
from tilecast.golden.job import Job
from tilecast.golden.operations.regions import Facts

WITHIN_BOUND = "within-bound"


def within_bound(job: Job, output: Array, held: Codes) -> Finding | None:
    """If all that `held` gets wrong is as near to `output` as the device promises."""
    bound, fmt = job.variant.bound(job) if job.variant else 0, job.destination
    if not bound or not isinstance(fmt, FloatFormat):
        return None
    wrong = differs(output, held)
    wanted, got = place(output.codes[wrong], fmt), place(held[wrong], fmt)
    steps = distance(wanted.ordinal, got.ordinal)
    # One step below the smallest normal, a device that flushes gives zero.
    exact = Facts(job.select(lambda values: values[wrong]))
    is_flushed = (steps == fmt.normal_rank) & (
        np.minimum(abs(wanted.ordinal), abs(got.ordinal)) == 0
    )
    is_flushed &= (wanted.sort == Sort.NORMAL) | (exact.exponent == fmt.min_exponent - 1)
    is_near = ((steps > 0) & (steps <= bound)) | is_flushed
    if not wrong.any() or not (is_near & (wanted.sort < Sort.NAN) & (got.sort < Sort.NAN)).all():
        return None
    text = (
        f"{share(steps.size, held.size)} of the elements are off by at most {bound} ulp, "
        "which is within the device's documented bound"
    )
    caveat = f"the last bit, which no source fixes; verify with --max-ulp {bound}"
    return Finding((WITHIN_BOUND,), text, (), None, (caveat,))
