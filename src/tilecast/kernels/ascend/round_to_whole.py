"""Rounding an FP32 value to a whole number that stays FP32."""

from dataclasses import replace
from functools import cache

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats.catalog import FP32
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.integers import round_to_whole
from tilecast.kernels.core.unpack import unpack

_UNITS = FP32.fraction_bits  # the exponent at which the last place is worth 1


@cache
def whole_number_kernel(mode: Rounding) -> Kernel:
    def body(codes: Lanes) -> tuple[Lanes, Lanes]:
        number = unpack(codes, FP32, 32)
        magnitude, lost = round_to_whole(
            replace(number, exponent=number.exponent.min(_UNITS)), mode
        )
        whole = replace(
            number, significand=magnitude, exponent=number.exponent.max(_UNITS), min_exponent=_UNITS
        )
        result, flags = pack_float(whole, FP32, mode)
        return result, flags | where(lost != 0, Flags.NX, 0)

    return Kernel(body, [Port(32)], [Port(32)])
