"""Sharing pieces of work between the calling thread and a pool."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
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


def _cuts(total: int, shortest: int, longest: int, threads: int) -> Iterator[int]:
    """Long pieces first, to save calls; short ones last, so that the threads end together."""
    done = 0
    while done < total:
        yield done
        share = 2 * (total - done) // (2 * threads + 1)
        done += min(max(share - share % shortest, shortest), longest)
    yield total


def run_pieces(
    work: Callable[[int, int], int], total: int, shortest: int, longest: int, max_threads: int
) -> int:
    """The OR of `work(start, stop)` over pieces that cover `total`; none outlives this call."""
    threads = min(thread_count(), max_threads, -(-total // shortest))
    # A list's iterator hands each item to one thread; a generator could not be shared.
    unclaimed = iter(list(pairwise(_cuts(total, shortest, longest, threads))))
    abandoned = False

    def drain() -> int:
        combined = 0
        for start, stop in unclaimed:
            if abandoned:
                break
            combined |= work(start, stop)
        return combined

    helpers = []
    try:
        for _ in range(threads - 1):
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
