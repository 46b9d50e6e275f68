"""sqrt, rsqrt, reciprocal, exp and log, correctly rounded in every mode."""

from functools import partial
from typing import Any, NoReturn

from tilecast._support.guesses import refuse_call
from tilecast.array import Array
from tilecast.control import RoundingLike
from tilecast.kernels.functions import function_kernel
from tilecast.ops.arithmetic import read_operands
from tilecast.ops.creation import Values
from tilecast.ops.operation import Operation
from tilecast.ops.options import FLUSH_SUBNORMALS, ROUNDING
from tilecast.plans.arithmetic import resolve_function


def _record(name: str) -> Operation:
    resolve, kernel = partial(resolve_function, name), partial(function_kernel, name)
    options, exact = (ROUNDING, FLUSH_SUBNORMALS), f"tilecast.exact.functions:{name}"
    return Operation(name, ("x",), options, resolve, kernel, exact, read=read_operands)


SQRT = _record("sqrt")
RSQRT = _record("rsqrt")
RECIPROCAL = _record("reciprocal")
EXP = _record("exp")
LOG = _record("log")


def sqrt(
    x: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """The square root of x, rounded once, with its flags. Below -0 it is NaN, with NV.

    x has a float format with a NaN; Python numbers are rounded to FP32 first. The options are as
    for `add`.
    """
    if misplaced or unknown:
        refuse_call(sqrt, misplaced, unknown)
    return SQRT.prepared.enter(x, None, rounding, flush_subnormals, element_flags, out)


def rsqrt(
    x: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """1 / sqrt(x), rounded once. A zero gives an infinity of its sign, with DZ.

    The operand and the options are as for `sqrt`.
    """
    if misplaced or unknown:
        refuse_call(rsqrt, misplaced, unknown)
    return RSQRT.prepared.enter(x, None, rounding, flush_subnormals, element_flags, out)


def reciprocal(
    x: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """1 / x, rounded once. A zero gives an infinity of its sign, with DZ.

    The operand and the options are as for `sqrt`.
    """
    if misplaced or unknown:
        refuse_call(reciprocal, misplaced, unknown)
    return RECIPROCAL.prepared.enter(x, None, rounding, flush_subnormals, element_flags, out)


def exp(
    x: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """e to the power x, rounded once.

    The operand and the options are as for `sqrt`, but the format must be no more precise than FP32.
    """
    if misplaced or unknown:
        refuse_call(exp, misplaced, unknown)
    return EXP.prepared.enter(x, None, rounding, flush_subnormals, element_flags, out)


def log(
    x: Values,
    *misplaced: NoReturn,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """The natural logarithm of x, rounded once. A zero gives -infinity, with DZ.

    The operand and the options are as for `exp`.
    """
    if misplaced or unknown:
        refuse_call(log, misplaced, unknown)
    return LOG.prepared.enter(x, None, rounding, flush_subnormals, element_flags, out)
