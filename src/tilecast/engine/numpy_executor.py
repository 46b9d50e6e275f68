"""Evaluates a kernel directly, one NumPy call per lane operation."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import Any

import numpy as np

from tilecast._support.floors import bit_lengths
from tilecast.engine.backend import Arithmetic, Branch, Comparison, Logic, Turn
from tilecast.engine.kernel import Counter, Halves, Kernel, Operand, Port, Steps, Words, evaluate
from tilecast.engine.lanes import Lanes, Series
from tilecast.engine.runs import Window, gather

_SIGNED = {bits: np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)}
_UNSIGNED = {bits: np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "lshr": np.right_shift,
    "ashr": np.right_shift,
    "smin": np.minimum,
    "smax": np.maximum,
    "umin": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "slt": np.less,
    "sgt": np.greater,
    "sle": np.less_equal,
    "sge": np.greater_equal,
    "ugt": np.greater,
}


@lru_cache(maxsize=4096)
def _constant(value: int, bits: int) -> Words:
    return np.array([value], _SIGNED[bits])


@lru_cache(maxsize=64)
def _table(entries: tuple[int, ...], bits: int) -> Words:
    return np.array(entries, _UNSIGNED[bits]).view(_SIGNED[bits])


class NumpyBackend:
    """Vectors are signed or boolean arrays, of length 1 where all lanes are alike."""

    def constant(self, value: int, bits: int) -> Words:
        return _constant(value, bits)

    def arithmetic(self, operation: Arithmetic, a: Words, b: Words, bits: int) -> Any:
        if operation == "usub.sat":
            return a - self.arithmetic("umin", a, b, bits)
        if operation in ("lshr", "umin"):
            unsigned = _UNSIGNED[bits]
            return _UFUNCS[operation](a.view(unsigned), b.view(unsigned)).view(_SIGNED[bits])
        return _UFUNCS[operation](a, b)

    def compare(self, comparison: Comparison, a: Words, b: Words, bits: int) -> Any:
        if comparison == "ugt":
            a, b = a.view(_UNSIGNED[bits]), b.view(_UNSIGNED[bits])
        return _UFUNCS[comparison](a, b)

    def logic(self, operation: Logic, a: Words, b: Words) -> Any:
        return _UFUNCS[operation](a, b)

    def invert(self, mask: Words) -> Words:
        return ~mask

    def select(self, mask: Words, a: Words, b: Words, bits: int) -> Any:
        # np.where branches on every element, which is slow when the mask looks random.
        return (a ^ b) * mask ^ b

    def resize(self, a: Words, bits: int, new_bits: int, signed: bool) -> Words:
        return (a if signed else a.view(_UNSIGNED[bits])).astype(_SIGNED[new_bits])

    def bit_length(self, a: Words, bits: int, at_most: int) -> Any:
        return bit_lengths(a.view(_UNSIGNED[bits]), at_most).astype(_SIGNED[bits])

    def shift_out(self, a: Words, count: Words, bits: int) -> tuple[Any, Any]:
        return a >> count, a << (bits - count)

    def look_up(self, table: tuple[int, ...], index: Words, bits: int) -> Words:
        return _table(table, bits).take(index.view(_UNSIGNED[bits]).astype(np.intp))

    def quotient(self, a: Words, b: Words, shift: int, at_most: int) -> Any:
        return ((a.astype(np.int64) << shift) // b).astype(np.int32)

    def if_all(self, mask: Words, then: Branch, otherwise: Branch) -> list[tuple[Any, int]]:
        return then() if mask.all() else otherwise()

    def group_max(self, a: Words, size: int, bits: int) -> Any:
        return a if a.size == 1 else a.reshape(-1, size).max(axis=1).repeat(size)

    def repeat(self, counts: list[int], turn: Turn, start: list[tuple[Words, int]]) -> list[Any]:
        carried = [vector for vector, _ in start]
        for position in range(min(counts)):
            carried = turn(position, carried)
        return carried


_BACKEND = NumpyBackend()


class Interpreted:
    piece_lanes = 1 << 15  # small enough for the temporaries to stay in cache
    max_threads = 4  # more would only wait for the interpreter lock

    def __init__(self, kernel: Kernel, element_flags: bool) -> None:
        self._body, self._input_ports = kernel.body, kernel.inputs
        self._element_flags = element_flags
        self._output_ports = kernel.output_ports(element_flags)

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Words], lanes: int) -> int:
        ports = self._input_ports
        arguments: list[Any] = [
            _series(x, port) if isinstance(port, Steps) else _load(x, port, lanes)
            for x, port in zip(inputs, ports, strict=True)
        ]
        if isinstance(ports[0], Halves):
            half = ports[0].bits // 2
            arguments = [(arguments[0] >> half).resize(half), arguments[0].resize(half)]
        results, flags = evaluate(self._body, arguments, self._element_flags)
        for output, port, result in zip(outputs, self._output_ports, results, strict=True):
            np.copyto(output.reshape(-1), _unsigned(result)[:: port.per], casting="unsafe")
        if isinstance(flags, Lanes):
            return int(np.bitwise_or.reduce(flags.vector)) & 0xFF
        # NumPy 1 would compare a uint64 with a Python int as doubles.
        raised = (x.flags for x in flags if int(_unsigned(x.witness).max()) > x.limit)
        return reduce(or_, map(int, raised), 0)


def _unsigned(lanes: Lanes) -> Any:
    return lanes.vector.view(_UNSIGNED[lanes.bits])


def _series(window: Window, port: Steps) -> Series:
    steps, start, stop = window

    def read(index: tuple[Any, ...]) -> Lanes:
        return _load(gather(steps[(*index, ...)], start, stop), port, stop - start)

    return Series(read, port.lengths, steps.shape[: len(port.lengths)])


def _load(operand: Operand, port: Port, lanes: int) -> Lanes:
    if isinstance(operand, int):
        return Lanes(_BACKEND, None, port.bits).like(operand)
    if isinstance(operand, Counter):
        start = np.uint64(operand.start % (1 << 64))
        words = (np.arange(lanes, dtype=np.uint64) + start).astype(_SIGNED[port.bits])
    else:
        # A copy, since the flags may still depend on it once an in-place output is written.
        words = operand.reshape(-1).view(_SIGNED[port.bits])
        words = words.copy() if port.per == 1 else words.repeat(port.per)
    return Lanes(_BACKEND, words, port.bits)
