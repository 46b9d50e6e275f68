"""Repeats a call that Python has checked before, without entering the interpreter.

The entry is a builtin function. Its key for a call is made of addresses: for an array that of its
dtype, and for any other argument its own. The table keeps those objects alive, so an equal key
means the very same options. Whatever it does not find there, or finds with arrays that are not
contiguous and of one shape, goes to a Python function, which is also told the key.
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
from tilecast.engine.llvm.objects import C_CONTIGUOUS, Field, new_array_function, slot_of
from tilecast.engine.llvm.pool import LANES_TO_SHARE, MOST_THREADS, python_function
from tilecast.engine.llvm.scalar import WORD_BYTES, Function, Word, module_text
from tilecast.engine.llvm.target import MachineCode, host_target
from tilecast.engine.threads import thread_count

_METH_FASTCALL = 0x80
_SETTINGS = ("TILECAST_ENGINE", "TILECAST_THREADS")
_CALLS_KEPT = 128
_LANES_TO_RELEASE = 1 << 14  # from here on other Python threads may run meanwhile


class Wrapper(NamedTuple):
    """The class of results, which may also hold an operand, and the names of all its slots."""

    type: type
    words: str
    label: str
    flags: str
    unused: str  # None in a result


class _Call(IntEnum):
    """The items of a tuple in the table."""

    JOB = 0
    DTYPE = 1
    LABEL = 2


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
        output: Words,
        label: object,
    ) -> None:
        """The call's array arguments, in order, must be the arrays among the inputs.

        `named` are the objects whose addresses the key holds. None of them may be able to change.
        """
        job = compiled.whole_job([*inputs, output], 0, min(thread_count(), MOST_THREADS))
        settings = [self._environment.get(name) for name in self._settings]
        if self._changing.acquire(blocking=False):  # never waits, so a fork cannot make it hang
            try:
                if len(self._calls) >= _CALLS_KEPT:
                    del self._calls[next(iter(self._calls))]
                self._calls[key] = (job, output.dtype, label, compiled, named, settings)
            finally:
                self._changing.release()

    def __contains__(self, key: bytes) -> bool:
        return key in self._calls

    def _enter(self, attempt: Function) -> Function:
        f = Function("enter", 3)
        otherwise, arguments, count = f.parameters
        words_slot, label_slot, _, _ = self._slots
        key, length = f.reserve(count * 2 + 3), f.variable()
        arrays, found, passed = f.reserve(count), f.variable(), f.reserve(count + 1)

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
            with f.when(argument[0][Field.TYPE].equals(id(np.ndarray))):
                key[length[0] - 1] = argument[0][Field.DTYPE] | 2
                arrays[found[0]] = argument[0]
                found[0] += 1

        passed[0] = _python(f, "PyBytes_FromStringAndSize", key, length[0] * WORD_BYTES)
        with f.when(passed[0].equals(0)):
            f.leave(0)
        call = _python(f, "PyDict_GetItemWithError", id(self._calls), passed[0])
        result = f.variable(id(None))
        with f.when(call):
            _python(f, "Py_IncRef", call)  # another thread may drop it from the table
            result[0] = f.call(attempt, call, arrays, found[0])
            _python(f, "Py_DecRef", call)
        with f.when(result[0].equals(id(None))):
            result[0] = _python(f, "PyObject_VectorcallDict", otherwise, passed, count + 1, 0)
        _python(f, "Py_DecRef", passed[0])
        f.leave(result[0])
        return f

    def _attempt(self) -> Function:
        """Returns the result, null with an exception set, or a borrowed None to decline."""
        f = Function("attempt", 3)
        call, arrays, count = f.parameters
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

        template, dtype, label = (_python(f, "PyTuple_GetItem", call, item) for item in _Call)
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

        _python(f, "Py_IncRef", dtype)  # the new array takes this reference
        output = f.call(self._new_array, id(np.ndarray), dtype, rank, shape, 0, 0, 0, 0)
        with f.when(output.equals(0)):
            f.leave(0)
        used = f.variable()
        with f.count(0, job[Header.RECORDS]) as position:
            operand = record(job, position)
            with f.when(operand[Record.ROLE].equals(Role.INPUT)):
                operand[Record.BASE] = arrays[used[0]][Field.DATA]
                used[0] += 1
            with f.when(operand[Record.ROLE].equals(Role.OUTPUT)):
                operand[Record.BASE] = output[Field.DATA]

        thread_state = f.variable()
        with f.when(lanes[0] >= _LANES_TO_RELEASE):
            thread_state[0] = _python(f, "PyEval_SaveThread")
        flags = f.call(runtime().code.address("run_job"), job)
        with f.when(thread_state[0]):
            _python(f, "PyEval_RestoreThread", thread_state[0])

        result = _python(f, "PyType_GenericAlloc", id(self._wrapper.type), 0)
        with f.when(result.equals(0)):
            _python(f, "Py_DecRef", output)
            f.leave(0)
        _python(f, "Py_IncRef", label)
        _python(f, "Py_IncRef", id(None))
        raised = _python(f, "PyLong_FromSize_t", flags)  # cannot fail, as small ints are shared
        for slot, value in zip(self._slots, (output, label, raised, f.word(id(None))), strict=True):
            result[slot] = value
        f.leave(result)
        return f


def _python(f: Function, name: str, *arguments: Word | int) -> Word:
    return f.call(python_function(name), *arguments)
