"""Stochastic rounding: away from zero where the lost fraction exceeds a random one."""

from fractions import Fraction

from tilecast.control import Flags, Rounding
from tilecast.exact.floats import code_of, fractional_rank, overflow, to_float
from tilecast.exact.integers import fit, to_integer
from tilecast.exact.values import UNDERFLOW, Kind, Result, Value
from tilecast.formats import FloatFormat, IntegerFormat
from tilecast.plans.conversion import Conversion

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
