"""The operators that take their scale from the data. Scales and offsets are FP32 codes."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

from tilecast.control import ASCEND, Rounding
from tilecast.exact import arithmetic
from tilecast.exact.ascend.division import div
from tilecast.exact.ascend.register import Register
from tilecast.exact.floats import to_float
from tilecast.exact.values import Result, finite
from tilecast.formats import FormatLike, get_format
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.plans.ascend.device import Device, get_device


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
