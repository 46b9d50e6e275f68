"""Timing contenders side by side, and reporting a figure against its target."""

import importlib
import math
import os
import platform
import random
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version

import numpy as np

MI = 1 << 20
missed: list[str] = []

# Thread pools spin for a while after their work, which would be charged to the next contender.
_SETTLE_SECONDS, _MOST_SETTLING = 0.001, 50
_BATCH_SECONDS = 0.004
# Work is done 256 times at most before tilecast compiles it, and large work compiles sooner.
_WARM_UP_CALLS, _WARM_UP_SECONDS = 300, 0.5
# A process starts with its parent's peak memory, so a small go-between starts the real one.
_PEAK_MEMORY_PROGRAM = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_suite(module: str) -> list[str]:
    """Returns the lines of the targets that it missed."""
    importlib.import_module(module).run()
    return missed


def describe_machine() -> str:
    import llvmlite.binding as llvm

    packages = ("numpy", "llvmlite", "ml_dtypes", "en_dtypes", "numkong", "torch")
    return (
        f"{platform.machine()} {llvm.get_host_cpu_name()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in packages)
    )


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 11, calls: int = 1
) -> dict[str, float]:
    """Median seconds a call. After a warm-up, each round runs all of them in a new order."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    order = random.Random(0)
    for _ in range(rounds + 1):
        for name in order.sample(list(contenders), len(contenders)):
            _settle()
            contender, start = contenders[name], time.perf_counter()
            for _ in range(calls):
                contender()
            seconds[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def _settle() -> None:
    """Waits until no thread of this process is busy."""
    for _ in range(_MOST_SETTLING):
        start = time.process_time()
        time.sleep(_SETTLE_SECONDS)
        if time.process_time() - start < _SETTLE_SECONDS / 4:
            return


def _warm_up(contender: Callable[[], object]) -> float:
    """The time of its quickest call. The slowest may have compiled, and does not count."""
    times = [timeit.timeit(contender, number=1)]
    while len(times) < _WARM_UP_CALLS and sum(times) - max(times) < _WARM_UP_SECONDS:
        times.append(timeit.timeit(contender, number=1))
    return min(times)


def steady_race(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 7
) -> dict[str, float]:
    """As `race`, for calls in a loop: each is warmed up, and then timed in short batches."""
    calls = {name: math.ceil(_BATCH_SECONDS / _warm_up(x)) for name, x in contenders.items()}
    batches = {name: partial(timeit.Timer(x).timeit, calls[name]) for name, x in contenders.items()}
    return {name: seconds / calls[name] for name, seconds in race(batches, rounds).items()}


def gaussian(size: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(size, dtype=np.float32)


class Table:
    """Prints Markdown, row by row. A heading that ends in a colon is aligned to the left."""

    def __init__(self, title: str, *headings: str) -> None:
        self._title = title
        print(f"\n### {title}\n")
        self.row(*(heading.rstrip(":") for heading in headings))
        print("".join("|---" if x.endswith(":") else "|---:" for x in headings) + "|")

    def row(self, *cells: str | float) -> None:
        line = "| " + " | ".join(x if isinstance(x, str) else _figure(x) for x in cells) + " |"
        print(line, flush=True)
        if "missed" in line:
            missed.append(f"{self._title}: {line}")


def verdict(figure: float, at_least: float | None = None, at_most: float | None = None) -> str:
    """The cell of a table that names a target."""
    if at_least is not None:
        return f"≥ {at_least:.2g}" + ", **missed**" * (figure < at_least)
    return "" if at_most is None else f"≤ {at_most:.2g}" + ", **missed**" * (figure > at_most)


def _figure(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def report(
    label: str,
    figure: float,
    unit: str = "x",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    detail: str = "",
) -> None:
    met = (at_least is None or figure >= at_least) and (at_most is None or figure <= at_most)
    target = f">= {at_least:g}" if at_least is not None else f"<= {at_most:g}" if at_most else ""
    verdict = f"{target} {'ok' if met else 'MISSED'}" if target else ""
    line = f"{label:<58}{figure:>9.2f} {unit:<4}{verdict:<15}{detail}".rstrip()
    print(line, flush=True)
    if not met:
        missed.append(line)


def milliseconds(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {1e3 * value:.3g} ms" for name, value in seconds.items())


def peak_memory_mib(command: Sequence[object]) -> float:
    """The peak resident memory of a command, which must succeed."""
    program = [sys.executable, "-c", _PEAK_MEMORY_PROGRAM, *map(str, command)]
    peak = int(subprocess.run(program, check=True, stdout=subprocess.PIPE).stdout)
    return peak / (MI if sys.platform == "darwin" else 1024)


@contextmanager
def one_thread() -> Iterator[None]:
    """For tilecast and torch; the other peers never use more."""
    import torch

    threads, setting = torch.get_num_threads(), os.environ.get("TILECAST_THREADS", "")
    torch.set_num_threads(1)
    os.environ["TILECAST_THREADS"] = "1"
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        os.environ["TILECAST_THREADS"] = setting
