"""Which of a device's records computes an operation, when a command is told to follow a device."""

from collections.abc import Mapping
from typing import Any

from tilecast.ascend.casts import CAST
from tilecast.ascend.tile_library import TCVT, TDEQUANT, TDIV, TQUANT
from tilecast.errors import ArgumentError
from tilecast.ops.operation import Operation

# By the name of the general operation. Naming a device selects the first record, and any other
# goes by its own name. Each has the option `device`, and the operands of the general one.
ON_DEVICE: dict[str, tuple[Operation, ...]] = {
    "convert": (TCVT, CAST),
    "quantize": (TQUANT,),
    "dequantize": (TDEQUANT,),
    "divide": (TDIV,),
}
_IMPLIED = {"profile": "ascend"}


def device_record(general: Operation, given: Mapping[str, Any]) -> Operation:
    record = ON_DEVICE[general.name][0]
    refuse_idle_options(general, record, given)
    return record


def refuse_idle_options(general: Operation, record: Operation, given: Mapping[str, Any]) -> None:
    """An option that only the general record has may be given with its default alone."""
    offered = [option.name for option in record.options]
    for option in general.options:
        value = given.get(option.name)
        if value is None or option.name in offered:
            continue
        if option.parse(value) != option.parse(_IMPLIED.get(option.name, option.default)):
            raise ArgumentError(
                f"on a device {general.name} has no choice of {option.name}; leave it out"
            )
