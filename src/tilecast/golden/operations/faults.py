"""How faulty or merely different kernels compute. `causes.py` names and lists these steps."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.engine import Kernel, Lanes
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format, catalog
from tilecast.formats.catalog import FP32
from tilecast.golden.elements import Mask, is_nan
from tilecast.golden.job import CONVERT, DIVIDE, NO_OFFSET, ONE, Job, Run, Step
from tilecast.golden.operations.memo import convert, divide, remembered
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core import arithmetic
from tilecast.ops.creation import asarray
from tilecast.ops.elementwise import apply

RNE, RTO, RTZ = Rounding.RNE, Rounding.RTO, Rounding.RTZ


@lru_cache(maxsize=CACHED_KERNELS)
def _kernel(
    operation: Callable[..., tuple[Lanes, Lanes]], fmt: BinaryFormat, mode: Rounding
) -> Kernel:
    return Kernel(lambda a, b: operation(a, b, fmt, mode), [port(fmt)] * 2, [port(fmt)])


@remembered
def _compute(operation: Callable[..., Any], a: Array, b: Array, mode: Rounding) -> Array:
    return apply(_kernel(operation, a.format, mode), [a.codes, b.codes], a.format)


def _in(fmt: Format, values: Array, mode: Rounding = RNE) -> Array:
    return values if values.format == fmt else convert(values, fmt, rounding=mode)


def _times(a: Array, b: Array, mode: Rounding = RNE) -> Array:
    return _compute(arithmetic.multiply, a, b, mode)


def _plus(a: Array, b: Codes, mode: Rounding = RNE) -> Array:
    return _compute(arithmetic.add, a, _in(a.format, asarray(b)), mode) if b.any() else a


def _product(job: Job, fmt: Format = FP32, mode: Rounding = RNE) -> Array:
    return _times(_in(fmt, job.x, mode), _in(fmt, job.multiplier), mode)


def _sign(fmt: Format) -> int:
    assert isinstance(fmt, FloatFormat)
    return 1 << fmt.sign_bit


def _is_tiny(array: Array) -> Mask:
    fmt = array.format
    assert isinstance(fmt, FloatFormat)
    # Also in HiF8, the subnormals are the lowest codes. FP4's count, though PTO calls them normal.
    lowest = fmt.normal_rank
    if isinstance(fmt, BinaryFormat):
        lowest = 1 << (fmt.fraction_bits + fmt.low_zero_bits)
    magnitude = array.codes & (_sign(fmt) - 1)
    return np.asarray((magnitude < lowest) & ~is_nan(array.codes, fmt))


def _zeroed(array: Array, where: Mask) -> Array:
    if not where.any():
        return array
    kept = _sign(array.format) * array.format.descriptor.has_signed_zero
    return Array(np.where(where, array.codes & kept, array.codes), array.format)


def flushed(array: Array) -> Array:
    return _zeroed(array, _is_tiny(array))


def flush_inputs(job: Job, run: Run) -> Array:
    return run(job.with_inputs(flushed))


def flush_results(job: Job, run: Run) -> Array:
    return flushed(run(job))


def flush_unrounded(job: Job, run: Run) -> Array:
    """It differs from `flush_results` only where a result rounds up to the smallest normal."""
    return _zeroed(run(job), _is_tiny(run(job.but(rounding=RTZ))))


def positive_zero(job: Job, run: Run) -> Array:
    result = run(job)
    return Array(result.codes * (result.codes != _sign(result.format)), result.format)


def saturate_finite(job: Job, run: Run) -> Array:
    free, clamped = run(job.but(saturate=False)), run(job.but(saturate=True))
    special = job.source.is_infinite(job.x.codes) | is_nan(job.x.codes, job.source)
    return Array(np.where(special, free.codes, clamped.codes), free.format)


def saturate_result(job: Job, run: Run) -> Array:
    return convert(run(job), job.destination, saturate=True)


def unchecked_nan(job: Job, run: Run) -> Array:
    """With the top bit of its exponent taken out for the time, a NaN rounds as a number does."""
    nan = is_nan(job.x.codes, job.source)
    result = run(job).codes
    if nan.any():
        numbers = Array(job.x.codes ^ (_sign(job.source) >> 1), job.source)
        rounded = run(job.but(x=numbers)).codes + (_sign(job.destination) >> 1)
        result = np.where(nan, rounded, result)
    return Array(result, job.destination)


def nan_code(code: int) -> Step:
    def step(job: Job, run: Run) -> Array:
        result = run(job)
        codes = np.where(is_nan(result.codes, result.format), code, result.codes)
        return Array(codes, result.format)

    return step


def signed_nan(job: Job, run: Run) -> Array:
    result = run(job)
    signed = is_nan(result.codes, result.format) & (job.x.codes & _sign(job.source) != 0)
    return Array(np.where(signed, result.codes | _sign(result.format), result.codes), result.format)


def via(hop: Format, mode: Rounding | None = RNE) -> Step:
    """With no mode, the hop rounds and saturates as the last step does."""

    def step(job: Job, run: Run) -> Array:
        if job.operation == CONVERT:
            rounding = mode or (job.rounding if isinstance(job.rounding, Rounding) else RNE)
            saturate = job.saturate and mode is None
            between = convert(job.x, hop, rounding=rounding, saturate=saturate, profile=job.profile)
            is_hybrid_on_bf16 = hop == catalog.BF16 and not isinstance(job.rounding, Rounding)
            return run(job.but(x=_in(FP32, between) if is_hybrid_on_bf16 else between))
        if job.operation == DIVIDE:
            wide = job.with_inputs(lambda x: _in(FP32, x)).but(destination=FP32, rounding=RNE)
            return convert(_in(hop, run(wide)), job.destination, rounding=job.rounding)
        total = _in(hop, _plus(_product(job), job.zero_point))
        return run(job.but(x=total, multiplier=ONE, zero_point=NO_OFFSET))

    return step


def inputs_in(hop: Format) -> Step:
    return lambda job, run: run(job.with_inputs(lambda x: _in(job.source, _in(hop, x))))


def product_in(hop: Format) -> Step:
    return lambda job, run: run(job.but(x=_in(hop, _product(job)), multiplier=ONE))


def all_in(hop: Format) -> Step:
    def step(job: Job, run: Run) -> Array:
        if job.operation == DIVIDE:
            narrow = job.with_inputs(lambda x: _in(hop, x)).but(destination=hop)
            return _in(job.destination, run(narrow))
        total = _plus(_product(job, hop), job.zero_point)
        return run(job.but(x=total, multiplier=ONE, zero_point=NO_OFFSET))

    return step


def times_reciprocal(job: Job, run: Run) -> Array:
    assert job.divisor is not None and isinstance(job.rounding, Rounding)
    ones = Array(np.broadcast_to(_in(job.source, ONE).codes, job.x.shape), job.source)
    result = _times(job.x, run(job.but(x=ones)), job.rounding)
    return flushed(result) if job.flush_subnormals else result


def divide_by_multiplier(job: Job, run: Run) -> Array:
    return run(job.but(x=divide(_in(FP32, job.x), job.multiplier), multiplier=ONE))


def divide_by_reciprocal(job: Job, run: Run) -> Array:
    return divide_by_multiplier(job.but(multiplier=divide(ONE, job.multiplier)), run)


def multiplier_in(hop: Format, mode: Rounding) -> Callable[[Job], Job]:
    def change(job: Job) -> Job:
        cut = _in(FP32, convert(job.multiplier, hop, rounding=mode, saturate=True)).codes
        return job.but(multiplier=Array(np.asarray(np.maximum(cut, 1)), FP32))

    return change


def late_zero_point(job: Job, run: Run) -> Array:
    wrapped = run(job.but(zero_point=NO_OFFSET, saturate=False)).codes + job.zero_point.astype(
        np.uint8
    )
    # A product rounded to odd still rounds to the same whole number, as far as any range goes.
    product, fmt = _product(job, FP32, RTO), job.destination
    if job.saturate:
        whole = convert(product, catalog.S16, rounding=job.rounding, saturate=True).to_numpy()
        total = whole.astype(np.int32) + job.zero_point
        wrapped = np.clip(total, int(fmt.min), int(fmt.max)).astype(np.uint8)
    special = product.codes & 0x7FFFFFFF > FP32.max_code
    return Array(np.where(special, run(job).codes, wrapped) if special.any() else wrapped, fmt)


def clamp_before_zero_point(job: Job, run: Run) -> Array:
    total = run(job.but(zero_point=NO_OFFSET)).codes.view(np.int8) + job.zero_point
    return Array(np.clip(total, -128, 127).astype(np.uint8), job.destination)


def early_zero_point(job: Job, run: Run) -> Array:
    return run(job.but(x=_plus(_in(FP32, job.x), job.zero_point), zero_point=NO_OFFSET))


def narrow_range(job: Job, run: Run) -> Array:
    codes = run(job).codes
    return Array(codes + (codes == job.destination.min_code), job.destination)


def misread_zero_point(bits: int) -> Step:
    """Its field of `bits` is read as unsigned for S8, or as signed for U8."""

    def step(job: Job, run: Run) -> Array:
        given = job.zero_point
        misread = given % (1 << bits) if job.destination.min else given - 256 * (given > 127)
        total = _plus(_product(job, FP32, RTO), np.asarray(misread, np.int16), RTO)
        return run(job.but(x=total, multiplier=ONE, zero_point=NO_OFFSET))

    return step


def other_signedness(shifted: bool) -> Callable[[Job], Job]:
    """The zero point moves with the range, or keeps its byte."""

    def change(job: Job) -> Job:
        other = catalog.U8 if job.destination == catalog.S8 else catalog.S8
        low = int(other.min)
        moved = job.zero_point + 128 * shifted
        return job.but(
            destination=other, zero_point=np.asarray((moved - low) % 256 + low, np.int16)
        )

    return change


def negated_zero_point(job: Job) -> Job:
    return job.but(zero_point=np.asarray(-job.zero_point))
