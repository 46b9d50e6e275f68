"""The tile library's TDIV. Source: hw-native-sys/pto-isa, include/pto/npu/*/TDiv.hpp."""

from tilecast._support.arguments import alternatives
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.catalog import FP16, FP32, S16, S32, S64, U16, U32, U64
from tilecast.plans.arithmetic import Arithmetic
from tilecast.plans.ascend.device import Device

_TYPES: dict[Device, tuple[Format, ...]] = {
    Device.A2_A3: (FP32, FP16),
    Device.ASCEND_950: (FP32, FP16, S64, U64, S32, U32, S16, U16),
}


def resolve_tdiv(source: Format, device: Device) -> Arithmetic:
    """The 950 flushes subnormals. A2/A3 is assumed to keep them, as its Reciprocal does."""
    if source not in _TYPES[device]:
        raise ArgumentError(f"the {device} divides {alternatives(_TYPES[device])}, not {source}")
    return Arithmetic(source, Rounding.RNE, device is Device.ASCEND_950 and not source.is_integer)
