"""Sharing pieces of work between the calling thread and a pool."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, reduce
from itertools import pairwise
from operator import or_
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
    """Yields the boundaries of the pieces.

    Long ones come first, to save calls, and short ones last, so that the threads end together.
    """
    done = 0
    while done < total:
        yield done
        share = 2 * (total - done) // (2 * threads + 1)
        done += min(max(share - share % shortest, shortest), longest)
    yield total


class _WorkQueue:
    """Pieces that threads take in turn.

    It counts the helpers itself: the pool may start one late, even if submitting it seemed to fail.
    """

    def __init__(self, work: Callable[[int, int], int], cuts: Iterator[int]) -> None:
        self._work = work
        self._unclaimed = deque(pairwise(cuts))
        self._changed = threading.Condition()
        self._helpers = 0
        self.results: list[int] = []
        self.errors: list[BaseException] = []

    def drain(self) -> None:
        while True:
            try:
                start, stop = self._unclaimed.popleft()
            except IndexError:
                return
            self.results.append(self._work(start, stop))

    def help(self) -> None:
        with self._changed:
            self._helpers += 1
        try:
            self.drain()
        except BaseException as error:
            self.errors.append(error)
            self._unclaimed.clear()
        with self._changed:
            self._helpers -= 1
            self._changed.notify()

    def close(self) -> None:
        """Returns once no piece is running and none can start, even if it is interrupted."""
        self._unclaimed.clear()
        with self._changed:
            while self._helpers:
                try:
                    self._changed.wait()
                except BaseException as error:
                    self.errors.append(error)


def run_pieces(
    work: Callable[[int, int], int], total: int, shortest: int, longest: int, max_threads: int
) -> int:
    """Returns the OR of `work(start, stop)` over pieces that cover `total`.

    No piece outlives the call.
    """
    threads = min(thread_count(), max_threads, -(-total // shortest))
    job = _WorkQueue(work, _cuts(total, shortest, longest, threads))
    try:
        with suppress(RuntimeError):  # the interpreter is exiting, or has no thread to give
            for _ in range(threads - 1):
                _pool().submit(job.help)
        job.drain()
    finally:
        job.close()
    if job.errors:
        raise job.errors[0]
    return reduce(or_, job.results, 0)
