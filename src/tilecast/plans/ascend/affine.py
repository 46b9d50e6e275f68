"""The operators that apply a scale and an offset. Each routine has those two as its operands."""

from tilecast._support.arguments import alternatives, choose, plain_name
from tilecast.control import RoundingLike, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, E4M3, E5M2, FP16, FP32, HIF8, S4X2, S8, S16, S32, U8
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.routine import Instruction, Routine, Step, arithmetic_routine

_SCALE, _OFFSET = 0, 1
_TIMES_SCALE, _PLUS_OFFSET = Step(Instruction.MULTIPLY, _SCALE), Step(Instruction.ADD, _OFFSET)
_QUANTIZED: dict[Device, tuple[Format, ...]] = {
    Device.A2_A3: (S8, S4X2),
    Device.ASCEND_950: (S8, S4X2, E4M3, E5M2, HIF8),
}
_QUANTIZE_RESULTS = (S8, U8, S32, E4M3, E5M2, HIF8)


def quantized_format(format: FormatLike, device: Device, name: str = "format") -> Format:
    fmt = get_format(format)
    if fmt not in _QUANTIZED[device]:
        raise ArgumentError(
            f"on the {device} {name} must be {alternatives(_QUANTIZED[device])}, not {fmt}"
        )
    return fmt


def get_precision(precision: FormatLike) -> Format:
    return choose(get_format(precision).name, {"fp32": FP32, "fp16": FP16}, "precision")


def quant_rounding(rounding: RoundingLike, fmt: Format) -> str:
    """The mode that AscendQuant applies. Its "round" is RNA for HiF8, and RNE otherwise."""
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


def resolve_quant(
    source: Format,
    format: FormatLike,
    has_offset: bool,
    scales_twice: bool,
    rounding: RoundingLike,
    precision: Format,
    device: Device,
) -> Routine:
    """Source: hicann/ops-nn, quant/ascend_quant_v2/; for FP16, asc-devkit's ascend_quant_*."""
    fmt = quantized_format(format, device)
    if precision == FP16 and fmt in (E4M3, E5M2):
        raise ArgumentError(f"every AscendQuant to {fmt} works in FP32; leave precision out")
    steps = [_TIMES_SCALE, _TIMES_SCALE] if scales_twice else [_TIMES_SCALE]
    if has_offset:
        steps.append(_PLUS_OFFSET)
    mode = quant_rounding(rounding, fmt)
    return arithmetic_routine(source, steps, 2, fmt, mode, working=precision)


def resolve_quantize(
    source: Format, format: FormatLike, has_offset: bool, device: Device
) -> Routine:
    """Source: hicann/ops-nn, quant/quantize/op_kernel/arch35/."""
    fmt = get_format(format)
    if device is not Device.ASCEND_950:
        raise ArgumentError(f"the vendor publishes Quantize for the 950 only, not for the {device}")
    if fmt not in _QUANTIZE_RESULTS:
        raise ArgumentError(f"format must be {alternatives(_QUANTIZE_RESULTS)}, not {fmt}")
    steps = [Step(Instruction.FLUSHING_DIVIDE, _SCALE)]
    if has_offset:
        steps.append(_PLUS_OFFSET)
    return arithmetic_routine(source, steps, 2, fmt)


def resolve_tquant(source: Format, format: FormatLike, device: Device) -> Routine:
    """Source: hw-native-sys/pto-isa, include/pto/npu/a2a3/TQuant.hpp and a5/TQuant.hpp.

    The library goes on from S32 through FP16, which changes only values that are clamped anyway.
    FP16 and BF16 are widened first, as a kernel has to.
    """
    fmt = get_format(format)
    if source not in (FP32, FP16, BF16) or fmt not in (S8, U8):
        raise ArgumentError(f"the {device}'s TQUANT takes FP32 to S8 or U8, not {source} to {fmt}")
    steps = [_TIMES_SCALE, _PLUS_OFFSET] if fmt == U8 else [_TIMES_SCALE]
    return arithmetic_routine(source, steps, 2, fmt)


def resolve_tdequant(source: Format, device: Device) -> Routine:
    """Source: hw-native-sys/pto-isa, include/pto/npu/a2a3/TDequant.hpp and a5/TDeQuant.hpp."""
    if source not in (S8, S16):
        raise ArgumentError(f"the {device}'s TDEQUANT takes S8 or S16, not {source}")
    return arithmetic_routine(source, [Step(Instruction.SUBTRACT, _OFFSET), _TIMES_SCALE], 2, FP32)
