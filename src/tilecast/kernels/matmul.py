"""The kernels of the exact product and of PTO's chain. `block_model.py` has those of the chips.

For an exact product, these kernels cut the operands into integer slices and round the digits.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tilecast.control import Rounding
from tilecast.engine import FloatRoute, Kernel, Lanes, Port, Series, Steps, floats, fold, where
from tilecast.formats import BinaryFormat, FloatFormat
from tilecast.formats.catalog import FP32, FP64
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.arithmetic import lane_bits, operand
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import unpack
from tilecast.kernels.core.unrounded import product, product_plus
from tilecast.kernels.core.wide import digit_of, from_digits, kind_of

NO_BITS = 1 << 13  # the lowest bit of a zero or a special value; the highest is minus this


@lru_cache(maxsize=CACHED_KERNELS)
def extent_kernel(fmt: FloatFormat) -> Kernel:
    """Gives the exponents of each value's lowest bit and above its highest, and 1 if special."""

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


@lru_cache(maxsize=CACHED_KERNELS)
def chain_kernel(source: BinaryFormat, accumulator: BinaryFormat, rows: int) -> Kernel:
    """Returns PTO's chain: one fused multiply-add for each k, to nearest even, with no flags.

    It takes steps of a and b, and the running sums of `rows` rows, which share each load of b.

    Source: PTO v0.58.3, spec/hardware-conformance-profile.json, key "matrix".
    """

    def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        given = ((a, source), (b, source), (c, accumulator))
        x, y, z = (operand(codes, fmt, False).normalized().resized(64) for codes, fmt in given)
        return pack_float(product_plus(x, y, z), accumulator, Rounding.RNE)[0].resize(c.bits)

    def on_cpu(a: Series, b: Series, *start: Lanes) -> tuple[Lanes, ...]:
        *totals, flags = _chain(floats.fma, a, b, *start)
        nan = accumulator.canonical_nan or 0
        return *(where(floats.is_nan(total), nan, total) for total in totals), flags

    route = None
    if source == accumulator and source in (FP32, FP64):
        route = FloatRoute(on_cpu, "rne", (0, 0, 0, 0, 0), source.bits)
    steps = [Steps(source.bits, lengths=(None, rows)), Steps(source.bits)]
    totals = [port(accumulator)] * rows
    return Kernel(partial(_chain, fma), steps + totals, totals, 64, float_route=route)


def _chain(fma: Callable[..., Lanes], a: Series, b: Series, *start: Lanes) -> tuple[Lanes, ...]:
    def step(*items: Any) -> tuple[Lanes, ...]:
        *totals, column, y = items
        return tuple(fma(column[row], y, total) for row, total in enumerate(totals))

    return *fold(step, start, a, b), start[0].like(0)
