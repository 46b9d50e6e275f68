"""The record and the public function of the matrix product."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tilecast._support.arguments import get_switch
from tilecast.array import Array, set_flags
from tilecast.control import RoundingLike
from tilecast.engine import Kernel, Port
from tilecast.formats import FormatLike, get_format
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values
from tilecast.ops.elementwise import apply
from tilecast.ops.matmul.chains import fused_chain, in_blocks
from tilecast.ops.matmul.factors import Operands, as_factor, as_matrices, as_start, read_operand
from tilecast.ops.matmul.slices import ExactProduct
from tilecast.ops.options import ROUNDING, SATURATE, Option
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
ACCUMULATOR = Option(
    "accumulator", _format_or_none, None, "The type in which a running sum is kept.", "TYPE"
)
OPERAND_FORMAT = Option(
    "operand_format",
    _format_or_none,
    None,
    "Round both operands to this type first. HF32 mode is hf32 on A2/A3 and tf32 on the 950.",
    "TYPE",
)
OPERAND_ROUNDING = replace(ROUNDING, name="operand_rounding", help="The mode of that rounding.")


@dataclass(frozen=True)
class Contraction:
    """The record of an operation that is not element-wise. Its fields are an `Operation`'s."""

    name: str
    operands: tuple[str, ...]
    options: tuple[Option, ...]
    resolve: Callable[..., Matmul]  # takes both operands' formats, `format`, and the options
    exact: str


MATMUL = Contraction(
    "matmul",
    ("a", "b", "c"),
    (ACCUMULATION, ACCUMULATOR, OPERAND_FORMAT, OPERAND_ROUNDING, ROUNDING, SATURATE),
    resolve_matmul,
    "tilecast.exact.matmul:matmul",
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
            cores, and an `Accumulation` is any unit of their kind.
        format: The result's float type.
        accumulator: The type of the running sum: FP32, except that a block model keeps an FP16
            result in FP16 throughout, as an mma instruction does. Pass "fp32" for a final cast.
        operand_format: Round `a` and `b` to this type first, in the mode `operand_rounding`.
            Ascend's HF32 mode is "hf32" on A2/A3 and "tf32" on the 950.
        rounding: Of the last step, to `format`. So is `saturate`.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `convert`.
    """
    options = accumulation, accumulator, operand_format, operand_rounding, rounding, saturate
    plan, (x, y, start, shape) = read_product(a, b, c, format, *options)
    each = get_switch(element_flags, "element_flags")
    if plan.rule is Ideal.EXACT:
        exact = ExactProduct(plan.destination, plan.rounding, plan.saturate)
        return _written(exact(x, y, start, each).reshape(shape), out)

    if isinstance(plan.rule, BlockRule):
        codes = in_blocks(x, y, start, plan.rule)
    else:
        codes = fused_chain(x, y, start, plan.accumulator)
    total = Array(codes.reshape(shape), plan.accumulator)
    if plan.destination == total.format and not plan.saturate:  # a unit's own NaN stays
        return apply(_copying(total.format.bits), [total.codes], total.format, each, out)
    cast: dict[str, Any] = {"rounding": plan.rounding, "saturate": plan.saturate}
    return convert(total, plan.destination, **cast, element_flags=each, out=out)


def read_product(
    a: Values, b: Values, c: Values, format: FormatLike, *options: Any
) -> tuple[Matmul, Operands]:
    """`options` are as the user gave them, in the record's order."""
    left, right = read_operand(a, "a"), read_operand(b, "b")
    plan = MATMUL.resolve((left.format, right.format), format, *options)
    x, y = (as_factor(each, plan, isinstance(plan.rule, BlockRule)) for each in (left, right))
    return plan, as_matrices(x, y, as_start(c))


def _written(result: Array, out: Any) -> Array:
    if out is None:
        return result
    copy = apply(_copying(8 * result.codes.itemsize), [result.codes], result.format, out=out)
    return set_flags(copy, result.flags, result.element_flags)


@lru_cache
def _copying(bits: int) -> Kernel:
    return Kernel(lambda codes: (codes, codes.like(0)), [Port(bits)], [Port(bits)], bits)
