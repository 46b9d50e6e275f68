"""How PTO's specification rounds an exact product to a float. It differs from a conversion.

Source: PTO v0.58.3, asl/arch/profile/matrix-quantization.asl and reference-quantization.asl.
"""

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, where
from tilecast.formats import FloatFormat, catalog
from tilecast.kernels.core.floats import beyond_rank, encode, round_float
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW, Number


def pack_product(
    number: Number, fmt: FloatFormat, mode: Rounding, saturate: bool
) -> tuple[Lanes, Lanes]:
    """Returns the codes and the flags.

    Unlike in a conversion, every mode overflows to infinity, and tininess is tested before
    rounding. For the 8-bit types overflow is tested before rounding too, and a value that rounds
    to zero is always +0.
    """
    rounded = round_float(number, fmt, mode)
    rank, negative = rounded.rank, number.negative
    overflow = rank.above(fmt.max_rank)
    if fmt in (catalog.E4M3, catalog.HIF8):
        overflow |= (rounded.truncated == fmt.max_rank) & rounded.inexact
        negative &= ~((rank == 0) & rounded.inexact)

    tiny = rank.like(fmt.normal_rank).above(rounded.truncated)
    flags = where(rounded.inexact, where(tiny, rank.like(UNDERFLOW), Flags.NX), 0)
    flags = where(overflow, OVERFLOW, flags)
    stays_infinite = fmt.descriptor.has_infinity and not saturate
    flags = where(number.infinite, 0 if stays_infinite else OVERFLOW, flags)
    flags = where(number.nan, where(number.signaling, rank.like(Flags.NV), 0), flags)

    rank = where(overflow | number.infinite, fmt.max_rank if saturate else beyond_rank(fmt), rank)
    nan = 0 if saturate else fmt.canonical_nan or 0
    return where(number.nan, nan, encode(rank, negative, fmt)), flags
