"""Which sweeps have passed, each under a key of all that its verdict depends on.

The key is a digest of the loops that the sweep runs, as LLVM gets them, and of the code that calls
those; of the compiler and the CPU; and of the sweep's arguments and its judge's source.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

from proof.judge import MismatchError
from proof.sources import source_digest
from tilecast.engine import dispatch
from tilecast.engine.llvm.compiler import float_route, host_target, loop_text
from tilecast.engine.llvm.executor import control_words
from tilecast.engine.llvm.job import job_functions
from tilecast.engine.llvm.scalar import module_text

_ALWAYS_JUDGING = ("tilecast.formats:get_format", "tilecast.formats:FORMATS")


class Sweep(NamedTuple):
    run: partial  # returns how many inputs it checked
    trial: Callable[[], object]  # takes a moment, and asks for every loop that `run` does
    judges: tuple[str, ...] = ()  # "module:name" of what `run` reaches as `tc.exact.NAME`


class Journal:
    """Lines are only ever added, so several runs and several checkouts can share one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        rows = (line.split("\t") for line in path.read_text().splitlines())
        self.counts = {row[0]: int(row[2]) for row in rows if len(row) == 5 and row[4] == "passed"}

    def add(self, key: str, name: str, count: int, seconds: float) -> None:
        with self.path.open("a") as stream:
            stream.write(f"{key}\t{name}\t{count}\t{seconds:.1f}\tpassed\n")


def key_of(sweep: Sweep) -> str:
    with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"), _recording() as loops:
        sweep.trial()
    return _key(sweep, loops)


def run_with_key(sweep: Sweep) -> tuple[int, str]:
    """The key is made in the process that runs the sweep, and covers the loops that it ran."""
    with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"), _recording() as tried:
        sweep.trial()
    key = _key(sweep, tried)
    compiling = {"TILECAST_ENGINE": "llvm", "TILECAST_CACHE": "off"}
    with mock.patch.dict(os.environ, compiling), _recording() as ran:
        count = sweep.run()
    if not ran <= tried and not _texts(ran) <= _texts(tried):
        raise MismatchError("its trial leaves out a loop that it runs")
    return count, key


@contextmanager
def _recording() -> Iterator[set[tuple]]:
    loops, select = set(), dispatch.select_executable

    def recorded(kernel, accesses, element_flags, *work):
        loops.add((kernel, accesses, element_flags))
        return select(kernel, accesses, element_flags, *work)

    with mock.patch.object(dispatch, "select_executable", recorded):
        yield loops


def _texts(loops: set[tuple]) -> set[str]:
    target = host_target(baseline=False)
    return {
        f"{control_words(float_route(kernel, each, target))} "
        f"{loop_text(kernel, accesses, each, target)}"
        for kernel, accesses, each in loops
    }


def _key(sweep: Sweep, loops: set[tuple]) -> str:
    function = sweep.run.func
    judges = (f"{function.__module__}:{function.__name__}", *sweep.judges, *_ALWAYS_JUDGING)
    judge = source_digest(*(tuple(name.split(":")) for name in judges))
    arguments = re.sub(r" at 0x\w+", "", repr(sweep.run))
    parts = _shared_by_all(), judge, arguments, *sorted(_texts(loops))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


@cache
def _shared_by_all() -> str:
    target = host_target(baseline=False)
    compiling = source_digest(
        *((host_target.__module__, x) for x in ("Target", "object_code", "JitCode")),
        ("tilecast.engine.llvm.loader", "LoadedCode"),
    )
    walking = module_text(*job_functions(target.is_x86))
    return f"{llvm.llvm_version_info} {target} {compiling} {walking} NumPy {np.__version__}"
