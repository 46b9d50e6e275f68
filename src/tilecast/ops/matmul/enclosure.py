"""Bounds on a product that hold for any order of addition. docs/compute.md derives them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast.array import Array
from tilecast.control import Rounding, RoundingLike
from tilecast.formats import BinaryFormat, Codes, FormatLike
from tilecast.formats.catalog import E8M0, FP64
from tilecast.ops.arithmetic import add, fma, multiply, subtract
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.matmul.factors import (
    Factor,
    as_factor,
    as_matrices,
    as_start,
    converted,
    read_operand,
    tiles,
)
from tilecast.ops.matmul.slices import ExactProduct
from tilecast.plans.matmul import Matmul, resolve_matmul


class Enclosure(NamedTuple):
    lower: Array
    upper: Array


def matmul_enclosure(
    a: Values,
    b: Values,
    c: Values = None,
    format: FormatLike = "fp32",
    *,
    fraction_bits: int = 23,
    block: int = 1,
    accumulator: FormatLike = "fp32",
    operand_format: FormatLike | None = None,
    operand_rounding: RoundingLike = "rne",
    rounding: RoundingLike = "rne",
    saturate: bool = False,
) -> Enclosure:
    """Returns the lowest and the highest value that each element of c + a @ b can have.

    The bounds hold for any matrix unit that is at least as precise as `fraction_bits` and `block`
    say. The other arguments are those of `matmul`.

    Both ends are NaN where the result must be one. Where the accumulator might overflow nothing
    is known: `lower` is then the format's lowest value and `upper` is NaN.

    Args:
        fraction_bits: Every term and every partial sum keeps at least this many bits below the
            largest exponent that it meets. 23 covers FP32 adders, truncating or not.
        block: The unit adds at least this many products at once. 1 assumes nothing, and gives
            bounds up to three times as wide.
    """
    bits = get_whole_number(fraction_bits, "fraction_bits", 1, FP64.fraction_bits)
    length = get_whole_number(block, "block", 1)
    left, right = read_operand(a, "a"), read_operand(b, "b")
    options = accumulator, operand_format, operand_rounding, rounding, saturate
    plan = resolve_matmul((left.format, right.format), format, "pto", *options)
    kept_in = plan.accumulator
    start = Factor(converted(as_start(c), kept_in), kept_in, kept_in.precision)
    x, y = (as_factor(each, plan, keep_scales=True) for each in (left, right))
    *values, shape = as_matrices(_scaled(x), _scaled(y), start)
    sizes = as_matrices(_scaled(_magnitudes(x)), _scaled(_magnitudes(y)), _magnitudes(start))[:3]

    k = values[0].codes.shape[-1]
    growth = _growth(min(bits, kept_in.fraction_bits), losses=k + 2 * -(-k // length))
    ends = [np.empty(values[2].codes.shape, plan.destination.code_dtype) for _ in range(2)]
    for tile in tiles(ends[0].shape, k):
        total = ExactProduct(FP64, Rounding.RNE)(*tile.of(*values))
        size = ExactProduct(FP64, Rounding.RTP, ignore_specials=True)(*tile.of(*sizes))
        ends[0][tile.index], ends[1][tile.index] = _around(total, size, growth, plan)
    return Enclosure(*(Array(codes.reshape(shape), plan.destination) for codes in ends))


def _magnitudes(x: Factor) -> Factor:
    """Returns the magnitudes. A subnormal counts as the smallest normal, where a unit aligns it."""
    codes = x.codes & x.format.code_dtype.type((1 << x.format.sign_bit) - 1)
    if isinstance(x.format, BinaryFormat):
        least = codes.dtype.type(1 << (x.format.fraction_bits + x.format.low_zero_bits))
        codes = np.where(codes == 0, codes, np.maximum(codes, least))
    return replace(x, codes=codes)


def _scaled(x: Factor) -> Factor:
    if x.scales is None:
        return x
    values = multiply(Array(converted(x, FP64), FP64), convert(Array(x.scales, E8M0), FP64))
    return Factor(values.codes, FP64, x.precision)


def _growth(bits: int, losses: int) -> Array:
    """(1 + 2**-bits)**losses - 1, rounded up, with room for the exact sum's rounding to FP64."""

    def compounded(g: Array, h: Array) -> Array:
        return fma(g, h, add(g, h, rounding="rtp"), rounding="rtp")

    growth, power = _two_to(-FP64.fraction_bits), _two_to(-bits)
    for position in range(losses.bit_length()):
        if losses >> position & 1:
            growth = compounded(growth, power)
        power = compounded(power, power)
    return growth


def _around(total: Array, size: Array, growth: Array, plan: Matmul) -> tuple[Codes, Codes]:
    """Returns the codes of `total` minus and plus the largest error, `size` times `growth`."""
    fmt, kept_in = plan.destination, plan.accumulator
    size = add(size, _two_to(kept_in.min_exponent), rounding="rtp")
    error = multiply(size, growth, rounding="rtp")
    low, high = subtract(total, error, rounding="rtm"), add(total, error, rounding="rtp")
    lower, upper = (
        convert(end, fmt, rounding=plan.rounding, saturate=plan.saturate).codes
        for end in (low, high)
    )
    largest = convert(Array(np.array(kept_in.max_code, kept_in.code_dtype), kept_in), FP64)
    unknown = add(size, error, rounding="rtp").codes > largest.codes
    if not fmt.descriptor.has_infinity:  # its ends may both overflow to NaN, on opposite sides
        unknown |= fmt.is_nan(lower) & fmt.is_nan(upper) & (low.codes >> 63 != high.codes >> 63)
    unknown &= ~FP64.is_nan(total.codes)
    lower[unknown] = fmt.from_ordinal(fmt.ordinals[0])
    upper[unknown] = fmt.canonical_nan or fmt.max_code
    return lower, upper


def _two_to(exponent: int) -> Array:
    return asarray(np.float64(2.0**exponent))
