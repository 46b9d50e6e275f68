"""A job is a list of words that says what to run and where. This code, compiled once, walks it.

The words are the header, a record for each word of the loop's frame, and then for each outer axis,
innermost first, its extent and a stride for each record. Rows are cut into pieces, which are
numbered in C order.
"""

import ctypes
import os
import platform
import sys
import threading
from enum import IntEnum
from typing import Any

from tilecast.engine.llvm.scalar import WORD_BYTES, Function, Word

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


class Header(IntEnum):
    LOOP = 0  # the address of the kernel's loop
    WIDTH_LOG2 = 1  # log2 of the lanes in a vector
    GROUP = 2
    CONTROL = 3  # MXCSR
    RAISES = 4  # byte i holds the flags that bit i of MXCSR stands for
    RECORDS = 5
    AXES = 6
    ROW_LANES = 7
    PIECE_LANES = 8  # whole vectors; a row's last piece also takes what is left over
    FIRST = 9  # the pieces to run
    STOP = 10
    CLAIM = 11  # how many pieces a thread takes at a time
    THREADS = 12


class Record(IntEnum):
    BASE = 0  # an address, or a plain word
    ADVANCE = 1  # what a whole vector adds to it
    ROLE = 2


class Role(IntEnum):
    OTHER = 0
    INPUT = 1  # adjacent words
    OUTPUT = 2


CACHE_LINE_BYTES = 64
_LANES_TO_ALIGN = 1 << 12
_STATUS_BITS = 6


def record(job: Word, position: Word) -> Word:
    return job.at(position * len(Record) + len(Header))


def _offset(job: Word, position: Word, lanes: Word) -> Word:
    return lanes * record(job, position)[Record.ADVANCE] >> job[Header.WIDTH_LOG2]


def _width(job: Word) -> Word:
    return job.function.emit(f"shl i64 1, {job[Header.WIDTH_LOG2]}")


def job_functions(has_mxcsr: bool) -> tuple[Function, ...]:
    """Returns the functions that walk a job.

    The last is `run_pieces(job, first, stop)`, which returns the flags.
    """
    run_piece = _run_piece()
    run_aligned = _run_aligned(run_piece)
    return run_piece, run_aligned, _run_pieces(run_aligned, has_mxcsr)


def _run_piece() -> Function:
    """Generates the function that runs one piece without reaching past the end of any operand.

    The lanes that whole vectors leave over are covered by a last vector that ends where the piece
    does. It runs first, into spare memory, since an output may also be an input. If the piece is
    shorter than a vector, the inputs are copied to spare memory too, with their last group
    repeated. So every lane holds real inputs, and none raises a false flag.
    """
    f = Function("run_piece", 3)
    job, frame, lanes = f.parameters
    loop, records, width = job[Header.LOOP], job[Header.RECORDS], _width(job)
    left_over = lanes & width - 1
    with f.when(left_over.equals(0)):
        f.leave(f.call(loop, frame, lanes))

    last_frame, spares = f.reserve(records), f.reserve(records * width)
    covered = lanes.min(width)
    with f.count(0, records) as position:
        role, spare = record(job, position)[Record.ROLE], spares.at(position * width)
        address = frame[position] + _offset(job, position, lanes - covered)
        last_frame[position] = role.equals(Role.OUTPUT).choose(spare, address)
        with f.when(role.equals(Role.INPUT) & (lanes < width)):
            size, group = (_offset(job, position, n) for n in (lanes, job[Header.GROUP]))
            spare.copy_from(address, size)
            with f.count(size, _offset(job, position, width)) as byte:
                (spare + byte).store((spare + byte - group).load(8), 8)
            last_frame[position] = spare
    flags = f.variable(f.call(loop, last_frame, covered))
    with f.when(lanes > width):
        flags[0] |= f.call(loop, frame, lanes - left_over)
    with (
        f.count(0, records) as position,
        f.when(record(job, position)[Record.ROLE].equals(Role.OUTPUT)),
    ):
        address = frame[position] + _offset(job, position, lanes - covered)
        address.copy_from(last_frame[position], _offset(job, position, covered))
    f.leave(flags[0])
    return f


def _run_aligned(run_piece: Function) -> Function:
    """Generates the function that cuts a long piece in two, where an output's cache line starts.

    NumPy aligns its arrays to only 16 bytes. Every store of AVX-512 would then touch two lines,
    which takes up to twice as long.
    """
    f = Function("run_aligned", 3)
    job, frame, lanes = f.parameters
    records, width = job[Header.RECORDS], _width(job)
    is_short = lanes < width * 2 + _LANES_TO_ALIGN
    with f.when(is_short | (job[Header.GROUP] > 1)):
        f.leave(f.call(run_piece, job, frame, lanes))

    head, rest = f.variable(), f.reserve(records)
    with f.count(0, records) as position:
        role, advance = (record(job, position)[x] for x in (Record.ROLE, Record.ADVANCE))
        with f.when(role.equals(Role.OUTPUT) & head[0].equals(0)):
            gap = (f.word(0) - frame[position]) & CACHE_LINE_BYTES - 1
            head[0] = width + gap * width // advance  # steps need at least a whole vector
    with f.count(0, records) as position:
        rest[position] = frame[position] + _offset(job, position, head[0])
    f.leave(f.call(run_piece, job, frame, head[0]) | f.call(run_piece, job, rest, lanes - head[0]))
    return f


def _run_pieces(run_piece: Function, has_mxcsr: bool) -> Function:
    f = Function("run_pieces", 3)
    job, first, stop = f.parameters
    records, row_lanes = job[Header.RECORDS], job[Header.ROW_LANES]
    piece_lanes = job[Header.PIECE_LANES]
    pieces_in_row = (row_lanes // piece_lanes).max(1)
    frame, flags, piece = f.reserve(records), f.variable(), f.variable(first)
    callers, ours = f.variable(), f.variable(job[Header.CONTROL])
    if has_mxcsr:
        _mxcsr("st", callers)
        _mxcsr("ld", ours)

    with f.loop(lambda: piece[0] < stop):
        row, begin = f.variable(piece[0] // pieces_in_row), piece[0] % pieces_in_row
        end = (begin + stop - piece[0]).min(pieces_in_row)  # neighbours in a row run as one
        start = begin * piece_lanes
        with f.count(0, records) as position:
            frame[position] = record(job, position)[Record.BASE] + _offset(job, position, start)
        rows, innermost = f.variable(1), record(job, records)
        with f.when(pieces_in_row.equals(1) & job[Header.AXES].differs(0)):
            rows[0] = (innermost[0] - row[0] % innermost[0]).min(stop - piece[0])
        with f.count(0, job[Header.AXES]) as number:
            axis = record(job, records).at(number * (records + 1))
            index, row[0] = row[0] % axis[0], row[0] // axis[0]
            with f.count(0, records) as position:
                frame[position] += index * axis[position + 1]
        lanes = end.equals(pieces_in_row).choose(row_lanes, end * piece_lanes) - start
        flags[0] |= f.call(run_piece, job, frame, lanes)
        with f.count(1, rows[0]):  # the short rows that follow are one stride away each
            with f.count(0, records) as position:
                frame[position] += innermost[position + 1]
            flags[0] |= f.call(run_piece, job, frame, lanes)
        piece[0] += (end - begin) * rows[0]

    if has_mxcsr:
        _mxcsr("st", ours)
        _mxcsr("ld", callers)
        for bit in range(_STATUS_BITS):
            flags[0] |= (ours[0] >> bit & 1) * (job[Header.RAISES] >> 8 * bit & 0xFF)
    f.leave(flags[0])
    return f


def _mxcsr(direction: str, address: Word) -> None:
    address.function.write(f"call void @llvm.x86.sse.{direction}mxcsr(ptr {address.pointer()})")


# Threads share a job without the interpreter, so that a few microseconds are worth sharing.
#
# Each thread has a seat, and the caller has the first. A seat holds an equal part of the pieces. A
# thread that has run its own goes on to the others', so nobody waits for one that is slow to wake.
# After a job a helper stays alert for about 0.1 ms, and then sleeps on a lock.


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
        """Starts helpers until there are `threads`. Others run the pieces of one that fails."""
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
        with f.when((threads > 1) & (stop - first > 1)), f.when(callers.replace(_IDLE, _BUSY)):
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
