"""Steps that faulty or merely different kernels take, whatever their operation."""

from collections.abc import Callable

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import BinaryFormat, FloatFormat, Format
from tilecast.golden.elements import Mask, is_nan
from tilecast.golden.job import Job, run
from tilecast.golden.memo import convert

Step = Callable[[Job], Array]  # does its part, and calls `run` for the rest
RNE, RTO, RTZ = Rounding.RNE, Rounding.RTO, Rounding.RTZ


def rounded(fmt: Format, values: Array, mode: Rounding = RNE) -> Array:
    return values if values.format == fmt else convert(values, fmt, rounding=mode)


def sign_bit(fmt: Format) -> int:
    assert isinstance(fmt, FloatFormat)
    return 1 << fmt.sign_bit


def _is_tiny(array: Array) -> Mask:
    fmt = array.format
    assert isinstance(fmt, FloatFormat)
    # Also in HiF8, the subnormals are the lowest codes. FP4's count, though PTO calls them normal.
    lowest = fmt.normal_rank
    if isinstance(fmt, BinaryFormat):
        lowest = 1 << (fmt.fraction_bits + fmt.low_zero_bits)
    magnitude = array.codes & (sign_bit(fmt) - 1)
    return np.asarray((magnitude < lowest) & ~is_nan(array.codes, fmt))


def _zeroed(array: Array, where: Mask) -> Array:
    if not where.any():
        return array
    kept = sign_bit(array.format) * array.format.descriptor.has_signed_zero
    return Array(np.where(where, array.codes & kept, array.codes), array.format)


def flushed(array: Array) -> Array:
    return _zeroed(array, _is_tiny(array))


def flush_inputs(job: Job) -> Array:
    return run(job.with_inputs(flushed))


def flush_results(job: Job) -> Array:
    return flushed(run(job))


def flush_unrounded(job: Job) -> Array:
    """It differs from `flush_results` only where a result rounds up to the smallest normal."""
    return _zeroed(run(job), _is_tiny(run(job.but(rounding=RTZ))))


def positive_zero(job: Job) -> Array:
    result = run(job)
    return Array(result.codes * (result.codes != sign_bit(result.format)), result.format)


def nan_code(code: int) -> Step:
    def step(job: Job) -> Array:
        result = run(job)
        codes = np.where(is_nan(result.codes, result.format), code, result.codes)
        return Array(codes, result.format)

    return step


def signed_nan(job: Job) -> Array:
    result = run(job)
    signed = is_nan(result.codes, result.format) & (job.x.codes & sign_bit(job.source) != 0)
    return Array(
        np.where(signed, result.codes | sign_bit(result.format), result.codes), result.format
    )


def inputs_in(hop: Format) -> Step:
    return lambda job: run(job.with_inputs(lambda x: rounded(job.source, rounded(hop, x))))
