"""A pipe gives its data once, so it is read into a temporary file."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Seekable(NamedTuple):
    stream: io.FileIO
    lock: "threading.Lock"  # for the position, which all who open one pipe share


_kept: ContextVar[dict[tuple[int, int], Seekable] | None] = ContextVar("pipes", default=None)


@contextmanager
def keeping_pipes() -> Iterator[None]:
    """Within this, a pipe is read once, and then opens like a file as often as it is named."""
    if _kept.get() is not None:
        yield
        return
    copies: dict[tuple[int, int], Seekable] = {}
    token = _kept.set(copies)
    try:
        yield
    finally:
        _kept.reset(token)
        for copy in copies.values():
            copy.stream.close()


def open_pipe(path: str, status: os.stat_result) -> Seekable:
    copies, key = _kept.get(), (status.st_dev, status.st_ino)
    if copies is None:
        return _copy(path)
    if key not in copies:
        copies[key] = _copy(path)
    return Seekable(io.FileIO(os.dup(copies[key].stream.fileno())), copies[key].lock)


def _copy(path: str) -> Seekable:
    import shutil
    import tempfile

    with open(path, "rb") as pipe, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return Seekable(io.FileIO(os.dup(copy.fileno())), threading.Lock())
