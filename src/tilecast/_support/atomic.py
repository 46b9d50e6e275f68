"""Writing a file so that its name never stands for half of it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tilecast.errors import ArgumentTypeError, Error, FileAccessError

PathLike = str | os.PathLike[str]


@contextmanager
def reporting_os_errors(action: str, path: PathLike) -> Iterator[None]:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"a path must be a str or a pathlib.Path, not {path!r}")
    if "\0" in str(os.fspath(path)):
        raise FileAccessError(f"cannot {action} {path!r}: a path has no null character")
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except OSError as error:
        raise FileAccessError(f"cannot {action} {path}: {error.strerror or error}") from error


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` only if the block ends without an error."""
    with reporting_os_errors("write", path):
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            mode = None
        if mode is not None and not stat.S_ISREG(mode):
            with open(path, "wb") as stream:  # a pipe or a device must not be replaced
                yield stream
            return
        if mode is not None and (descriptor := _descriptor_named(path)) is not None:
            with _writing_through(descriptor) as stream:
                yield stream
            return
        if mode is not None and not os.access(path, os.W_OK):
            raise FileAccessError(f"cannot write {path}: the file is read-only")
        if os.fspath(path).endswith(os.sep):
            raise FileAccessError(f"cannot write {path}: that names a folder, not a file")

        final = os.path.realpath(path)  # a symbolic link stays, and its target changes
        draft = os.path.join(os.path.dirname(final), f".tilecast-{os.urandom(6).hex()}.part")
        try:
            with open(draft, "xb") as stream:
                if mode is not None:
                    os.chmod(draft, stat.S_IMODE(mode))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, final)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise


def _descriptor_named(path: PathLike) -> int | None:
    name = os.path.abspath(path)
    folder, number = os.path.split(name)
    if folder in ("/dev/fd", "/proc/self/fd"):
        return int(number)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


@contextmanager
def _writing_through(descriptor: int) -> Iterator[BinaryIO]:
    """For a file that the shell has opened, as with `>>`; replacing it would lose what it holds.

    The content waits in a scratch file, since writers may seek and appending ignores that.
    """
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as scratch:
        yield scratch
        scratch.seek(0)
        with open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(scratch, stream)
