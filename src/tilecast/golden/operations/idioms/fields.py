"""Reading and building a float's fields by hand."""

from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.formats import BinaryFormat, Codes, Format
from tilecast.formats.catalog import FP64
from tilecast.golden.elements import is_nan
from tilecast.golden.job import Job, run
from tilecast.golden.memo import multiply
from tilecast.golden.operations.causes import has_plain_mode, idiom, is_float_to_float, rounds
from tilecast.golden.operations.faults import RTZ, Step, is_negative, number, on_numbers
from tilecast.golden.operations.regions import Facts, exact_result, exponent_of


def _losing_carry(is_ored: bool) -> Step:
    """`exponent << 10 | rounded` loses it under an odd exponent (hw-native-sys/simpler, issue
    2350), and `rounded & 0x3ff` under any."""

    def step(job: Job) -> Array:
        fmt, facts = job.destination, Facts(job)
        assert isinstance(fmt, BinaryFormat)
        field = facts.exponent + fmt.bias
        lost = facts["carry"] & (field % 2 == 1 if is_ored else field > 0)
        unit = fmt.code_dtype.type(1 << (fmt.fraction_bits + fmt.low_zero_bits))
        return Array(np.where(lost, facts.result - unit, facts.result), fmt)

    return step


def _fields(job: Job) -> tuple[Codes, Codes, Codes]:
    """The sign in its place, the unchecked exponent field, and FP64's fraction."""
    fmt, x = job.destination, job.x
    assert isinstance(fmt, BinaryFormat)
    exact = exact_result(job).codes
    fraction = (exact & np.uint64((1 << 52) - 1)).astype(np.int64)
    if isinstance(source := x.format, BinaryFormat) and source.bits < 64:
        width = source.fraction_bits + source.low_zero_bits
        payload = (x.codes.astype(np.int64) & (1 << width) - 1) << (52 - width) | 1 << 51
        fraction = np.where(is_nan(x.codes, source), payload, fraction)
    sign = is_negative(x).astype(np.int64) << fmt.sign_bit
    return sign, exponent_of(exact).astype(np.int64) + fmt.bias, fraction


def _as_codes(words: Any, fmt: Format) -> Array:
    return Array(np.asarray(words).astype(fmt.code_dtype), fmt)


def _unchecked_exponent(job: Job) -> Array:
    """hw-native-sys/pto-isa, cpu/MXTypes.hpp. Only a negative field is taken for a subnormal."""
    fmt = job.destination
    assert isinstance(fmt, BinaryFormat)
    sign, field, fraction = _fields(job)
    rank = field % (1 << fmt.exponent_bits) << fmt.fraction_bits
    rank |= fraction >> (52 - fmt.fraction_bits)
    cut = run(job.but(rounding=RTZ)).codes
    return Array(np.where(field < 0, cut, _as_codes(sign | rank, fmt).codes), fmt)


def _wrapping_shift(bits: int) -> Step:
    """A subnormal is the significand shifted right, and CPUs take that count modulo the word's
    width. The 64-bit form cuts the significand first (pto-isa, cpu/MXTypes.hpp)."""

    def step(job: Job) -> Array:
        fmt = job.destination
        assert isinstance(fmt, BinaryFormat)
        sign, field, fraction = _fields(job)
        kept = 23 if bits == 32 else fmt.fraction_bits
        count = 1 - field + kept - fmt.fraction_bits
        shifted = (fraction | 1 << 52) >> (52 - kept) >> count % bits
        garbage = _as_codes(sign | shifted & (1 << fmt.bits) - 1, fmt).codes
        wraps = (count >= bits) & (field > fmt.bias - 1023)
        return Array(np.where(wraps, garbage, run(job).codes), fmt)

    return step


def _specials_as_numbers(job: Job) -> Array:
    """The decoder of pto-isa's cpu/MXTypes.hpp has no case for the top exponent."""
    fmt, words = job.source, job.x.codes.astype(np.uint64)
    assert isinstance(fmt, BinaryFormat)
    magnitude = (words & np.uint64((1 << fmt.sign_bit) - 1)) >> np.uint64(fmt.low_zero_bits)
    doubles = (magnitude << np.uint64(52 - fmt.fraction_bits)) + np.uint64(1023 - fmt.bias << 52)
    doubles |= is_negative(job.x).astype(np.uint64) << np.uint64(63)
    codes = np.where(magnitude > fmt.max_rank, doubles, exact_result(job).codes)
    return run(job.but(x=Array(codes, FP64)))


def _scaled(factor: float) -> Step:
    """The biases of E4M3 and E5M2 are one less than those of their FNUZ twins."""
    return lambda job: on_numbers(job, multiply(exact_result(job), number(factor, FP64)))


def _has_fields(job: Job) -> bool:
    fmt = job.destination
    return isinstance(fmt, BinaryFormat) and fmt.bits <= 16 and has_plain_mode(job)


def _can_carry(job: Job) -> bool:
    return isinstance(job.destination, BinaryFormat) and job.destination != FP64 and rounds(job)


def _has_specials(job: Job) -> bool:
    fmt = job.source
    is_narrow = isinstance(fmt, BinaryFormat) and fmt.bits <= 16 and has_plain_mode(job)
    return is_narrow and fmt.canonical_nan is not None and fmt.descriptor.has_signed_zero


# fmt: off
READING = (
    idiom("specials-as-numbers", "the codes of infinities and NaNs are read as numbers", "nan",
          _has_specials, _specials_as_numbers, "are read as numbers"),
    idiom("bias-one-more", "the exponent's bias is one too high, which doubles each value", "bias",
          is_float_to_float, _scaled(2)),
    idiom("bias-one-less", "the exponent's bias is one too low, which halves each value", "bias",
          is_float_to_float, _scaled(0.5)),
)
CARRIES = (
    idiom("lost-carry", "the carry is lost under an odd exponent, as when the rounded fraction "
          "is joined to it with |", "carry", _can_carry, _losing_carry(True),
          "lose the carry under an odd exponent"),
    idiom("masked-carry", "the carry is lost under any exponent, as when the rounded fraction is "
          "masked", "carry", _can_carry, _losing_carry(False), "lose the carry"),
)
PACKING = (
    idiom("shift-wraps-32", "the shift that makes a subnormal counts modulo 32", "shift",
          _has_fields, _wrapping_shift(32), "are shifted by a count that wraps at 32"),
    idiom("shift-wraps-64", "the shift that makes a subnormal counts modulo 64", "shift",
          _has_fields, _wrapping_shift(64), "are shifted by a count that wraps at 64"),
    idiom("unchecked-exponent", "the fraction is cut and the exponent is not checked: it wraps on "
          "overflow, infinity and NaN, and a field of 0 counts as normal", "rounding carry",
          _has_fields, _unchecked_exponent, "are truncated, with an exponent that wraps"),
)
# fmt: on
