"""Writing LLVM functions on 64-bit words, in Python's own notation.

Addresses, counts and truth values are all words, and so is whatever a function takes or returns.
On 64-bit hosts that is also how C functions pass integers and pointers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

WORD_BYTES = 8


def _operator(instruction: str) -> Callable[[Word, Word | int], Word]:
    return lambda a, b: a.function.emit(f"{instruction} i64 {a}, {_text(b)}")


def _comparison(condition: str) -> Callable[[Word, Word | int], Word]:
    def compare(a: Word, b: Word | int) -> Word:
        truth = a.function.emit(f"icmp {condition} i64 {a}, {_text(b)}")
        return a.function.emit(f"zext i1 {truth} to i64")

    return compare


def _text(value: Word | int) -> str:
    return str(value if isinstance(value, Word) else int(value))


class Word:
    """A 64-bit value, unsigned except in `>>`.

    As an address, `word[i]` is the i-th word from there.
    """

    def __init__(self, function: Function, name: str) -> None:
        self.function, self._name = function, name

    def __str__(self) -> str:
        return self._name

    def __bool__(self) -> bool:
        raise TypeError("a word is not known yet; use Function.when()")

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __floordiv__, __mod__, __rshift__ = _operator("udiv"), _operator("urem"), _operator("ashr")
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __gt__, __ge__ = _comparison("ult"), _comparison("ugt"), _comparison("uge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def choose(self, chosen: Word | int, otherwise: Word | int) -> Word:
        sides = f"i64 {_text(chosen)}, i64 {_text(otherwise)}"
        return self.function.emit(f"select i1 {self.truth()}, {sides}")

    def min(self, other: Word | int) -> Word:
        return (self < other).choose(self, other)

    def max(self, other: Word | int) -> Word:
        return (self > other).choose(self, other)

    def truth(self) -> Word:
        return self.function.emit(f"icmp ne i64 {self}, 0")

    def pointer(self) -> Word:
        return self.function.emit(f"inttoptr i64 {self} to ptr")

    def at(self, index: Word | int) -> Word:
        return self + index * WORD_BYTES

    def __getitem__(self, index: Word | int) -> Word:
        return self.at(index).load()

    def __setitem__(self, index: Word | int, value: Word | int) -> None:
        self.function.write(f"store i64 {_text(value)}, ptr {self.at(index).pointer()}")

    def load(self, bits: int = 64) -> Word:
        value = self.function.emit(f"load i{bits}, ptr {self.pointer()}")
        return value if bits == 64 else self.function.emit(f"zext i{bits} {value} to i64")

    def store(self, value: Word, bits: int) -> None:
        cut = self.function.emit(f"trunc i64 {value} to i{bits}")
        self.function.write(f"store i{bits} {cut}, ptr {self.pointer()}")

    def copy_from(self, source: Word, size: Word) -> None:
        arguments = f"ptr {self.pointer()}, ptr {source.pointer()}, i64 {size}, i1 false"
        self.function.write(f"call void @llvm.memcpy.p0.p0.i64({arguments})")

    def atomic_load(self) -> Word:
        return self.function.emit(f"load atomic i64, ptr {self.pointer()} acquire, align 8")

    def atomic(self, operation: str, value: Word | int) -> Word:
        """Applies "add" or "xchg", and returns what was there before."""
        operands = f"ptr {self.pointer()}, i64 {_text(value)}"
        return self.function.emit(f"atomicrmw {operation} {operands} acq_rel")

    def replace(self, old: Word | int, new: Word | int) -> Word:
        """Atomically replaces `old` by `new`, and returns whether `old` was there."""
        operands = f"ptr {self.pointer()}, i64 {_text(old)}, i64 {_text(new)}"
        pair = self.function.emit(f"cmpxchg {operands} acq_rel acquire")
        replaced = self.function.emit(f"extractvalue {{i64, i1}} {pair}, 1")
        return self.function.emit(f"zext i1 {replaced} to i64")


class Function:
    def __init__(self, name: str, parameters: int) -> None:
        self.name = name
        self.parameters = [Word(self, f"%p{position}") for position in range(parameters)]
        self._variables: list[str] = []
        self._lines: list[str] = []

    def __str__(self) -> str:
        parameters = ", ".join(f"i64 {x}" for x in self.parameters)
        head = f"define i64 @{self.name}({parameters}) nounwind {{"
        return "\n".join([head, *self._variables, *self._lines, "ret i64 0", "}"])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, instruction: str) -> Word:
        name = f"%w{len(self._lines)}"
        self.write(f"{name} = {instruction}")
        return Word(self, name)

    def word(self, value: Word | int) -> Word:
        return Word(self, _text(value))

    def variable(self, value: Word | int = 0) -> Word:
        """The address of a word on the stack: read and write it as `variable[0]`."""
        name = f"%variable{len(self._variables)}"
        self._variables.append(f"{name} = alloca i64")
        address = self.emit(f"ptrtoint ptr {name} to i64")
        address[0] = value
        return address

    def reserve(self, words: Word) -> Word:
        """Reserves stack memory until the function returns. Do not call it in a loop."""
        return self.emit(f"ptrtoint ptr {self.emit(f'alloca i64, i64 {words}')} to i64")

    def call(self, callee: Function | Word | int, *arguments: Word | int) -> Word:
        target = f"@{callee.name}" if isinstance(callee, Function) else self.word(callee).pointer()
        return self.emit(f"call i64 {target}({', '.join(f'i64 {_text(x)}' for x in arguments)})")

    def leave(self, result: Word | int) -> None:
        self.write(f"ret i64 {_text(result)}")
        self.write(f"unreached{len(self._lines)}:")

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        label = f"when{len(self._lines)}"
        self.write(f"br i1 {condition.truth()}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.write(f"br label %{label}.end\n{label}.end:")

    @contextmanager
    def loop(self, condition: Callable[[], Word]) -> Iterator[None]:
        label = f"loop{len(self._lines)}"
        self.write(f"br label %{label}\n{label}:")
        with self.when(condition()):
            yield
            self.write(f"br label %{label}\n{label}.unreached:")

    @contextmanager
    def count(self, start: Word | int, stop: Word | int) -> Iterator[Word]:
        label = f"count{len(self._lines)}"  # a phi, since no optimiser moves variables to registers
        self.write(f"br label %{label}.start\n{label}.start:\nbr label %{label}\n{label}:")
        index = self.emit(f"phi i64 [{_text(start)}, %{label}.start], [%{label}.n, %{label}.next]")
        with self.when(index < stop):
            yield index
            self.write(f"br label %{label}.next\n{label}.next:\n%{label}.n = add i64 {index}, 1")
            self.write(f"br label %{label}\n{label}.unreached:")


def module_text(*functions: Function) -> str:
    declarations = (
        "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
        "declare void @llvm.x86.sse.stmxcsr(ptr)",
        "declare void @llvm.x86.sse.ldmxcsr(ptr)",
    )
    return "\n".join([*declarations, *map(str, functions)])
