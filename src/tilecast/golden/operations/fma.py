"""Multiply-add: the general casebook, and a product that is rounded before the sum."""

from tilecast.array import Array
from tilecast.golden.job import Job
from tilecast.golden.memo import add, multiply
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.general import general_casebook
from tilecast.ops.arithmetic import FMA


def _unfused(job: Job) -> Array:
    a, b, c = job.inputs
    options = {"rounding": job.rounding, "flush_subnormals": job["flush_subnormals"]}
    return add(multiply(a, b, **options), c, **options)


_TEXT = "the product is rounded before it is added"
_UNFUSED = Cause(
    "unfused", _TEXT, "operands -ties -carry", lambda job: not job.source.is_integer, _unfused
)
CASEBOOK = general_casebook(FMA, _UNFUSED)
