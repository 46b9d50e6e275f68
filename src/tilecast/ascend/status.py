"""The statuses of the aclnn interface, and the error that carries one."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.errors import ArgumentError, ArgumentTypeError


class Status(enum.IntEnum):
    """An aclnnStatus. The names leave out the prefix ACLNN_ or ACLNN_ERR_."""

    SUCCESS = 0
    PARAM_NULLPTR = 161001
    PARAM_INVALID = 161002


class StatusError(ArgumentError):
    """An aclnn operator would refuse these arguments, and would return `status`."""

    def __init__(self, message: str, status: Status = Status.PARAM_INVALID) -> None:
        super().__init__(message)
        self.status = status

    def __str__(self) -> str:
        return f"{super().__str__()} (status {self.status.value}, {self.status.name})"


def require(**arguments: object) -> None:
    """Refuses an argument that is None, as the operator refuses a null pointer."""
    for name, value in arguments.items():
        if value is None:
            raise StatusError(f"{name} is required", Status.PARAM_NULLPTR)


def refuse_both(**synonyms: object) -> None:
    """Refuses one argument that was given both under our name and under the vendor's."""
    if all(value is not None for value in synonyms.values()):
        raise StatusError(f"{' and '.join(synonyms)} are one argument; give only one of them")


@contextmanager
def as_status() -> Iterator[None]:
    """Turns any error about an argument into a `StatusError`."""
    try:
        yield
    except StatusError:
        raise
    except (ArgumentError, ArgumentTypeError) as error:
        raise StatusError(str(error)) from None
