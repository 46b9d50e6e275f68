"""Sharing pieces of work between the calling thread and a pool."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from tilecast.errors import ArgumentError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


def thread_count() -> int:
    available = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    setting = os.environ.get("TILECAST_THREADS", "").strip()
    if not setting:
        return available
    if not setting.isdecimal() or int(setting) < 1:
        raise ArgumentError(f"TILECAST_THREADS must be a whole number from 1 up, not {setting!r}")
    return min(int(setting), available)


@cache
def _pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="tilecast")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # its threads stay with the parent


def run_pieces(work: Callable[[int], int], pieces: int, max_threads: int) -> int:
    """The OR of `work(0)` to `work(pieces - 1)`. No piece is still running when this ends."""
    unclaimed = iter(range(pieces))
    abandoned = False

    def drain() -> int:
        combined = 0
        for piece in unclaimed:
            if abandoned:
                break
            combined |= work(piece)
        return combined

    helpers = []
    try:
        for _ in range(min(thread_count(), max_threads, pieces) - 1):
            try:
                helpers.append(_pool().submit(drain))
            except RuntimeError:  # the interpreter is exiting, or has no thread to give
                break
        combined = drain()
    except BaseException:
        abandoned = True
        raise
    finally:
        results = [helper.result() for helper in helpers if not helper.cancel()]
    for result in results:
        combined |= result
    return combined
