"""IEEE 754 division."""

from typing import Any

from tilecast.array import Array
from tilecast.control import RoundingLike
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.kernels.arithmetic import division_kernel
from tilecast.ops.creation import Values
from tilecast.ops.operands import same_format
from tilecast.ops.operation import Operation
from tilecast.ops.options import FLUSH_SUBNORMALS, ROUNDING
from tilecast.plans.arithmetic import Arithmetic

_DIVIDED = (FP32, FP16, BF16)


def _resolve_division(source: Format, **options: Any) -> Arithmetic:
    if source not in _DIVIDED:
        raise ArgumentError(f"divide takes FP32, FP16 or BF16, not {source}")
    return Arithmetic(source, **options)


DIVIDE = Operation(
    "divide",
    ("a", "b"),
    (ROUNDING, FLUSH_SUBNORMALS),
    _resolve_division,
    division_kernel,
    "tilecast.exact.arithmetic:divide",
)


def divide(
    a: Values,
    b: Values,
    *,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """a / b, correctly rounded, with all five flags. Every NaN result is the canonical one.

    The operands broadcast, and are both FP32, both FP16 or both BF16. Python numbers are rounded to
    nearest even in the other operand's format, or in FP32 if that has none either; one that
    would overflow is refused.

    Args:
        rounding: A `Rounding` or its name.
        flush_subnormals: Read subnormal operands as zeros of their sign, which raises no flag, and
            replace a result that is subnormal after rounding by such a zero, with UF and NX.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `convert`.
    """
    inputs = same_format({"a": a, "b": b}, _DIVIDED)
    return DIVIDE(inputs, None, (rounding, flush_subnormals), (), element_flags, out)
