"""The fixpipe, which converts accumulators for TSTORE, TMOV and Ascend C's Fixpipe."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast.array import Array
from tilecast.ascend.casts import cast_operand
from tilecast.ascend.routines import DEVICE
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, FormatLike
from tilecast.formats.catalog import FP32, S16, S32, U64
from tilecast.kernels.ascend.fixpipe import MULTIPLIER_MASK, UNUSED_BITS, fixpipe_kernel
from tilecast.ops.creation import Values
from tilecast.ops.operands import as_words, first_wrong
from tilecast.ops.operation import Operation
from tilecast.ops.options import SATURATE, Parameter, switch
from tilecast.plans.ascend.fixpipe import Fixpipe, resolve_fixpipe


def _checked_words(given: Values, plan: Fixpipe) -> Codes | int:
    if not plan.has_words:
        return 0
    words = as_words(given, "words")
    if plan.destination != S16:
        _refuse_undefined_scales(words)
    return words


_HAS_WORDS = switch("has_words", False, "Apply the words.", "with words", "without words")
FIXPIPE = Operation(
    "fixpipe",
    ("acc",),
    (
        replace(_HAS_WORDS, implied_by="words"),
        switch("relu", False, "Negative accumulators count as zero.", "with ReLU", "without ReLU"),
        replace(SATURATE, default=True),
        DEVICE,
    ),
    resolve_fixpipe,
    fixpipe_kernel,
    "tilecast.exact.ascend:fixpipe",
    takes_format=True,
    parameters=(Parameter("words", math.nan, lambda _: U64, _checked_words),),
)


def fixpipe(
    acc: Values,
    format: FormatLike,
    words: Values = None,
    *,
    relu: bool = False,
    saturate: bool = True,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Converts accumulators as the device does, in the mode that the two types choose.

    Args:
        acc: FP32 or S32. The last axis counts the columns.
        words: None, one 64-bit word as the device reads it, or one for each column. Bit 46, and
            not `format`, decides whether an 8-bit integer is clamped as S8 or as U8.
        relu: A negative accumulator counts as zero, before the scale and the offset.
        saturate: Control bit 48, which only FP16, BF16, E4M3 and HiF8 from FP32 obey.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    array = cast_operand(acc)
    saturate = get_switch(saturate, "saturate") or array.format == S32
    options = words is not None, relu, saturate, device
    FIXPIPE.prepare(array.format, format, *options)  # reports a wrong type before a wrong shape
    row = 0 if words is None else _row_of_words(words, array.shape[-1] if array.ndim else 1)
    return FIXPIPE([array], format, options, (row,), element_flags, out)


def _row_of_words(given: Values, columns: int) -> Codes:
    words = as_words(given, "words")
    if found := first_wrong(words, (words != 0) & (words < 1 << UNUSED_BITS)):
        raise ArgumentError(
            f"{found} is not a quantization word, since it sets only bits that the device ignores; "
            "trans_quant_param packs a scale into a word"
        )
    if words.size == 1:
        return words.reshape(())
    if words.shape not in ((columns,), (1, columns)):
        raise ArgumentError(
            f"words must be one word or {columns}, one for each column; got the shape {words.shape}"
        )
    return words.reshape(-1)


def _refuse_undefined_scales(words: Codes) -> None:
    magnitudes = words.astype(np.uint32) & np.uint32(MULTIPLIER_MASK & 0x7FFFFFFF)
    is_subnormal = (magnitudes != 0) & (magnitudes < FP32.normal_rank)
    if found := first_wrong(words, is_subnormal | (magnitudes > FP32.max_code), hex):
        raise ArgumentError(
            f"the scale in bits 13 to 31 of the word {found} is subnormal, infinite or NaN, "
            "for which the device defines no result"
        )
