"""Calls that are checked once in Python, and from then on entered natively."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.control import Profile
from tilecast.engine import Kernel, Operand
from tilecast.engine.selection import compiled_already, compiler_lock
from tilecast.engine.strides import plain_accesses
from tilecast.formats import Format
from tilecast.formats.dtypes import format_of_dtype
from tilecast.ops.elementwise import apply

if TYPE_CHECKING:
    from tilecast.engine.llvm.entry import Entry

_CALLS_BEFORE_ENTRY = 16  # compiled ones; a job of a few large calls never pays for the entry
_UNCHANGING = (str, int, float, type(None), Enum, Format, Profile, np.number, np.dtype, type)


class Call(NamedTuple):
    """The arguments of `apply`."""

    kernel: Kernel
    operands: Sequence[Operand]
    format: Format
    element_flags: bool
    out: Any
    # How many of the first arguments are the first operands as they stand. It is 0 if anything
    # but the kernel had to read their elements, since that cannot be skipped next time.
    direct: int

    def run(self) -> Array:
        return apply(self.kernel, self.operands, self.format, self.element_flags, self.out)


class PreparedCall:
    """`enter(*arguments)` runs `bind(*arguments)`, unless that has the result already.

    What `bind` gives may depend on its arguments alone, and on an array only through its type.
    """

    __slots__ = ("_bind", "_compiled_calls", "enter")

    def __init__(self, bind: Callable[..., Call | Array]) -> None:
        self._bind, self._compiled_calls = bind, 0
        self.enter: Callable[..., Array] = lambda *arguments: self._in_python(b"", *arguments)

    def _in_python(self, key: bytes, *arguments: Any) -> Array:
        call = self._bind(*arguments)
        if not isinstance(call, Call):
            return call
        result = call.run()
        if call.direct and call.kernel.compiled and call.kernel.group == 1:
            self._learn(key, arguments, call, result)
        return result

    def _learn(self, key: bytes, arguments: Sequence[Any], call: Call, result: Array) -> None:
        """Generated code will trust the arrays' types, so each must be read just as it stands."""
        if key and (entry := _entry()) is not None and key in entry:
            return
        named: list[object] = []
        inputs, codes, has_out = list(call.operands), stored_codes(result), False
        for position, argument in enumerate(arguments):
            is_operand = position < call.direct
            if isinstance(argument, _UNCHANGING):
                named.append(argument)
                if is_operand and isinstance(number := inputs[position], np.ndarray):
                    inputs[position] = int(number.item())
            elif is_operand and (types := _types_of(argument, inputs[position])):
                named += types
            elif argument is call.out and not has_out and (types := _types_of(argument, codes)):
                named += types
                has_out = True
            else:
                return
        accesses = plain_accesses(inputs)
        compiled = compiled_already(call.kernel, accesses, call.element_flags)
        arrays = sum(type(argument) in (np.ndarray, Array) for argument in arguments) - has_out
        if compiled is None or not 0 < arrays == accesses.count("adjacent"):
            return
        self._compiled_calls += 1
        if self._compiled_calls < _CALLS_BEFORE_ENTRY or (entry := _entry()) is None:
            return
        if key:
            outputs = [codes] if result.element_flags is None else [codes, result.element_flags]
            entry.remember(key, named, compiled, inputs, outputs, call.format, has_out)
        else:
            self.enter = entry.builtin(self._in_python)


def _types_of(array: object, operand: Operand) -> list[object]:
    """Nothing if it is not the operand, must be validated, or is not in the host's byte order."""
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


@cache
def _entry() -> "Entry | None":
    with compiler_lock:
        return _only_entry()


@cache
def _only_entry() -> "Entry | None":
    from tilecast.engine.llvm.entry import Entry, Wrapper

    try:
        return Entry(Wrapper(Array, "_codes", "_format", "_flags", "_element_flags"))
    except (LookupError, AttributeError):
        return None
