"""Conversion to an integer type."""

from tilecast.control import Flags, Profile, Rounding
from tilecast.exact.rounding import round_to_integer
from tilecast.exact.values import OVERFLOW, Kind, Result, Value
from tilecast.formats import IntegerFormat


def fit(number: int, fmt: IntegerFormat, saturate: bool) -> int:
    """The code of `number`, clamped or else cut to the low bits."""
    if saturate:
        number = min(max(number, fmt.min), fmt.max)
    return number % (1 << fmt.bits)


def to_integer(
    value: Value, fmt: IntegerFormat, mode: Rounding, saturate: bool, profile: Profile
) -> Result:
    if value.kind is Kind.FINITE:
        rounded = round_to_integer(value.signed, mode)
        code = fit(rounded, fmt, saturate)
        if not fmt.min <= rounded <= fmt.max:
            return Result(code, OVERFLOW)
        return Result(code, Flags.NONE if value.magnitude.denominator == 1 else Flags.NX)
    if not (saturate or profile.integer_specials_always_saturate):
        return Result(fmt.min_code if fmt.signed else fmt.max_code, Flags.NV)
    if value.is_nan:
        return Result(0, Flags.NV)
    return Result(fmt.min_code if value.negative else fmt.max_code, OVERFLOW)
