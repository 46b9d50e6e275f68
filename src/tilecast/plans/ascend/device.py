"""The two families of devices whose operators differ."""

import enum

from tilecast._support.arguments import choose, plain_name
from tilecast.errors import ArgumentError


class Device(enum.Enum):
    A2_A3 = "A2/A3"
    ASCEND_950 = "950"

    def __str__(self) -> str:
        return self.value


_NAMES = {
    **dict.fromkeys(("a2", "a3", "a2a3", "a2/a3", "910b", "910c", "2201"), Device.A2_A3),
    **dict.fromkeys(("950", "950pr", "950dt", "a5", "3510"), Device.ASCEND_950),
}
_INFERENCE = "310p"  # the Atlas inference products


def get_device(device: Device | str | int) -> Device:
    if _model(device) == _INFERENCE:
        raise ArgumentError("only TransQuantParam is modelled for the 310P; use 950, a2 or a3")
    if is_310b(device):
        raise ArgumentError(
            "the 310B is not modelled as a device of its own; use a2, whose FP16 arithmetic and "
            "estimate of the reciprocal match the 310B's published dumps"
        )
    return choose(_model(device), _NAMES, "device", "950 (or a5), a2 or a3")


def get_packing_device(device: Device | str | int) -> Device:
    """As `get_device`, but also takes the 310P, whose TransQuantParam is that of A2/A3."""
    names = _NAMES | {_INFERENCE: Device.A2_A3}
    return choose(_model(device), names, "device", "950 (or a5), a2, a3 or 310p")


def is_310b(device: object) -> bool:
    return _model(device) == "310b"


def _model(device: object) -> str:
    return plain_name(str(device)).removeprefix("ascend").lstrip("_")
