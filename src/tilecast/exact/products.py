"""How PTO's specification rounds an exact product to a float, which is not as it converts.

Source: PTO v0.58.3, asl/arch/profile/matrix-quantization.asl and reference-quantization.asl.
"""

from tilecast.control import PTO, Flags, Rounding
from tilecast.exact.floats import code_of, fractional_rank, overflow, to_float
from tilecast.exact.rounding import round_magnitude
from tilecast.exact.values import UNDERFLOW, Kind, Result, Value
from tilecast.formats import FloatFormat
from tilecast.formats.catalog import E4M3, HIF8


def product_to_float(value: Value, fmt: FloatFormat, mode: Rounding, saturate: bool) -> Result:
    """Rounds an exact product as PTO's specification does, which differs from its conversions.

    Source: PTO v0.58.3, asl/arch/profile/matrix-quantization.asl and reference-quantization.asl.
    """
    if value.kind is not Kind.FINITE:
        return to_float(value, fmt, mode, saturate, PTO)
    position = fractional_rank(value.magnitude, fmt)
    rank = round_magnitude(position, value.negative, mode)
    is_8_bit = fmt in (E4M3, HIF8)
    # Unlike in a conversion, no mode stops at the largest value.
    if (position if is_8_bit else rank) > fmt.max_rank:
        return overflow(value.negative, fmt, stop_at_largest=saturate)
    if position == rank:
        return Result(code_of(rank, value.negative, fmt))
    negative = value.negative and not (is_8_bit and rank == 0)
    flags = UNDERFLOW if position < fmt.normal_rank else Flags.NX
    return Result(code_of(rank, negative, fmt), flags)
