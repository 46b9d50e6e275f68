"""The operations that an executor provides. `Lanes` documents what each one means."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

Arithmetic = Literal[
    "add",
    "sub",
    "mul",
    "and",
    "or",
    "xor",
    "shl",
    "lshr",
    "ashr",
    "smin",
    "smax",
    "umin",
    "usub.sat",
]
Comparison = Literal["eq", "ne", "slt", "sgt", "sle", "sge", "ugt"]
Logic = Literal["and", "or", "xor"]
FloatOperation = Literal[
    "fadd", "fsub", "fmul", "fdiv", "fma", "sqrt", "sitofp", "fptosi", "fpext", "fptrunc"
]

# An executor's own handle on a vector of integers or of truth values.
Vector = Any
# One side of a branch. It returns vectors with their widths in bits.
Branch = Callable[[], list[tuple[Vector, int]]]
# One iteration of a loop. It takes its position and the carried vectors, and returns the next ones.
Turn = Callable[[Any, list[Vector]], list[Vector]]


class Backend(Protocol):
    def constant(self, value: int, bits: int) -> Vector: ...
    def arithmetic(self, operation: Arithmetic, a: Vector, b: Vector, bits: int) -> Vector: ...
    def compare(self, comparison: Comparison, a: Vector, b: Vector, bits: int) -> Vector: ...
    def logic(self, operation: Logic, a: Vector, b: Vector) -> Vector: ...
    def invert(self, mask: Vector) -> Vector: ...
    def select(self, mask: Vector, a: Vector, b: Vector, bits: int) -> Vector: ...
    def resize(self, a: Vector, bits: int, new_bits: int, signed: bool) -> Vector: ...
    def bit_length(self, a: Vector, bits: int, at_most: int) -> Vector: ...
    def shift_out(self, a: Vector, count: Vector, bits: int) -> tuple[Vector, Vector]: ...
    def look_up(self, table: tuple[int, ...], index: Vector, bits: int) -> Vector: ...
    def quotient(self, a: Vector, b: Vector, shift: int, at_most: int) -> Vector: ...
    def group_max(self, a: Vector, size: int, bits: int) -> Vector: ...
    def if_all(self, mask: Vector, then: Branch, otherwise: Branch) -> list[tuple[Vector, int]]: ...


class LoopBackend(Backend, Protocol):
    """A backend that can loop, as kernels that call `fold` need."""

    def repeat(
        self, counts: list[Any], turn: Turn, start: list[tuple[Vector, int]]
    ) -> list[Vector]: ...


class FloatBackend(Backend, Protocol):
    """A backend with float instructions, which only a `FloatRoute` needs."""

    def float_operation(
        self, operation: FloatOperation, operands: list[Vector], bits: int, new_bits: int
    ) -> Vector: ...
    def is_nan(self, a: Vector, bits: int) -> Vector: ...
