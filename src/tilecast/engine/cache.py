"""Machine code that is kept on disk, so that a later process needs neither the tracer nor LLVM.

A file's name is a digest of everything that its code depends on. The file starts with a digest of
that name and of the code. A file that fails any check counts as absent, and one that cannot be
written is not kept. A file with no code notes that an earlier process wanted it. Only Linux has a
cache, since elsewhere only LLVM could load the code.
"""

import hashlib
import marshal
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from fractions import Fraction
from functools import cache, partial
from importlib.util import find_spec
from itertools import takewhile
from types import FunctionType, MethodType

from tilecast.engine.kernel import IMPORTED_AT, Kernel
from tilecast.errors import ArgumentError

MOST_FILES, MOST_FILE_BYTES = 1000, 1 << 18
_SUFFIX, _DIGEST_BYTES = ".tilecast", 32
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# All that a kernel can import: its own layer, and those below it.
_LAYERS = ("kernels", "engine", "plans", "placement", "formats", "control", "_support", "errors")
_PLAIN = frozenset((bool, int, float, str, bytes, range, Fraction))
_MODULES = tuple(f"tilecast.{layer}" for layer in _LAYERS)
# The lines of /proc/cpuinfo that say what a CPU is, on x86-64 and on AArch64.
_CPU_LINES = (b"vendor_id", b"cpu family", b"model", b"stepping", b"flags", b"Features", b"CPU ")


def name_of(*recipe: object) -> str | None:
    """Returns the path for the code that follows from `recipe`, or None if none can be kept."""
    setting = os.environ.get("TILECAST_CACHE", "")
    if setting.strip().lower() == "off":
        return None
    if setting and not os.path.isabs(setting):
        raise ArgumentError(f"TILECAST_CACHE must be off or an absolute path, not {setting!r}")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = setting or os.path.join(home, "tilecast")
    if sys.platform != "linux" or not os.path.isabs(folder) or (host := _host()) is None:
        return None
    try:
        description = repr(describe(recipe, {}))
    except (TypeError, ValueError):
        return None
    return os.path.join(folder, _digest(host, description.encode()).hex() + _SUFFIX)


def read(name: str) -> bytes | None:
    with suppress(OSError), open(name, "rb", opener=_open_plainly) as file:
        # The open file is checked, so nobody can swap it after the check.
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and _is_private(status):
            digest, content = file.read(_DIGEST_BYTES), file.read(MOST_FILE_BYTES)
            if digest == _seal(name, content):
                return content
    return None


def can_write(name: str) -> bool:
    """Makes the folder if it is missing, and returns whether it is this user's to write in."""
    folder = os.path.dirname(name)
    nearest = folder
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    with suppress(OSError):
        # sudo may keep HOME. A folder that root made there would lock the home's owner out.
        if os.geteuid() == 0 and os.stat(nearest).st_uid != 0:
            return False
        os.makedirs(folder, 0o700, exist_ok=True)
        return _is_private(os.stat(folder)) and os.access(folder, os.W_OK)
    return False


def write(name: str, content: bytes) -> None:
    if _DIGEST_BYTES + len(content) > MOST_FILE_BYTES or not can_write(name):
        return
    draft = f"{name}.{os.urandom(8).hex()}{_SUFFIX}"  # one that is left behind is evicted in turn
    with suppress(OSError):
        _make_room(os.path.dirname(name))
        with open(draft, "xb", opener=_open_plainly) as file:
            file.write(_seal(name, content) + content)
        os.replace(draft, name)


def _make_room(folder: str) -> None:
    """Removes the older half of the files once there are too many."""
    files = [x.path for x in os.scandir(folder) if x.name.endswith(_SUFFIX)]
    if len(files) >= MOST_FILES:
        for path in sorted(files, key=os.path.getmtime)[: -(MOST_FILES // 2)]:
            os.unlink(path)


def _open_plainly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _seal(name: str, content: bytes) -> bytes:
    return _digest(os.fsencode(os.path.basename(name)), content)


def _digest(first: bytes, second: bytes) -> bytes:
    return hashlib.sha256(first + second).digest()


@cache
def _host() -> bytes | None:
    """Returns a digest of the CPU, Python, llvmlite and our source, or None if one is unknown."""
    try:
        with open("/proc/cpuinfo", "rb") as lines:
            cpu = [x for x in takewhile(bytes.strip, lines) if x.startswith(_CPU_LINES)]
        llvmlite = find_spec("llvmlite")
        if not (cpu and llvmlite and llvmlite.origin):
            return None
        paths = llvmlite.origin, *_sources(_PACKAGE, _LAYERS)
        files = [(path, os.stat(path)) for path in sorted(paths)]
    except (OSError, ValueError):
        return None
    # Source that has changed since it was imported does not describe this process.
    if any(status.st_ctime_ns >= IMPORTED_AT for _, status in files):
        return None
    # Every write sets a file's ctime, and no tool can set it back.
    versions = [(path, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in files]
    # NumPy asks the CPU itself, which under an emulator differs from what Linux reports.
    cores = (sys.modules.get(f"numpy.{x}._multiarray_umath") for x in ("_core", "core"))
    features = getattr(next(filter(None, cores), None), "__cpu_features__", None)
    return _digest(b"", repr((cpu, features, sys.version, versions)).encode())


def _sources(folder: str, prefixes: tuple[str, ...] = ("",)) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.startswith(prefixes) and entry.name != "__pycache__":
            yield from _sources(entry.path) if entry.is_dir() else [entry.path]


def describe(x: object, seen: dict[int, tuple[int, object]]) -> object:
    """Returns plain data that differs for any two objects that can behave differently.

    A function is described by its code and the values that it holds. Raises TypeError for anything
    whose behaviour does not follow from our own source, such as a user's subclass of a format.
    """
    kind = type(x)
    if x is None or kind in _PLAIN:
        return x
    if isinstance(x, (tuple, list)):
        return kind.__qualname__, [describe(item, seen) for item in x]
    if isinstance(x, partial):
        return "partial", describe((x.func, x.args, *x.keywords.items()), seen)
    if isinstance(x, MethodType):
        return "method", describe((x.__func__, x.__self__), seen)
    module = x.__module__ if isinstance(x, FunctionType) else kind.__module__
    if not module.startswith(_MODULES):
        raise TypeError(f"{kind.__name__} is not defined in the layers that are checked")
    if isinstance(x, Enum):
        return module, kind.__qualname__, x.value
    if id(x) in seen:
        return "again", seen[id(x)][0]
    seen[id(x)] = len(seen), x
    parts: object
    if isinstance(x, FunctionType):
        held = [cell.cell_contents for cell in x.__closure__ or ()]
        code = marshal.dumps(x.__code__, 2)  # later versions depend on reference counts
        parts = _digest(b"", code), held, x.__defaults__, list((x.__kwdefaults__ or {}).items())
    elif isinstance(x, Kernel):
        parts = x.body, x.inputs, x.outputs, x.lane_bits, x.group, x.float_route, x.unroll
    elif is_dataclass(x):
        parts = [getattr(x, field.name) for field in fields(x)]
    else:
        parts = list(vars(x).items())
    return module, kind.__qualname__, describe(parts, seen)
