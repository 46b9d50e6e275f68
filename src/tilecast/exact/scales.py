"""Conversion to a block scale type."""

from fractions import Fraction

from tilecast.control import Flags, Rounding
from tilecast.exact.rounding import round_to_integer
from tilecast.exact.values import (
    OVERFLOW,
    UNDERFLOW,
    Kind,
    Result,
    Value,
    floor_log2,
    power_of_two,
)
from tilecast.formats import ScaleFormat


def to_e8m0(value: Value, mode: Rounding, saturate: bool) -> Result:
    """Converts to E8M0 as PTO does: it tests the range first, and then rounds the logarithm."""
    if value.is_nan or value.negative or (value.kind is Kind.FINITE and value.magnitude == 0):
        return Result(0xFF, Flags.NV)
    if value.kind is Kind.INFINITE or value.magnitude > power_of_two(127):
        return Result(0xFE if saturate else 0xFF, OVERFLOW)
    if value.magnitude < power_of_two(-127):
        return Result(0x00 if saturate else 0xFF, UNDERFLOW)
    exponent = floor_log2(value.magnitude)
    significand = value.magnitude / power_of_two(exponent)
    if significand == 1:
        return Result(exponent + 127)
    # The logarithm is irrational, so any number on its side of one half rounds as it does.
    stand_in = exponent + (Fraction(3, 4) if significand**2 > 2 else Fraction(1, 4))
    return Result(round_to_integer(stand_in, mode) + 127, Flags.NX)


def to_exponent_field(value: Value) -> Result:
    """Converts to E8M0 as Ascend does: it takes the exponent field that the value has in FP32."""
    if value.is_nan:
        return Result(0xFF, Flags.NV if value.kind is Kind.SIGNALING_NAN else Flags.NONE)
    if value.kind is Kind.INFINITE or value.magnitude >= power_of_two(128):
        return Result(0xFF, OVERFLOW)
    if value.magnitude < power_of_two(-127):
        return Result(0x00, UNDERFLOW)
    exponent = floor_log2(value.magnitude)
    return Result(
        exponent + 127, Flags.NONE if value.signed == power_of_two(exponent) else Flags.NX
    )


def to_scale(value: Value, fmt: ScaleFormat, mode: Rounding, saturate: bool) -> Result:
    """Converts to E6M2, as later PTO releases define it. The range is tested before rounding."""
    if value.is_nan:
        signals = value.kind is Kind.SIGNALING_NAN
        return Result(fmt.canonical_nan, Flags.NV if signals else Flags.NONE)
    if value.kind is Kind.FINITE and value.magnitude == 0:
        return Result(0, UNDERFLOW)
    if value.negative:
        return Result(fmt.canonical_nan, Flags.NV)
    if value.kind is Kind.INFINITE or value.magnitude > fmt.value(fmt.max_code):
        return Result(fmt.max_code if saturate else fmt.canonical_nan, OVERFLOW)
    if value.magnitude < fmt.value(0):
        return Result(0, UNDERFLOW)
    exponent = floor_log2(value.magnitude)
    binades = exponent + fmt.bias + value.magnitude / power_of_two(exponent) - 1
    position = binades * (1 << fmt.fraction_bits)
    code = round_to_integer(position, mode)
    return Result(code, Flags.NONE if code == position else Flags.NX)
