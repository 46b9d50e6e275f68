"""Causes of the fixpipe: words that were built wrongly, and stages that work in another way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.formats.catalog import U64
from tilecast.golden.causes.cause import Cause, Test
from tilecast.kernels.ascend.fixpipe import MULTIPLIER_MASK
from tilecast.program.fixpipe import OFFSET, ONE, SHIFT_ON, SIGNED, Fixpipe


def _misbuilt(
    name: str, text: str, replaces: str, when: Test, change: Callable[[Any], Any]
) -> Cause:
    def edit(step: Fixpipe) -> Fixpipe:
        words = np.asarray(change(step["words"].codes.astype(np.int64))).astype(np.uint64)
        return step.but(words=Array(words, U64))

    def is_new(step: Fixpipe) -> bool:
        return bool(when(step) and (edit(step)["words"].codes != step["words"].codes).any())

    return Cause(name, text, replaces, Fixpipe, is_new, edit=edit, has_options=True)


def _variant(name: str, text: str, replaces: str, when: Test) -> Cause:
    """`Fixpipe` looks for this name at the stage that it concerns."""

    def edit(step: Fixpipe) -> Fixpipe:
        return step.but(variants=step["variants"] | {name})

    return Cause(name, text, replaces, Fixpipe, when, edit=edit)


def _with_offsets(words: Any, offsets: Any) -> Any:
    return words & ~(511 << OFFSET) | (offsets & 511) << OFFSET


def _rounded_scale(words: Any) -> Any:
    scale = (words & 0xFFFFFFFF) + 0xFFF + (words >> 13 & 1) & MULTIPLIER_MASK
    is_defined = (scale >> 23 & 0xFF) == (words >> 23 & 0xFF)
    return np.where(is_defined, words & ~0xFFFFFFFF | scale, words)


def _has_scale(step: Fixpipe) -> bool:
    return bool(step["has_words"] and step.is_scaled)


def _gives_bytes(step: Fixpipe) -> bool:
    return step.gives_bytes


# fmt: off
CAUSES = (
    _misbuilt("other-signedness", "bit 46 of the word is flipped, so it clamps to the other type",
              "clamp", _gives_bytes, lambda words: words ^ 1 << SIGNED),
    _misbuilt("no-offset", "the word has no offset", "offset", _gives_bytes,
              lambda words: _with_offsets(words, 0)),
    _misbuilt("negated-offset", "the offset is subtracted", "offset", _gives_bytes,
              lambda words: _with_offsets(words, -(words >> OFFSET))),
    _misbuilt("unsigned-offset", "the offset was stored in 8 bits, and so lost its sign", "offset",
              _gives_bytes, lambda words: _with_offsets(words, words >> OFFSET & 255)),
    _misbuilt("low-half", "only the low 32 bits of the word arrive", "offset clamp shift",
              lambda step: step["has_words"], lambda words: words & 0xFFFFFFFF),
    _misbuilt("no-scale", "the scale is 1", "scale", _has_scale,
              lambda words: words & ~0xFFFFFFFF | ONE),
    _misbuilt("rounded-scale", "the scale was rounded to 19 bits, and not cut", "scale",
              _has_scale, _rounded_scale),
    _misbuilt("no-shift", "bit 36 of the word is clear, so nothing is shifted", "shift",
              lambda step: step.is_scaled and np.any(step.shifts()),
              lambda words: words & ~(1 << SHIFT_ON)),
    _variant("whole-scale", "all 32 bits of the scale count", "scale", _has_scale),
    _variant("one-rounding", "only the exact result is rounded, as in the specification",
             "sum hop", _has_scale),
    _variant("offset-before-rounding", "the offset is added in FP32, before rounding", "sum",
             _gives_bytes),
    _variant("clamp-before-offset", "it clamps to S8 before it adds the offset", "sum",
             _gives_bytes),
    _variant("8-bit-offset", "the offset's ninth bit is ignored", "offset", _gives_bytes),
    _variant("wraps", "the sum wraps, and is not clamped", "clamp", _gives_bytes),
    _variant("relu-last", "ReLU comes after the scale and the offset", "relu",
             lambda step: step["relu"] and _has_scale(step)),
    _variant("shift-one-less", "it shifts by the field itself, and not by one more", "shift",
             lambda step: np.any(step.shifts())),
)
# fmt: on
