"""Every error that tilecast raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Base class of all tilecast errors."""


class ArgumentError(Error, ValueError):
    """An argument has a value that the operation does not accept."""


class ArgumentTypeError(Error, TypeError):
    """An argument has a type, or an array a dtype, that the operation does not accept."""


class ArrayIndexError(Error, IndexError):
    """An index does not fit the array."""


class EncodingError(ArgumentError):
    """A code is too wide for its type, or is not a valid encoding of it."""


class FileError(Error, ValueError):
    """A file does not hold what the operation needs."""


class FileAccessError(FileError, OSError):
    """The operating system could not read or write a file."""


class TypeNeededError(FileError):
    """A file can be read only if its type is given. The arguments are the reason and a type."""

    option = "--format"  # a command that has another option for the type puts it here

    def __str__(self) -> str:
        reason, *known = self.args
        if not known:
            return f"{reason}; give the type with format= ({self.option})"
        return f"{reason}: format={known[0]!r} ({self.option} {known[0]})"


class MissingDependencyError(Error, ImportError):
    """An optional package is needed and not installed."""


@contextmanager
def as_argument_errors() -> Iterator[None]:
    """Turns NumPy's complaints about arguments into ours."""
    try:
        yield
    except Error:
        raise
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Says which option or file a bad argument came from."""
    try:
        yield
    except (ArgumentError, ArgumentTypeError) as error:
        raise ArgumentError(f"{subject}: {error}") from None
