"""Ascend C's Cast: the pairs and modes that each device offers."""

from dataclasses import replace
from functools import cache
from typing import Any

from tilecast._support.arguments import alternatives, get_switch
from tilecast.array import Array
from tilecast.ascend.device import Device, get_device
from tilecast.ascend.fp32_chain import run_steps
from tilecast.control import ASCEND, RoundingLike, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import E4M3, E5M2, FP16, FP32, S16, S32, U32
from tilecast.kernels.ascend.fp32_chain import Instruction
from tilecast.ops import arithmetic
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import is_untyped, typed_operand

# Sources, destinations and modes. A pair's first mode is its default.
_FIVE = "RINT FLOOR CEIL ROUND TRUNC"
_BOTH = (
    ("fp32", "fp16", f"{_FIVE} ODD NONE"),
    ("fp32", "fp32 bf16 s16 s32 s64", _FIVE),
    ("fp16", "s4x2 s8 u8 s16 s32", _FIVE),
    ("bf16", "s32", _FIVE),
    ("s16", "fp16", _FIVE),
    ("s32 s64", "fp32", _FIVE),
    ("s32", "fp16", f"NONE {_FIVE} ODD"),  # the mode is ignored
    ("fp16 bf16 s16", "fp32", "NONE"),
    ("s4x2 s8 u8", "fp16", "NONE"),
    ("s32", "s16 s64", "NONE"),
    ("s64", "s32", "NONE"),
)
_ONLY = {
    Device.A2_A3: (
        ("fp16", "s4x2 s8 u8", f"{_FIVE} NONE"),
        ("s16", "fp16", f"{_FIVE} NONE"),
        ("s32", "fp32", f"{_FIVE} NONE"),
    ),
    Device.ASCEND_950: (
        ("fp32", "e4m3 e5m2", "RINT"),
        ("fp32 fp16", "hif8", "ROUND HYBRID"),
        ("fp16", "bf16", _FIVE),
        ("bf16", "fp16 e2m1x2 e1m2x2", _FIVE),
        ("bf16", "e8m0", "NONE"),
        ("s64", "fp64", _FIVE),
        ("fp64", "fp32 bf16", _FIVE),
        ("fp64", "s32 s64", "TRUNC"),
        ("s4x2", "s16 bf16", "NONE"),
        ("s8", "s16 s32", "NONE"),
        ("u8", "u16 u32", "NONE"),
        ("s16", "s4x2 u8 s32 u32", "NONE"),
        ("s32", "u8 u16", "NONE"),
        ("u16", "u8 u32", "NONE"),
        ("u32", "u8 s16 u16", "NONE"),
        ("hif8", "fp16 fp32", "NONE"),
        ("e4m3 e5m2", "fp32", "NONE"),
        ("e2m1x2 e1m2x2 e8m0", "bf16", "NONE"),
    ),
}
_KEEPING_NAN = replace(ASCEND, saturation_keeps_nan=True)


def cast(
    x: Values,
    format: FormatLike,
    rounding: RoundingLike = None,
    *,
    saturate: bool = True,
    keep_nan: bool = False,
    deq_scale: Values = None,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Converts as the device's Cast does, and refuses a pair or a mode that it lacks.

    FP32 to FP32 rounds to a whole number. Python floats count as FP32, and ints as S32.

    Args:
        rounding: A name such as "CAST_RINT" or "rne". By default the first of `cast_modes`.
        saturate: The device's saturation mode, which is on unless a kernel turns it off.
        keep_nan: Control bit 50: a NaN survives a saturating cast to E4M3 or E5M2.
        deq_scale: What SetDeqScale set: the FP16 factor of S32 to FP16. By default 1.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    array, fmt = asarray(x), get_format(format)
    if is_untyped(x):
        array = typed_operand(x, "x", (S32 if array.format.is_integer else FP32,))
    pair = (array.format, fmt)
    mode = _legal_mode(*pair, rounding, get_device(device))
    saturate = get_switch(saturate, "saturate") or pair == (S16, U32)
    keeps_nan = get_switch(keep_nan, "keep_nan") and fmt in (E4M3, E5M2)
    each = get_switch(element_flags, "element_flags")

    if pair == (S32, FP16):
        factor = typed_operand(1 if deq_scale is None else deq_scale, "deq_scale", (FP16,))
        if factor.size != 1:
            raise ArgumentError(f"deq_scale must be one number, not of the shape {factor.shape}")
        steps = [(Instruction.MULTIPLY, factor.reshape(()))]
        return run_steps(array, steps, FP16, saturate=saturate, element_flags=each, out=out)
    if deq_scale is not None:
        raise ArgumentError(f"deq_scale is for S32 to FP16, not for {array.format} to {fmt}")
    if pair == (FP32, FP32):
        return arithmetic.round(array, rounding=mode, element_flags=each, out=out)
    profile = _KEEPING_NAN if keeps_nan else ASCEND
    return convert(
        array, fmt, rounding=mode, saturate=saturate, profile=profile, element_flags=each, out=out
    )


def cast_modes(
    source: FormatLike, destination: FormatLike, *, device: str = "950"
) -> tuple[str, ...]:
    """The CAST_* modes of a pair, the default first. Empty if the device lacks the pair."""
    return _table(get_device(device)).get((get_format(source), get_format(destination)), ())


@cache
def _table(device: Device) -> dict[tuple[Format, Format], tuple[str, ...]]:
    return {
        (get_format(source), get_format(destination)): tuple(f"CAST_{m}" for m in modes.split())
        for sources, destinations, modes in _BOTH + _ONLY[device]
        for source in sources.split()
        for destination in destinations.split()
    }


def _legal_mode(source: Format, destination: Format, rounding: RoundingLike, device: Device) -> str:
    modes = _table(device).get((source, destination))
    if modes is None:
        targets = [to for origin, to in _table(device) if origin == source]
        if targets:
            offer = f"it casts {source} to {alternatives(targets)}"
        else:
            offer = f"it casts from {alternatives([*dict.fromkeys(s for s, _ in _table(device))])}"
        raise ArgumentError(f"the {device} has no cast from {source} to {destination}; {offer}")
    if rounding is None:
        return modes[0]
    wanted = parse_rounding(rounding)
    for mode in modes:
        if parse_rounding(mode) is wanted:
            return mode
    raise ArgumentError(
        f"the {device} casts {source} to {destination} with {alternatives(modes)}, not {rounding}"
    )
