"""The record and the public function of the matrix product."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast.array import Array
from tilecast.control import RoundingLike
from tilecast.formats import FormatLike, get_format
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values
from tilecast.ops.elementwise import deliver
from tilecast.ops.matmul.chains import fused_chain, in_blocks
from tilecast.ops.matmul.factors import (
    as_factor,
    as_matrices,
    as_start,
    product_shape,
    read_operand,
)
from tilecast.ops.matmul.slices import ExactProduct
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, Option
from tilecast.ops.sums import ACCUMULATOR
from tilecast.plans.accumulation import Accumulation, Ideal, get_accumulation
from tilecast.plans.matmul import BlockRule, Matmul, resolve_matmul


def _format_or_none(format: FormatLike | None) -> FormatLike | None:
    return None if format is None else get_format(format)


ACCUMULATION = Option(
    "accumulation",
    get_accumulation,
    "exact",
    "How products are added: exact, pto, v100, a100, ada, h100, b200, or a block model such as "
    "block=16,fraction_bits=25.",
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
    format: FormatLike = "fp32",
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
    Python numbers are FP32. The flags are those of the last rounding, to `format`.

    Args:
        c: Floats that start the sums, and broadcast to the result. By default +0.
        accumulation: "exact" is the true sum, rounded once. "pto" is the specification's chain of
            fused multiply-adds. "v100", "a100", "ada", "h100" and "b200" are NVIDIA's tensor
            cores, and an `Accumulation` describes any other unit that works as they do.
        format: The result's float type.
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
    plan = MATMUL.prepare(sources, format, *options).plan
    return _compute(plan, (left, right, c), get_switch(element_flags, "element_flags"), out)
