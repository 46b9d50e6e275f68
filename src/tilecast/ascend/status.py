"""The statuses of the aclnn interface, and the error that carries one."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.errors import ArgumentError, ArgumentTypeError


class Status(enum.IntEnum):
    """An aclnnStatus, under its name less the prefix ACLNN_ or ACLNN_ERR_."""

    SUCCESS = 0
    PARAM_NULLPTR = 161001
    PARAM_INVALID = 161002


class StatusError(ArgumentError):
    """An aclnn operator refuses its arguments, and `status` is what it returns for that."""

    def __init__(self, message: str, status: Status = Status.PARAM_INVALID) -> None:
        super().__init__(message)
        self.status = status

    def __str__(self) -> str:
        return f"{super().__str__()} (status {self.status.value}, {self.status.name})"


def require(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is None:
            raise StatusError(f"{name} is required", Status.PARAM_NULLPTR)


@contextmanager
def as_status() -> Iterator[None]:
    """Gives every refusal of an argument a status."""
    try:
        yield
    except StatusError:
        raise
    except (ArgumentError, ArgumentTypeError) as error:
        raise StatusError(str(error)) from None
