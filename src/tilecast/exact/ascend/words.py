"""The 64-bit quantization word: how TransQuantParam packs it, and what the fixpipe does with it."""

from fractions import Fraction

from tilecast._support.arguments import get_whole_number
from tilecast.control import Flags, Rounding
from tilecast.exact.ascend.register import Register
from tilecast.exact.values import OVERFLOW, Kind, Result, decode, round_to_integer
from tilecast.formats import FormatLike, get_format
from tilecast.formats.catalog import FP32, HIF8, S16, S32
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.fixpipe import resolve_fixpipe


def trans_quant_param(scale_code: int, offset_code: int = 0, round_mode: int = 0) -> int:
    """The word of V2 and V3, from the FP32 codes of a scale and an offset."""
    decode(int(scale_code), FP32)  # refuses what is not a code
    round_mode = get_whole_number(round_mode, "round_mode", 0, 1)
    sign, magnitude = divmod(int(scale_code), 1 << 31)
    exponent_field = magnitude >> 23
    if round_mode == 1 and exponent_field == 0:
        magnitude = 0
    mode = Rounding.RNE if round_mode == 1 and exponent_field < 255 else Rounding.RTZ
    multiplier = sign << 31 | round_to_integer(Fraction(magnitude, 1 << 13), mode) << 13
    return multiplier | _nine_bit_integer(int(offset_code))[0] % 512 << 37 | 1 << 46


def scale_accumulator(accumulator: int, word: int, format: FormatLike) -> Result:
    """`fixpipe` on the 950, for a sum that is given as a signed number."""
    return fixpipe(int(accumulator) % (1 << 32), S32, format, word)


def fixpipe(
    code: int,
    source: FormatLike,
    format: FormatLike,
    word: int | None = None,
    *,
    relu: bool = False,
    saturate: bool = True,
    device: str = "950",
) -> Result:
    source, target = get_format(source), get_device(device)
    fmt = resolve_fixpipe(source, format, word is not None, relu, saturate, target).destination
    is_cut = relu and decode(code, source).negative
    x = Register(0 if is_cut else code, source)
    if word is None and fmt == source:
        return x.result
    if word is not None:
        word = int(word)
        if source == S32 and target is Device.A2_A3 and (fmt == S16 or word >> 36 & 1):
            shifted = decode(x.code, S32).signed // 2 ** ((word >> 32) % 16 + 1)
            whole, flags = _clamped(shifted, -32768, 32767)
            x = Register(whole % 2**16, S16, flags)
        if fmt == S16:
            return x.result
        x = x.cast(FP32).times(0 if is_cut else word & 0xFFFFE000)
        if fmt.is_integer:
            whole, rounded = _nine_bit_integer(x.code)
            offset = ((word >> 37) + 256) % 512 - 256
            total, flags = _clamped(whole + offset, *((-128, 127) if word >> 46 & 1 else (0, 255)))
            return Result(total % 256, x.flags | rounded | flags)

    saturates = fmt != FP32 and (saturate or source == S32)
    y = x.cast(fmt, saturate=saturates and fmt != HIF8)
    if decode(x.code, FP32).is_nan:
        nan = 0x80 if fmt == HIF8 else 2 ** (fmt.bits - 1) - 1
        return Result(0 if saturates else nan, y.flags)
    return y.result


def _clamped(number: int, low: int, high: int) -> tuple[int, Flags]:
    return min(max(number, low), high), Flags.NONE if low <= number <= high else OVERFLOW


def _nine_bit_integer(code: int) -> tuple[int, Flags]:
    value = decode(code, FP32)
    if value.is_nan:
        return 0, Flags.NV
    whole = round_to_integer(value.signed, Rounding.RNE)
    if value.kind is Kind.INFINITE or not -256 <= whole <= 255:
        return -256 if value.negative else 255, OVERFLOW
    return whole, Flags.NONE if whole == value.signed else Flags.NX
