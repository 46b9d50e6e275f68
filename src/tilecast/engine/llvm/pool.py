"""Threads that share a job without the interpreter, so that a few microseconds are worth sharing.

Each thread has a seat, the caller the first. A seat holds an equal part of the pieces, and a thread
that has run its own goes on to the others'. So nobody waits for a helper that is slow to wake.
After a job a helper stays alert for about 0.1 ms, and then sleeps on a lock.
"""

import ctypes
import os
import sys
import threading
from enum import IntEnum
from typing import Any

from tilecast.engine.llvm.job import Header
from tilecast.engine.llvm.scalar import WORD_BYTES, Function, Word

MOST_THREADS = 32
# Waking helpers takes time too, so n threads need n * n times this many lanes.
LANES_TO_SHARE = 1 << 14
_LOOKS, _LOOKS_PER_YIELD = 1 << 17, 1 << 10
_SEAT_WORDS = 32  # no two seats share a cache line


class _Seat(IntEnum):
    STATE = 0  # _IDLE, _BUSY, _ASLEEP, or the address of a job on offer
    NEXT = 1  # the first piece that nobody has claimed
    STOP = 2
    FLAGS = 3
    LOCK = 4


_IDLE, _BUSY, _ASLEEP = range(3)


def python_function(name: str) -> int:
    return address_of(getattr(ctypes.pythonapi, name))


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Pool:
    def __init__(self) -> None:
        # Never freed: helpers still look at it while the interpreter exits.
        self._seats = (ctypes.c_uint64 * (_SEAT_WORDS * MOST_THREADS))()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._seats))
        self.size = ctypes.c_uint64()
        self._empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._empty)  # the helpers stay with the parent

    def _empty(self) -> None:
        ctypes.memset(self._seats, 0, ctypes.sizeof(self._seats))
        self.size.value, self._growing = 1, threading.Lock()

    def grow(self, threads: int, serve: int) -> None:
        """Starts helpers until there are `threads`. If one cannot start, the others run its pieces.
        """
        word = ctypes.c_size_t

        def call(name: str, *arguments: int) -> int:
            signature = ctypes.PYFUNCTYPE(word, *[word] * len(arguments))
            return int(signature(python_function(name))(*arguments))

        with self._growing:
            while (number := self.size.value) < threads:
                if not (lock := call("PyThread_allocate_lock")):
                    raise MemoryError
                call("PyThread_acquire_lock", lock, 1)
                self._seats[number * _SEAT_WORDS + _Seat.LOCK] = lock
                self.size.value += 1  # first, so that no interrupt leads to two helpers in a seat
                seat = ctypes.addressof(self._seats) + number * _SEAT_WORDS * WORD_BYTES
                call("PyThread_start_new_thread", serve, seat)

    def functions(self, run_pieces: Function) -> tuple[Function, ...]:
        """Returns the pool's functions, among them `run_job(job)` and a helper's `serve(seat)`."""
        drain = self._drain(run_pieces)
        return drain, self._serve(drain), self._run_job(run_pieces, drain)

    def _seat(self, number: Word) -> Word:
        return number * (_SEAT_WORDS * WORD_BYTES) + ctypes.addressof(self._seats)

    def _drain(self, run_pieces: Function) -> Function:
        f = Function("drain", 2)
        job, own = f.parameters
        threads, claim, flags = job[Header.THREADS], job[Header.CLAIM], f.variable()
        with f.count(own, own + threads) as number:
            seat = self._seat(number % threads)
            cursor, stop = seat.at(_Seat.NEXT), seat[_Seat.STOP]
            with f.loop(lambda: cursor.atomic_load() < stop):
                first = cursor.atomic("add", claim)
                flags[0] |= f.call(run_pieces, job, first, (first + claim).min(stop))
        f.leave(flags[0])
        return f

    def _serve(self, drain: Function) -> Function:
        f = Function("serve", 1)
        (seat,) = f.parameters
        own = (seat - ctypes.addressof(self._seats)) // (_SEAT_WORDS * WORD_BYTES)
        state, looks = seat.at(_Seat.STATE), f.variable()
        with f.loop(lambda: f.word(1)):
            job = state.atomic_load()
            with f.when(job > _ASLEEP), f.when(state.replace(job, _BUSY)):
                seat[_Seat.FLAGS] = f.call(drain, job, own)
                state.atomic("xchg", _IDLE)
                looks[0] = 0
            _wait_a_moment(looks)
            with f.when(looks[0] > _LOOKS), f.when(state.replace(_IDLE, _ASLEEP)):
                f.call(python_function("PyThread_acquire_lock"), seat[_Seat.LOCK], 1)
                looks[0] = 0
        return f

    def _run_job(self, run_pieces: Function, drain: Function) -> Function:
        f = Function("run_job", 1)
        (job,) = f.parameters
        first, stop, threads = job[Header.FIRST], job[Header.STOP], job[Header.THREADS]
        callers = self._seat(f.word(0)).at(_Seat.STATE)
        # While another caller has the pool, this one works alone.
        with f.when(threads > 1), f.when(callers.replace(_IDLE, _BUSY)):
            with f.count(0, threads) as number:
                seat = self._seat(number)
                seat[_Seat.NEXT] = first + (stop - first) * number // threads
                seat[_Seat.STOP] = first + (stop - first) * (number + 1) // threads
                seat[_Seat.FLAGS] = 0
            with f.count(1, threads) as number:
                seat = self._seat(number)
                with f.when(seat.at(_Seat.STATE).atomic("xchg", job).equals(_ASLEEP)):
                    f.call(python_function("PyThread_release_lock"), seat[_Seat.LOCK])
            flags, looks = f.variable(f.call(drain, job, 0)), f.variable()
            with f.count(1, threads) as number:
                state = self._seat(number).at(_Seat.STATE)
                state.replace(job, _IDLE)
                with f.loop(lambda: state.atomic_load().equals(_BUSY)):
                    _wait_a_moment(looks)
                flags[0] |= self._seat(number)[_Seat.FLAGS]
            callers.atomic("xchg", _IDLE)
            f.leave(flags[0])
        f.leave(f.call(run_pieces, job, first, stop))
        return f


def _wait_a_moment(looks: Word) -> None:
    """Emits one step of a busy wait, which now and then yields the core to another thread."""
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    looks[0] += 1
    with looks.function.when((looks[0] % _LOOKS_PER_YIELD).equals(0)):
        looks.function.call(address_of(give_way))
