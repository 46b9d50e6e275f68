"""Div on the vector registers of the Ascend 950: which algo takes which path.

Source: hicann/asc-devkit, dav_3510/kernel_reg_compute_vec_binary_impl.h, and its page Div.md.
"""

import enum
from typing import Any

import numpy as np

from tilecast._support.arguments import alternatives, choose, get_switch
from tilecast.array import Array, stored_codes
from tilecast.engine import Operand
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import FP16, FP32
from tilecast.kernels.ascend.div import DivPath, reg_div_kernel
from tilecast.ops.creation import Values
from tilecast.ops.elementwise import apply
from tilecast.ops.operands import same_format


class DivAlgo(enum.IntEnum):
    """Ascend C's DivAlgo, with its values."""

    INTRINSIC = 0
    DIFF_COMPENSATION = 1
    PRECISION_1ULP_FTZ_TRUE = 2
    PRECISION_0ULP_FTZ_TRUE = 3
    PRECISION_0ULP_FTZ_FALSE = 4
    PRECISION_1ULP_FTZ_FALSE = 5


ONE_ULP = (DivAlgo.INTRINSIC, DivAlgo.PRECISION_1ULP_FTZ_TRUE, DivAlgo.PRECISION_1ULP_FTZ_FALSE)


def div(
    x: Values,
    y: Values,
    algo: DivAlgo | str | int = DivAlgo.INTRINSIC,
    *,
    ftz: bool = True,
    precision_mode: bool = False,
    mask: Values = None,
    saturate: bool = False,
    revised_wrapper: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Ascend C's Div on the 950: x / y for FP32 or FP16 operands, which broadcast.

    The hardware's division is only known to be within 1 ulp, and is modelled as correctly rounded.
    The flags are tilecast's own, because the device reports none.

    Args:
        algo: A `DivAlgo`, its name or its value.
        ftz: The compiler flag --cce-ftz, which INTRINSIC and DIFF_COMPENSATION follow.
        precision_mode: DivSpecificMode's precisionMode, which overrides `algo`. FP32 only.
        mask: Booleans that broadcast to the result. Inactive lanes become +0 (ZEROING).
        saturate: The device's saturation mode, which only FP16 obeys.
        revised_wrapper: Follow the revision of the vendor's subnormal wrapper that scales the
            largest subnormal properly, and whose 0-ulp form rounds once.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    a, b = same_format({"x": x, "y": y}, (FP32, FP16))
    fmt, chosen = a.format, get_algo(algo)
    assert isinstance(fmt, BinaryFormat)
    precise = get_switch(precision_mode, "precision_mode")
    if fmt == FP16 and (precise or chosen not in ONE_ULP):
        raise ArgumentError(
            f"{'precision_mode' if precise else chosen.name} is for FP32 only; "
            f"FP16 takes {alternatives([option.name for option in ONE_ULP])}"
        )
    path = _path(
        chosen, get_switch(ftz, "ftz"), precise, get_switch(revised_wrapper, "revised_wrapper")
    )
    kernel = reg_div_kernel(fmt, path, get_switch(saturate, "saturate") and fmt == FP16)
    operands = [stored_codes(a), stored_codes(b), _active_lanes(mask, a, b)]
    return apply(kernel, operands, fmt, get_switch(element_flags, "element_flags"), out)


def get_algo(algo: DivAlgo | str | int) -> DivAlgo:
    names = {key: x for x in DivAlgo for key in (x.name, f"DivAlgo.{x.name}", str(x.value))}
    accepted = alternatives([f"{option.name} ({option.value})" for option in DivAlgo])
    return choose(str(algo), names, "algo", accepted)


def _path(algo: DivAlgo, ftz: bool, precise: bool, revised: bool) -> DivPath:
    """Chooses the path. Compensation needs none, since our core is already correctly rounded."""
    overridden = precise and algo in ONE_ULP
    if overridden or algo in (DivAlgo.INTRINSIC, DivAlgo.DIFF_COMPENSATION):
        flushes = ftz
    else:
        flushes = algo.name.endswith("FTZ_TRUE")
    if flushes:
        return DivPath.CORE
    if not revised:
        return DivPath.WRAPPER
    one_ulp = algo in ONE_ULP and not precise
    return DivPath.REVISED_WRAPPER if one_ulp else DivPath.REVISED_0ULP_WRAPPER


def _active_lanes(mask: Values, a: Array, b: Array) -> Operand:
    if mask is None:
        return 1
    try:
        lanes = np.asarray(mask)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"mask must be a regular array of booleans: {error}") from None
    if lanes.size and (lanes.dtype.kind not in "biu" or lanes.min() < 0 or lanes.max() > 1):
        raise ArgumentTypeError("mask must hold a boolean, or a 0 or 1, for each element")
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
        np.broadcast_to(lanes, shape)
    except ValueError:
        raise ArgumentError(
            f"x {a.shape} and y {b.shape} must broadcast together, and the mask {lanes.shape} "
            "to their shape"
        ) from None
    return lanes.astype(bool, copy=False).view(np.uint8)
