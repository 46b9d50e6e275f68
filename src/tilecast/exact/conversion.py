"""Conversion of one element."""

from fractions import Fraction

from tilecast._support.arguments import get_whole_number
from tilecast.control import Flags, Profile, Rounding, RoundingLike, SpecialRounding, get_seed
from tilecast.exact.floats import code_of, fractional_rank, overflow, to_float
from tilecast.exact.values import (
    OVERFLOW,
    UNDERFLOW,
    Kind,
    Result,
    Value,
    decode,
    floor_log2,
    power_of_two,
    round_to_integer,
)
from tilecast.formats import FloatFormat, Format, FormatLike, IntegerFormat, ScaleFormat
from tilecast.formats.catalog import FP32, HIF8
from tilecast.plans.conversion import Conversion, resolve_conversion


def convert(
    code: int,
    source: FormatLike,
    destination: FormatLike,
    *,
    rounding: RoundingLike = None,
    saturate: bool = False,
    profile: Profile | str = "pto",
    seed: int | None = None,
    index: int = 0,
) -> Result:
    """The code and flags that `tilecast.convert` must give for one source code.

    Stochastic rounding also looks at the element's `index` in C order.
    """
    conversion = resolve_conversion(source, destination, rounding, saturate, profile)
    value, seed = decode(code, conversion.source), get_seed(seed, conversion.rounding)
    if conversion.rounding is SpecialRounding.STOCHASTIC:
        index = get_whole_number(index, "index", 0, (1 << 64) - 1)
        return round_stochastically(value, conversion, draw(seed, index))
    return convert_value(value, conversion, int(code))


def convert_value(value: Value, conversion: Conversion, code: int = 0) -> Result:
    """Converts an exact value. Only HYBRID needs `code`, its encoding in the source type."""
    destination, mode = conversion.destination, conversion.rounding
    saturate, profile = conversion.saturate, conversion.profile
    if isinstance(mode, SpecialRounding):
        assert mode is SpecialRounding.HYBRID
        return to_hif8_hybrid(code, conversion.source, saturate, profile)
    if isinstance(destination, IntegerFormat):
        if conversion.source.is_integer:
            return Result(fit(int(value.signed), destination, saturate))
        return to_integer(value, destination, mode, saturate, profile)
    if isinstance(destination, FloatFormat):
        return to_float(value, destination, mode, saturate, profile)
    assert isinstance(destination, ScaleFormat)
    if destination.fraction_bits:
        return to_scale(value, destination, mode, saturate)
    if profile.e8m0_takes_exponent_field:
        return to_exponent_field(value)
    return to_e8m0(value, mode, saturate)


def to_hif8_hybrid(code: int, source: Format, saturate: bool, profile: Profile) -> Result:
    """Ascend's HYBRID rounding to HiF8, whose threshold comes from the input's own low bits."""
    value = decode(code, source)
    if value.magnitude == 0 or abs(floor_log2(value.magnitude)) < 4:
        return to_float(value, HIF8, Rounding.RNA, saturate, profile)

    position = fractional_rank(value.magnitude, HIF8)
    rank, dropped = divmod(position, 1)
    if floor_log2(value.magnitude) >= -23:
        bits, threshold = (14, code % (1 << 14)) if source == FP32 else (2, 2 * (code % 2) + 1)
        rank += int(dropped * (1 << bits)) >= threshold
    if rank > HIF8.max_rank:
        return overflow(value.negative, HIF8, stop_at_largest=saturate)
    inexact = UNDERFLOW if rank < HIF8.normal_rank else Flags.NX
    return Result(code_of(rank, value.negative, HIF8), Flags.NONE if rank == position else inexact)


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


# Stochastic rounding: away from zero where the lost fraction exceeds a random one.


_WORD = 1 << 64


def splitmix64(seed: int, index: int) -> int:
    """Output `index`, counted from 0, of the generator by Steele, Lea and Flood."""
    z = (seed + (index + 1) * 0x9E3779B97F4A7C15) % _WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % _WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB % _WORD
    return z ^ z >> 31


def draw(seed: int, index: int) -> Fraction:
    return Fraction(splitmix64(seed, index) >> 33, 1 << 31)


def round_stochastically(value: Value, conversion: Conversion, chance: Fraction) -> Result:
    fmt, saturate, profile = conversion.destination, conversion.saturate, conversion.profile
    if isinstance(fmt, IntegerFormat):
        if conversion.source.is_integer:
            return Result(fit(int(value.signed), fmt, saturate))
        whole, lost = divmod(value.magnitude, 1)
        value = value._replace(magnitude=Fraction(whole + (lost > chance)))
        code, flags = to_integer(value, fmt, Rounding.RTZ, saturate, profile)
        return Result(code, flags | Flags.NX if lost else flags)

    assert isinstance(fmt, FloatFormat)
    if value.kind is not Kind.FINITE:
        return to_float(value, fmt, Rounding.RNE, saturate, profile)
    rank, lost = divmod(fractional_rank(value.magnitude, fmt), 1)
    rank += lost > chance
    if rank > fmt.max_rank:
        return overflow(value.negative, fmt, stop_at_largest=saturate)
    tiny = fmt.descriptor.has_subnormal and rank < fmt.normal_rank
    inexact = UNDERFLOW if tiny else Flags.NX
    return Result(code_of(rank, value.negative, fmt), inexact if lost else Flags.NONE)


# Conversion to an integer type.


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
