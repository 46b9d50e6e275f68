"""The native entry: a builtin that repeats a checked call without the interpreter.

It looks a call up by a key. The short key holds, for an array, the address of its dtype; for a
float, its value; and for any other argument, its address. The table keeps those objects alive, so
equal keys mean the very same options. The short key serves contiguous arrays of any one shape. For
other arrays there is the long key, which adds every shape and stride. A call that is under neither
key, or that the entry declines, goes to a Python function together with its long key.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tilecast.engine.kernel import Kernel, Operand, Run, Words, variant_of
from tilecast.engine.llvm.chain import Frame, chain_function, record_chain
from tilecast.engine.llvm.executor import Compiled, scalar_code
from tilecast.engine.llvm.job import MOST_THREADS, python_function
from tilecast.engine.llvm.objects import Field
from tilecast.engine.llvm.replay import Announce, Binding, Wrapper, plan_of, python, replay_function
from tilecast.engine.llvm.scalar import WORD_BYTES, Function, Word
from tilecast.engine.runs import find_rows, plain_accesses, with_longer_rows
from tilecast.engine.threads import thread_count

_METH_FASTCALL = 0x80
_SETTINGS = ("TILECAST_ENGINE", "TILECAST_THREADS")
_ENVIRON = sys.intern("environ")
_CALLS_KEPT = 128
_FLOAT = 4  # marks a float in a key; its bits follow


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def short_key(key: bytes) -> bytes:
    """Cuts a long key down to the short one, whose length is the first word."""
    return key[: int.from_bytes(key[:WORD_BYTES], sys.byteorder) * WORD_BYTES]


class Entry:
    """The compiled entry and its table.

    Raises LookupError if CPython or NumPy has an unknown layout.
    """

    def __init__(self, wrapper: Wrapper, announce: Announce) -> None:
        self.environ = os.environ
        self._environment: Any = vars(self.environ)["_data"]
        if type(self._environment) is not dict:
            raise LookupError("the environment is not kept as expected")
        self._settings = [self.environ.encodekey(name) for name in _SETTINGS]
        self._calls: dict[bytes, tuple[Any, ...]] = {}
        self._changing = threading.Lock()
        replay = replay_function(wrapper, announce)
        self._code = scalar_code(replay, chain_function(), self._enter(wrapper, replay))
        self._method = _MethodDef(b"enter", self._code.address("enter"), _METH_FASTCALL)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # builtins point into it

    def builtin(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a builtin that falls back on `otherwise(key, *arguments)`."""
        pointer, item = ctypes.c_void_p, ctypes.py_object
        new = ctypes.PYFUNCTYPE(item, pointer, item, pointer)(python_function("PyCFunction_NewEx"))
        function: Callable[..., Any] = new(ctypes.addressof(self._method), otherwise, None)
        return function

    def remember(self, key: bytes, *call: object) -> None:
        """Adds a call to the table.

        `call` is what `replay` takes, followed by the job's code and the objects whose addresses
        the key holds. They must all be immutable.
        """
        settings = [self._environment.get(name) for name in self._settings]
        if self._changing.acquire(blocking=False):  # it never waits, so a fork cannot hang it
            try:
                if len(self._calls) >= _CALLS_KEPT:
                    del self._calls[next(iter(self._calls))]
                self._calls[key] = (*call, settings)
            finally:
                self._changing.release()

    def record_runs(
        self, runs: Sequence[Run], source: Words, result: Words
    ) -> tuple[bytes, bytes, object] | None:
        """As `record_call`, for a call whose runs of kernels made `result` from `source`."""
        chain = record_chain(self._code.address("run_chain"), runs, source, result)
        if chain is None:
            return None
        inputs = [Binding(Frame.INPUT)]
        plan = plan_of(inputs, Frame.RESULT, True, result.shape, chain.scratch_bytes)
        return chain.job, plan, chain.kept

    def __contains__(self, key: bytes) -> bool:
        return key in self._calls

    def _enter(self, wrapper: Wrapper, replay: Function) -> Function:
        f = Function("enter", 3)
        otherwise, arguments, count = f.parameters
        words_slot, label_slot, _, _ = wrapper.slots()
        key, length = f.variable(f.reserve(count * 3 + 3 + len(_SETTINGS))), f.variable(1)
        arrays, found, passed = f.reserve(count), f.variable(), f.reserve(count + 1)
        last, axes = f.variable(), f.variable()

        def append(word: Word) -> None:
            key[0][length[0]] = word
            length[0] += 1

        def look_up() -> Word:
            """Emits code that returns a known call's result, or else goes on with the key."""
            text = python(f, "PyBytes_FromStringAndSize", key[0], length[0] * WORD_BYTES)
            with f.when(text.equals(0)):
                f.leave(0)
            call = python(f, "PyDict_GetItemWithError", id(self._calls), text)
            with f.when(call):
                python(f, "Py_IncRef", call)  # another thread may drop it from the table
                result = f.call(replay, call, arrays, found[0], last[0])
                python(f, "Py_DecRef", call)
                with f.when(result.differs(id(None))):
                    python(f, "Py_DecRef", text)
                    f.leave(result)
            return text

        append(otherwise)
        # A program may replace `os.environ`, and the settings below then no longer count.
        append(python(f, "PyDict_GetItemWithError", id(vars(os)), id(_ENVIRON)))
        for name in self._settings:
            append(python(f, "PyDict_GetItemWithError", id(self._environment), id(name)))
        with f.count(0, count) as position:
            passed[position + 1] = arguments[position]
            argument = f.variable(arguments[position])
            # Addresses are even, which leaves low bits to tell a label and a dtype from an option.
            is_wrapper = argument[0][Field.TYPE].equals(id(wrapper.type))
            with f.when(is_wrapper), f.when(argument[0][words_slot]):
                append(argument[0][label_slot] | 1)
                argument[0] = argument[0][words_slot]
            append(argument[0])
            with f.when(argument[0][Field.TYPE].equals(id(float))):
                key[0][length[0] - 1] = _FLOAT
                append(argument[0][Field.DATA])
            with f.when(argument[0][Field.TYPE].equals(id(np.ndarray))):
                key[0][length[0] - 1] = argument[0][Field.DTYPE] | 2
                arrays[found[0]], last[0] = argument[0], arguments[position]
                found[0] += 1
                axes[0] += argument[0].at(Field.RANK).load(32)
        key[0][0] = length[0]
        python(f, "Py_DecRef", look_up())

        longer = f.reserve(length[0] + found[0] + axes[0] * 2)
        longer.copy_from(key[0], length[0] * WORD_BYTES)
        key[0] = longer
        with f.count(0, found[0]) as position:
            array = arrays[position]
            append(rank := array.at(Field.RANK).load(32))
            with f.count(0, rank) as axis:
                append(array[Field.SHAPE][axis])
                append(array[Field.STRIDES][axis])
        passed[0] = look_up()
        result = python(f, "PyObject_VectorcallDict", otherwise, passed, count + 1, 0)
        python(f, "Py_DecRef", passed[0])
        f.leave(result)
        return f


_MOST_CHECKED = 1 << 15  # words; checking more, one by one, is slower than Python


def record_call(
    kernel: Kernel,
    given: Sequence[Operand],
    inputs: Sequence[Operand],
    outputs: Sequence[Words],
    arrays: Mapping[int, range | None],
    is_fixed: bool,
) -> tuple[bytes, bytes, Compiled] | None:
    """Returns the job, the plan and the code that repeat a call, or None if the entry cannot.

    `inputs` are the `given` operands after broadcasting. `arrays` has the positions of those that
    change from call to call, each with the range that its words must lie in, if any. If `is_fixed`,
    the job is for these shapes and strides only. If not, it is for contiguous arrays of any one
    shape.
    """
    bindings, shape = [], outputs[0].shape
    if list(arrays) != [place for place, x in enumerate(inputs) if isinstance(x, np.ndarray)]:
        return None
    for place, legal in arrays.items():
        array = cast(Words, given[place])
        if legal is None or legal == range(1 << 8 * array.itemsize):
            bindings.append(Binding(place))
        elif array.itemsize == 4 and array.flags.c_contiguous and array.size <= _MOST_CHECKED:
            bindings.append(Binding(place, array.size, legal.start, legal.stop))
        else:
            return None

    operands = [*inputs, *outputs]
    rows = find_rows(kernel, inputs, outputs) if is_fixed else None
    if is_fixed and (rows is None or with_longer_rows(operands, shape) is not operands):
        return None  # the call needs a copy, which only Python makes
    if kernel.folds or kernel.group > 1 or not outputs[0].flags.c_contiguous:
        return None
    accesses = rows.accesses if rows else plain_accesses(inputs)
    compiled = kernel.compiled.get(variant_of(accesses, len(outputs) > 1))
    if not isinstance(compiled, Compiled):
        return None
    if is_fixed:
        job, *more = compiled.jobs(operands, outputs[0].size, rows)
    else:
        job, more = compiled.whole_job(operands, 0, min(thread_count(), MOST_THREADS)), []
    return None if more else (job, plan_of(bindings, len(inputs), is_fixed, shape), compiled)
