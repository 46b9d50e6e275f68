"""The operators that apply a scale and an offset, given or taken from the data.

Scales and offsets are FP32 codes.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

from tilecast.control import ASCEND, Rounding, RoundingLike
from tilecast.exact import arithmetic
from tilecast.exact.ascend.register import Register
from tilecast.exact.ascend.vector import div
from tilecast.exact.floats import to_float
from tilecast.exact.values import Result, finite
from tilecast.formats import FormatLike, get_format
from tilecast.formats.catalog import BF16, FP16, FP32, S8, S32, U8
from tilecast.plans.ascend.affine import get_precision, quant_rounding, quantized_format
from tilecast.plans.ascend.device import Device, get_device


def tquant(code: int, scale: int, offset: int | None = None) -> Result:
    """The library casts through FP16, which raises no flag that the last cast would not."""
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


def dynamic_quant(
    codes: Sequence[int],
    source: FormatLike,
    format: FormatLike,
    *,
    smooth_scales: Sequence[int] | None = None,
    symmetric: bool = True,
    device: str = "950",
) -> tuple[list[Result], int, int | None]:
    """For the elements that share a scale: their results, that scale, and the offset."""
    fmt, is_950 = get_format(format), get_device(device) is Device.ASCEND_950
    xs, top, offset = _widened(codes, source), _number(fmt.max), None
    if smooth_scales is not None:
        xs = [x.times(smooth) for x, smooth in zip(xs, smooth_scales, strict=True)]
    if symmetric:
        peak = _peak(xs)
        scale, factor = peak.times(_inverse(top)), top.over(peak.code).code
    else:
        highest, lowest = _largest([x.code for x in xs]), _smallest([x.code for x in xs])
        width, span = highest.minus(lowest.code), _number(fmt.max - fmt.min)
        if is_950:
            scale = width.times(_inverse(span))
        else:
            scale = _largest([width.over(span.code).code, _number(1e-12).code])
        offset, factor = top.minus(highest.over(scale.code, is_950).code).code, _inverse(scale)
    scaled = [x.over(scale.code, flush=True) if is_950 else x.times(factor) for x in xs]
    return [x.plus(offset).cast(fmt).result for x in scaled], scale.code, offset


def dynamic_block_quant(
    codes: Sequence[int],
    source: FormatLike,
    format: FormatLike,
    *,
    min_scale: float = 0,
    dst_type_max: float = 0,
    device: str = "950",
) -> tuple[list[Result], int]:
    """For one block: its results, and its scale."""
    fmt, xs = get_format(format), _widened(codes, source)
    peak, top, floor = _peak(xs), _number(dst_type_max or fmt.max), _number(min_scale)
    if get_device(device) is Device.ASCEND_950:
        scale = div(peak.code, top.code, FP32, wrapped=False)
        if scale <= FP32.max_code:
            scale = _smallest([scale, div(_number(1).code, floor.code, FP32, wrapped=False)]).code
        return [x.over(scale, flush=True).cast(fmt).result for x in xs], scale
    scale = _smallest([peak.times(_inverse(top)).code, _inverse(floor)]).code
    factor = _largest([top.times(_inverse(peak)).code, floor.code])
    return [x.times(factor.code).cast(fmt).result for x in xs], scale


def mx_maximum(codes: Sequence[int], source: FormatLike, *, algorithm: str = "ocp") -> int:
    """For one group of the MX TQUANT: its entry in the tile of maxima."""
    fmt = get_format(source)
    xs = [Register(int(code), fmt) for code in codes]
    if fmt == FP16 and algorithm == "ocp":
        xs = [x.cast(BF16, Rounding.RTZ, saturate=False) for x in xs]
    return max(x.code % (1 << fmt.bits - 1) for x in xs)


def _widened(codes: Sequence[int], source: FormatLike) -> list[Register]:
    return [Register(code, get_format(source)).cast(FP32) for code in codes]


def _number(value: float) -> Register:
    return Register(to_float(finite(Fraction(value)), FP32, Rounding.RNE, False, ASCEND).code, FP32)


def _inverse(x: Register) -> int:
    return _number(1).over(x.code).code


def _peak(xs: Sequence[Register]) -> Register:
    return _largest([int(x.code) % 2**31 for x in xs])


def _largest(codes: Sequence[int]) -> Register:
    return Register(
        reduce(lambda a, b: arithmetic.maximum(a, b, FP32, nan="propagate").code, codes), FP32
    )


def _smallest(codes: Sequence[int]) -> Register:
    return Register(
        reduce(lambda a, b: arithmetic.minimum(a, b, FP32, nan="propagate").code, codes), FP32
    )
