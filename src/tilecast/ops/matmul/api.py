"""The record and the public functions of the matrix product and its enclosure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import get_switch, get_whole_number
from tilecast.array import Array
from tilecast.control import Rounding, RoundingLike
from tilecast.formats import BinaryFormat, Codes, FormatLike, get_format
from tilecast.formats.catalog import E8M0, FP64, S32
from tilecast.ops.arithmetic import add, fma, multiply, subtract
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import deliver
from tilecast.ops.matmul.chains import fused_chain, in_blocks
from tilecast.ops.matmul.factors import (
    Factor,
    as_factor,
    as_matrices,
    as_start,
    converted,
    product_shape,
    read_operand,
    tiles,
)
from tilecast.ops.matmul.integers import integer_product
from tilecast.ops.matmul.slices import ExactProduct
from tilecast.ops.operands import is_untyped, same_format
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, Option
from tilecast.ops.sums import ACCUMULATOR
from tilecast.plans.accumulation import Accumulation, Ideal, get_accumulation
from tilecast.plans.matmul import (
    BlockRule,
    Matmul,
    has_integers,
    resolve_integer_matmul,
    resolve_matmul,
)


def _format_or_none(format: FormatLike | None) -> FormatLike | None:
    return None if format is None else get_format(format)


ACCUMULATION = Option(
    "accumulation",
    get_accumulation,
    "exact",
    "How products are added: exact, pto, v100, a100, ada, h100, b200, a2-cube, 950-cube, or a "
    "block model such as block=16,fraction_bits=25.",
    "RULE",
)
OPERAND_FORMAT = Option(
    "operand_format",
    _format_or_none,
    None,
    "Round both operands to this type first. HF32 mode is hf32 on A2/A3 and tf32 on the 950.",
    "TYPE",
)
OPERAND_ROUNDING = replace(ROUNDING, name="operand_rounding", help="The mode of that rounding.")


def _compute(plan: Matmul, inputs: Sequence[Any], element_flags: bool, out: Any) -> Array:
    """Computes a product. `inputs` are a, b and optionally c."""
    a, b = (as_factor(x, plan, isinstance(plan.rule, BlockRule)) for x in inputs[:2])
    a, b, c, shape = as_matrices(a, b, as_start(*inputs[2:]))
    if plan.rule is Ideal.EXACT:
        exact = ExactProduct(plan.destination, plan.rounding, plan.saturate)
        return deliver(exact(a, b, c, element_flags).reshape(shape), out)

    if isinstance(plan.rule, BlockRule):
        codes = in_blocks(a, b, c, plan.rule)
    else:
        codes = fused_chain(a, b, c, plan.accumulator)
    if plan.destination == plan.accumulator and not plan.saturate:  # keeps the unit's NaN code
        no_flags = np.zeros(shape, np.uint8) if element_flags else None
        return deliver(Array(codes.reshape(shape), plan.destination, 0, no_flags), out)
    return convert(
        Array(codes.reshape(shape), plan.accumulator),
        plan.destination,
        rounding=plan.rounding,
        saturate=plan.saturate,
        element_flags=element_flags,
        out=out,
    )


# The source format may be a pair, since a and b need not share a format.
MATMUL = Operation(
    "matmul",
    ("a", "b", "c"),
    (ACCUMULATION, ACCUMULATOR, OPERAND_FORMAT, OPERAND_ROUNDING, ROUNDING, SATURATE),
    resolve_matmul,
    None,
    "tilecast.exact.matmul:matmul",
    takes_format=True,
    compute=_compute,
    result_shape=lambda _plan, a, b, *_c: product_shape(a, b),
)


def matmul(
    a: Values,
    b: Values,
    c: Values = None,
    accumulation: str | Accumulation = "exact",
    format: FormatLike = None,
    *,
    accumulator: FormatLike | None = None,
    operand_format: FormatLike | None = None,
    operand_rounding: RoundingLike = "rne",
    rounding: RoundingLike = "rne",
    saturate: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """c + a @ b, with the products added as `accumulation` says.

    `a` and `b` are arrays of any float types, or block arrays, with shapes as for `numpy.matmul`.
    Python numbers are FP32. Both may instead hold integers of up to 16 bits, whose exact sum is
    converted to `format`. The flags are those of the last rounding, to `format`.

    Args:
        c: Starts the sums, and broadcasts to the result. By default +0. It holds floats, or for a
            product of integers, integers of up to 32 bits.
        accumulation: "exact" is the true sum, rounded once. "pto" is the specification's chain of
            fused multiply-adds. "v100", "a100", "ada", "h100" and "b200" are NVIDIA's tensor
            cores, and an `Accumulation` describes any other unit that works as they do.
            "a2-cube" (for FP32) and "950-cube" (for BF16) are the vendor's own models of Ascend's
            Cube, which no published output of a device confirms.
        format: The result's type: by default FP32, or S32 for a product of integers.
        accumulator: The type of the running sum: FP32, except that a block model keeps an FP16
            result in FP16 throughout, as an mma instruction does. Pass "fp32" for a final cast.
        operand_format: Round `a` and `b` to this type first, in the mode `operand_rounding`.
            Ascend's HF32 mode is "hf32" on A2/A3 and "tf32" on the 950.
        rounding, saturate: How the last step rounds to `format`, as for `convert`.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `convert`.
    """
    options = accumulation, accumulator, operand_format, operand_rounding, rounding, saturate
    left, right = read_operand(a, "a"), read_operand(b, "b")
    sources: Any = left.format, right.format
    each = get_switch(element_flags, "element_flags")
    if has_integers(*sources):
        return _of_integers(left, right, c, format, options, each, out)
    return _compute(MATMUL.prepare(sources, format, *options).plan, (left, right, c), each, out)


def _of_integers(
    a: Any, b: Any, c: Values, format: FormatLike, options: Sequence[Any], each: bool, out: Any
) -> Array:
    start = None
    if c is not None:
        start = same_format({"c": c}, [S32])[0] if is_untyped(c) else asarray(c)
    sources = a.format, b.format, S32 if start is None else start.format
    last = resolve_integer_matmul(sources, format, *options)
    return convert(
        integer_product(a, b, start),
        last.destination,
        rounding=last.rounding,
        saturate=last.saturate,
        element_flags=each,
        out=out,
    )


# Bounds on a product that hold for any order of addition. docs/compute.md derives them.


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
