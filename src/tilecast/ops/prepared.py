"""Calls that are checked once in Python, and from then on run without the interpreter."""

import os
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.control import Profile
from tilecast.engine import Kernel, Operand, Run
from tilecast.engine.dispatch import compiler_lock
from tilecast.formats import Codes, Format
from tilecast.formats.dtypes import format_of_dtype
from tilecast.formats.sharing import announce_write
from tilecast.ops.elementwise import apply, broadcast

if TYPE_CHECKING:
    from tilecast.engine.llvm.entry import Entry

_CALLS_BEFORE_ENTRY = 16  # compiled calls; fewer would not repay compiling the entry
_SIGHTINGS_KEPT = 256
_UNCHANGING = (str, int, float, type(None), Enum, Format, Profile, np.number, np.dtype, type)


class Call(NamedTuple):
    """The arguments of `apply`."""

    kernel: Kernel
    operands: Sequence[Operand]
    format: Format
    element_flags: bool
    out: Any
    # How many leading arguments reach the kernel unchanged. It is 0 if Python had to check their
    # elements, since the next call needs that check too.
    direct: int
    # A call that took several runs of kernels has been made already. `kernel` is then the last.
    finished: tuple[Array, Sequence[Run]] | None = None

    def run(self) -> Array:
        if self.finished:
            return self.finished[0]
        return apply(self.kernel, self.operands, self.format, self.element_flags, self.out)


class _Arguments(NamedTuple):
    named: list[object]  # the objects whose addresses the key holds
    inputs: list[Operand]  # the kernel's, with each number as an int
    arrays: dict[int, range | None]  # the inputs that are arguments, and the codes they may hold
    has_out: bool


class PreparedCall:
    """Gives an operation its `enter(*arguments)`, which runs the `Call` that `bind` returns.

    `bind` may also return a finished result. The call that it returns must depend only on the
    arguments, and on an array only through its type. `parameters` is the exception: it maps an
    argument's position to the operand that it becomes, and to the range in which its codes pass
    unchanged.
    """

    __slots__ = ("_bind", "_compiled_calls", "_parameters", "_sightings", "enter")

    def __init__(
        self,
        bind: Callable[..., Call | Array],
        parameters: Mapping[int, tuple[int, range]] | None = None,
    ) -> None:
        self._bind, self._parameters, self._compiled_calls = bind, parameters or {}, 0
        self._sightings: dict[bytes, int] = {}
        self.enter: Callable[..., Array] = lambda *arguments: self._in_python(b"", *arguments)

    def _in_python(self, key: bytes, *arguments: Any) -> Array:
        call = self._bind(*arguments)
        if not isinstance(call, Call):
            return call
        result = call.run()
        if not (call.direct and call.kernel.compiled):
            return result
        self._compiled_calls += 1
        if self._compiled_calls < _CALLS_BEFORE_ENTRY or (entry := _entry()) is None:
            return result
        if not key:
            self.enter = entry.builtin(self._in_python)
        elif found := self._classify(arguments, call, stored_codes(result)):
            self._learn(entry, key, found, call, result)
        return result

    def _classify(self, arguments: Sequence[Any], call: Call, codes: Codes) -> _Arguments | None:
        """Sorts the arguments into options and arrays, or returns None if one is neither.

        Generated code trusts an array's type, so the kernel must read each array exactly as it was
        passed.
        """
        named: list[object] = []
        inputs, arrays, has_out = list(call.operands), {}, False
        for position, argument in enumerate(arguments):
            place, legal = self._parameters.get(position, (position, None))
            is_operand = position < call.direct or legal is not None
            if isinstance(argument, _UNCHANGING):
                named.append(argument)
                if is_operand and isinstance(number := inputs[place], np.ndarray):
                    inputs[place] = int(number.item())
            elif is_operand and (types := _types_of(argument, inputs[place])):
                named += types
                arrays[place] = legal
            elif argument is call.out and not has_out and (types := _types_of(argument, codes)):
                named += types
                has_out = True
            else:
                return None
        return _Arguments(named, inputs, arrays, has_out) if arrays and codes.size else None

    def _learn(
        self, entry: "Entry", key: bytes, found: _Arguments, call: Call, result: Array
    ) -> None:
        from tilecast.engine.llvm.entry import record_call, short_key

        codes, each = stored_codes(result), result.element_flags
        arrays = [codes, *(x for x in found.inputs if isinstance(x, np.ndarray))]
        is_fixed = bool(call.finished or any(found.arrays.values())) or not all(
            x.shape == codes.shape and x.flags.c_contiguous for x in arrays
        )
        if is_fixed and (found.has_out or not self._is_recurring(key)):
            return
        if (key := key if is_fixed else short_key(key)) in entry:
            return
        if call.finished:
            made = entry.record_runs(call.finished[1], arrays[1], codes)
        else:
            outputs = [codes] if each is None else [codes, each]
            inputs = broadcast(found.inputs)[1]
            made = record_call(call.kernel, found.inputs, inputs, outputs, found.arrays, is_fixed)
        if made:
            job, plan, code = made
            entry.remember(key, job, plan, codes.dtype, call.format, code, found.named)

    def _is_recurring(self, key: bytes) -> bool:
        """True on a key's 2nd, 4th, 8th, ... use, so that rare or unsuitable shapes cost little."""
        if len(self._sightings) >= _SIGHTINGS_KEPT:
            self._sightings.clear()
        self._sightings[key] = count = self._sightings.get(key, 0) + 1
        return count > 1 and count.bit_count() == 1


def _types_of(array: object, operand: Operand) -> list[object]:
    """Returns the dtype and the format of an array that the kernel read or wrote directly.

    The list is empty if the array was copied, needs validating, or is not in the host's byte order.
    """
    if type(array) is Array:
        codes, fmt = stored_codes(array), array.format
    elif type(array) is np.ndarray and (fmt := format_of_dtype(array.dtype)).bits >= 8:
        codes = array
    else:
        return []
    is_operand = (
        type(codes) is np.ndarray
        and isinstance(operand, np.ndarray)
        and np.may_share_memory(codes, operand)
        and (codes.shape, codes.strides) == (operand.shape, operand.strides)
        and codes.itemsize == operand.itemsize == fmt.code_dtype.itemsize
    )
    is_usable = is_operand and codes.dtype.isnative and not fmt.reserved_bits
    return [codes.dtype, fmt] if is_usable else []


def _entry() -> "Entry | None":
    """None where there can be no entry, and while the program has replaced `os.environ`."""
    if not hasattr(os.environ, "encodekey"):
        return None
    entry = _locked_entry()
    return entry if entry is not None and entry.environ is os.environ else None


@cache
def _locked_entry() -> "Entry | None":
    with compiler_lock:
        return _only_entry()


@cache
def _only_entry() -> "Entry | None":
    from tilecast.engine.llvm.entry import Entry
    from tilecast.engine.llvm.replay import Wrapper

    try:
        wrapper = Wrapper(Array, "_codes", "_format", "_flags", "_element_flags")
        return Entry(wrapper, announce_write)
    except (LookupError, AttributeError, OSError):
        return None
