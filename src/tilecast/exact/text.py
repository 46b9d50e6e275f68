"""Numbers as text, read and written without a host float in between."""

import re
from decimal import Decimal
from fractions import Fraction

from tilecast.errors import ArgumentError
from tilecast.exact.values import Kind, Value, power_of_two

_DECIMAL = re.compile(r"(\d*)\.?(\d*)(?:e([+-]?\d+))?", re.ASCII)
_HEXADECIMAL = re.compile(r"0x([\da-f]*)\.?([\da-f]*)p([+-]?\d+)", re.ASCII)
_SPECIAL = {"inf": Kind.INFINITE, "infinity": Kind.INFINITE, "nan": Kind.QUIET_NAN}
_MAX_LENGTH = 2000  # the longest FP64 value has 1,077 characters
# Past this every type overflows or underflows in the same way, and the power stays cheap.
_MAX_EXPONENT = 10_000


def parse_value(text: str) -> Value:
    """Reads a decimal, a hexadecimal float such as 0x1.8p3, inf or nan."""
    spelled = text.strip().lower()
    negative = spelled.startswith("-")
    digits = spelled[1:] if spelled.startswith(("+", "-")) else spelled
    if digits in _SPECIAL:
        return Value(negative, kind=_SPECIAL[digits])
    match = len(digits) <= _MAX_LENGTH and (
        _HEXADECIMAL.fullmatch(digits) or _DECIMAL.fullmatch(digits)
    )
    if not match or not match[1] + match[2]:
        raise ArgumentError(
            f"{text[:40]!r} is not a number; write it like 0.3, -1e-5, 0x1.8p3, inf or nan"
        )
    whole, fraction = match[1], match[2]
    exponent = max(min(int(match[3] or 0), _MAX_EXPONENT), -_MAX_EXPONENT)
    if match.re is _HEXADECIMAL:
        magnitude = int(whole + fraction, 16) * power_of_two(exponent - 4 * len(fraction))
    else:
        magnitude = int(whole + fraction) * Fraction(10) ** (exponent - len(fraction))
    return Value(negative, magnitude)


def spell_value(value: Value) -> str:
    """Writes every decimal digit of a value whose denominator is a power of two."""
    if value.is_nan:
        return "nan"
    sign = "-" if value.negative else ""
    if value.kind is Kind.INFINITE:
        return f"{sign}inf"
    places = value.magnitude.denominator.bit_length() - 1
    return sign + str(Decimal(f"{value.magnitude.numerator * 5**places}e-{places}")).lower()
