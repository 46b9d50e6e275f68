"""Repeats a call that Python has checked before, without entering the interpreter.

The entry is a builtin function. Its key for a call is made of addresses: for an array that of its
dtype, for a float its value, and for any other argument its own. The table keeps those objects
alive, so an equal key means the very same options. Whatever it does not find there, or finds with
arrays that are not contiguous and of one shape, goes to a Python function, which is told the key.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tilecast.engine.kernel import Operand, Words
from tilecast.engine.llvm.executor import (
    CLAIMS_PER_THREAD,
    LONGEST_JOB,
    PIECE_LANES,
    Compiled,
    runtime,
)
from tilecast.engine.llvm.job import Header, Record, Role, record
from tilecast.engine.llvm.objects import C_CONTIGUOUS, WRITEABLE, Field, new_array_function, slot_of
from tilecast.engine.llvm.pool import LANES_TO_SHARE, MOST_THREADS, python_function
from tilecast.engine.llvm.scalar import WORD_BYTES, Function, Word, module_text
from tilecast.engine.llvm.target import MachineCode, host_target
from tilecast.engine.threads import thread_count

_METH_FASTCALL = 0x80
_SETTINGS = ("TILECAST_ENGINE", "TILECAST_THREADS")
_CALLS_KEPT = 128
_FLOAT = 4  # in a key, before the bits of one
_BYTE, _VIEW = np.dtype(np.uint8), "view"
_LANES_TO_RELEASE = 1 << 14  # from here on other Python threads may run meanwhile


class Wrapper(NamedTuple):
    """The class of results, which may also hold an operand, and the names of all its slots."""

    type: type
    words: str
    label: str
    flags: str
    element_flags: str


class _Call(IntEnum):
    """The items of a tuple in the table."""

    JOB = 0
    DTYPE = 1
    LABEL = 2
    HAS_OUT = 3  # whether the last array among the arguments takes the result


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Entry:
    """Raises LookupError where the interpreter or NumPy is not as the code needs them."""

    def __init__(self, wrapper: Wrapper) -> None:
        self._wrapper, self._new_array = wrapper, new_array_function()
        self._slots = [slot_of(wrapper.type, name) for name in wrapper[1:]]
        self._environment: Any = vars(os.environ)["_data"]
        if type(self._environment) is not dict or wrapper.type.__basicsize__ != WORD_BYTES * 6:
            raise LookupError("an object is not laid out as expected")
        self._settings = [os.environ.encodekey(name) for name in _SETTINGS]
        self._calls: dict[bytes, tuple[Any, ...]] = {}
        self._changing = threading.Lock()
        attempt = self._attempt()
        self._code = MachineCode(module_text(attempt, self._enter(attempt)), host_target(True))
        self._method = _MethodDef(b"enter", self._code.address("enter"), _METH_FASTCALL)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # builtins point into it

    def builtin(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """A function of positional arguments, which falls back on `otherwise(key, *arguments)`."""
        pointer, item = ctypes.c_void_p, ctypes.py_object
        new = ctypes.PYFUNCTYPE(item, pointer, item, pointer)(python_function("PyCFunction_NewEx"))
        function: Callable[..., Any] = new(ctypes.addressof(self._method), otherwise, None)
        return function

    def remember(
        self,
        key: bytes,
        named: Sequence[object],
        compiled: Compiled,
        inputs: Sequence[Operand],
        outputs: Sequence[Words],
        label: object,
        has_out: bool,
    ) -> None:
        """The call's array arguments, in order, must be the arrays among the inputs, and `out`.

        `named` are the objects whose addresses the key holds. None of them may be able to change.
        """
        job = compiled.whole_job([*inputs, *outputs], 0, min(thread_count(), MOST_THREADS))
        settings = [self._environment.get(name) for name in self._settings]
        if self._changing.acquire(blocking=False):  # never waits, so a fork cannot make it hang
            try:
                if len(self._calls) >= _CALLS_KEPT:
                    del self._calls[next(iter(self._calls))]
                self._calls[key] = (
                    job,
                    outputs[0].dtype,
                    label,
                    has_out,
                    compiled,
                    named,
                    settings,
                )
            finally:
                self._changing.release()

    def __contains__(self, key: bytes) -> bool:
        return key in self._calls

    def _enter(self, attempt: Function) -> Function:
        f = Function("enter", 3)
        otherwise, arguments, count = f.parameters
        words_slot, label_slot, _, _ = self._slots
        key, length = f.reserve(count * 3 + 3), f.variable()
        arrays, found, passed = f.reserve(count), f.variable(), f.reserve(count + 1)
        last = f.variable()  # the last argument that is an array, or holds one

        def append(word: Word) -> None:
            key[length[0]] = word
            length[0] += 1

        append(otherwise)
        for name in self._settings:
            append(_python(f, "PyDict_GetItemWithError", id(self._environment), id(name)))
        with f.count(0, count) as position:
            passed[position + 1] = arguments[position]
            argument = f.variable(arguments[position])
            # Addresses are even, which leaves low bits to tell a label and a dtype from an option.
            is_wrapper = argument[0][Field.TYPE].equals(id(self._wrapper.type))
            with f.when(is_wrapper), f.when(argument[0][words_slot]):
                append(argument[0][label_slot] | 1)
                argument[0] = argument[0][words_slot]
            append(argument[0])
            with f.when(argument[0][Field.TYPE].equals(id(float))):
                key[length[0] - 1] = _FLOAT
                append(argument[0][Field.DATA])
            with f.when(argument[0][Field.TYPE].equals(id(np.ndarray))):
                key[length[0] - 1] = argument[0][Field.DTYPE] | 2
                arrays[found[0]], last[0] = argument[0], arguments[position]
                found[0] += 1

        passed[0] = _python(f, "PyBytes_FromStringAndSize", key, length[0] * WORD_BYTES)
        with f.when(passed[0].equals(0)):
            f.leave(0)
        call = _python(f, "PyDict_GetItemWithError", id(self._calls), passed[0])
        result = f.variable(id(None))
        with f.when(call):
            _python(f, "Py_IncRef", call)  # another thread may drop it from the table
            result[0] = f.call(attempt, call, arrays, found[0], last[0])
            _python(f, "Py_DecRef", call)
        with f.when(result[0].equals(id(None))):
            result[0] = _python(f, "PyObject_VectorcallDict", otherwise, passed, count + 1, 0)
        _python(f, "Py_DecRef", passed[0])
        f.leave(result[0])
        return f

    def _attempt(self) -> Function:
        """Returns the result, null with an exception set, or a borrowed None to decline."""
        f = Function("attempt", 4)
        call, arrays, count, out = f.parameters
        first = arrays[0]
        rank, shape, lanes = first.at(Field.RANK).load(32), first[Field.SHAPE], f.variable(1)
        with f.count(0, rank) as axis:
            lanes[0] *= shape[axis]
        with f.count(0, count) as position:
            array = arrays[position]
            is_strided = (array.at(Field.FLAGS).load(32) & C_CONTIGUOUS).equals(0)
            with f.when(is_strided | array.at(Field.RANK).load(32).differs(rank)):
                f.leave(id(None))
            with f.count(0, rank) as axis, f.when(array[Field.SHAPE][axis].differs(shape[axis])):
                f.leave(id(None))

        template, dtype, label, has_out = (
            _python(f, "PyTuple_GetItem", call, item) for item in _Call
        )
        words = _python(f, "PyBytes_AsString", template)
        size = record(words, words[Header.RECORDS]) - words
        job, threads = f.reserve(size // WORD_BYTES), f.variable(1)
        job.copy_from(words, size)

        def another_pays() -> Word:  # as in `Compiled.run`
            more = threads[0] + 1
            return (lanes[0] >= more * more * LANES_TO_SHARE) & (job[Header.THREADS] >= more)

        with f.loop(another_pays):
            threads[0] += 1
        lacks_helpers = threads[0] > f.word(ctypes.addressof(runtime().pool.size))[0]
        with f.when(lanes[0].equals(0) | (lanes[0] > LONGEST_JOB) | lacks_helpers):
            f.leave(id(None))
        job[Header.ROW_LANES], job[Header.PIECE_LANES] = lanes[0], PIECE_LANES
        job[Header.STOP], job[Header.THREADS] = (lanes[0] // PIECE_LANES).max(1), threads[0]
        job[Header.CLAIM] = (job[Header.STOP] // (threads[0] * CLAIMS_PER_THREAD)).max(1)

        has_out, target = has_out.equals(id(True)), arrays[count - 1]
        written = _bind_inputs(job, arrays)  # the record of the first output
        with f.when(has_out), f.when(_cannot_take_result(target, job, written)):
            f.leave(id(None))

        def new_array(dtype: Word | int) -> Word:
            _python(f, "Py_IncRef", dtype)  # the array takes this reference
            return f.call(self._new_array, id(np.ndarray), dtype, rank, shape, 0, 0, 0, 0)

        # All that can fail comes before the job. Whatever is made goes into `result` at once.
        is_reused = has_out & out.differs(target)
        result = _python(f, "PyType_GenericAlloc", id(self._wrapper.type), 0)
        words_slot, label_slot, flags_slot, each_slot = self._slots
        with f.when(result.equals(0)):
            f.leave(0)

        def keep(slot: int, made: Word) -> None:
            result[slot] = made
            with f.when(made.equals(0)):
                _python(f, "Py_DecRef", result)
                f.leave(0)

        with f.when(has_out):
            pair = f.reserve(f.word(2))
            pair[0], pair[1] = target, dtype
            keep(words_slot, _python(f, "PyObject_VectorcallMethod", id(_VIEW), pair, 2, 0))
        with f.when(has_out.equals(0)):
            keep(words_slot, new_array(dtype))
        record(job, written)[Record.BASE] = result[words_slot][Field.DATA]
        with f.when(job[Header.RECORDS] > written + 1):
            keep(each_slot, new_array(id(_BYTE)))
            record(job, written + 1)[Record.BASE] = result[each_slot][Field.DATA]
        with f.when(result[each_slot].equals(0)):
            result[each_slot] = _new_reference(f.word(id(None)))
        result[label_slot] = _new_reference(label)

        thread_state = f.variable()
        with f.when(lanes[0] >= _LANES_TO_RELEASE):
            thread_state[0] = _python(f, "PyEval_SaveThread")
        flags = f.call(runtime().code.address("run_job"), job)
        with f.when(thread_state[0]):
            _python(f, "PyEval_RestoreThread", thread_state[0])
        result[flags_slot] = _python(f, "PyLong_FromSize_t", flags)  # small ints cannot fail

        with f.when(is_reused):  # `out` gets the new flags, and its old ones are freed instead
            for slot in (flags_slot, each_slot):
                out[slot], result[slot] = result[slot], out[slot]
            _python(f, "Py_DecRef", result)
            f.leave(_new_reference(out))
        f.leave(result)
        return f


def _bind_inputs(job: Word, arrays: Word) -> Word:
    """Gives the job their addresses, and returns how many records come before the outputs."""
    f = job.function
    used, position = f.variable(), f.variable()
    with f.loop(lambda: record(job, position[0])[Record.ROLE].differs(Role.OUTPUT)):
        operand = record(job, position[0])
        with f.when(operand[Record.ROLE].equals(Role.INPUT)):
            operand[Record.BASE] = arrays[used[0]][Field.DATA]
            used[0] += 1
        position[0] += 1
    return position[0]


def _cannot_take_result(target: Word, job: Word, written: Word) -> Word:
    """Whether it is read-only, or overlaps an input without being just the same memory."""
    f = job.function

    def end(start: Word, position: Word) -> Word:
        size = job[Header.ROW_LANES] * record(job, position)[Record.ADVANCE]
        return start + (size >> job[Header.WIDTH_LOG2])

    refused = f.variable((target.at(Field.FLAGS).load(32) & WRITEABLE).equals(0))
    start, stop = target[Field.DATA], end(target[Field.DATA], written)
    with (
        f.count(0, written) as position,
        f.when(record(job, position)[Record.ROLE].equals(Role.INPUT)),
    ):
        first = record(job, position)[Record.BASE]
        last = end(first, position)
        refused[0] |= (first < stop) & (start < last) & (first.differs(start) | last.differs(stop))
    return refused[0]


def _new_reference(item: Word) -> Word:
    _python(item.function, "Py_IncRef", item)
    return item


def _python(f: Function, name: str, *arguments: Word | int) -> Word:
    return f.call(python_function(name), *arguments)
