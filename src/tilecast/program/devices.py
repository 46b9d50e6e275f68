"""The operations that a program can hold, and the record that computes each on a device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilecast._support.arguments import get_switch
from tilecast._support.floors import cached_property
from tilecast.ascend import vector
from tilecast.ascend.accumulators import FIXPIPE
from tilecast.ascend.casts import CAST
from tilecast.ascend.sums import COL_SUM, ROW_SUM
from tilecast.ascend.tile_library import TCVT, TDEQUANT, TDIV, TQUANT
from tilecast.errors import ArgumentError
from tilecast.ops.matmul.api import MATMUL
from tilecast.ops.operation import Operation
from tilecast.ops.options import Option
from tilecast.ops.registry import OPERATIONS
from tilecast.ops.sums import SUM

# What every device does where only the general operation has an option.
DEVICE_SETTINGS = {"profile": "ascend", "nan": "propagate"}


@dataclass(frozen=True, eq=False)
class Records:
    """An operation as users name it. A device's record has the operands of the general one."""

    name: str
    general: Operation
    on_device: Operation | None = None
    implies_device: bool = False  # the name is that of the device's own instruction
    more_options: tuple[Option, ...] = ()  # those that neither record has

    @cached_property
    def general_options(self) -> tuple[Option, ...]:
        return (*(x for x in self.general.options if not x.implied_by), *self.more_options)

    @cached_property
    def device_options(self) -> tuple[Option, ...]:
        """The options that only the device's record has."""
        general = [option.name for option in self.general_options]
        options = self.on_device.options if self.on_device else ()
        return tuple(option for option in options if option.name not in general)

    @cached_property
    def options(self) -> tuple[Option, ...]:
        return (*self.general_options, *self.device_options)

    def record(self, given: Mapping[str, Any]) -> Operation:
        """The record that these options ask for. An option that it lacks is refused."""
        if self.on_device is None or (given.get("device") is None and not self.implies_device):
            for option in self.device_options:
                if not is_off(option.name, given.get(option.name)):
                    raise ArgumentError(f"{option.name} needs a device (device, or --device)")
            return self.general
        offered = [option.name for option in self.on_device.options]
        for option in self.general.options:
            if (value := given.get(option.name)) is None or option.name in offered:
                continue
            fixed = {"rounding": "rne", **DEVICE_SETTINGS}.get(option.name, option.default)
            if option.parse(value) != option.parse(fixed):
                raise ArgumentError(
                    f"on a device {self.general.name} has no choice of {option.name}; leave it out"
                )
        return self.on_device


def _parse_algo(algo: object) -> str | None:
    name = str(getattr(algo, "name", algo))
    return None if name.strip().lower() == "none" else name  # which undoes an earlier --algo


_ALGO = Option("algo", _parse_algo, None, "Divide as Ascend's Div does with this DivAlgo.", "NAME")
_ON_DEVICE = {
    "convert": TCVT,
    "quantize": TQUANT,
    "dequantize": TDEQUANT,
    "divide": TDIV,
    "add": vector.ADD,
    "subtract": vector.SUBTRACT,
    "multiply": vector.MULTIPLY,
    "maximum": vector.MAXIMUM,
    "minimum": vector.MINIMUM,
    "fma": vector.MULTIPLY_ADD,
    "sqrt": vector.SQRT,
    "rsqrt": vector.RSQRT,
    "reciprocal": vector.RECIPROCAL,
    "exp": vector.EXP,
    "log": vector.LOG,
}
# If no operation is named, the first one that takes the given inputs and options is meant.
RECORDS = {name: Records(name, x, _ON_DEVICE.get(name)) for name, x in OPERATIONS.items()}
RECORDS["divide"] = replace(RECORDS["divide"], more_options=(_ALGO,))
RECORDS |= {
    records.name: records
    for records in (
        Records("cast", OPERATIONS["convert"], CAST, implies_device=True),
        Records("fixpipe", FIXPIPE),
        Records("sum", SUM, ROW_SUM),
        Records("row_sum", SUM, ROW_SUM, implies_device=True),
        Records("col_sum", SUM, COL_SUM, implies_device=True),
        Records("matmul", MATMUL),
    )
}
_SWITCHES = {x.name for records in RECORDS.values() for x in records.options if x.metavar is None}


def is_off(name: str, value: Any) -> bool:
    """Whether a setting asks for nothing, so that an operation that lacks it can ignore it."""
    if value is None:
        return True
    if name in _SWITCHES:
        return not get_switch(value, name)
    return isinstance(value, str) and value == "none"
