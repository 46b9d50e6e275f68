"""The casebook of quantization."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import Codes, Format
from tilecast.formats.catalog import BF16, FP16, FP32, FP64, S8, S16, TF32, U8
from tilecast.golden.elements import Mask, differs
from tilecast.golden.job import Casebook, Job, run
from tilecast.golden.memo import add, convert, divide, fma, multiply
from tilecast.golden.operations import causes, shorthands
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.faults import RNE, RTO, RTZ, Step, rounded
from tilecast.golden.operations.idioms.integers import STORING
from tilecast.golden.operations.idioms.rounding import OTHER_MODES, to_whole_numbers
from tilecast.golden.operations.quantize_inputs import quantization_inputs
from tilecast.golden.operations.streams import Dice
from tilecast.golden.operations.ties import lowest_bit
from tilecast.ops.creation import asarray
from tilecast.ops.quantize import QUANTIZE

_MISREAD = {"unsigned-offset": 8, "unsigned-offset-9": 9}
_ONE = Array(np.array(0x3F800000, np.uint32), FP32)


def _inputs(job: Job, dice: Dice) -> Codes:
    aimed = _in_general(job)
    return quantization_inputs(job, aimed["multiplier"].codes, _offsets(aimed), dice)


def _in_general(job: Job) -> Job:
    """With the nearest parameters that `quantize` takes. A device takes any FP32 values."""
    if job.operation is QUANTIZE:
        return job
    factors = np.clip(job["multiplier"].codes & 0x7FFFFFFF, 1, FP32.max_code).astype(np.uint32)
    offsets = convert(job["zero_point"], job.destination, saturate=True)
    return job.but(multiplier=Array(np.asarray(factors), FP32), zero_point=offsets)


def _if_general(cause: Cause) -> Cause:
    """Faults in the parameters are modelled for those that `quantize` takes."""

    def applies(job: Job) -> bool:
        if job.operation is not QUANTIZE:
            for name, nearest in _in_general(job).parameters.items():
                if differs(rounded(FP32, nearest), rounded(FP32, job[name]).codes).any():
                    return False
        return bool(cause.applies(job))

    return replace(cause, applies=applies)


def _is_tie(job: Job) -> Mask:
    possible, power = lowest_bit(job.x)
    return np.asarray(possible & (power + lowest_bit(job["multiplier"])[1] == -1))


def _offsets(job: Job) -> Codes:
    return np.asarray(job["zero_point"].to_numpy(), np.int16)


def _with_offsets(job: Job, offsets: Codes | int) -> Job:
    return job.but(zero_point=Array(np.asarray(offsets).astype(np.uint8), job.destination))


def _product(job: Job, fmt: Format = FP32, mode: Rounding = RNE) -> Array:
    return multiply(rounded(fmt, job.x, mode), rounded(fmt, job["multiplier"]), rounding=mode)


def _plus(a: Array, offsets: Codes, mode: Rounding = RNE) -> Array:
    return add(a, rounded(a.format, asarray(offsets)), rounding=mode) if offsets.any() else a


def _finished(job: Job, total: Array) -> Array:
    """Only the last rounding and the clamp are left."""
    return run(_with_offsets(job.but(x=total, multiplier=_ONE), 0))


def _exact(job: Job) -> Array:
    x, k, z = (rounded(FP64, each, RTO) for each in (job.x, job["multiplier"], job["zero_point"]))
    return fma(x, k, z, rounding=RTO)


def _summed(job: Job, product: Array, hop: Format) -> Array:
    """Adds the zero point in the product's type, as the quirks inside would have it, and hops."""
    inside = {cause.name: cause for cause in job.quirks}
    if inside.keys() & {"late-zero-point", "clamp-before-zero-point"}:
        return run(job.but(x=rounded(hop, product), multiplier=_ONE))
    bits = next((bits for name, bits in _MISREAD.items() if name in inside), None)
    offsets = _offsets(job) if bits is None else _misread(job, bits)
    return _finished(job, rounded(hop, _plus(product, offsets)))


def _hops(hop: Format) -> list[Cause]:
    def total_in(job: Job) -> Array:
        return _summed(job, _product(job), hop)

    def product_in(job: Job) -> Array:
        return run(job.but(x=rounded(hop, _product(job)), multiplier=_ONE))

    text = f"the product is rounded to {hop} before the zero point is added"
    product = Cause(f"product-in-{hop.name.lower()}", text, "hop", _has_offset, product_in)
    return [causes.via(hop, causes.always, total_in), product]


def _divided(job: Job) -> Array:
    return run(job.but(x=divide(rounded(FP32, job.x), job["multiplier"]), multiplier=_ONE))


def _inverted(job: Job) -> Job:
    return job.but(multiplier=divide(_ONE, job["multiplier"]))


def _multiplier_in(hop: Format, mode: Rounding) -> Callable[[Job], Job]:
    def change(job: Job) -> Job:
        cut = rounded(FP32, convert(job["multiplier"], hop, rounding=mode, saturate=True)).codes
        return job.but(multiplier=Array(np.asarray(np.maximum(cut, 1), np.uint32), FP32))

    return change


def _late_zero_point(job: Job) -> Array:
    offsets, fmt = _offsets(job), job.destination
    wrapped = run(_with_offsets(job, 0).but(saturate=False)).codes + offsets.astype(np.uint8)
    # A product rounded to odd still rounds to the same whole number, as far as any range goes.
    product = _product(job, FP32, RTO)
    if job["saturate"]:
        whole = convert(product, S16, rounding=job.rounding, saturate=True).to_numpy()
        total = whole.astype(np.int32) + offsets
        total += (wrapped - total.astype(np.uint8)).view(np.int8)  # an idiom may round otherwise
        wrapped = np.clip(total, int(fmt.min), int(fmt.max)).astype(np.uint8)
    special = product.codes & 0x7FFFFFFF > FP32.max_code
    return Array(np.where(special, run(job).codes, wrapped) if special.any() else wrapped, fmt)


def _clamp_before_zero_point(job: Job) -> Array:
    total = run(_with_offsets(job, 0)).codes.view(np.int8).astype(np.int16) + _offsets(job)
    return Array(np.clip(total, -128, 127).astype(np.uint8), job.destination)


def _early_zero_point(job: Job) -> Array:
    return run(_with_offsets(job.but(x=_plus(rounded(FP32, job.x), _offsets(job))), 0))


def _misread(job: Job, bits: int) -> Codes:
    """The zero point's field of `bits` is read as unsigned for S8, or as signed for U8."""
    given = _offsets(job)
    misread = given % (1 << bits) if job.destination.min else given - 256 * (given > 127)
    return np.asarray(misread, np.int16)


def _misread_zero_point(bits: int) -> Step:
    return lambda job: _finished(job, _plus(_product(job, FP32, RTO), _misread(job, bits), RTO))


def _other_signedness(shift: int) -> Callable[[Job], Job]:
    """The result has the other 8-bit type, and the zero point's byte moves by `shift`."""
    other = {S8.name: U8, U8.name: S8}
    return lambda job: _with_offsets(
        job.but(destination=other[job.destination.name]), _offsets(job) + shift
    )


def _has_offset(job: Job) -> bool:
    return bool(job["zero_point"].codes.any())


def _offset_has_top_bit(job: Job) -> bool:
    return job["saturate"] and bool((_offsets(job) & 0x80).any())


# fmt: off
_OWN_CAUSES = (
    Cause("unsigned-result", "the result has the other signedness, with the same zero point byte",
          "offset", change=_other_signedness(0)),
    Cause("offset-128", "an unsigned offset: the result is moved by 128, to the other type",
          "offset", change=_other_signedness(128)),
    shorthands.NARROW_RANGE,
    Cause("no-zero-point", "the zero point is not added", "offset",
          _has_offset, change=lambda job: _with_offsets(job, 0)),
    Cause("negated-zero-point", "the zero point is subtracted", "offset",
          lambda job: _has_offset(job) and job.destination == S8 and _offsets(job).min() > -128,
          change=lambda job: _with_offsets(job, -_offsets(job))),
    # FP19 is the top 19 bits of FP32, as TF32 is.
    Cause("fp19-multiplier", "the multiplier is cut to FP19", "multiplier",
          change=_multiplier_in(TF32, RTZ)),
    Cause("fp19-multiplier-rne", "the multiplier is rounded to FP19", "multiplier",
          change=_multiplier_in(TF32, RNE)),
    Cause("bf16-multiplier", "the multiplier is rounded to BF16", "multiplier",
          change=_multiplier_in(BF16, RNE)),
    Cause("inverted-multiplier", "it multiplies by 1 / multiplier", "scaling",
          lambda job: _inverted(job)["multiplier"].codes.max() <= FP32.max_code, change=_inverted),
    *causes.NARROWED_INPUTS,
    Cause("early-zero-point", "the zero point is added before multiplying, in FP32", "offset",
          _has_offset, _early_zero_point),
    Cause("divide", "it divides by the multiplier, in FP32", "scaling", step=_divided),
    Cause("divide-by-reciprocal", "it divides by 1 / multiplier, in FP32", "scaling",
          step=lambda job: _divided(_inverted(job))),
    *(cause for hop in causes.HOPS for cause in _hops(hop)),
    causes.all_in_fp16(causes.always, lambda job: _summed(job, _product(job, FP16), FP16)),
    Cause("late-zero-point", "the zero point is added after rounding", "offset",
          _has_offset, _late_zero_point),
    Cause("clamp-before-zero-point", "it rounds and clamps, and then adds the zero point",
          "offset saturation",
          lambda job: _has_offset(job) and job["saturate"] and job.destination == S8,
          _clamp_before_zero_point),
    Cause("unsigned-offset", "an unsigned offset: the zero point's top bit is misread", "offset",
          _offset_has_top_bit, _misread_zero_point(8)),
    Cause("unsigned-offset-9", "an unsigned offset: the 9-bit field loses its sign", "offset",
          lambda job: _offset_has_top_bit(job) and job.destination == S8, _misread_zero_point(9)),
    *to_whole_numbers(causes.always, _finished),
    *OTHER_MODES,
)
# fmt: on
_CAUSES = (
    *causes.MODES,
    *causes.SATURATION,
    *STORING,
    *shorthands.FLUSHES,
    *map(_if_general, _OWN_CAUSES),
)
CASEBOOK = Casebook(QUANTIZE, _inputs, _CAUSES, _is_tie, command="quantize", exact=_exact)
