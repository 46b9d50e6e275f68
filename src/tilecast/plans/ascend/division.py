"""The tile library's TDIV. Source: hw-native-sys/pto-isa, include/pto/npu/*/TDiv.hpp."""

from dataclasses import dataclass

from tilecast._support.arguments import alternatives
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.catalog import FP16, FP32, S16, S32, S64, U16, U32, U64
from tilecast.plans.ascend.device import Device

_TYPES: dict[Device, tuple[Format, ...]] = {
    Device.A2_A3: (FP32, FP16),
    Device.ASCEND_950: (FP32, FP16, S64, U64, S32, U32, S16, U16),
}


@dataclass(frozen=True)
class TileDivision:
    source: Format
    high_precision: bool
    device: Device

    def __post_init__(self) -> None:
        if self.source not in (offered := _TYPES[self.device]):
            raise ArgumentError(
                f"the {self.device} divides {alternatives(offered)}, not {self.source}"
            )

    @property
    def destination(self) -> Format:
        return self.source
