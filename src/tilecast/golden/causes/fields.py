"""Causes in code that reads or builds a float's fields by hand.

Where a public kernel or bug report has one of them, it is named beside it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, Format
from tilecast.formats.catalog import FP64, HIF8
from tilecast.golden.causes.cause import Cause, Compute
from tilecast.golden.causes.regions import Facts, exponent_of
from tilecast.golden.causes.results import FLUSH_UNROUNDED, rounds_once
from tilecast.golden.causes.rounding import is_float_to_float, on_numbers
from tilecast.ops.arithmetic import multiply
from tilecast.program.calls import Call
from tilecast.program.elements import RTZ, is_nan, is_negative, number
from tilecast.program.elementwise import Conversion
from tilecast.program.steps import Step

# The HiF8 table of hw-native-sys/pto-isa (include/pto/cpu/Hifloat8.hpp) gives every dot field 5
# bits of exponent and fraction, but the dots 0 and 1 have only 3 bits of fraction. So it reads
# their codes as 1 + m/32 and 2 + m/8. These are in value order, with a right code at either end.
_HIF8_CODES = np.array([0x37, *range(0x08, 0x20), 0x20], np.uint8)
_HIF8_VALUES = np.array([15 / 32, *(1 + np.arange(8) / 32), *(2 + np.arange(16) / 8), 4])
_SIGN = np.uint64(1 << 63)


def _losing_carry(is_ored: bool) -> Compute:
    """`exponent << 10 | rounded` loses the carry under an odd exponent (hw-native-sys/simpler,
    issue 2350), and `rounded & 0x3ff` loses it under any."""

    def compute(step: Step) -> Array:
        fmt, facts = step.destination, Facts(step)
        assert isinstance(fmt, BinaryFormat)
        field = facts.exponent + fmt.bias
        lost = facts["carry"] & (field % 2 == 1 if is_ored else field > 0)
        unit = fmt.code_dtype.type(1 << (fmt.fraction_bits + fmt.low_zero_bits))
        return Array(np.where(lost, facts.result - unit, facts.result), fmt)

    return compute


def _fields(step: Step) -> tuple[Codes, Codes, Codes]:
    """The sign in its place, the unchecked exponent field, and FP64's fraction."""
    fmt, x = step.destination, step.x
    assert isinstance(fmt, BinaryFormat)
    exact = step.exact().codes
    fraction = (exact & np.uint64((1 << 52) - 1)).astype(np.int64)
    if isinstance(source := x.format, BinaryFormat) and source.bits < 64:
        width = source.fraction_bits + source.low_zero_bits
        payload = (x.codes.astype(np.int64) & (1 << width) - 1) << (52 - width) | 1 << 51
        fraction = np.where(is_nan(x.codes, source), payload, fraction)
    sign = is_negative(x).astype(np.int64) << fmt.sign_bit
    return sign, exponent_of(exact).astype(np.int64) + fmt.bias, fraction


def _as_codes(words: Any, fmt: Format) -> Array:
    return Array(np.asarray(words).astype(fmt.code_dtype), fmt)


def _unchecked_exponent(step: Step) -> Array:
    """hw-native-sys/pto-isa, cpu/MXTypes.hpp. Only a negative field is taken for a subnormal."""
    fmt = step.destination
    assert isinstance(fmt, BinaryFormat)
    sign, field, fraction = _fields(step)
    rank = field % (1 << fmt.exponent_bits) << fmt.fraction_bits
    rank |= fraction >> (52 - fmt.fraction_bits)
    cut = step.but(rounding=RTZ).result.codes
    return Array(np.where(field < 0, cut, _as_codes(sign | rank, fmt).codes), fmt)


def _wrapping_shift(bits: int) -> Compute:
    """A subnormal is the significand shifted right, and CPUs take that count modulo the word's
    width. The 64-bit form cuts the significand first (pto-isa, cpu/MXTypes.hpp)."""

    def compute(step: Step) -> Array:
        fmt = step.destination
        assert isinstance(fmt, BinaryFormat)
        sign, field, fraction = _fields(step)
        kept = 23 if bits == 32 else fmt.fraction_bits
        count = 1 - field + kept - fmt.fraction_bits
        shifted = (fraction | 1 << 52) >> (52 - kept) >> count % bits
        garbage = _as_codes(sign | shifted & (1 << fmt.bits) - 1, fmt).codes
        wraps = (count >= bits) & (field > fmt.bias - 1023)
        return Array(np.where(wraps, garbage, step.result.codes), fmt)

    return compute


def _specials_as_numbers(step: Step) -> Array:
    """The decoder of pto-isa's cpu/MXTypes.hpp has no case for the top exponent."""
    fmt, words = step.source, step.x.codes.astype(np.uint64)
    assert isinstance(fmt, BinaryFormat)
    magnitude = (words & np.uint64((1 << fmt.sign_bit) - 1)) >> np.uint64(fmt.low_zero_bits)
    doubles = (magnitude << np.uint64(52 - fmt.fraction_bits)) + np.uint64(1023 - fmt.bias << 52)
    doubles |= is_negative(step.x).astype(np.uint64) << np.uint64(63)
    codes = np.where(magnitude > fmt.max_rank, doubles, step.exact().codes)
    return step.but(x=Array(codes, FP64)).result


def _scaled(factor: float) -> Compute:
    """The biases of E4M3 and E5M2 are one less than those of their FNUZ twins."""
    return lambda step: on_numbers(step, multiply(step.exact(), number(factor, FP64)))


def _hif8_decoded(step: Step) -> Array:
    exact, magnitude = step.exact().codes, step.x.codes & 0x7F
    misread = _HIF8_VALUES.view(np.uint64)[np.clip(magnitude, 0x07, 0x20) - 0x07] | exact & _SIGN
    is_misread = (magnitude >= 0x08) & (magnitude < 0x20)
    return step.but(x=Array(np.where(is_misread, misread, exact), FP64)).result


def _hif8_encoded(step: Step) -> Array:
    """Rounds a stand-in for each value, which lies between 8, 9 and 10 in the same way."""
    size, points = step.exact().codes & ~_SIGN, _HIF8_VALUES.view(np.uint64)
    lower = np.clip(points.searchsorted(size, "right") - 1, 0, points.size - 2)
    middle = ((_HIF8_VALUES[lower] + _HIF8_VALUES[lower + 1]) / 2).view(np.uint64)
    quarters = (size > points[lower]).astype(int) + (size >= middle) + (size > middle)
    start = 8 + _HIF8_CODES[lower] % 2
    stand_in = np.where(is_negative(step.x), -1, 1) * (start + quarters / 4)
    moved = step.but(x=Array(np.asarray(stand_in).view(np.uint64), FP64)).result.codes
    goes_up = moved & 0x7F != 0x28 + start - 8
    is_inside = (size > points[0]) & (size < points[-1])
    return Array(
        np.where(is_inside, _HIF8_CODES[lower + goes_up] | moved & 0x80, step.result.codes), HIF8
    )


def _with_hif8_table(step: Step) -> Array:
    return _hif8_decoded(step) if step.source == HIF8 else _hif8_encoded(step)


def _crosses_hif8(step: Conversion) -> bool:
    return (step.source == HIF8) != (step.destination == HIF8) and step.has_plain_mode


def _has_fields(step: Conversion) -> bool:
    fmt = step.destination
    return isinstance(fmt, BinaryFormat) and fmt.bits <= 16 and step.has_plain_mode


def _can_carry(step: Call) -> bool:
    fmt = step.destination
    return isinstance(fmt, BinaryFormat) and fmt != FP64 and rounds_once(step)


def _has_specials(step: Conversion) -> bool:
    fmt = step.source
    is_narrow = isinstance(fmt, BinaryFormat) and fmt.bits <= 16 and step.has_plain_mode
    return is_narrow and fmt.canonical_nan is not None and fmt.descriptor.has_signed_zero


# fmt: off
READING = (
    Cause("specials-as-numbers", "the codes of infinities and NaNs are read as numbers", "nan",
          Conversion, _has_specials, _specials_as_numbers, is_rare=True,
          verb="are read as numbers"),
    Cause("bias-one-more", "the exponent's bias is one too high, which doubles each value", "bias",
          Conversion, is_float_to_float, _scaled(2), is_rare=True),
    Cause("bias-one-less", "the exponent's bias is one too low, which halves each value", "bias",
          Conversion, is_float_to_float, _scaled(0.5), is_rare=True),
)
WRITING = (
    replace(FLUSH_UNROUNDED, serves=Conversion),  # a conversion flushes after any hop
    Cause("hif8-long-fractions",
          "HiF8's codes for 0.5 to 3.75 are taken to have 5 and 4 fraction bits, not 3", "table",
          Conversion, _crosses_hif8, _with_hif8_table, is_rare=True),
    *(Cause(f"shift-wraps-{bits}", f"the shift that makes a subnormal counts modulo {bits}",
            "shift", Conversion, _has_fields, _wrapping_shift(bits), is_rare=True,
            verb=f"are shifted by a count that wraps at {bits}")
      for bits in (32, 64)),
    Cause("unchecked-exponent", "the fraction is cut and the exponent is not checked: it wraps on "
          "overflow, infinity and NaN, and a field of 0 counts as normal", "rounding carry",
          Conversion, _has_fields, _unchecked_exponent, is_rare=True,
          verb="are truncated, with an exponent that wraps"),
    Cause("lost-carry", "the carry is lost under an odd exponent, as when the rounded fraction "
          "is joined to it with |", "carry", Call, _can_carry, _losing_carry(True), is_rare=True,
          verb="lose the carry under an odd exponent"),
    Cause("masked-carry", "the carry is lost under any exponent, as when the rounded fraction is "
          "masked", "carry", Call, _can_carry, _losing_carry(False), is_rare=True,
          verb="lose the carry"),
)
# fmt: on
