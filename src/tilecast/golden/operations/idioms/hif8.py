"""A HiF8 table that gives every dot field 5 bits of exponent and fraction.

The dots 0 and 1 have only 3 bits of fraction. So their codes are read as 1 + m/32 and 2 + m/8, and
nothing lies between 0.47 and 1. Source: hw-native-sys/pto-isa, include/pto/cpu/Hifloat8.hpp.
"""

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats.catalog import FP64, HIF8
from tilecast.golden.job import Job, run
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.faults import is_negative
from tilecast.golden.operations.regions import exact_result

# In value order, with one rightly read code at either end.
_CODES = np.array([0x37, *range(0x08, 0x20), 0x20], np.uint8)
_VALUES = np.array([15 / 32, *(1 + np.arange(8) / 32), *(2 + np.arange(16) / 8), 4])
_SIGN = np.uint64(1 << 63)


def _decoded(job: Job) -> Array:
    exact, magnitude = exact_result(job).codes, job.x.codes & 0x7F
    misread = _VALUES.view(np.uint64)[np.clip(magnitude, 0x07, 0x20) - 0x07] | exact & _SIGN
    is_misread = (magnitude >= 0x08) & (magnitude < 0x20)
    return run(job.but(x=Array(np.where(is_misread, misread, exact), FP64)))


def _encoded(job: Job) -> Array:
    """Each value is stood in for by one that lies likewise between 8, 9 and 10, and so rounds."""
    size, points = exact_result(job).codes & ~_SIGN, _VALUES.view(np.uint64)
    lower = np.clip(points.searchsorted(size, "right") - 1, 0, points.size - 2)
    middle = ((_VALUES[lower] + _VALUES[lower + 1]) / 2).view(np.uint64)
    quarters = (size > points[lower]).astype(int) + (size >= middle) + (size > middle)
    start = 8 + _CODES[lower] % 2
    stand_in = np.where(is_negative(job.x), -1, 1) * (start + quarters / 4)
    moved = run(job.but(x=Array(np.asarray(stand_in).view(np.uint64), FP64))).codes
    goes_up = moved & 0x7F != 0x28 + start - 8
    is_inside = (size > points[0]) & (size < points[-1])
    return Array(np.where(is_inside, _CODES[lower + goes_up] | moved & 0x80, run(job).codes), HIF8)


HIF8_TABLE = Cause(
    "hif8-long-fractions",
    "HiF8's codes for 0.5 to 3.75 are taken to have 5 and 4 fraction bits, not 3",
    "table",
    lambda job: (
        (job.source == HIF8) != (job.destination == HIF8) and isinstance(job.rounding, Rounding)
    ),
    lambda job: _decoded(job) if job.source == HIF8 else _encoded(job),
    is_rare=True,
)
