"""Causes of a quantization: wrong parameters, and other places to add the zero point."""

from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, FP32, S8, S16, TF32, U8
from tilecast.golden.causes.cause import Cause, Compute, Edit, Test, always
from tilecast.golden.causes.rules import Shorthand
from tilecast.ops.arithmetic import divide
from tilecast.ops.convert import convert
from tilecast.program.elements import RNE, RTO, RTZ, rounded
from tilecast.program.quantization import MISREAD_BITS, ONE, Quantization, plus


def _cause(name: str, text: str, replaces: str, when: Test = always, **how: Any) -> Cause:
    """These are modelled only for parameters that `quantize` takes."""

    def applies(step: Quantization) -> bool:
        return step.has_general_parameters and bool(when(step))

    return Cause(name, text, replaces, Quantization, applies, has_options="edit" in how, **how)


def _other_signedness(shift: int) -> Edit:
    """The result has the other 8-bit type, and the zero point's byte moves by `shift`."""

    def edit(step: Quantization) -> Quantization:
        other = U8 if step.destination == S8 else S8
        return step.but(destination=other).with_offsets(step.offsets + shift)

    return edit


def _multiplier_in(hop: Format, mode: Rounding) -> Edit:
    def edit(step: Quantization) -> Quantization:
        cut = rounded(FP32, convert(step["multiplier"], hop, rounding=mode, saturate=True)).codes
        return step.but(multiplier=Array(np.asarray(np.maximum(cut, 1), np.uint32), FP32))

    return edit


def _inverted(step: Quantization) -> Quantization:
    return step.but(multiplier=divide(ONE, step["multiplier"]))


def _divided(step: Quantization) -> Array:
    return step.from_product(divide(rounded(FP32, step.x), step["multiplier"]))


def _early_zero_point(step: Quantization) -> Array:
    return step.but(x=plus(rounded(FP32, step.x), step.offsets)).with_offsets(0).result


def _late_zero_point(step: Quantization) -> Array:
    offsets, fmt = step.offsets, step.destination
    wrapped = step.with_offsets(0).but(saturate=False).result.codes + offsets.astype(np.uint8)
    # A product rounded to odd still rounds to the same whole number, as far as any range goes.
    product = step.product(FP32, RTO)
    if step["saturate"]:
        whole = convert(product, S16, rounding=step.rounding, saturate=True).to_numpy()
        total = whole.astype(np.int32) + offsets
        total += (wrapped - total.astype(np.uint8)).view(np.int8)  # an idiom may round otherwise
        wrapped = np.clip(total, int(fmt.min), int(fmt.max)).astype(np.uint8)
    special = product.codes & 0x7FFFFFFF > FP32.max_code
    return Array(np.where(special, step.result.codes, wrapped) if special.any() else wrapped, fmt)


def _clamp_before_zero_point(step: Quantization) -> Array:
    total = step.with_offsets(0).result.codes.view(np.int8).astype(np.int16) + step.offsets
    return Array(np.clip(total, -128, 127).astype(np.uint8), step.destination)


def _misread_zero_point(name: str) -> Compute:
    def compute(step: Quantization) -> Array:
        offsets = step.misread_offsets(MISREAD_BITS[name])
        return step.finish(plus(step.product(FP32, RTO), offsets, RTO))

    return compute


def _has_offset(step: Quantization) -> bool:
    return bool(step["zero_point"].codes.any())


def _offset_has_top_bit(step: Quantization) -> bool:
    return step["saturate"] and bool((step.offsets & 0x80).any())


# fmt: off
OF_PARAMETERS = (
    _cause("unsigned-result", "the result has the other signedness, with the same zero point byte",
           "offset", edit=_other_signedness(0)),
    _cause("offset-128", "an unsigned offset: the result is moved by 128, to the other type",
           "offset", edit=_other_signedness(128)),
    Shorthand("narrow-range", "the lowest code is not used, as in a clamp to -127..127",
              "saturation", Quantization, lambda step: step["saturate"],
              rules=("lowest-result=up:1",)),
    _cause("no-zero-point", "the zero point is not added", "offset", _has_offset,
           edit=lambda step: step.with_offsets(0)),
    _cause("negated-zero-point", "the zero point is subtracted", "offset",
           lambda step: _has_offset(step) and step.destination == S8 and step.offsets.min() > -128,
           edit=lambda step: step.with_offsets(-step.offsets)),
    # FP19 is the top 19 bits of FP32, as TF32 is.
    _cause("fp19-multiplier", "the multiplier is cut to FP19", "multiplier",
           edit=_multiplier_in(TF32, RTZ)),
    _cause("fp19-multiplier-rne", "the multiplier is rounded to FP19", "multiplier",
           edit=_multiplier_in(TF32, RNE)),
    _cause("bf16-multiplier", "the multiplier is rounded to BF16", "multiplier",
           edit=_multiplier_in(BF16, RNE)),
    _cause("inverted-multiplier", "it multiplies by 1 / multiplier", "scaling",
           lambda step: _inverted(step)["multiplier"].codes.max() <= FP32.max_code, edit=_inverted),
)
BEFORE_A_HOP = (
    _cause("early-zero-point", "the zero point is added before multiplying, in FP32", "offset",
           _has_offset, compute=_early_zero_point),
    _cause("divide", "it divides by the multiplier, in FP32", "scaling", compute=_divided),
    _cause("divide-by-reciprocal", "it divides by 1 / multiplier, in FP32", "scaling",
           compute=lambda step: _divided(_inverted(step))),
)
AFTER_A_HOP = (
    _cause("late-zero-point", "the zero point is added after rounding", "offset", _has_offset,
           compute=_late_zero_point),
    _cause("clamp-before-zero-point", "it rounds and clamps, and then adds the zero point",
           "offset saturation",
           lambda step: _has_offset(step) and step["saturate"] and step.destination == S8,
           compute=_clamp_before_zero_point),
    _cause("unsigned-offset", "an unsigned offset: the zero point's top bit is misread", "offset",
           _offset_has_top_bit, compute=_misread_zero_point("unsigned-offset")),
    _cause("unsigned-offset-9", "an unsigned offset: the 9-bit field loses its sign", "offset",
           lambda step: _offset_has_top_bit(step) and step.destination == S8,
           compute=_misread_zero_point("unsigned-offset-9")),
)
# fmt: on
