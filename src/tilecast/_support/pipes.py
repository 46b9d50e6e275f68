"""What one command, or one call of the library, has read.

A pipe gives its data only once, so it is copied to a temporary file that can be opened again. The
names of the inputs are kept so that no output replaces one.
"""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Seekable(NamedTuple):
    stream: io.FileIO
    lock: "threading.Lock"  # guards the position, which all streams of one pipe share


class _Inputs(NamedTuple):
    paths: set[str]
    pipes: dict[tuple[int, int], Seekable]  # by device and inode


_current: ContextVar[_Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def keeping_pipes() -> Iterator[None]:
    """Within this block a pipe can be opened many times, and no input can be overwritten."""
    if _current.get() is not None:
        yield
        return
    inputs = _Inputs(set(), {})
    token = _current.set(inputs)
    try:
        yield
    finally:
        _current.reset(token)
        for copy in inputs.pipes.values():
            copy.stream.close()


def note_input(path: str) -> None:
    if inputs := _current.get():
        inputs.paths.add(path)


def noted_inputs() -> list[str]:
    inputs = _current.get()
    return list(inputs.paths) if inputs else []


def open_pipe(path: str, status: os.stat_result) -> Seekable:
    inputs, key = _current.get(), (status.st_dev, status.st_ino)
    if inputs is None:
        return _copy(path)
    if key not in inputs.pipes:
        inputs.pipes[key] = _copy(path)
    stream, lock = inputs.pipes[key]
    return Seekable(io.FileIO(os.dup(stream.fileno())), lock)


def _copy(path: str) -> Seekable:
    import shutil
    import tempfile

    with open(path, "rb") as pipe, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return Seekable(io.FileIO(os.dup(copy.fileno())), threading.Lock())
