"""Around an exact product: cutting operands into integer slices, and rounding the digits."""

from functools import lru_cache

from tilecast.control import Rounding
from tilecast.engine import Kernel, Lanes, Port, Series, Steps, fold, where
from tilecast.formats import FloatFormat
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.arithmetic import lane_bits
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.unpack import unpack
from tilecast.kernels.core.unrounded import product
from tilecast.kernels.core.wide import digit_of, from_digits, kind_of

NO_BITS = 1 << 13  # the lowest bit of a zero or a special value; the highest is minus this


@lru_cache(maxsize=CACHED_KERNELS)
def extent_kernel(fmt: FloatFormat) -> Kernel:
    """Gives the exponent of each value's lowest set bit, the one above its highest, and 1 for an
    infinity or NaN.
    """

    def body(codes: Lanes) -> tuple[Lanes, ...]:
        x = unpack(codes, fmt, lane_bits(fmt))
        bits, last_place, special = x.significand, x.exponent - x.precision + 1, x.infinite | x.nan
        low = last_place + (bits & -bits).bit_length(x.precision) - 1
        high = last_place + bits.bit_length(x.precision)
        empty, zero = special | (bits == 0), bits.like(0)
        marks = where(special, 1, zero)
        return where(empty, NO_BITS, low), where(empty, -NO_BITS, high), marks, zero

    return Kernel(body, [port(fmt)], [Port(16), Port(16), Port(8)], lane_bits(fmt))


@lru_cache(maxsize=CACHED_KERNELS)
def slice_kernel(fmt: FloatFormat) -> Kernel:
    """Takes values, a position and a width, and gives `digit_of` each value."""

    def body(codes: Lanes, position: Lanes, width: Lanes) -> tuple[Lanes, Lanes]:
        x = unpack(codes, fmt, lane_bits(fmt)).resized(64)
        return digit_of(x, position.resize(64, signed=True), width), codes.like(0)

    return Kernel(body, [port(fmt), Port(32), Port(64)], [Port(64)], 64)


@lru_cache(maxsize=CACHED_KERNELS)
def kinds_kernel(left: FloatFormat, right: FloatFormat) -> Kernel:
    """Takes steps of a and b and the kinds so far, and adds the kinds of their products."""
    bits = max(lane_bits(left), lane_bits(right))

    def step(kinds: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes]:
        return (kinds | kind_of(product(unpack(a, left, bits), unpack(b, right, bits))),)

    def body(a: Series, b: Series, kinds: Lanes) -> tuple[Lanes, ...]:
        return *fold(step, (kinds.resize(bits),), a, b), kinds.like(0)

    return Kernel(body, [Steps(port(left).bits), Steps(port(right).bits), Port(8)], [Port(8)], bits)


@lru_cache(maxsize=CACHED_KERNELS)
def rounding_kernel(fmt: FloatFormat, mode: Rounding, saturate: bool) -> Kernel:
    """Takes the digits, base, width and kinds of `from_digits`, and rounds their sum."""

    def body(digits: Series, base: Lanes, width: Lanes, kinds: Lanes) -> tuple[Lanes, Lanes]:
        base, kinds = base.resize(64, signed=True), kinds.resize(64)
        total = from_digits(lambda step, start: fold(step, start, digits), base, width, kinds, mode)
        return pack_float(total, fmt, mode, saturate)

    return Kernel(body, [Steps(64), Port(32), Port(64), Port(8)], [port(fmt)], 64)
