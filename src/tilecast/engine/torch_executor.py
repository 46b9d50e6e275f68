"""Evaluates a kernel with torch operations, on the device of its operands.

It keeps to what accelerators and tracing compilers have: signed integers, shifts by less than the
width, and no value that goes back to the host. A body is recorded once and then replayed, without
the steps that it repeats or that only its flags need. It takes no kernel that folds.
"""

import operator
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from tilecast._support.optional import require
from tilecast.engine.backend import Arithmetic, Branch, Comparison, Logic, Vector
from tilecast.engine.kernel import Halves, Kernel, evaluate
from tilecast.engine.lanes import Lanes

torch = require("torch", "tilecast.torch")
Tensor = Any

WORDS = {8: torch.int8, 16: torch.int16, 32: torch.int32, 64: torch.int64}

_CACHED_PROGRAMS = 256
_FUNCTIONS = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "ashr": torch.bitwise_right_shift,
    "smin": torch.clamp_max,
    "smax": torch.clamp_min,
    "eq": torch.eq,
    "ne": torch.ne,
    "slt": torch.lt,
    "sgt": torch.gt,
    "sle": torch.le,
    "sge": torch.ge,
}


def signed(word: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (word + half) % (2 * half) - half


def run_on_tensors(kernel: Kernel, *inputs: Tensor) -> list[Tensor]:
    """The kernel's outputs. Words are held in the signed type of their port's width.

    The inputs broadcast, and an output has the shape of those that it depends on. So what follows
    from a block's scale alone is computed once for the block. Groups lie along the last axis.
    """
    program = _program(kernel)
    values = dict(zip(program.inputs, inputs, strict=True))
    for result, function, arguments, spent in program.steps:
        values[result] = function(*(values[x] if type(x) is _Value else x for x in arguments))
        for value in spent:
            del values[value]
    return [values[value] for value in program.outputs]


class _Value:
    """Stands for a tensor while a body is recorded."""


class _Step(NamedTuple):
    result: _Value
    function: Callable[..., Tensor]
    arguments: tuple[Any, ...]
    spent: set[_Value]  # the arguments that no later step reads


class _Program(NamedTuple):
    inputs: list[_Value]
    steps: list[_Step]
    outputs: list[_Value]


@lru_cache(maxsize=_CACHED_PROGRAMS)
def _program(kernel: Kernel) -> _Program:
    inputs = [_Value() for _ in kernel.inputs]
    recorder = _Recorder(inputs[0])
    arguments = [
        Lanes(recorder, x if port.per == 1 else recorder.call(_repeated, x, port.per), port.bits)
        for x, port in zip(inputs, kernel.inputs, strict=True)
    ]
    if isinstance(kernel.inputs[0], Halves):
        half = kernel.inputs[0].bits // 2
        arguments = [(arguments[0] >> half).resize(half), arguments[0].resize(half)]
    outputs = []
    for lanes, port in zip(evaluate(kernel.body, arguments, False)[0], kernel.outputs, strict=True):
        words = recorder.held(lanes.resize(port.bits).vector, port.bits)
        outputs.append(words if port.per == 1 else recorder.call(_firsts, words, port.per))

    needed, steps = set(outputs), []
    for (function, given), result in reversed(recorder.calls.items()):
        if result in needed:
            spent = {x for x in given if type(x) is _Value} - needed
            steps.append(_Step(result, function, given, spent))
            needed |= spent
    return _Program(inputs, steps[::-1], outputs)


class _Recorder:
    """A backend that records torch calls. A vector is a `_Value`, or an int for a constant."""

    def __init__(self, first_input: _Value) -> None:
        self._first_input = first_input  # constants are made on its device
        self.calls: dict[tuple[Callable[..., Tensor], tuple[Any, ...]], _Value] = {}

    def call(self, function: Callable[..., Tensor], *arguments: Any) -> _Value:
        return self.calls.setdefault((function, arguments), _Value())

    def held(self, a: Vector, bits: int) -> _Value:
        """Makes a tensor of a constant, since torch needs a tensor as its first operand."""
        return a if type(a) is _Value else self.call(_full, self._first_input, a, bits)

    def constant(self, value: int, bits: int) -> Vector:
        return value

    def arithmetic(self, operation: Arithmetic, a: Vector, b: Vector, bits: int) -> Vector:
        if operation == "xor" and isinstance(a, int) and isinstance(b, int):
            return a ^ b
        if operation == "umin":
            return self.select(self.compare("ugt", a, b, bits), b, a, bits)
        if operation == "usub.sat":
            return self.arithmetic("sub", a, self.arithmetic("umin", a, b, bits), bits)
        if operation in ("shl", "lshr"):
            return self._shift(operation, self.held(a, bits), b, bits)
        return self.call(_FUNCTIONS[operation], self.held(a, bits), b)

    def _shift(self, operation: Arithmetic, a: _Value, count: Vector, bits: int) -> Vector:
        if isinstance(count, int) and not 0 <= count < bits:
            return 0
        short = count if isinstance(count, int) else self.call(torch.bitwise_and, count, bits - 1)
        if operation == "shl":
            shifted = self.call(torch.bitwise_left_shift, a, short)
        else:
            filled = self.call(torch.bitwise_right_shift, a, short)
            shifted = self.call(torch.bitwise_and, filled, self._low_ones(short, bits))
        if isinstance(count, int):
            return shifted
        return self.select(self.compare("eq", short, count, bits), shifted, 0, bits)

    def _low_ones(self, zeros: Vector, bits: int) -> Vector:
        if isinstance(zeros, int):
            return signed((1 << (bits - zeros)) - 1, bits)
        ones = self.arithmetic("ashr", (1 << (bits - 1)) - 1, zeros, bits)
        return self.call(torch.bitwise_or, self.call(torch.bitwise_left_shift, ones, 1), 1)

    def compare(self, comparison: Comparison, a: Vector, b: Vector, bits: int) -> Vector:
        if comparison == "ugt":
            a, b = (self.arithmetic("xor", x, -1 << (bits - 1), bits) for x in (a, b))
            comparison = "sgt"
        return self.call(_FUNCTIONS[comparison], self.held(a, bits), b)

    def logic(self, operation: Logic, a: Vector, b: Vector) -> Vector:
        return self.call(_FUNCTIONS[operation], a, b)

    def invert(self, mask: Vector) -> Vector:
        return self.call(operator.invert, mask)

    def select(self, mask: Vector, a: Vector, b: Vector, bits: int) -> Vector:
        return self.call(torch.where, mask, self.held(a, bits), self.held(b, bits))

    def resize(self, a: Vector, bits: int, new_bits: int, signed: bool) -> Vector:
        resized = self.call(_cast, self.held(a, bits), new_bits)
        if signed or new_bits < bits:
            return resized
        return self.call(torch.bitwise_and, resized, (1 << bits) - 1)

    def bit_length(self, a: Vector, bits: int, at_most: int) -> Vector:
        a = self.held(a, bits)
        length = self.call(_cast, self.call(_bit_length, a), bits)
        if at_most < bits:
            return length
        return self.select(self.compare("slt", a, 0, bits), bits, length, bits)

    def shift_out(self, a: Vector, count: Vector, bits: int) -> tuple[Vector, Vector]:
        a, count = self.held(a, bits), self.arithmetic("and", count, bits - 1, bits)
        almost = self.call(torch.bitwise_left_shift, a, self.call(operator.xor, count, bits - 1))
        return self.arithmetic("ashr", a, count, bits), self.arithmetic("shl", almost, 1, bits)

    def look_up(self, table: tuple[int, ...], index: Vector, bits: int) -> Vector:
        index = index if bits == 32 else self.resize(index, bits, 32, False)
        return self.call(_look_up, table, self.held(index, 32), bits)

    def quotient(self, a: Vector, b: Vector, shift: int, at_most: int) -> Vector:
        return self.call(_quotient, self.held(a, 32), self.held(b, 32), shift)

    def group_max(self, a: Vector, size: int, bits: int) -> Vector:
        return a if isinstance(a, int) else self.call(_group_max, a, size)

    def if_all(self, mask: Vector, then: Branch, otherwise: Branch) -> list[tuple[Vector, int]]:
        return otherwise()  # right for every lane; testing the mask would wait for the device


def _full(like: Tensor, value: int, bits: int) -> Tensor:
    return like.new_full((), value, dtype=WORDS[bits])


def _cast(a: Tensor, bits: int) -> Tensor:
    return a.to(WORDS[bits])


def _bit_length(a: Tensor) -> Tensor:
    """Reads the bit length from an FP32 exponent.

    Adjacent ones are cleared first, so that no rounding can carry into it.
    """
    sparse = a & ~(a >> 1)
    return ((sparse.to(torch.float32).view(torch.int32) >> 23) - 126).clamp_min(0)


def _look_up(entries: tuple[int, ...], index: Tensor, bits: int) -> Tensor:
    # A tensor that is made while tracing belongs to that trace.
    make = _kept_table if type(index) is torch.Tensor else _table
    return make(entries, bits, index.device).index_select(0, index.flatten()).view(index.shape)


def _table(entries: tuple[int, ...], bits: int, device: Any) -> Tensor:
    return torch.tensor([signed(x, bits) for x in entries], dtype=WORDS[bits], device=device)


_kept_table = cache(_table)  # never dropped, since a captured device graph may point to it


def _quotient(a: Tensor, b: Tensor, shift: int) -> Tensor:
    return torch.div(a.long() << shift, b.long(), rounding_mode="trunc").int()


def _group_max(a: Tensor, size: int) -> Tensor:
    return _repeated(a.unflatten(-1, (a.shape[-1] // size, size)).amax(-1), size)


def _repeated(a: Tensor, times: int) -> Tensor:
    return a.unsqueeze(-1).expand(*a.shape, times).flatten(-2)


def _firsts(a: Tensor, per: int) -> Tensor:
    return a[..., ::per]
