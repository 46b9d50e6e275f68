"""Steps that faulty or merely different kernels take, whatever their operation."""

from collections.abc import Callable

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import BinaryFormat, FloatFormat, Format
from tilecast.golden.elements import Mask, is_nan
from tilecast.golden.job import Job, run
from tilecast.golden.memo import convert
from tilecast.ops.creation import asarray

Step = Callable[[Job], Array]  # does its part, and calls `run` for the rest
RNE, RTO, RTZ = Rounding.RNE, Rounding.RTO, Rounding.RTZ


def rounded(fmt: Format, values: Array, mode: Rounding = RNE) -> Array:
    return values if values.format == fmt else convert(values, fmt, rounding=mode)


def number(value: float, fmt: Format) -> Array:
    return rounded(fmt, asarray(value))


def sign_bit(fmt: Format) -> int:
    assert isinstance(fmt, FloatFormat)
    return 1 << fmt.sign_bit


def is_negative(array: Array) -> Mask:
    """By the sign bit, so also for -0 and for a NaN."""
    fmt = array.format
    if isinstance(fmt, FloatFormat):
        return np.asarray(array.codes & sign_bit(fmt) != 0)
    return np.asarray((array.codes > fmt.max_code) & (fmt.min < 0))


def is_infinite(array: Array) -> Mask:
    fmt = array.format
    if not fmt.descriptor.has_infinity:
        return np.zeros(array.shape, bool)
    return np.asarray(array.codes & (sign_bit(fmt) - 1) == fmt.from_ordinal(fmt.ordinals[1]))


def is_tiny(array: Array) -> Mask:
    """A float that is zero or subnormal."""
    fmt = array.format
    if not isinstance(fmt, FloatFormat):
        return np.zeros(array.shape, bool)
    # Also in HiF8, the subnormals are the lowest codes. FP4's count, though PTO calls them normal.
    lowest = fmt.normal_rank
    if isinstance(fmt, BinaryFormat):
        lowest = 1 << (fmt.fraction_bits + fmt.low_zero_bits)
    magnitude = array.codes & (sign_bit(fmt) - 1)
    return np.asarray((magnitude < lowest) & ~is_nan(array.codes, fmt))


def zeroed(array: Array) -> Array:
    kept = sign_bit(array.format) * array.format.descriptor.has_signed_zero
    return Array(np.asarray(array.codes & kept), array.format)


def flushed(array: Array) -> Array:
    tiny = is_tiny(array)
    if not tiny.any():
        return array
    return Array(np.where(tiny, zeroed(array).codes, array.codes), array.format)


def on_numbers(job: Job, values: Array) -> Array:
    """The job on these values in place of its inputs, but for NaNs, whose bits would be lost."""
    nan, result = is_nan(job.x.codes, job.source), run(job.but(x=values))
    if not nan.any():
        return result
    return Array(np.where(nan, run(job).codes, result.codes), result.format)


def flush_inputs(job: Job) -> Array:
    return run(job.with_inputs(flushed))


def inputs_in(hop: Format) -> Step:
    return lambda job: run(job.with_inputs(lambda x: rounded(job.source, rounded(hop, x))))
