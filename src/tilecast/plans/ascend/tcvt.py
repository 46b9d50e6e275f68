"""The TCVT of PTO's tile library: its type pairs, and the mode and saturation that it applies.

Source: hw-native-sys/pto-isa, include/pto/npu/a2a3/TCvt.hpp and a5/TCvt.hpp.
"""

from functools import cache

from tilecast.control import Rounding, RoundingLike, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import E4M3, E5M2, FP16, FP32, HIF8, S4X2, S8, S16, S32, S64, U8, U32
from tilecast.plans.ascend.casts import Pair, look_up_pair, pairs_of
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.routine import Cast, device_cast

_BOTH = (
    ("fp32", "fp32 fp16 bf16 s16 s32 s64"),
    ("fp16", "fp32 s32 s16 s8 u8"),
    ("bf16", "fp32 s32"),
    ("s8 u8", "fp16"),
    ("s16", "fp16 fp32"),
    ("s32", "fp32 s16 s64"),
    ("s64", "fp32 s32"),
)
_ONLY = {
    Device.A2_A3: (("fp16", "s4x2"), ("s4x2 s32", "fp16")),
    Device.ASCEND_950: (
        ("fp32", "e4m3 e5m2 hif8"),
        ("fp16", "hif8"),
        ("bf16", "fp16 e2m1x2 e1m2x2"),
        ("s8", "s16 s32"),
        ("u8", "u16"),
        ("s16", "u8 s32 u32"),
        ("s32", "u8 u16"),
        ("u32", "u8 s16 u16"),
        ("e4m3 e5m2 hif8", "fp32"),
        ("e2m1x2 e1m2x2", "bf16"),
    ),
}
_OTHERWISE = {
    Device.A2_A3: "leaves the destination undefined",
    Device.ASCEND_950: "does not compile",
}
# These wrap by default, as they do in PyTorch.
WRAPPING = ((FP16, S8), (FP16, U8), (FP16, S16), (FP32, S16), (S32, S16), (S64, S32))
# The type that a staged cast goes through. From there it only keeps the low bits.
_STAGES: dict[Device, dict[Pair, Format]] = {
    Device.A2_A3: {(FP32, S16): S32, (FP16, S16): S32, (FP16, S8): S32},
    Device.ASCEND_950: {(FP32, S16): S32, (FP16, S16): S32, (FP16, S8): S16},
}


@cache
def tcvt_pairs(device: Device) -> dict[Pair, None]:
    return {pair: None for row in _BOTH + _ONLY[device] for pair in pairs_of(*row)}


def check_tcvt(source: Format, fmt: Format, rounding: RoundingLike, device: Device) -> None:
    lack = f"the {device} has no TCVT from {source} to {fmt}, and such a call {_OTHERWISE[device]}"
    look_up_pair(tcvt_pairs(device), (source, fmt), lack)
    mode = parse_rounding(rounding)
    if mode is Rounding.RHB or not isinstance(mode, Rounding | None):
        raise ArgumentError(
            f"the tile library has no mode {mode}; use CAST_RINT, CAST_ROUND, CAST_FLOOR, "
            "CAST_CEIL, CAST_TRUNC, CAST_ODD or CAST_NONE"
        )


def resolve_tcvt(
    source: Format,
    format: FormatLike,
    rounding: RoundingLike,
    saturate: bool | None,
    staged: bool | None,
    device: Device,
) -> Cast:
    fmt, is_950 = get_format(format), device is Device.ASCEND_950
    check_tcvt(source, fmt, rounding, device)
    pair, mode = (source, fmt), _mode(source, fmt, rounding)
    staged = is_950 if staged is None else staged
    if saturate is None or not _may_turn_saturation_off(pair, staged, device):
        saturate = pair not in WRAPPING
    if staged and not saturate and (stage := _STAGES[device].get(pair)):
        first = device_cast(source, stage, mode, saturate=not is_950)
        steps = [first, device_cast(stage, fmt, saturate=False)]
    else:
        steps = [device_cast(source, fmt, mode, saturate)]
    return Cast(source, fmt, tuple(steps), rounding=steps[0].rounding, saturate=saturate)


def _mode(source: Format, fmt: Format, rounding: RoundingLike) -> RoundingLike:
    """The mode that takes effect. None is the instruction's default: RNA for HiF8, else RNE."""
    if rounding is None or fmt in (E4M3, E5M2, HIF8) or (source, fmt) == (S32, FP16):
        return None
    mode = parse_rounding(rounding)
    if mode is None or (mode is Rounding.RTO and (source, fmt) != (FP32, FP16)):
        return Rounding.RTZ if fmt.is_integer and fmt != S4X2 else None
    return mode


def _may_turn_saturation_off(pair: Pair, staged: bool, device: Device) -> bool:
    """The library acts through control bits, and does not set the right one for every pair."""
    if device is Device.A2_A3:
        return pair in WRAPPING or (staged and pair[1].is_integer)
    return pair[1] not in (E4M3, E5M2, HIF8) and pair != (S16, U32)
