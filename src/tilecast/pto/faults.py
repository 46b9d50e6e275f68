"""The errors and the warning of the tile model."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.errors import ArgumentError, Error


class Fault(ArgumentError):
    """An instruction or a tile breaks a rule of the specification. Nothing has changed.

    `rule` is a short name for that rule, such as "equal-shape".
    """

    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(rule, reason)
        self.rule = rule
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} [{self.rule}]"


class IllegalInstruction(Fault):
    """A field holds a reserved code."""


class TileLegality(Fault):
    """An operand or a control is not allowed."""


class TileAllocation(Fault):
    """There is no register, budget or legal shape for a new tile."""


class UndefinedElementError(Error, ValueError):
    """An element was read that nothing has written, or that is Null padding."""


class PaddingWarning(UserWarning):
    """Max or Min padding wrote the specification's fallback code, not the type's extreme."""


@contextmanager
def as_fault(rule: str, subject: str = "") -> Iterator[None]:
    """Reports a value that the array operations refuse as a violation of `rule`."""
    try:
        yield
    except ArgumentError as error:
        raise TileLegality(rule, f"{subject}{error}") from None
