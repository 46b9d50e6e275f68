"""AscendQuant and AscendAntiQuant: a scale and an offset, in the device's order of operations."""

from typing import Any

from tilecast._support.arguments import alternatives, get_switch, get_whole_number, plain_name
from tilecast.array import Array
from tilecast.ascend.device import Device, get_device
from tilecast.ascend.fp32_chain import FLOATS, Step, fp32_operand, run_steps
from tilecast.control import RoundingLike, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, E4M3, E5M2, FP16, HIF8, S4X2, S8
from tilecast.kernels.ascend.fp32_chain import Instruction
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import is_untyped, typed_operand

_QUANTIZED: dict[Device, tuple[Format, ...]] = {
    Device.A2_A3: (S8, S4X2),
    Device.ASCEND_950: (S8, S4X2, E4M3, E5M2, HIF8),
}


def quant(
    x: Values,
    scale: Values,
    offset: Values = None,
    *,
    format: FormatLike = "s8",
    rounding: RoundingLike = "round",
    sqrt_mode: bool = False,
    axis: int = -1,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """AscendQuant and AscendQuantV2: `x * scale + offset`, each step in FP32, then saturated.

    Args:
        x: FP32, FP16 or BF16, as `scale` and `offset` are. Python numbers count as FP32.
        scale: One number, a vector along `axis`, or an array that broadcasts to `x`.
        offset: Likewise, or None.
        format: S8 or S4; on the 950 also E4M3, E5M2 or HiF8.
        rounding: "round" is RNE, but RNA for HiF8. Integers also take "floor", "ceil" and
            "trunc", and HiF8 "hybrid".
        sqrt_mode: Apply the scale twice.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    array, target = typed_operand(x, "x", FLOATS), get_device(device)
    fmt = quantized_format(format, target)
    factor = _parameter(scale, "scale", array, axis)
    steps = [(Instruction.MULTIPLY, factor)]
    if get_switch(sqrt_mode, "sqrt_mode"):
        per_head = any(length > 1 for length in factor.shape[:-1])
        steps = steps * 2 if target is Device.A2_A3 or per_head else _squared(factor)
    if offset is not None:
        steps.append((Instruction.ADD, _parameter(offset, "offset", array, axis)))
    mode = _legal_rounding(rounding, fmt)
    return run_steps(array, steps, fmt, rounding=mode, element_flags=element_flags, out=out)


def anti_quant(
    x: Values,
    scale: Values,
    offset: Values = None,
    *,
    format: FormatLike = "fp16",
    sqrt_mode: bool = False,
    version: int = 1,
    axis: int = -1,
    saturate: bool = True,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """AscendAntiQuant: `(x + offset) * scale`, each step in FP32, then rounded to nearest even.

    Args:
        x: S8 or S4; on the 950 also E4M3, E5M2 or HiF8. Python numbers count as S8.
        format: FP16 or BF16.
        version: With `sqrt_mode`, 1 multiplies twice, and 2 (AscendAntiQuantV2) by the square.
        saturate: Clamp the result. False gives infinity instead.

    The other arguments are those of `quant`.
    """
    array = typed_operand(x, "x", (S8,)) if is_untyped(x) else asarray(x)
    fmt = get_format(format)
    quantized_format(array.format, get_device(device), "x")
    if fmt not in (FP16, BF16):
        raise ArgumentError(f"format must be FP16 or BF16, not {fmt}")
    version = get_whole_number(version, "version", 1, 2)
    factor = _parameter(scale, "scale", array, axis)
    steps = [(Instruction.MULTIPLY, factor)]
    if get_switch(sqrt_mode, "sqrt_mode"):
        steps = steps * 2 if version == 1 else _squared(factor)
    if offset is not None:
        steps.insert(0, (Instruction.ADD, _parameter(offset, "offset", array, axis)))
    return run_steps(array, steps, fmt, saturate=saturate, element_flags=element_flags, out=out)


def quantized_format(format: FormatLike, device: Device, name: str = "format") -> Format:
    fmt = get_format(format)
    if fmt not in _QUANTIZED[device]:
        raise ArgumentError(
            f"on the {device} {name} must be {alternatives(_QUANTIZED[device])}, not {fmt}"
        )
    return fmt


def _squared(factor: Array) -> list[Step]:
    return [(Instruction.MULTIPLY, run_steps(factor, [(Instruction.MULTIPLY, factor)]))]


def _parameter(values: Values, name: str, x: Array, axis: int) -> Array:
    """In FP32, with a shape that broadcasts to that of `x`."""
    array, axes = fp32_operand(values, name), max(x.ndim, 1)
    axis = get_whole_number(axis, "axis", -axes, axes - 1)
    if array.size == 1:
        return array.reshape(())
    placed = array.reshape(array.size, *[1] * (~axis % axes)) if array.ndim == 1 else array
    lengths = zip(placed.shape[::-1], x.shape[::-1], strict=False)
    if placed.ndim > x.ndim or any(own not in (1, whole) for own, whole in lengths):
        raise ArgumentError(
            f"{name} has the shape {array.shape}; it must be one number, a vector along axis "
            f"{axis} of x {x.shape}, or an array that broadcasts to x"
        )
    return placed


def _legal_rounding(rounding: RoundingLike, fmt: Format) -> str:
    modes = {"round": "rna", "hybrid": "hybrid"} if fmt == HIF8 else {"round": "rne"}
    if fmt.is_integer:
        modes |= {"floor": "rtm", "ceil": "rtp", "trunc": "rtz"}
    is_round = isinstance(rounding, str) and plain_name(rounding) == "round"
    wanted = None if is_round else parse_rounding(rounding)
    for mode in modes.values():
        if wanted in (None, parse_rounding(mode)):
            return mode
    offered = alternatives([f"{name} ({mode.upper()})" for name, mode in modes.items()])
    raise ArgumentError(f"{fmt} takes the rounding {offered}, not {rounding}")
