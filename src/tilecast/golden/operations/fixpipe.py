"""The casebook of the fixpipe: words that were built or read wrongly, and other ways to scale."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.ascend.accumulators import FIXPIPE
from tilecast.control import Rounding
from tilecast.formats import Codes, FloatFormat
from tilecast.formats.catalog import BF16, FP16, FP32, FP64, HIF8, S8, S16, S32, U8, U64
from tilecast.golden.elements import Mask, is_nan
from tilecast.golden.job import Casebook, Job, run
from tilecast.golden.memo import add, convert, divide, multiply
from tilecast.golden.operations import causes, shorthands
from tilecast.golden.operations.causes import Cause, setting
from tilecast.golden.operations.convert_inputs import conversion_inputs
from tilecast.golden.operations.faults import RNE, RTO, is_negative, rounded
from tilecast.golden.operations.quantize_inputs import quantization_inputs
from tilecast.golden.operations.streams import Dice
from tilecast.golden.operations.ties import is_tie
from tilecast.kernels.ascend.quant_param import MULTIPLIER_MASK
from tilecast.ops.creation import asarray
from tilecast.plans.ascend.device import Device

_ONE = 0x3F800000
# Where the fields of a word start.
_SHIFT, _SHIFT_ON, _OFFSET, _SIGNED = 32, 36, 37, 46


def _field(job: Job, start: int, bits: int) -> Any:
    return np.asarray(job["words"].codes >> np.uint64(start)).astype(np.int64) & (1 << bits) - 1


def _offsets(job: Job, bits: int = 9) -> Any:
    half = 1 << bits - 1
    return (_field(job, _OFFSET, bits) ^ half) - half


def _scales(job: Job, mask: int = MULTIPLIER_MASK) -> Array:
    is_scaled = job["has_words"] and job.destination != S16
    return Array(np.asarray(_field(job, 0, 32) & mask if is_scaled else _ONE, np.uint32), FP32)


def _shifts(job: Job) -> Any:
    """0 where there is none."""
    may_shift = job["has_words"] and job.source == S32 and job["device"] is Device.A2_A3
    is_on = (_field(job, _SHIFT_ON, 1) | (job.destination == S16)) * may_shift
    return is_on * (_field(job, _SHIFT, 4) + 1)


def _inputs(job: Job, dice: Dice) -> Codes:
    """Accumulators whose scaled values lie on and beside the ties of the result."""
    fmt, magnitudes = job.destination, _scales(job).codes & 0x7FFFFFFF
    lowered = np.where(magnitudes > 17 << 23, magnitudes - (_shifts(job) << 23), _ONE)
    factors = np.asarray(lowered, np.uint32)
    if fmt in (S8, U8, S16):
        signs = np.where(is_negative(_scales(job)), -1, 1)
        return quantization_inputs(job, factors, signs * _offsets(job) * (fmt != S16), dice)
    if not job["has_words"]:
        return conversion_inputs(job.source, fmt, dice, job.x.size)
    aims = Array(conversion_inputs(FP32, fmt, dice, job.x.size).reshape(job.x.shape), FP32)
    return convert(divide(aims, Array(factors, FP32)), job.source, rounding=RNE).codes


def _scaled(job: Job, faults: set[str]) -> Array:
    """What is rounded to the result's type, in FP64."""
    x, shifts = job.x, _shifts(job)
    is_cut = is_negative(x) & ~is_nan(x.codes, x.format) & job["relu"] & ("relu-last" not in faults)
    if np.any(shifts):
        counts = shifts - (shifts > 0) * ("shift-one-less" in faults)
        shifted = np.where(shifts, np.clip(x.to_numpy() >> counts, -32768, 32767), x.to_numpy())
        x = asarray(shifted.astype(np.int32))
    if not ("one-rounding" in faults or job.destination == S16):
        x = rounded(FP32, x)
    scales = _scales(job, 0xFFFFFFFF if "whole-scale" in faults else MULTIPLIER_MASK)
    product = multiply(rounded(FP64, x), rounded(FP64, scales), rounding=RTO)
    if "one-rounding" not in faults:
        product = rounded(FP32, product)
    for hop in (hop for hop in (FP16, BF16) if f"via-{hop.name.lower()}" in faults):
        product = rounded(hop, product)
    codes = rounded(FP64, product).codes
    return Array(np.where(is_cut, codes.dtype.type(0), codes), FP64)


def _faulty(job: Job, faults: set[str]) -> Array:
    """The fixpipe's steps one by one, so that any of its faults go together."""
    fmt, value = job.destination, _scaled(job, faults)
    usual = Rounding.RNA if fmt == HIF8 else RNE
    mode = next((mode for mode in Rounding if mode.value in faults), usual)
    has_late_relu = job["relu"] and "relu-last" in faults
    if isinstance(fmt, FloatFormat):
        saturates = (job["saturate"] or job.source == S32) and fmt not in (FP32, HIF8)
        codes = convert(value, fmt, rounding=mode, saturate=saturates).codes
        codes = np.where(is_negative(value) & has_late_relu, codes.dtype.type(0), codes)
        sound = run(Job(job.book, job.inputs, fmt, job.settings)).codes
        return Array(np.where(is_nan(value.codes, FP64), sound, codes), fmt)

    offsets = _offsets(job, 8 if "8-bit-offset" in faults else 9) * (fmt != S16)
    if faults & {"offset-before-rounding", "one-rounding"}:
        total = add(value, asarray(np.asarray(offsets, np.float64)), rounding=RTO)
        total = total if "one-rounding" in faults else rounded(FP32, total)
        whole = np.where(is_nan(total.codes, total.format), offsets, _whole(total, mode))
    else:
        reach = 128 if "clamp-before-offset" in faults else 256 if fmt != S16 else 32768
        whole = np.clip(_whole(value, mode), -reach, reach - 1) + offsets
    whole = np.maximum(whole, 0) if has_late_relu else whole
    if fmt != S16 and "wraps" not in faults:
        lowest = -128 * _field(job, _SIGNED, 1)
        whole = np.clip(whole, lowest, lowest + 255)
    return Array(np.asarray(whole).astype(fmt.code_dtype), fmt)


def _whole(value: Array, mode: Rounding) -> Any:
    return convert(value, S32, rounding=mode, saturate=True).to_numpy().astype(np.int64)


def _step(name: str, text: str, topics: str, applies: causes.Test, does: str = "") -> Cause:
    """These are the innermost causes, so all quirks inside one are of its kind."""

    def step(job: Job) -> Array:
        return _faulty(job, {name, *(quirk.name for quirk in job.quirks)})

    return Cause(name, text, topics, applies, step, predicate=does)


def _mode(cause: Cause) -> Cause:
    def applies(job: Job) -> bool:
        is_usual = cause.name == ("rna" if job.destination == HIF8 else "rne")
        return _rounds(job) and job.destination != FP32 and not is_usual

    return _step(cause.name, cause.text, "rounding", applies, cause.predicate)


def _misbuilt(
    name: str, text: str, topics: str, applies: causes.Test, change: Callable[[Any], Any]
) -> Cause:
    """The words themselves are other than they were meant to be."""

    def changed(job: Job) -> Job:
        words = np.asarray(change(job["words"].codes.astype(np.int64))).astype(np.uint64)
        return job.but(words=Array(words, U64))

    def is_new(job: Job) -> bool:
        return bool(applies(job) and (changed(job)["words"].codes != job["words"].codes).any())

    return Cause(name, text, topics, is_new, change=changed)


def _with_offsets(words: Any, offsets: Any) -> Any:
    return words & ~(511 << _OFFSET) | (offsets & 511) << _OFFSET


def _rounded_scale(words: Any) -> Any:
    scale = (words & 0xFFFFFFFF) + 0xFFF + (words >> 13 & 1) & MULTIPLIER_MASK
    is_defined = (scale >> 23 & 0xFF) == (words >> 23 & 0xFF)
    return np.where(is_defined, words & ~0xFFFFFFFF | scale, words)


def _rounds(job: Job) -> bool:
    return job.destination not in (S16, S32)


def _scales_it(job: Job) -> bool:
    return bool(job["has_words"] and _rounds(job))


def _to_bytes(job: Job) -> bool:
    return job.destination in (S8, U8)


def _is_tie(job: Job) -> Mask:
    return is_tie(_scaled(job, set()), job.destination)


def _exact(job: Job) -> Array:
    offsets = asarray(np.asarray(_offsets(job) * _to_bytes(job), np.float64))
    scaled = _scaled(job, set())
    return add(scaled, offsets, rounding=RTO) if _to_bytes(job) else scaled


# fmt: off
_CAUSES = (
    setting("relu", "negative accumulators count as zero", "relu", relu=True),
    setting("no-relu", "there is no ReLU", "relu", relu=False),
    *causes.SATURATION,
    shorthands.POSITIVE_ZERO,
    shorthands.FLUSH_RESULTS,
    causes.FLUSH_INPUTS,
    _misbuilt("other-signedness", "bit 46 of the word is flipped, so it clamps to the other type",
              "clamp", _to_bytes, lambda words: words ^ 1 << _SIGNED),
    _misbuilt("no-offset", "the word has no offset", "offset", _to_bytes,
              lambda words: _with_offsets(words, 0)),
    _misbuilt("negated-offset", "the offset is subtracted", "offset", _to_bytes,
              lambda words: _with_offsets(words, -(words >> _OFFSET))),
    _misbuilt("unsigned-offset", "the offset was stored in 8 bits, and so lost its sign", "offset",
              _to_bytes, lambda words: _with_offsets(words, words >> _OFFSET & 255)),
    _misbuilt("low-half", "only the low 32 bits of the word arrive", "offset clamp shift",
              lambda job: job["has_words"], lambda words: words & 0xFFFFFFFF),
    _misbuilt("no-scale", "the scale is 1", "scale", _scales_it,
              lambda words: words & ~0xFFFFFFFF | _ONE),
    _misbuilt("rounded-scale", "the scale was rounded to 19 bits, and not cut", "scale",
              _scales_it, _rounded_scale),
    _misbuilt("no-shift", "bit 36 of the word is clear, so nothing is shifted", "shift",
              lambda job: _rounds(job) and np.any(_shifts(job)),
              lambda words: words & ~(1 << _SHIFT_ON)),
    *map(_mode, causes.MODES),
    _step("whole-scale", "all 32 bits of the scale count", "scale", _scales_it),
    _step("one-rounding", "only the exact result is rounded, as in the specification", "sum hop",
          _scales_it),
    _step("offset-before-rounding", "the offset is added in FP32, before rounding", "sum",
          _to_bytes),
    _step("clamp-before-offset", "it clamps to S8 before it adds the offset", "sum", _to_bytes),
    _step("8-bit-offset", "the offset's ninth bit is ignored", "offset", _to_bytes),
    _step("wraps", "the sum wraps, and is not clamped", "clamp", _to_bytes),
    _step("relu-last", "ReLU comes after the scale and the offset", "relu",
          lambda job: job["relu"] and _scales_it(job)),
    _step("shift-one-less", "it shifts by the field itself, and not by one more", "shift",
          lambda job: np.any(_shifts(job))),
    *(_step(f"via-{hop.name.lower()}", f"a hop through {hop}: two roundings", "hop",
            lambda job, hop=hop: _rounds(job) and job.destination != hop)  # type: ignore[misc]
      for hop in (FP16, BF16)),
)
# fmt: on
CASEBOOK = Casebook(FIXPIPE, _inputs, _CAUSES, _is_tie, ("accumulator",), exact=_exact)
