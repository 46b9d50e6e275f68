"""Reading any range of a file. Nothing is mapped, so nothing stays in memory."""

import io
import os
import stat
import threading
from typing import Any

import numpy as np

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast._support.pipes import Seekable, open_pipe
from tilecast.errors import FileAccessError, FileError
from tilecast.formats import Codes
from tilecast.formats.storage import Bytes, swap_nibbles, unpack_nibbles
from tilecast.placement.geometry import Reader


class InputFile:
    """A file or a pipe, open for reading. Threads may share it."""

    def __init__(self, path: PathLike) -> None:
        with reporting_os_errors("read", path):
            self.name = os.fspath(path)
            self._stream, self._lock = _open_seekable(self.name)
            self.size = os.fstat(self._stream.fileno()).st_size

    def __enter__(self) -> "InputFile":
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        self._stream.close()

    def read(self, start: int, stop: int) -> Bytes:
        data = np.empty(stop - start, np.uint8)
        room = memoryview(data)  # type: ignore[arg-type]
        with self._lock, reporting_os_errors("read", self.name):
            self._stream.seek(start)
            while room.nbytes:
                count = self._stream.readinto(room)
                if not count:
                    raise FileError(f"{self.name} became shorter while it was being read")
                room = room[count:]
        return data

    def read_pieces(self, starts: range, size: int) -> Bytes:
        """A row of `size` bytes for each start. For small pieces this is far faster than `read`."""
        number = self._stream.fileno()
        with reporting_os_errors("read", self.name):
            data = b"".join([os.pread(number, size, start) for start in starts])
        if len(data) < len(starts) * size:
            raise FileError(f"{self.name} became shorter while it was being read")
        return np.frombuffer(data, np.uint8).reshape(len(starts), size)

    def head(self, count: int) -> bytes:
        return self.read(0, min(count, self.size)).tobytes()

    def words(self, offset: int, dtype: np.dtype[Any]) -> Reader:
        """A reader of the unsigned words of `dtype` from byte `offset` on, in host order."""

        def read(start: int, stop: int) -> Codes:
            data = self.read(offset + start * dtype.itemsize, offset + stop * dtype.itemsize)
            words = data.view(dtype)
            return words if dtype.isnative else words.byteswap(True).view(dtype.newbyteorder())

        return read


def nibbles(read_bytes: Reader, high_first: bool) -> Reader:
    """A reader of 4-bit codes, from a reader of the bytes that hold two each."""

    def read(start: int, stop: int) -> Codes:
        packed = read_bytes(start // 2, (stop + 1) // 2)
        codes = unpack_nibbles(swap_nibbles(packed) if high_first else packed)
        return codes[start % 2 : start % 2 + stop - start]

    return read


def _open_seekable(path: str) -> Seekable:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise FileAccessError(f"cannot read {path}: that is a folder, not a file")
    if stat.S_ISREG(status.st_mode):
        return Seekable(io.FileIO(path), threading.Lock())
    if not stat.S_ISFIFO(status.st_mode):
        raise FileAccessError(f"cannot read {path}: that is neither a file nor a pipe")
    return open_pipe(path, status)


def have_equal_bytes(first: str, second: str) -> bool:
    import filecmp

    filecmp.clear_cache()  # which goes by the size and the time of a file
    with reporting_os_errors(f"compare {first} with", second):
        return filecmp.cmp(first, second, shallow=False)
