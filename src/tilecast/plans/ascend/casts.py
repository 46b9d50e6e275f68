"""The pairs and modes of Ascend C's Cast.

Source: hicann/asc-devkit, its two pages Cast.md and dav_3510/kernel_operator_vec_vconv_impl.h.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TypeVar

from tilecast._support.arguments import alternatives
from tilecast.control import ASCEND, RoundingLike, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import E4M3, E5M2, FP16, FP64, S16, S32, U32
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.routine import Cast, arithmetic_routine
from tilecast.plans.conversion import resolve_conversion

Pair = tuple[Format, Format]
Entry = TypeVar("Entry")

CAST_NONE = "CAST_NONE"
# Sources, destinations and modes. A pair's first mode is its default.
_FIVE = "RINT FLOOR CEIL ROUND TRUNC"
_BOTH = (
    ("fp32", "fp16", f"{_FIVE} ODD NONE"),
    ("fp32", "fp32 bf16 s16 s32 s64", _FIVE),
    ("fp16", "s4x2 s8 u8", f"{_FIVE} NONE"),
    ("fp16", "s16 s32", _FIVE),
    ("bf16", "s32", _FIVE),
    ("s16", "fp16", f"{_FIVE} NONE"),
    ("s32", "fp32", f"{_FIVE} NONE"),
    ("s64", "fp32", _FIVE),
    ("s32", "fp16", f"NONE {_FIVE} ODD"),  # the mode is ignored
    ("fp16 bf16 s16", "fp32", "NONE"),
    ("s4x2 s8 u8", "fp16", "NONE"),
    ("s32", "s16 s64", "NONE"),
    ("s64", "s32", "NONE"),
)
_ONLY_950 = (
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
)
_NAMES = [f"CAST_{mode}" for mode in f"{_FIVE} ODD NONE HYBRID".split()]
_KEEPING_NAN = replace(ASCEND, saturation_keeps_nan=True)


def parse_mode(rounding: RoundingLike) -> RoundingLike:
    """Parses a mode. CAST_NONE stays distinct from None, since it is a mode on a device."""
    return None if rounding is None else parse_rounding(rounding) or CAST_NONE


def pairs_of(sources: str, destinations: str) -> Iterable[Pair]:
    return [(get_format(a), get_format(b)) for a in sources.split() for b in destinations.split()]


def look_up_pair(table: Mapping[Pair, Entry], pair: Pair, lack: str) -> Entry:
    """Returns the pair's entry, or raises an error that starts with `lack` and lists others."""
    if pair in table:
        return table[pair]
    if targets := [to for origin, to in table if origin == pair[0]]:
        raise ArgumentError(f"{lack}; it casts {pair[0]} to {alternatives(targets)}")
    raise ArgumentError(f"{lack}; it casts from {alternatives(dict.fromkeys(x for x, _ in table))}")


@cache
def cast_table(device: Device) -> dict[Pair, tuple[str, ...]]:
    rows = _BOTH + _ONLY_950 if device is Device.ASCEND_950 else _BOTH
    return {
        pair: tuple(f"CAST_{mode}" for mode in modes.split())
        for *names, modes in rows
        for pair in pairs_of(*names)
    }


def cast_mode(source: Format, fmt: Format, rounding: RoundingLike, device: Device) -> str:
    """The mode's name, if the device has it for this pair."""
    lack = f"the {device} has no cast from {source} to {fmt}"
    modes = look_up_pair(cast_table(device), (source, fmt), lack)
    for mode in modes:
        if rounding is None or parse_rounding(mode) is parse_rounding(rounding):
            return mode
    named = (mode for mode in _NAMES if parse_rounding(mode) is parse_rounding(rounding))
    raise ArgumentError(
        f"the {device} casts {source} to {fmt} with {alternatives(modes)}, "
        f"not {next(named, rounding)}"
    )


def resolve_cast(
    source: Format,
    format: FormatLike,
    rounding: RoundingLike,
    saturate: bool,
    keep_nan: bool,
    device: Device,
) -> Cast:
    fmt = get_format(format)
    mode = parse_mode(cast_mode(source, fmt, rounding, device))
    if (source, fmt) == (S32, FP16):
        steps = arithmetic_routine(S32, [], 0, FP16, None, saturate).steps
        return Cast(source, fmt, steps, rounding=mode, saturate=saturate)
    saturate |= (source, fmt) == (S16, U32) or (source == FP64 and fmt.is_integer)
    profile = _KEEPING_NAN if keep_nan and fmt in (E4M3, E5M2) else ASCEND
    step = resolve_conversion(source, fmt, mode, saturate, profile)
    return Cast(source, fmt, (step,), rounding=mode, saturate=saturate)
