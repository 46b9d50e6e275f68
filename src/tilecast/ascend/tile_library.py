"""TCVT, TQUANT, TDEQUANT and TDIV as PTO's tile library computes them, not as PTO specifies."""

from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from tilecast._support.arguments import get_switch
from tilecast._support.guesses import refuse_call
from tilecast.array import Array
from tilecast.ascend.casts import MODE, cast_operand
from tilecast.ascend.routines import DEVICE, affine_record
from tilecast.ascend.vector import HIGH_PRECISION
from tilecast.control import RoundingLike
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, FP32, S8, S16, U8
from tilecast.kernels.ascend.div import tdiv_kernel
from tilecast.kernels.ascend.routine import routine_kernel
from tilecast.ops.arithmetic import DIVIDE
from tilecast.ops.creation import Values
from tilecast.ops.operands import typed_operand
from tilecast.ops.operation import Operation
from tilecast.ops.options import Option
from tilecast.plans.ascend.affine import resolve_tdequant, resolve_tquant
from tilecast.plans.ascend.routine import Cast
from tilecast.plans.ascend.tcvt import resolve_tcvt
from tilecast.plans.ascend.vector import TileDivision


def _switch_or_none(value: object, name: str) -> bool | None:
    return None if value is None else get_switch(value, name)


def _refuse_lost_column(plan: Cast, shape: tuple[int, ...]) -> None:
    if _loses_last_column(plan.source, plan.destination, shape):
        raise ArgumentError(
            f"TCVT to {plan.destination} loses the last element of a row of odd length; "
            "make the valid rows even, or call tilecast.ascend.tcvt, which gives it as 0"
        )


_SATURATE = Option("saturate", partial(_switch_or_none, name="saturate"), None, "Ask to clamp.")
STAGED = Option(
    "staged",
    partial(_switch_or_none, name="staged"),
    None,
    "With --device: TCVT's longer route, which is the default on the 950.",
    describe=lambda staged: "staged" if staged else "not staged",
)
TCVT = Operation(
    "tcvt",
    ("x",),
    (MODE, _SATURATE, STAGED, DEVICE),
    resolve_tcvt,
    routine_kernel,
    "tilecast.exact.ascend:tcvt",
    takes_format=True,
    check_shape=_refuse_lost_column,
    read=lambda x: [cast_operand(x)],
)
TQUANT = affine_record("tquant", (DEVICE,), resolve_tquant, takes_format=True)
TDEQUANT = affine_record("tdequant", (DEVICE,), resolve_tdequant, takes_format=False)
TDIV = replace(
    DIVIDE,
    options=(HIGH_PRECISION, DEVICE),
    resolve=TileDivision,
    kernel=tdiv_kernel,
    exact="tilecast.exact.ascend:tdiv",
    needs_check=lambda plan: plan.source.is_integer and plan.source.bits < 64,
)


def tcvt(
    x: Values,
    format: FormatLike,
    rounding: RoundingLike = "CAST_RINT",
    *misplaced: NoReturn,
    saturate: bool | None = None,
    staged: bool | None = None,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """The library's TCVT of a tile's valid region. Python floats count as FP32, and ints as S32.

    FP32 to FP32 rounds to a whole number. To FP4, the last element of an odd row is lost: it is 0.

    Args:
        rounding: The kernel's RoundMode. One that a pair lacks is replaced, as in the library.
        saturate: The kernel's SaturationMode, which the library drops for some pairs. By default
            it is off from FP16 to S8, U8 and S16, from FP32 and S32 to S16, and from S64 to S32.
        staged: On A2/A3, whether the kernel passes a scratch tile; by default it does not. On the
            950, whether the tiles have one row or only valid columns; by default they do.
            Without saturation, FP32 and FP16 to S16 and FP16 to S8 then take a longer route.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    if misplaced or unknown:
        refuse_call(tcvt, misplaced, unknown)
    fmt = get_format(format)
    if fmt.bits == 4 and _loses_last_column((x := cast_operand(x)).format, fmt, x.shape):
        codes = x.codes.copy()
        codes[(..., -1) if codes.ndim else ()] = 0
        x = Array(codes, BF16)
    return TCVT.prepared.enter(x, format, rounding, saturate, staged, device, element_flags, out)


def _loses_last_column(source: Format, fmt: Format, shape: tuple[int, ...]) -> bool:
    """TCVT to FP4 stores only whole bytes, so the last element of an odd row stays 0."""
    return source == BF16 and fmt.bits == 4 and (shape or (1,))[-1] % 2 == 1


def tquant(
    x: Values,
    scale: Values,
    offset: Values = None,
    *,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """The library's TQUANT: `x * scale` as S8, or `x * scale + offset` as U8. NaN gives 0.

    Each step is rounded to FP32, and the last to nearest even with saturation.

    Args:
        x: FP32.
        scale: FP32, of any sign: one number, or one for each row.
        offset: In the same forms as `scale`. None selects INT8_SYM, and any offset, even 0,
            selects INT8_ASYM.
        device: "950", "a2" or "a3", which all agree.
    """
    array = typed_operand(x, "x", (FP32,))
    offsets = None if offset is None else _per_row(offset, "offset", array)
    parameters = _per_row(scale, "scale", array), offsets
    return TQUANT([array], S8 if offset is None else U8, (device,), parameters, element_flags, out)


def tdequant(
    q: Values,
    scale: Values,
    offset: Values = 0.0,
    *,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """The library's TDEQUANT: `(q - offset) * scale`, with both steps rounded to FP32.

    `q` is S8 or S16; the library does not take U8. The other arguments are those of `tquant`.
    """
    array = typed_operand(q, "q", (S16, S8))
    parameters = _per_row(scale, "scale", array), _per_row(offset, "offset", array)
    return TDEQUANT([array], None, (device,), parameters, element_flags, out)


def tdiv(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    high_precision: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """The library's TDIV, with the hardware's division taken as correctly rounded.

    Args:
        a, b: FP32 or FP16, whose subnormals the 950 flushes. On the 950 also integers of 16 to 64
            bits, whose quotient is truncated; a 64-bit one divided by zero gives 0.
        high_precision: DivAlgorithm::HIGH_PRECISION, with which the 950 keeps FP16 subnormals.
        device: "950", "a2" or "a3".
    """
    if misplaced or unknown:
        refuse_call(tdiv, misplaced, unknown)
    return TDIV.prepared.enter(a, b, None, high_precision, device, element_flags, out)


def _per_row(values: Values, name: str, x: Array) -> Array:
    array, rows = typed_operand(values, name, (FP32,)), x.shape[:-1]
    if array.size == 1:
        return array.reshape(())
    if array.shape not in (rows, (*rows, 1)):
        raise ArgumentError(
            f"{name} has the shape {array.shape}; the library takes one value for each row of a "
            f"tile, here {(*rows, 1)}, and none for each column"
        )
    return array.reshape(*rows, 1)
