"""Clamping and storing integers."""

import numpy as np

from tilecast.array import Array
from tilecast.formats.catalog import S64
from tilecast.golden.job import Job, run
from tilecast.golden.memo import convert
from tilecast.golden.operations.causes import idiom
from tilecast.golden.operations.faults import Step, is_negative


def _all_ones_outside(is_unsigned_range: bool) -> Step:
    """hw-native-sys/PTOAS, issue 1389, has the signed bound; min() on unsigned words the other."""

    def step(job: Job) -> Array:
        fmt = job.destination
        ones = (1 << fmt.bits) - 1
        whole = convert(job.x, S64, rounding=job.rounding, saturate=True).codes
        outside = whole > np.uint64(ones if is_unsigned_range else fmt.max)
        codes = run(job.but(saturate=False)).codes
        return Array(np.where(outside, fmt.code_dtype.type(ones), codes), fmt)

    return step


def _offset_binary(job: Job) -> Array:
    """GPTQ's and GGML's int4 hold the value plus 8."""
    fmt = job.destination
    return Array(run(job).codes ^ fmt.code_dtype.type(fmt.min_code), fmt)


def _sign_magnitude(job: Job) -> Array:
    """Tenstorrent's packer (tenstorrent/tt-metal, pull request 48967)."""
    result, fmt = run(job), job.destination
    top = fmt.code_dtype.type(fmt.min_code)
    magnitude = np.minimum((~result.codes & (top - np.uint8(1))) + np.uint8(1), top - np.uint8(1))
    return Array(np.where(is_negative(result), magnitude | top, result.codes), fmt)


def _is_signed_integer(job: Job) -> bool:
    return job.destination.is_integer and job.destination.min < 0


def _clamps(job: Job) -> bool:
    return job.destination.is_integer and job.destination.bits < 64 and job["saturate"]


# fmt: off
STORING = (
    idiom("offset-binary", "each integer is stored with half the range added, as int4 value + 8",
          "storing", _is_signed_integer, _offset_binary),
    idiom("sign-magnitude", "each integer is stored as a sign and a magnitude",
          "storing", _is_signed_integer, _sign_magnitude),
)
CLAMPING = (
    idiom("clamp-to-ones", "a wrong clamp: whatever is negative or too large becomes all ones",
          "saturation -ties", _clamps, _all_ones_outside(False)),
    idiom("unsigned-clamp", "a wrong clamp: values are compared as unsigned, with all ones",
          "saturation -ties", _clamps, _all_ones_outside(True)),
)
# fmt: on
