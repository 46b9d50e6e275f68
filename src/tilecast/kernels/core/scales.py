"""From numbers to block scale codes."""

from math import isqrt

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, where
from tilecast.formats import ScaleFormat
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW, Number
from tilecast.kernels.core.rounding import round_off

_BIAS = 127
_NAN = 0xFF


def pack_e8m0(number: Number, mode: Rounding, saturate: bool) -> tuple[Lanes, Lanes]:
    """PTO's rule: the range is tested first, and then the logarithm is rounded."""
    number = number.normalized()
    significand, exponent = number.significand, number.exponent
    one = 1 << (number.precision - 1)
    inexact = significand != one
    # The logarithm in quarters: its fraction passes one half where the significand passes sqrt 2.
    fraction = where(significand.above(isqrt(2 * one * one)), 3, where(inexact, 1, 0))
    quarters = (exponent << 2) + fraction
    below_one = quarters < 0
    magnitude = round_off(*abs(quarters).shift_out(2), below_one, mode)
    codes = where(below_one, -magnitude, magnitude) + _BIAS
    flags = where(inexact, Flags.NX, 0)

    invalid = number.nan | number.negative | number.zero
    for applies, code, raised in (
        (exponent < -_BIAS, 0 if saturate else _NAN, UNDERFLOW),
        ((quarters > 4 * _BIAS) | number.infinite, _NAN - saturate, OVERFLOW),
        (invalid, _NAN, Flags.NV),
    ):
        codes, flags = where(applies, code, codes), where(applies, raised, flags)
    return codes, flags


def pack_exponent_field(number: Number) -> tuple[Lanes, Lanes]:
    """Ascend's rule: sign and fraction are dropped."""
    number = number.normalized()
    field = where(number.zero, -1, number.exponent + _BIAS)
    field = where(number.infinite | number.nan, _NAN, field)
    changed = (number.significand != 1 << (number.precision - 1)) | number.negative
    flags = where(field < 0, UNDERFLOW, where(field >= _NAN, OVERFLOW, where(changed, Flags.NX, 0)))
    return field.clamp(0, _NAN), where(number.nan, where(number.signaling, Flags.NV, 0), flags)


def pack_scale(
    number: Number, fmt: ScaleFormat, mode: Rounding, saturate: bool
) -> tuple[Lanes, Lanes]:
    """PTO's rule for E6M2: the range is tested first, and then the value is rounded."""
    number = number.normalized()
    precision = min(max(number.precision, fmt.precision + 1), number.significand.bits - 2)
    number = number.with_precision(precision)
    kept, lost = number.significand.shift_out(precision - fmt.precision)
    truncated = kept + ((number.exponent - fmt.min_exponent - 1) << fmt.fraction_bits)
    codes = round_off(truncated, lost, number.significand.never, mode)
    flags = where(lost != 0, Flags.NX, 0)

    too_large = where(lost != 0, truncated + 1, truncated) > fmt.max_code
    for applies, code, raised in (
        (too_large | number.infinite, fmt.canonical_nan - saturate, OVERFLOW),
        ((truncated < 0) & ~number.infinite, 0, UNDERFLOW),
        (number.negative, fmt.canonical_nan, Flags.NV),
        (number.zero, 0, UNDERFLOW),
        (number.nan, fmt.canonical_nan, Flags.NONE),
        (number.nan & number.signaling, fmt.canonical_nan, Flags.NV),
    ):
        codes, flags = where(applies, code, codes), where(applies, raised, flags)
    return codes, flags
