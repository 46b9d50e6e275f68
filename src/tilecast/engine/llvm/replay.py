"""How the native entry repeats a call: it binds the arrays to a job, and runs that."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tilecast.engine.llvm.chain import Frame
from tilecast.engine.llvm.executor import (
    CLAIMS_PER_THREAD,
    LONGEST_JOB,
    PIECE_LANES,
    runtime,
)
from tilecast.engine.llvm.job import (
    CACHE_LINE_BYTES,
    LANES_TO_SHARE,
    Header,
    Record,
    python_function,
    record,
)
from tilecast.engine.llvm.objects import C_CONTIGUOUS, WRITEABLE, Field, new_array_function, slot_of
from tilecast.engine.llvm.scalar import WORD_BYTES, Function, Word

Announce = Callable[[Any], None]  # takes an array that is about to be written, and is never freed

_LANES_TO_RELEASE = 1 << 14  # from here on other Python threads may run meanwhile
_BYTE, _VIEW = np.dtype(np.uint8), "view"


class Wrapper(NamedTuple):
    """The class of results, which may also hold an operand, and the names of all its slots."""

    type: type
    words: str
    label: str
    flags: str
    element_flags: str

    def slots(self) -> list[int]:
        if self.type.__basicsize__ != (Field.DATA + len(self) - 1) * WORD_BYTES:
            raise LookupError(f"{self.type.__name__} has other slots than these")
        return [slot_of(self.type, name) for name in self[1:]]


class Binding(NamedTuple):
    """Ties an array argument to the record of the job through which the kernel reads it."""

    record: int
    checked: int = 0  # how many of its 32-bit words must lie from `start` to below `stop`
    start: int = 0
    stop: int = 0


class _Plan(IntEnum):
    """The offsets, in words, of a plan's fields. The bindings follow, and then any fixed shape."""

    INPUTS = 0  # how many bindings there are; a further array is `out`
    WRITTEN = 1  # the record of the first output
    IS_FIXED = 2  # 1 if the job is for one shape, and 0 if for any contiguous arrays
    SCRATCH = 3  # the bytes of scratch memory that a chain needs
    RANK = 4


def plan_of(
    bindings: Sequence[Binding],
    written: int,
    is_fixed: bool,
    shape: Sequence[int],
    scratch: int = 0,
) -> bytes:
    words = [len(bindings), written, is_fixed, scratch, len(shape), *chain(*bindings), *shape]
    return struct.pack(f"{len(words)}Q", *words)


def python(f: Function, name: str, *arguments: Word | int) -> Word:
    return f.call(python_function(name), *arguments)


def replay_function(wrapper: Wrapper, announce: Announce) -> Function:
    """`replay(call, arrays, count, last)`, where `call` starts with a job, a plan, dtype and label.

    `last` is the argument that is or holds the last array. It returns the result, null with an
    exception set, or a borrowed None to decline.
    """
    f = Function("replay", 4)
    call, arrays, count, last = f.parameters
    template, plan, dtype, label = (python(f, "PyTuple_GetItem", call, item) for item in range(4))
    plan, size = python(f, "PyBytes_AsString", plan), python(f, "PyBytes_Size", template)
    job = f.reserve(size // WORD_BYTES)
    job.copy_from(python(f, "PyBytes_AsString", template), size)

    is_fixed, first = plan[_Plan.IS_FIXED], arrays[0]
    rank = is_fixed.choose(plan[_Plan.RANK], first.at(Field.RANK).load(32))
    shape = is_fixed.choose(_binding(plan, plan[_Plan.INPUTS]), first[Field.SHAPE])
    lanes = f.variable(1)
    with f.count(0, rank) as axis:
        lanes[0] *= shape[axis]
    with f.when(is_fixed.equals(0)):
        _require_alike(arrays, count, rank, shape)
        _cut_into_pieces(job, lanes[0])
    _decline(job[Header.THREADS] > f.word(ctypes.addressof(runtime().pool.size))[0])
    _bind_inputs(job, plan, arrays)
    has_out, target, written = count > plan[_Plan.INPUTS], arrays[count - 1], plan[_Plan.WRITTEN]
    with f.when(has_out):
        _require_writable(target, job, plan)
        _announce_if_shared(target, announce)

    # Everything that can fail comes before the job. `result` owns each new object at once.
    words_slot, label_slot, flags_slot, each_slot = wrapper.slots()
    result = python(f, "PyType_GenericAlloc", id(wrapper.type), 0)
    with f.when(result.equals(0)):
        f.leave(0)

    def keep(slot: int, made: Word) -> None:
        result[slot] = made
        with f.when(made.equals(0)):
            python(f, "Py_DecRef", result)
            f.leave(0)

    def new_array(dtype: Word) -> Word:
        arguments = id(np.ndarray), _new_reference(dtype), rank, shape, 0, 0, 0, 0
        return f.call(new_array_function(), *arguments)

    with f.when(has_out):
        pair = f.reserve(f.word(2))
        pair[0], pair[1] = target, dtype
        keep(words_slot, python(f, "PyObject_VectorcallMethod", id(_VIEW), pair, 2, 0))
    with f.when(has_out.equals(0)):
        keep(words_slot, new_array(dtype))
    record(job, written)[Record.BASE] = result[words_slot][Field.DATA]
    with f.when(job[Header.RECORDS] > written + 1):
        keep(each_slot, new_array(f.word(id(_BYTE))))
        record(job, written + 1)[Record.BASE] = result[each_slot][Field.DATA]
    with f.when(result[each_slot].equals(0)):
        result[each_slot] = _new_reference(f.word(id(None)))
    result[label_slot] = _new_reference(label)
    with f.when(plan[_Plan.SCRATCH]):  # the result owns it until the flags take its place
        size = plan[_Plan.SCRATCH] + CACHE_LINE_BYTES
        keep(flags_slot, python(f, "PyBytes_FromStringAndSize", 0, size))
        start = python(f, "PyBytes_AsString", result[flags_slot]) + (CACHE_LINE_BYTES - 1)
        record(job, f.word(Frame.SCRATCH))[Record.BASE] = start & -CACHE_LINE_BYTES
    flags = _run(job, lanes[0].max(job[Header.ROW_LANES]))
    python(f, "Py_DecRef", result[flags_slot])  # which passes over null
    result[flags_slot] = python(f, "PyLong_FromSize_t", flags)  # a shared small int

    with f.when(has_out & last.differs(target)):  # a wrapper gets the flags; its old ones are freed
        for slot in (flags_slot, each_slot):
            last[slot], result[slot] = result[slot], last[slot]
        python(f, "Py_DecRef", result)
        f.leave(_new_reference(last))
    f.leave(result)
    return f


def _decline(condition: Word) -> None:
    with condition.function.when(condition):
        condition.function.leave(id(None))


def _binding(plan: Word, position: Word) -> Word:
    return plan.at(position * len(Binding._fields) + len(_Plan))


def _require_alike(arrays: Word, count: Word, rank: Word, shape: Word) -> None:
    f = arrays.function
    with f.count(0, count) as position:
        array = arrays[position]
        _decline((array.at(Field.FLAGS).load(32) & C_CONTIGUOUS).equals(0))
        _decline(array.at(Field.RANK).load(32).differs(rank))
        with f.count(0, rank) as axis:
            _decline(array[Field.SHAPE][axis].differs(shape[axis]))


def _cut_into_pieces(job: Word, lanes: Word) -> None:
    """Divides the job as `Compiled.jobs` does. It arrives with the most threads that it may use."""
    _decline(lanes.equals(0) | (lanes > LONGEST_JOB))
    threads = job.function.variable(1)

    def another_pays() -> Word:
        more = threads[0] + 1
        return (lanes >= more * more * LANES_TO_SHARE) & (job[Header.THREADS] >= more)

    with job.function.loop(another_pays):
        threads[0] += 1
    job[Header.ROW_LANES], job[Header.PIECE_LANES] = lanes, PIECE_LANES
    job[Header.STOP], job[Header.THREADS] = (lanes // PIECE_LANES).max(1), threads[0]
    job[Header.CLAIM] = (job[Header.STOP] // (threads[0] * CLAIMS_PER_THREAD)).max(1)


def _bind_inputs(job: Word, plan: Word, arrays: Word) -> None:
    f = job.function
    with f.count(0, plan[_Plan.INPUTS]) as position:
        place, checked, start, stop = (_binding(plan, position)[field] for field in range(4))
        record(job, place)[Record.BASE] = data = arrays[position][Field.DATA]
        with f.count(0, checked) as index:
            _decline((data + index * 4).load(32) - start >= stop - start)


def _require_writable(target: Word, job: Word, plan: Word) -> None:
    """Declines an `out` that is read-only, or that overlaps an input without being that input."""

    def end(start: Word, place: Word) -> Word:
        size = job[Header.ROW_LANES] * record(job, place)[Record.ADVANCE]
        return start + (size >> job[Header.WIDTH_LOG2])

    _decline((target.at(Field.FLAGS).load(32) & WRITEABLE).equals(0))
    start, stop = target[Field.DATA], end(target[Field.DATA], plan[_Plan.WRITTEN])
    with job.function.count(0, plan[_Plan.INPUTS]) as position:
        place = _binding(plan, position)[0]
        first = record(job, place)[Record.BASE]
        last = end(first, place)
        _decline((first < stop) & (start < last) & (first.differs(start) | last.differs(stop)))


def _announce_if_shared(target: Word, announce: Announce) -> None:
    """Calls `announce` for memory that a tensor may share, since the tensor must hear of the write.

    Its owner is then neither an array nor a buffer, or is an array with a weak reference to it.
    """
    f = target.function
    owner, is_shared = f.variable(target), f.variable()
    with f.loop(lambda: owner[0]):
        # Both functions return a C int, so only the low bits of their results count.
        is_array = python(f, "PyType_IsSubtype", owner[0][Field.TYPE], id(np.ndarray)) & 1
        with f.when(is_array.equals(0)):
            with f.when((python(f, "PyObject_CheckBuffer", owner[0]) & 1).equals(0)):
                is_shared[0] = 1
            owner[0] = 0
        with f.when(is_array):
            with f.when(owner[0][np.ndarray.__weakrefoffset__ // WORD_BYTES]):
                is_shared[0] = 1
            owner[0] = owner[0][Field.BASE]
    with f.when(is_shared[0]):
        argument = f.reserve(f.word(1))
        argument[0] = target
        returned = python(f, "PyObject_VectorcallDict", id(announce), argument, 1, 0)
        with f.when(returned.equals(0)):
            f.leave(0)
        python(f, "Py_DecRef", returned)


def _run(job: Word, lanes: Word) -> Word:
    f = job.function
    thread_state = f.variable()
    with f.when(lanes >= _LANES_TO_RELEASE):
        thread_state[0] = python(f, "PyEval_SaveThread")
    flags = f.call(runtime().code.address("run_job"), job)
    with f.when(thread_state[0]):
        python(f, "PyEval_RestoreThread", thread_state[0])
    return flags


def _new_reference(item: Word) -> Word:
    python(item.function, "Py_IncRef", item)
    return item
