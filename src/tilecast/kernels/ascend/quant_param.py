"""Ascend's 64-bit quantization word: its fields, and packing it."""

from functools import cache

from tilecast.control import Rounding
from tilecast.engine import Kernel, Lanes, Port, where
from tilecast.formats import IntegerFormat
from tilecast.formats.catalog import FP32
from tilecast.kernels.core.integers import pack_integer
from tilecast.kernels.core.rounding import round_off
from tilecast.kernels.core.unpack import unpack

UNUSED_BITS = 13  # below the multiplier, which is FP32 cut to 19 bits
MULTIPLIER_MASK = 0xFFFFE000
SHIFT_POSITION = 32
SHIFT_ENABLE_POSITION = 36
OFFSET_POSITION = 37
OFFSET_FORMAT = IntegerFormat("S9", None, 9, signed=True)
SIGNED_POSITION = 46

_SIGN = 0x80000000
_EXPONENT = 0x7F800000


@cache
def packing_kernel(round_mode: int | None) -> Kernel:
    """From FP32 scales and offsets to words. None is V1, which has no round mode."""

    def body(scale: Lanes, offset: Lanes) -> tuple[Lanes, Lanes]:
        mode = Rounding.RNA if round_mode is None else Rounding.RNE
        field, _ = pack_integer(unpack(offset, FP32, 32), OFFSET_FORMAT, mode, saturate=True)
        if round_mode is not None:
            scale = _rounded(scale) if round_mode else scale & MULTIPLIER_MASK
        word = scale.resize(64) | field.resize(64) << OFFSET_POSITION | 1 << SIGNED_POSITION
        return word, scale.like(0)

    return Kernel(body, [Port(32)] * 2, [Port(64)])


def _rounded(scale: Lanes) -> Lanes:
    kept, lost = (scale & _SIGN - 1).shift_out(UNUSED_BITS)
    exponent = scale & _EXPONENT
    finite = round_off(kept, lost, scale < 0, Rounding.RNE)
    magnitude = where(exponent == 0, 0, where(exponent == _EXPONENT, kept, finite))
    return scale & _SIGN | magnitude << UNUSED_BITS
