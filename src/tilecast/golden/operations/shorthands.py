"""Names for the rules that many kernels follow."""

from tilecast.formats import FloatFormat
from tilecast.golden.job import Job
from tilecast.golden.operations.causes import FLUSH_INPUTS, keeps_subnormals, rounds
from tilecast.golden.operations.rules import shorthand


def is_float_arithmetic(job: Job) -> bool:
    return job.source == job.destination and not job.source.is_integer


# fmt: off
POSITIVE_ZERO = shorthand(
    "positive-zero", "a zero result loses its sign", "zero",
    lambda job: job.destination.descriptor.has_signed_zero, "zero-result=0x0")
FLUSH_RESULTS = shorthand(
    "flush-results", "subnormal results are flushed to zero", "out",
    lambda job: keeps_subnormals(job.destination, job), "subnormal-result=zero")
FLUSH_UNROUNDED = shorthand(
    "flush-unrounded", "results that are subnormal before rounding are flushed", "out",
    lambda job: keeps_subnormals(job.destination, job) and rounds(job), "tiny=zero")
FLUSHES = FLUSH_RESULTS, FLUSH_INPUTS, FLUSH_UNROUNDED
SATURATE_FINITE = shorthand(
    "saturate-finite", "only finite inputs saturate; infinities and NaNs pass", "saturation",
    lambda job: all(isinstance(x, FloatFormat) for x in (job.source, job.destination)),
    "finite=saturate", "not-finite=no-saturate")
SATURATE_RESULT = shorthand(
    "saturate-result", "infinite results are clamped, and NaNs become zero", "saturation",
    is_float_arithmetic, "infinite-result=largest", "nan-result=0x0")
NARROW_RANGE = shorthand(
    "narrow-range", "the lowest code is not used, as in a clamp to -127..127", "saturation",
    lambda job: job["saturate"], "lowest-result=up:1")
# fmt: on
