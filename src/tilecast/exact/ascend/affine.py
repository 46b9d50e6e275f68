"""The operators that apply a scale and an offset, which are given as FP32 codes."""

from tilecast.control import RoundingLike
from tilecast.exact.ascend.register import Register
from tilecast.exact.values import Result
from tilecast.formats import FormatLike, get_format
from tilecast.formats.catalog import FP16, FP32, S8, S32, U8
from tilecast.plans.ascend.affine import get_precision, quant_rounding, quantized_format
from tilecast.plans.ascend.device import Device, get_device


def tquant(code: int, scale: int, offset: int | None = None) -> Result:
    """The hop through FP16 is the library's. It raises no flag that the last cast does not."""
    whole = Register(code, FP32).times(scale).plus(offset).cast(S32)
    return whole.cast(FP16).cast(S8 if offset is None else U8).result


def tdequant(code: int, source: FormatLike, scale: int, offset: int = 0) -> Result:
    return Register(code, get_format(source)).cast(FP32).minus(offset).times(scale).result


def quantize(
    code: int, source: FormatLike, format: FormatLike, scale: int, zero_point: int | None = None
) -> Result:
    quotient = Register(code, get_format(source)).cast(FP32).over(scale, flush=True)
    return quotient.plus(zero_point).cast(get_format(format)).result


def quant(
    code: int,
    source: FormatLike,
    format: FormatLike,
    scale: int,
    offset: int | None = None,
    *,
    rounding: RoundingLike = "round",
    sqrt_mode: bool = False,
    precision: FormatLike = "fp32",
    device: str = "950",
) -> Result:
    """With `sqrt_mode` on the 950, this is the kernel for a scale per tensor or per channel."""
    target, working = get_device(device), get_precision(precision)
    fmt, x = quantized_format(format, target), Register(code, get_format(source)).cast(working)
    factor = Register(scale, FP32).cast(working)
    if not sqrt_mode:
        x = x.times(factor.code)
    elif target is Device.ASCEND_950 and working == FP32:
        x = x.times(factor.times(factor.code).code)
    else:
        x = x.times(factor.code).times(factor.code)
    if offset is not None:
        x = x.plus(Register(offset, FP32).cast(working).code)
    return x.cast(fmt, quant_rounding(rounding, fmt)).result


def anti_quant(
    code: int,
    source: FormatLike,
    format: FormatLike,
    scale: int,
    offset: int | None = None,
    *,
    sqrt_mode: bool = False,
    version: int = 1,
    saturate: bool = True,
) -> Result:
    x = Register(code, get_format(source)).cast(FP32).plus(offset)
    if sqrt_mode and version == 2:
        scale = Register(scale, FP32).times(scale).code
    elif sqrt_mode:
        x = x.times(scale)
    return x.times(scale).cast(get_format(format), saturate=saturate).result
