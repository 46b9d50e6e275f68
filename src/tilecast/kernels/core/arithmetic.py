"""IEEE 754 arithmetic on the codes of one float format. Each function gives codes and flags.

`flush` reads subnormal operands as zeros, and turns a subnormal rounded result into one.
"""

from dataclasses import replace

from tilecast.control import Flags, Rounding
from tilecast.engine import Lanes, Mask, where
from tilecast.formats import BinaryFormat, FloatFormat, hif8
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.normal import divide_or, multiply_or
from tilecast.kernels.core.number import UNDERFLOW, Number
from tilecast.kernels.core.significands import SHORT_PRECISION
from tilecast.kernels.core.unpack import unpack
from tilecast.kernels.core.unrounded import can_add, product, product_plus, ratio, total

RNE = Rounding.RNE
_HIF8_RANKS = tuple(map(hif8.CODES_BY_RANK.index, range(128)))


def lane_bits(fmt: FloatFormat) -> int:
    return 32 if fmt.bits <= 32 and fmt.precision <= SHORT_PRECISION else 64


def fused_lane_bits(fmt: FloatFormat) -> int:
    return lane_bits(fmt) if can_add(2 * fmt.precision, 32) else 64


def add(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    x, y = operand(a, fmt, flush), operand(b, fmt, flush)
    return rounded(total(x, y, mode), fmt, mode, flush)


def subtract(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    # The number is negated and not the code, since the code of -0 may be the NaN.
    x, y = operand(a, fmt, flush), operand(b, fmt, flush)
    return rounded(total(x, replace(y, negative=~y.negative), mode), fmt, mode, flush)


def multiply(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    a, b = a.resize(lane_bits(fmt)), b.resize(lane_bits(fmt))

    def general() -> tuple[Lanes, Lanes]:
        return rounded(product(operand(a, fmt, flush), operand(b, fmt, flush)), fmt, mode, flush)

    return multiply_or(general, a, b, fmt, mode)


def divide(
    a: Lanes, b: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    a, b = a.resize(lane_bits(fmt)), b.resize(lane_bits(fmt))

    def general() -> tuple[Lanes, Lanes]:
        x, y = operand(a, fmt, flush), operand(b, fmt, flush)
        quotient = ratio(x, y, fmt.precision)
        codes, flags = rounded(quotient, fmt, mode, flush)
        return codes, where(quotient.infinite & ~(x.infinite | quotient.nan), Flags.DZ, flags)

    return divide_or(general, a, b, fmt, mode)


def fma(
    a: Lanes, b: Lanes, c: Lanes, fmt: FloatFormat, mode: Rounding = RNE, flush: bool = False
) -> tuple[Lanes, Lanes]:
    # Normalizing is quicker in the narrow lanes.
    x, y, z = (operand(n, fmt, flush).normalized().resized(fused_lane_bits(fmt)) for n in (a, b, c))
    return rounded(product_plus(x, y, z, mode), fmt, mode, flush)


def extreme(
    a: Lanes, b: Lanes, fmt: FloatFormat, largest: bool, propagate_nan: bool, flush: bool = False
) -> tuple[Lanes, Lanes]:
    """The larger or the smaller operand, -0 being below +0."""
    a, b = a.resize(lane_bits(fmt)), b.resize(lane_bits(fmt))
    if flush:
        a, b = _flushed(a, fmt)[0], _flushed(b, fmt)[0]
    x, y = unpack(a, fmt, a.bits), unpack(b, fmt, b.bits)
    first, second = _order(a, x.negative, fmt), _order(b, y.negative, fmt)
    wins = first > second if largest else first < second
    codes = where(y.nan | (wins & ~x.nan), a, b)
    nan = x.nan | y.nan if propagate_nan else x.nan & y.nan
    signals = (x.nan & x.signaling) | (y.nan & y.signaling)
    return where(nan, fmt.canonical_nan or 0, codes), where(signals, a.like(Flags.NV), 0)


def operand(codes: Lanes, fmt: FloatFormat, flush: bool) -> Number:
    codes = codes.resize(lane_bits(fmt))
    if not flush:
        return unpack(codes, fmt, codes.bits)
    return replace(unpack(_flushed(codes, fmt)[0], fmt, codes.bits), is_normalized=True)


def rounded(number: Number, fmt: FloatFormat, mode: Rounding, flush: bool) -> tuple[Lanes, Lanes]:
    codes, flags = pack_float(number, fmt, mode)
    if not flush:
        return codes, flags
    codes, subnormal = _flushed(codes, fmt)
    return codes, where(subnormal, UNDERFLOW, flags)


def _flushed(codes: Lanes, fmt: FloatFormat) -> tuple[Lanes, Mask]:
    """The codes with a zero for each subnormal, and where those were."""
    magnitude = codes & ((1 << fmt.sign_bit) - 1)
    low_zero_bits = fmt.descriptor.required_low_zero_bits
    subnormal = (magnitude != 0) & (magnitude < fmt.normal_rank << low_zero_bits)  # HiF8's too
    zero = codes ^ magnitude if fmt.descriptor.has_signed_zero else 0
    return where(subnormal, zero, codes), subnormal


def _order(codes: Lanes, negative: Mask, fmt: FloatFormat) -> Lanes:
    """Signed integers that compare as the values do."""
    magnitude = codes & ((1 << fmt.sign_bit) - 1)
    rank = magnitude if isinstance(fmt, BinaryFormat) else magnitude.look_up(_HIF8_RANKS)
    return where(negative, ~rank, rank)
