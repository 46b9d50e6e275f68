"""Ascend's HYBRID rounding to HiF8, whose threshold comes from the input's own low bits."""

from tilecast.control import Flags, Profile, Rounding
from tilecast.exact.floats import code_of, fractional_rank, overflow, to_float
from tilecast.exact.values import UNDERFLOW, Result, decode, floor_log2
from tilecast.formats import Format
from tilecast.formats.catalog import FP32, HIF8


def to_hif8_hybrid(code: int, source: Format, saturate: bool, profile: Profile) -> Result:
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
