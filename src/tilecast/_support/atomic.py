"""Writing an output, of one file or of several, so that it appears whole or not at all.

Each file is written under a hidden name beside its own. The drafts take their names together,
when the outermost `all_or_nothing` block ends.
"""

import os
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from tilecast._support.pipes import noted_inputs
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, FileAccessError

PathLike = str | os.PathLike[str]

FATAL_SIGNALS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


class _Draft(NamedTuple):
    name: PathLike  # as the user spelled it
    final: str
    path: str


@dataclass
class _Output:
    drafts: list[_Draft] = field(default_factory=list)
    new_folders: list[str] = field(default_factory=list)
    space: dict[int, tuple[int, int]] = field(default_factory=dict)  # by disk: free, and needed

    def add(self, name: PathLike) -> _Draft:
        final = os.path.realpath(name)  # a symbolic link stays, and its target changes
        for other in self.drafts:
            if other.final == final:
                raise FileAccessError(f"cannot write both {other.name} and {name}: it is one file")
        self.drafts.append(_Draft(name, final, _hidden_beside(final, "part")))
        return self.drafts[-1]


_current: ContextVar[_Output | None] = ContextVar("output", default=None)


@contextmanager
def reporting_os_errors(action: str, path: PathLike) -> Iterator[None]:
    """Checks a path, and turns the block's OSError into "cannot ACTION PATH: reason"."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"a path must be a str or a pathlib.Path, not {path!r}")
    if "\0" in str(os.fspath(path)):
        raise FileAccessError(f"cannot {action} {path!r}: a path cannot hold a null character")
    try:
        os.fsencode(path)
    except UnicodeError as error:
        problem = f"the file system's encoding, {error.args[0]}, cannot spell it"
        raise FileAccessError(f"cannot {action} {path}: {problem}") from None
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except OSError as error:
        raise FileAccessError(f"cannot {action} {path}: {error.strerror or error}") from error


def refuse_overwriting(output: PathLike | None, inputs: Iterable[PathLike | None]) -> None:
    """Refuses an output that would replace an input, or any file inside an input folder.

    Links and other spellings of a path count as the same file. None stands for no file.
    """
    if output is None or not os.path.isfile(output):
        return
    for path in filter(None, inputs):
        inside = (os.path.join(folder, x) for folder, _, names in os.walk(path) for x in names)
        if _is_same_file(path, output):
            raise ArgumentError(f"the output {output} is also an input; write to another file")
        if any(_is_same_file(file, output) for file in inside):
            raise ArgumentError(
                f"the output {output} is also an input, as a file of the folder {path}; "
                "write to another file"
            )


def _is_same_file(path: PathLike, existing: PathLike) -> bool:
    return os.path.exists(path) and os.path.samefile(path, existing)


@contextmanager
def all_or_nothing(*, apart: bool = False) -> Iterator[_Output]:
    """What is written within the block appears when it ends, and only if it ends without an error.

    A block within another becomes part of it, unless it is `apart`.
    """
    outer = None if apart else _current.get()
    output = outer or _Output()
    drafts, folders = len(output.drafts), len(output.new_folders)
    token = _current.set(output)
    try:
        yield output
        if outer is None:
            _publish(output.drafts)
    except BaseException:
        with _holding_signals():
            while len(output.drafts) > drafts:
                _remove(output.drafts.pop().path)
            while len(output.new_folders) > folders:
                with suppress(OSError):
                    os.rmdir(output.new_folders.pop())
        raise
    finally:
        _current.reset(token)


@contextmanager
def write_atomically(path: PathLike, size: int = 0) -> Iterator[BinaryIO]:
    """A stream whose content will replace `path`. `size` is the least that it will hold."""
    with reporting_os_errors("write", path), all_or_nothing() as output:
        refuse_overwriting(path, noted_inputs())
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            mode = None
        if mode is not None and not stat.S_ISREG(mode):
            with open(path, "wb") as stream:  # a pipe or a device must not be replaced
                yield stream
            return
        if mode is not None and (descriptor := _descriptor_named(path)) is not None:
            with _writing_through(descriptor, path, size) as stream:
                yield stream
            return
        if mode is not None and not os.access(path, os.W_OK):
            raise FileAccessError(f"cannot write {path}: the file is read-only")
        if os.fspath(path).endswith(os.sep):
            raise FileAccessError(f"cannot write {path}: that names a folder, not a file")

        draft = output.add(path)
        claim_space(path, os.path.dirname(draft.path), size)
        with open(draft.path, "xb") as stream:
            if mode is not None:
                os.chmod(draft.path, stat.S_IMODE(mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())


@contextmanager
def write_folder_atomically(folder: PathLike, size: int = 0) -> Iterator[str]:
    """Yields a draft to fill, which will take the place of a new or empty folder."""
    with reporting_os_errors("write", folder), all_or_nothing() as output:
        draft = output.add(folder)
        claim_space(folder, os.path.dirname(draft.path), size)
        os.mkdir(draft.path)
        with all_or_nothing(apart=True):
            yield draft.path
        if os.path.isdir(draft.final):
            os.chmod(draft.path, stat.S_IMODE(os.stat(draft.final).st_mode))
            if os.name == "nt":  # elsewhere a rename replaces an empty folder
                os.rmdir(draft.final)


def make_folders(folder: PathLike) -> None:
    """Like `os.makedirs`, but the new folders are removed if the output that needs them fails."""
    with reporting_os_errors("create", folder), all_or_nothing() as output:
        first, missing = len(output.new_folders), os.path.realpath(folder)
        while not os.path.lexists(missing):
            output.new_folders.insert(first, missing)
            missing = os.path.dirname(missing)
        os.makedirs(folder, exist_ok=True)


def claim_space(name: PathLike, place: PathLike, size: int) -> None:
    """Adds `size` bytes to what the output needs on the disk of `place`, which must have room."""
    if not size:
        return
    with all_or_nothing() as output:
        disk = os.stat(place).st_dev
        free, needed = output.space.get(disk) or (_free_bytes(place), 0)
        if needed + size > free:
            raise FileAccessError(
                f"cannot write {name}: the output needs at least {needed + size:,} bytes, and its "
                f"disk has {free:,} free"
            )
        output.space[disk] = free, needed + size


def _free_bytes(place: PathLike) -> int:
    import shutil

    total, _, free = shutil.disk_usage(place)
    return free if total else sys.maxsize  # some network file systems report no size


def _publish(drafts: list[_Draft]) -> None:
    """Renames the drafts, or none of them.

    All old files are set aside before the first new one appears. So even a process that is
    killed outright leaves old files or new ones, never a mixture that would pass for an output.
    """
    if len(drafts) == 1:
        with reporting_os_errors("write", drafts[0].name):
            os.replace(drafts[0].path, drafts[0].final)
    if len(drafts) <= 1:
        return
    aside = [(x.name, x.final, _hidden_beside(x.final, "old")) for x in drafts]
    aside = [move for move in aside if os.path.isfile(move[1])]
    with _holding_signals():
        with ExitStack() as undoing:
            for name, source, target in (*aside, *((x.name, x.path, x.final) for x in drafts)):
                with reporting_os_errors("write", name):
                    os.replace(source, target)
                undoing.callback(_move_back, target, source)
            undoing.pop_all()
        for _, _, old in aside:
            _remove(old)


def _move_back(source: str, target: str) -> None:
    with reporting_os_errors(f"undo a failed write by moving {source} back to", target):
        os.replace(source, target)


def _hidden_beside(path: str, suffix: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".tilecast-{os.urandom(6).hex()}-{name[-24:]}.{suffix}")


def _remove(path: str) -> None:
    import shutil

    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)


@contextmanager
def _holding_signals() -> Iterator[None]:
    """Delays fatal signals until the block ends. A signal mask would cover only this thread."""
    with ExitStack() as held, ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in FATAL_SIGNALS:
                if (handler := signal.getsignal(number)) is not None:  # None: not set by Python
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda x, _frame: held.callback(signal.raise_signal, x))
        yield


def _descriptor_named(path: PathLike) -> int | None:
    """The descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    name = os.path.abspath(path)
    folder, number = os.path.split(name)
    if folder in ("/dev/fd", "/proc/self/fd"):
        return int(number)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


@contextmanager
def _writing_through(descriptor: int, path: PathLike, size: int) -> Iterator[BinaryIO]:
    """Writes to a file that the shell has opened. After `>>`, replacing it would lose its content.

    The content waits in a scratch file, since writers may seek and appending ignores that.
    """
    import shutil
    import tempfile

    for place in (path, tempfile.gettempdir()):
        claim_space(path, place, size)
    with tempfile.TemporaryFile() as scratch:
        yield scratch
        scratch.seek(0)
        with open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(scratch, stream)
