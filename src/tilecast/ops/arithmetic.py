"""Element-wise arithmetic: IEEE 754 for floats, and PTO's for integers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tilecast._support.guesses import refuse_call
from tilecast.array import Array, stored_codes
from tilecast.control import RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.formats.catalog import FP32
from tilecast.kernels import arithmetic as kernels
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import is_number, is_untyped, same_format
from tilecast.ops.operation import Operation
from tilecast.ops.options import FLUSH_SUBNORMALS, NAN, ROUNDING, Option
from tilecast.plans.arithmetic import Arithmetic, arithmetic_format, resolve_division


def read_operands(**operands: Values) -> list[Array]:
    """Returns the operands as Arrays.

    Python and NumPy numbers take the format of the arrays among them. Python numbers alone are
    FP32.
    """
    if any(isinstance(x, np.generic) for x in operands.values()) and not all(
        is_number(x) or is_untyped(x) for x in operands.values()
    ):
        operands = _with_plain_numbers(operands)
    arrays = {name: asarray(x) for name, x in operands.items() if not is_untyped(x)}
    formats = [arithmetic_format(array.format) for array in arrays.values()]
    return same_format(operands | arrays, formats or [FP32])


def _with_plain_numbers(operands: dict[str, Values]) -> dict[str, Values]:
    """Turns NumPy scalars into Python numbers, unless they have the arrays' format already."""
    arrays = [asarray(x) for x in operands.values() if not (is_number(x) or is_untyped(x))]
    return {
        name: asarray(x).item() if is_number(x) and asarray(x).format != arrays[0].format else x
        for name, x in operands.items()
    }


def _record(
    name: str,
    operands: tuple[str, ...],
    option: Option,
    rule: kernels.Rule,
    check: Callable[..., None] | None = None,
) -> Operation:
    kernel, exact = partial(kernels.arithmetic_kernel, rule), f"tilecast.exact.arithmetic:{name}"
    options = (option, FLUSH_SUBNORMALS)
    return Operation(
        name,
        operands,
        options,
        Arithmetic,
        kernel,
        exact,
        check=check,
        needs_check=lambda plan: plan.source.is_integer,
        read=read_operands,
    )


def _refuse_integer_zero(a: Array, b: Array) -> None:
    """PTO makes a TDIV illegal if any integer divisor is zero, so there is no result to give."""
    if not stored_codes(b).all():
        index = ", ".join(map(str, np.argwhere(stored_codes(b) == 0)[0]))
        where = f"b[{index}]" if index else "b"
        raise ArgumentError(f"{where} is 0, and {b.format} division by zero has no result")


# None stays None, since the default depends on the format.
_MODE_OF_DIVISION = replace(ROUNDING, parse=lambda x: None if x is None else get_rounding(x))
DIVIDE = replace(
    _record("divide", ("a", "b"), _MODE_OF_DIVISION, kernels.DIVIDE, _refuse_integer_zero),
    resolve=resolve_division,
)
ADD = _record("add", ("a", "b"), ROUNDING, kernels.ADD)
SUBTRACT = _record("subtract", ("a", "b"), ROUNDING, kernels.SUBTRACT)
MULTIPLY = _record("multiply", ("a", "b"), ROUNDING, kernels.MULTIPLY)
FMA = _record("fma", ("a", "b", "c"), ROUNDING, kernels.FMA)
MAXIMUM = _record("maximum", ("a", "b"), NAN, kernels.MAXIMUM)
MINIMUM = _record("minimum", ("a", "b"), NAN, kernels.MINIMUM)
ROUND = _record("round", ("x",), ROUNDING, kernels.ROUND)


def add(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """a + b, rounded once, with its flags. Every NaN result is the canonical one. Integers wrap.

    The operands broadcast, and have one format: a float type with a NaN, or an integer type.
    A Python or NumPy number is rounded to nearest even in the other operand's format, and is
    refused if it would overflow or become zero. Python numbers alone are FP32.

    Args:
        rounding: A `Rounding` or its name. It has no effect on integers.
        flush_subnormals: Read subnormal operands as zeros of their sign, which raises no flag, and
            replace a result that is subnormal after rounding by such a zero, with UF and NX.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `convert`.
    """
    if misplaced or unknown:
        refuse_call(add, misplaced, unknown)
    return ADD.prepared.enter(a, b, None, rounding, flush_subnormals, element_flags, out)


def subtract(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """a - b, rounded once. Operands and options are as for `add`."""
    if misplaced or unknown:
        refuse_call(subtract, misplaced, unknown)
    return SUBTRACT.prepared.enter(a, b, None, rounding, flush_subnormals, element_flags, out)


def multiply(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """a * b, rounded once. Operands and options are as for `add`."""
    if misplaced or unknown:
        refuse_call(multiply, misplaced, unknown)
    return MULTIPLY.prepared.enter(a, b, None, rounding, flush_subnormals, element_flags, out)


def divide(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = None,
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """a / b, rounded once. Operands and options are as for `add`.

    The default mode is RNE for floats. Integers divide toward zero, so any other mode is refused,
    and so is a divisor of zero.
    """
    if misplaced or unknown:
        refuse_call(divide, misplaced, unknown)
    return DIVIDE.prepared.enter(a, b, None, rounding, flush_subnormals, element_flags, out)


def fma(
    a: Values,
    b: Values,
    c: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """a * b + c, fused: only the sum is rounded. Operands and options are as for `add`."""
    if misplaced or unknown:
        refuse_call(fma, misplaced, unknown)
    return FMA.prepared.enter(a, b, c, None, rounding, flush_subnormals, element_flags, out)


def maximum(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    nan: str = "ignore",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """The larger of a and b, +0 being above -0. Operands and other options are as for `add`.

    Args:
        nan: With "ignore", as in PTO, one NaN gives the other operand. With "propagate", as on
            Ascend, it gives NaN. Either way a signalling NaN raises NV.
    """
    if misplaced or unknown:
        refuse_call(maximum, misplaced, unknown)
    return MAXIMUM.prepared.enter(a, b, None, nan, flush_subnormals, element_flags, out)


def minimum(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    nan: str = "ignore",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """The smaller of a and b, -0 being below +0. Operands and options are as for `maximum`."""
    if misplaced or unknown:
        refuse_call(minimum, misplaced, unknown)
    return MINIMUM.prepared.enter(a, b, None, nan, flush_subnormals, element_flags, out)


def round(
    x: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """x rounded to a whole number of its own format, with NX where that changes it.

    A zero keeps the sign of x. The operand and options are as for `add`.
    """
    if misplaced or unknown:
        refuse_call(round, misplaced, unknown)
    return ROUND.prepared.enter(x, None, rounding, flush_subnormals, element_flags, out)
