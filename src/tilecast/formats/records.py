"""The records that describe a format and its codes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tilecast._support.floors import StrEnum


class FormatKind(StrEnum):
    UNAVAILABLE = "Unavailable"
    FIXED_BINARY = "FixedBinary"
    HIF8 = "HiF8"
    E8M0 = "E8M0"


@dataclass(frozen=True)
class Descriptor:
    """PTO's NumericFormatDescriptor. An integer type has every field zero or false."""

    available: bool = False
    kind: FormatKind = FormatKind.UNAVAILABLE
    carrier_bits: int = 0
    lane_bits: int = 0
    lanes_per_carrier: int = 0
    sign_bits: int = 0
    sign_bit: int = 0
    exponent_bits_min: int = 0
    exponent_bits_max: int = 0
    fraction_bits_min: int = 0
    fraction_bits_max: int = 0
    exponent_bias_available: bool = False
    exponent_bias: int = 0
    required_low_zero_bits: int = 0
    required_high_zero_bits: int = 0
    has_zero: bool = False
    has_signed_zero: bool = False
    has_subnormal: bool = False
    has_infinity: bool = False
    has_quiet_nan: bool = False
    has_signaling_nan: bool = False


class ValueClass(StrEnum):
    INVALID = "invalid"
    SIGNALING_NAN = "snan"
    QUIET_NAN = "qnan"
    POSITIVE_INFINITY = "+inf"
    NEGATIVE_INFINITY = "-inf"
    POSITIVE_ZERO = "+zero"
    NEGATIVE_ZERO = "-zero"
    POSITIVE_SUBNORMAL = "+subnormal"
    NEGATIVE_SUBNORMAL = "-subnormal"
    POSITIVE_NORMAL = "+normal"
    NEGATIVE_NORMAL = "-normal"


class Decomposition(NamedTuple):
    """(-1)**negative * significand * 2**exponent; each field is a scalar or an array."""

    available: Any
    negative: Any
    significand: Any
    exponent: Any


class Fields(NamedTuple):
    """What a format reads from a code, or from an int64 array of codes."""

    negative: Any
    significand: Any
    exponent: Any
    subnormal: Any = False
    infinite: Any = False
    nan: Any = False
    signaling: Any = False
