"""Ascend C's Cast, and the TCVT of PTO's tile library, which is made of the same instructions."""

from dataclasses import replace

from tilecast.control import ASCEND, Flags, Rounding, RoundingLike, get_rounding, parse_rounding
from tilecast.exact import arithmetic
from tilecast.exact.ascend.register import Register
from tilecast.exact.conversion import convert
from tilecast.exact.values import (
    OVERFLOW,
    UNDERFLOW,
    Kind,
    Result,
    decode,
    power_of_two,
    round_magnitude,
)
from tilecast.formats import BinaryFormat, Format, FormatLike, get_format
from tilecast.formats.catalog import (
    E4M3,
    E5M2,
    E8M0,
    FP16,
    FP32,
    FP64,
    HIF8,
    S4X2,
    S8,
    S16,
    S32,
    U32,
)
from tilecast.plans.ascend.casts import cast_mode
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.ascend.tcvt import WRAPPING, check_tcvt


def cast(
    code: int,
    source: FormatLike,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    saturate: bool = True,
    keep_nan: bool = False,
    deq_scale: int = 0x3C00,
    device: str = "950",
) -> Result:
    """Ascend C's Cast of one element. `deq_scale` is an FP16 code."""
    source, fmt = get_format(source), get_format(format)
    mode = cast_mode(source, fmt, rounding, get_device(device))
    if (source, fmt) == (S32, FP16):
        factor = Register(deq_scale, FP16).cast(FP32).code
        return Register(code, S32).cast(FP32).times(factor).cast(FP16, None, saturate).result
    if source == E8M0:
        return Result(0x7FC0 if code == 0xFF else code * 128, Flags.NONE if code else UNDERFLOW)
    if source == FP64 and isinstance(fmt, BinaryFormat):
        return _from_fp64(code, fmt, get_rounding(mode))
    if keep_nan and fmt in (E4M3, E5M2):
        profile = replace(ASCEND, saturation_keeps_nan=True)
        return convert(code, source, fmt, saturate=saturate, profile=profile)
    return _instruction(code, source, fmt, mode, saturate or source == FP64)


def tcvt(
    code: int,
    source: FormatLike,
    format: FormatLike,
    *,
    rounding: RoundingLike = "CAST_RINT",
    saturate: bool | None = None,
    staged: bool | None = None,
    device: str = "950",
) -> Result:
    source, fmt, target = get_format(source), get_format(format), get_device(device)
    check_tcvt(source, fmt, rounding, target)
    pair, is_950 = (source, fmt), target is Device.ASCEND_950
    mode = parse_rounding(rounding or "CAST_RINT")
    if mode is Rounding.RTO and pair != (FP32, FP16):
        mode = None
    if mode is None:
        truncates = fmt.is_integer and pair != (FP16, S4X2)
        mode = Rounding.RTZ if truncates else Rounding.RNE
    if fmt in (E4M3, E5M2, HIF8) or pair == (S32, FP16):
        return _instruction(code, source, fmt, Rounding.RNA if fmt == HIF8 else Rounding.RNE, True)

    staged = is_950 if staged is None else staged
    wraps = pair in WRAPPING if saturate is None else not saturate
    if not is_950 and not (fmt.is_integer and (staged or pair in WRAPPING)):
        wraps = False
    if not (wraps and staged and pair in ((FP32, S16), (FP16, S16), (FP16, S8))):
        return _instruction(code, source, fmt, mode, not wraps)
    x = Register(code, source)
    if not is_950:
        x = x.cast(S32, mode, saturate=True)
    elif fmt == S16:
        x = x.cast(S32, mode, saturate=False)
    x = x.cast(S16, mode, saturate=False)
    return Result(x.code % 256, x.flags) if fmt == S8 else x.result


def _instruction(code: int, source: Format, fmt: Format, mode: RoundingLike, clamp: bool) -> Result:
    if source == fmt == FP32:
        return Result(0) if code == 0x80000000 else arithmetic.round(code, FP32, rounding=mode)
    return Register(code, source).cast(fmt, mode, clamp or (source, fmt) == (S16, U32)).result


def _from_fp64(code: int, fmt: BinaryFormat, mode: Rounding) -> Result:
    value, infinity = decode(code, FP64), fmt.max_code + 1
    sign = int(code) >> 63 << fmt.sign_bit
    if value.kind is not Kind.FINITE:
        seen = int(code) % 2**52 // (2**29 if fmt == FP32 else 1)
        flags = Flags.NV if value.kind is Kind.SIGNALING_NAN else Flags.NONE
        return Result(infinity + 1 if seen else sign | infinity, flags)
    if value.magnitude < power_of_two(-127):
        return Result(0, UNDERFLOW if value.magnitude else Flags.NONE)
    if value.magnitude < power_of_two(-126):  # the fraction is kept, and its leading 1 is lost
        fraction = (value.magnitude * 2**127 - 1) * 2**fmt.fraction_bits
        return Result(sign | round_magnitude(fraction, value.negative, mode), UNDERFLOW)
    if value.magnitude >= 2**128:
        return Result(sign | infinity, OVERFLOW)
    return convert(code, FP64, fmt, rounding=mode)
