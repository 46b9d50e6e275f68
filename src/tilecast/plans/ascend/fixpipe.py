"""The fixpipe, which converts accumulators on their way out of the matrix unit.

Source: hw-native-sys/pto-isa, include/pto/npu/a2a3/common.hpp, a5/common.hpp and a5/TStore.hpp.
"""

from dataclasses import dataclass

from tilecast._support.arguments import alternatives
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.catalog import BF16, E4M3, FP16, FP32, HIF8, S8, S16, S32, U8
from tilecast.plans.ascend.device import Device

# The result types that each type of accumulator can have.
_WITHOUT_WORDS: dict[Format, tuple[Format, ...]] = {FP32: (FP32, FP16, BF16), S32: (S32,)}
_WITH_WORDS: dict[Device, dict[Format, tuple[Format, ...]]] = {
    Device.A2_A3: {FP32: (S8, U8), S32: (S8, U8, FP16, S16)},
    Device.ASCEND_950: {FP32: (S8, U8, FP32, FP16, BF16, E4M3, HIF8), S32: (S8, U8, FP16, BF16)},
}


@dataclass(frozen=True)
class Fixpipe:
    source: Format
    destination: Format
    has_words: bool
    relu: bool
    saturate: bool
    device: Device


def resolve_fixpipe(
    source: Format, format: FormatLike, has_words: bool, relu: bool, saturate: bool, device: Device
) -> Fixpipe:
    fmt = get_format(format)
    if source not in _WITHOUT_WORDS:
        raise ArgumentError(f"an accumulator is FP32 or S32, not {source}")
    plain, scaled = _WITHOUT_WORDS[source], _WITH_WORDS[device][source]
    if fmt not in (scaled if has_words else plain):
        raise ArgumentError(
            f"the {device} defines no fixpipe from {source} to {fmt} "
            f"{'with' if has_words else 'without'} words; it gives {alternatives(plain)} without "
            f"words, and {alternatives(scaled)} with them"
        )
    return Fixpipe(source, fmt, has_words, relu, saturate, device)
