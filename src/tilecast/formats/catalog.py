"""The 25 element types of PTO v0.58.3, and a few more that have a name."""

from tilecast.formats.base import Format
from tilecast.formats.binary import BinaryFormat, Specials
from tilecast.formats.hif8 import HiF8Format
from tilecast.formats.integer import IntegerFormat
from tilecast.formats.scale import ScaleFormat

# name, type code, bits, exponent bits, fraction bits, bias
FP64 = BinaryFormat("FP64", 0, 64, 11, 52, 1023)
FP32 = BinaryFormat("FP32", 1, 32, 8, 23, 127)
TF32 = BinaryFormat("TF32", 2, 32, 8, 10, 127, low_zero_bits=13)
HF32 = BinaryFormat("HF32", 3, 32, 8, 11, 127, low_zero_bits=12)
FP16 = BinaryFormat("FP16", 4, 16, 5, 10, 15)
BF16 = BinaryFormat("BF16", 5, 16, 8, 7, 127)
E4M3 = BinaryFormat("E4M3", 7, 8, 4, 3, 7, Specials.FN)
E5M2 = BinaryFormat("E5M2", 8, 8, 5, 2, 15)
E3M2 = BinaryFormat("E3M2", 9, 8, 3, 2, 3, Specials.NONE)
E2M3 = BinaryFormat("E2M3", 10, 8, 2, 3, 1, Specials.NONE)
E2M1X2 = BinaryFormat("E2M1X2", 11, 4, 2, 1, 1, Specials.NONE, has_subnormal=False)
E1M2X2 = BinaryFormat("E1M2X2", 12, 4, 1, 2, 1, Specials.NONE, has_subnormal=False)
HIF4X2 = BinaryFormat("HiF4X2", 14, 4, 1, 2, 1, Specials.NONE, has_subnormal=False)

HIF8 = HiF8Format("HiF8", 6, 8)
E8M0 = ScaleFormat("E8M0", 13, 8, fraction_bits=0, bias=127)

S64 = IntegerFormat("S64", 16, 64, signed=True)
S32 = IntegerFormat("S32", 17, 32, signed=True)
S16 = IntegerFormat("S16", 18, 16, signed=True)
S8 = IntegerFormat("S8", 19, 8, signed=True)
S4X2 = IntegerFormat("S4X2", 20, 4, signed=True)
U64 = IntegerFormat("U64", 24, 64, signed=False)
U32 = IntegerFormat("U32", 25, 32, signed=False)
U16 = IntegerFormat("U16", 26, 16, signed=False)
U8 = IntegerFormat("U8", 27, 8, signed=False)
U4X2 = IntegerFormat("U4X2", 28, 4, signed=False)

FORMATS: tuple[Format, ...] = (
    *(FP64, FP32, TF32, HF32, FP16, BF16, HIF8, E4M3, E5M2, E3M2, E2M3),
    *(E2M1X2, E1M2X2, E8M0, HIF4X2),
    *(S64, S32, S16, S8, S4X2, U64, U32, U16, U8, U4X2),
)

# HiF4's block scale, which later PTO releases make a type.
E6M2 = ScaleFormat("E6M2", None, 8, fraction_bits=2, bias=48)
E4M3FNUZ = BinaryFormat("E4M3FNUZ", None, 8, 4, 3, 8, Specials.FNUZ)
E5M2FNUZ = BinaryFormat("E5M2FNUZ", None, 8, 5, 2, 16, Specials.FNUZ)
E4M3B11FNUZ = BinaryFormat("E4M3B11FNUZ", None, 8, 4, 3, 11, Specials.FNUZ)

OTHER_FORMATS: tuple[Format, ...] = (E6M2, E4M3FNUZ, E5M2FNUZ, E4M3B11FNUZ)


def fits_fp32(fmt: Format) -> bool:
    """Whether every value of `fmt` is an FP32 value."""
    if not isinstance(fmt, BinaryFormat):
        return fmt.bits <= 16
    return (
        fmt.precision <= FP32.precision
        and fmt.max_exponent <= FP32.max_exponent
        and fmt.min_exponent - fmt.precision >= FP32.min_exponent - FP32.precision
    )
