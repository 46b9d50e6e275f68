"""The two families of devices whose operators differ."""

import enum

from tilecast._support.arguments import choose, plain_name


class Device(enum.Enum):
    A2_A3 = "A2/A3"
    ASCEND_950 = "950"

    def __str__(self) -> str:
        return self.value


_NAMES = {
    **dict.fromkeys(("a2", "a3", "a2a3", "a2/a3", "910b", "910c", "2201"), Device.A2_A3),
    **dict.fromkeys(("950", "950pr", "950dt", "a5", "3510"), Device.ASCEND_950),
}


def get_device(device: str | int) -> Device:
    name = plain_name(str(device)).removeprefix("ascend").lstrip("_")
    return choose(name, _NAMES, "device", "950 (or a5), a2 or a3")
