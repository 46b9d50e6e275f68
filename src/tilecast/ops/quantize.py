"""Affine quantization, by the rules of PTO's TQUANT and TDEQUANT."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from tilecast._support.guesses import refuse_call
from tilecast.array import Array
from tilecast.control import RoundingLike
from tilecast.errors import ArgumentError
from tilecast.formats import Codes, FormatLike, IntegerFormat
from tilecast.formats.catalog import FP32
from tilecast.kernels.quantize import dequantize_kernel, quantize_kernel
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values
from tilecast.ops.operands import first_wrong, read_parameter, whole_numbers
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, Parameter
from tilecast.plans.conversion import resolve_dequantization, resolve_quantization

_AFFINE = (
    Parameter(
        "multiplier",
        1.0,
        lambda _: FP32,
        lambda given, _: multiplier_codes(given),
        range(1, FP32.max_code + 1),
    ),
    Parameter(
        "zero_point",
        0,
        lambda plan: plan.quantized,
        lambda given, plan: zero_point_codes(given, plan.quantized),
        range(256),
    ),
)
QUANTIZE = Operation(
    "quantize",
    ("x",),
    (ROUNDING, replace(SATURATE, default=True)),
    resolve_quantization,
    quantize_kernel,
    "tilecast.exact.quantize:quantize",
    takes_format=True,
    parameters=_AFFINE,
)
DEQUANTIZE = Operation(
    "dequantize",
    ("q",),
    (ROUNDING,),
    resolve_dequantization,
    dequantize_kernel,
    "tilecast.exact.quantize:dequantize",
    parameters=_AFFINE,
)


def quantize(
    x: Values,
    format: FormatLike,
    *misplaced: NoReturn,
    multiplier: Values = 1.0,
    zero_point: Values = 0,
    rounding: RoundingLike = None,
    saturate: bool = True,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Computes round(x * multiplier + zero_point) as S8 or U8, exactly up to that one rounding.

    This function multiplies, and takes the format second. `tilecast.ascend.quantize` divides by its
    scale, and takes the format fourth.

    NaN gives 0 with NV, and an infinity the matching end of the range with OF and NX. Otherwise
    the only flag is NX: clamping and wrapping raise nothing.

    Args:
        x: Values of any type. They are used exactly: FP64 is not narrowed first.
        multiplier: A positive finite FP32 value, or an array of them that broadcasts with `x`.
            A Python float, or any wider type, stands for the FP32 value nearest to it.
        zero_point: A whole number that fits `format`, or an array of them.
        rounding: A `Rounding` or its name; RNE by default. It acts on the whole sum.
        saturate: Clamp to the range of `format`; if false, keep the low 8 bits.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `convert`.
    """
    if misplaced or unknown:
        refuse_call(quantize, misplaced, unknown)
    return QUANTIZE.prepared.enter(
        x, format, rounding, saturate, multiplier, zero_point, element_flags, out
    )


def dequantize(
    q: Values,
    *misplaced: NoReturn,
    multiplier: Values = 1.0,
    zero_point: Values = 0,
    rounding: RoundingLike = None,
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """(q - zero_point) * multiplier as FP32, rounded once. `q` holds S8 or U8.

    The multiplier multiplies here too: to undo `quantize`, pass the reciprocal of its multiplier.
    An overflow gives infinity in every mode. The arguments are those of `quantize`.
    """
    if misplaced or unknown:
        refuse_call(dequantize, misplaced, unknown)
    return DEQUANTIZE.prepared.enter(q, None, rounding, multiplier, zero_point, element_flags, out)


def multiplier_codes(multiplier: Values) -> Codes | int:
    """The FP32 codes of legal multipliers; an int for a scalar."""
    if type(multiplier) is float:
        return _float_multiplier_code(multiplier)
    return _multiplier_codes(multiplier)


def _multiplier_codes(multiplier: Values) -> Codes | int:
    given = read_parameter(multiplier, "multiplier")
    codes = (given if given.format == FP32 else convert(given, FP32)).codes
    if codes.size and not 0 < codes.min() <= codes.max() <= FP32.max_code:
        raise ArgumentError(
            "the multiplier must be positive, finite and not zero in FP32 (1.4e-45 to 3.4e+38), "
            f"not {first_wrong(given, (codes == 0) | (codes > FP32.max_code))}"
        )
    return codes if codes.ndim else int(codes)


_float_multiplier_code = lru_cache(maxsize=256)(_multiplier_codes)


def zero_point_codes(zero_point: Values, fmt: IntegerFormat) -> Codes | int:
    """The 8-bit codes of legal zero points; an int for a scalar."""
    if type(zero_point) is int and fmt.min <= zero_point <= fmt.max:
        return zero_point & 0xFF
    given = read_parameter(zero_point, "zero point")
    if given.format == fmt:
        return given.codes if given.ndim else int(given.codes)
    demand = f"the zero point must be a whole number from {fmt.min} to {fmt.max} for {fmt}"
    values = whole_numbers(given, fmt.min, fmt.max, demand)
    return values.astype(np.uint8) if values.ndim else int(values) & 0xFF
