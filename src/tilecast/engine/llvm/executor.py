"""Gets a kernel's machine code, from the disk or from the compiler, and runs it as jobs."""

import ctypes
import marshal
import math
import re
import struct
import sys
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tilecast.engine import cache as disk
from tilecast.engine.kernel import Access, FloatRoute, Kernel, Operand, Steps, Words
from tilecast.engine.llvm import loader
from tilecast.engine.llvm.job import (
    IS_X86,
    LANES_TO_SHARE,
    MOST_THREADS,
    Header,
    Pool,
    Record,
    Role,
    job_functions,
)
from tilecast.engine.llvm.objects import data_address
from tilecast.engine.llvm.scalar import Function, module_text
from tilecast.engine.runs import Rows
from tilecast.engine.threads import thread_count

if TYPE_CHECKING:
    from tilecast.engine.llvm.compiler import Target

PIECE_LANES = 1 << 13
CLAIMS_PER_THREAD = 4
LONGEST_JOB = 1 << 24  # lanes; they take milliseconds, so Ctrl-C is noticed soon

# An interpreter that is linked to a fixed address lies from 4 MiB up, and its heap follows it.
_ADDRESS = re.compile(r" \d{7,}\b")
_MASK_ALL_EXCEPTIONS = 0x1F80
_ROUNDING_CONTROL = {"rne": 0, "rtm": 1 << 13, "rtp": 2 << 13, "rtz": 3 << 13}


class MachineCode(Protocol):
    def address(self, function: str) -> int: ...


def machine_code(
    write: Callable[["Target"], tuple[str, Any]],
    baseline: bool,
    name: str | None,
    symbols: Mapping[str, int] = {},
) -> tuple[MachineCode, Any]:
    """Returns the code of the LLVM text that `write` gives, and the plain data that comes with it.

    If the cache holds `name`, then `write` is not called and LLVM is not loaded. The numbers in
    `symbols` are left out of the code until it is loaded. Raises OSError where executable memory is
    forbidden.
    """
    if name and (kept := disk.read(name)):
        elf, facts = marshal.loads(kept)
        with suppress(NotImplementedError):
            return loader.LoadedCode(elf, symbols), facts

    from tilecast.engine.llvm import compiler

    target = compiler.host_target(baseline)
    text, facts = write(target)
    if sys.platform == "linux" and target.triple.startswith(("x86_64-", "aarch64-")):
        elf = compiler.object_code(_with_symbols(text, symbols), target)
        with suppress(NotImplementedError):
            code = loader.LoadedCode(elf, symbols)
            if name:
                disk.write(name, marshal.dumps((elf, facts)))
            return code, facts
    return compiler.JitCode(text, target), facts


def scalar_code(*functions: Function) -> MachineCode:
    """Returns the code of functions that hold addresses, which differ from process to process.

    Every long number becomes a symbol, and what remains of the text names the code in the cache.
    """
    text = module_text(*functions)
    numbers = dict.fromkeys(_ADDRESS.findall(text))
    symbols = {f"address{position}": int(x) for position, x in enumerate(numbers)}
    name = disk.name_of(_with_symbols(text, symbols))
    return machine_code(lambda target: (text, None), True, name, symbols)[0]


def _with_symbols(text: str, symbols: Mapping[str, int]) -> str:
    if not symbols:
        return text
    uses = {f" {number}": f" ptrtoint (ptr @{name} to i64)" for name, number in symbols.items()}
    text = _ADDRESS.sub(lambda number: uses[number[0]], text)
    return "\n".join([text, *(f"@{name} = external dso_local global i8" for name in symbols)])


class Runtime:
    """The code that all kernels share."""

    def __init__(self) -> None:
        self.pool = Pool()
        *inner, run_pieces = job_functions(has_mxcsr=IS_X86)
        self.code = scalar_code(*inner, run_pieces, *self.pool.functions(run_pieces))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # helpers outlive the interpreter
        signature = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)
        self.run_job = signature(self.code.address("run_job"))


runtime = cache(Runtime)


def control_words(route: FloatRoute | None) -> tuple[int, int]:
    """Returns the words `Header.CONTROL` and `Header.RAISES` of a job."""
    invalid, *others = route.raises if route else (0,) * 5
    return (
        _MASK_ALL_EXCEPTIONS | _ROUNDING_CONTROL[route.rounding if route else "rne"],
        int.from_bytes(bytes((invalid, 0, *others)), "little"),  # bit 1: a subnormal operand
    )


class Compiled:
    """A kernel in machine code, for one way of accessing its inputs."""

    piece_lanes = 1 << 16  # copies of strided data should stay in cache
    max_threads = 64

    def __init__(
        self, kernel: Kernel, accesses: Sequence[Access], element_flags: bool, baseline: bool
    ) -> None:
        def write(target: "Target") -> tuple[str, tuple[int, ...]]:
            from tilecast.engine.llvm.compiler import float_route, loop_text

            text, width = loop_text(kernel, accesses, element_flags, target)
            return text, (width, *control_words(float_route(kernel, element_flags, target)))

        self._runtime, name = runtime(), disk.name_of(kernel, accesses, element_flags, baseline)
        self._code, (self._width, *control) = machine_code(write, baseline, name)
        loop = self._code.address("run")
        self._header = [loop, self._width.bit_length() - 1, kernel.group, *control]
        self._ports = kernel.inputs + kernel.output_ports(element_flags)
        self._records: list[int] = []
        for position, port in enumerate(self._ports):
            access = accesses[position] if position < len(accesses) else "output"
            size = self._width * port.bits // 8 // port.per
            advance = {"word": 0, "same": 0, "counter": self._width}.get(access, size)
            is_copied = access == "adjacent" and not isinstance(port, Steps)
            role = Role.OUTPUT if access == "output" else Role.INPUT if is_copied else Role.OTHER
            self._records += 0, advance, role

    def __call__(self, inputs: Sequence[Operand], outputs: Sequence[Words], lanes: int) -> int:
        return int(self._runtime.run_job(self.whole_job((*inputs, *outputs), lanes)))

    def whole_job(self, operands: Sequence[Operand], lanes: int, threads: int = 1) -> bytes:
        """Returns a job that runs contiguous operands as one piece."""
        header = [*self._header, len(operands), 0, lanes, lanes, 0, 1, 1, threads]
        return _packed(header + self._records_of(operands))

    def run(self, operands: Sequence[Operand], lanes: int, rows: Rows | None, steps: int) -> int:
        """Runs the kernel and returns the flags. `rows` is None if the operands are contiguous."""
        if rows is None and lanes < 4 * LANES_TO_SHARE:
            return int(self._runtime.run_job(self.whole_job(operands, lanes)))
        jobs = self.jobs(operands, lanes, rows, steps)
        return int(reduce(or_, (self._runtime.run_job(job) for job in jobs)))

    def run_again(self, jobs: Sequence[bytes], operands: Sequence[Operand]) -> int:
        """Runs earlier jobs on operands that differ only in their addresses and scalar values."""
        flags, bases = 0, array("q", _bases(operands))
        for job in jobs:
            words = array("q", job)
            words[len(Header) : len(Header) + len(bases) * len(Record) : len(Record)] = bases
            self._make_threads(words[Header.THREADS])  # a forked child has none
            flags |= self._runtime.run_job(words.tobytes())
        return flags

    def jobs(
        self, operands: Sequence[Operand], lanes: int, rows: Rows | None, steps: int = 1
    ) -> Iterator[bytes]:
        """Yields jobs to run one after another, each on as many threads as are worth waking."""
        records, axes, row_lanes = self._records_of(operands), [], lanes
        if rows is not None:
            *outer, row_lanes = rows.shape
            records += self._strided(records, operands, rows)
            padding = [0] * (len(records) // len(Record) - len(operands))
            for axis in reversed(range(len(outer))):
                axes += [outer[axis], *(strides[axis] for strides in rows.strides), *padding]

        piece_lanes = max(PIECE_LANES // steps // self._width, 1) * self._width
        pieces = lanes // row_lanes * max(row_lanes // piece_lanes, 1)
        worth = math.isqrt(lanes * steps // LANES_TO_SHARE)
        threads = min(worth, pieces, MOST_THREADS, thread_count()) if worth > 1 else 1
        self._make_threads(threads)
        at_once = min(max(pieces * LONGEST_JOB // (lanes * steps), threads), pieces)
        claim = max(at_once // (threads * CLAIMS_PER_THREAD), 1)
        rank = len(rows.shape) - 1 if rows else 0
        header = [*self._header, len(records) // len(Record), rank, row_lanes, piece_lanes]
        for first in range(0, pieces, at_once):
            share = [first, min(first + at_once, pieces), claim, threads]
            yield _packed(header + share + records + axes)

    def _make_threads(self, threads: int) -> None:
        if threads > self._runtime.pool.size.value:
            self._runtime.pool.grow(threads, self._runtime.code.address("serve"))

    def _records_of(self, operands: Sequence[Operand]) -> list[int]:
        records = self._records.copy()
        records[:: len(Record)] = _bases(operands)
        return records

    def _strided(self, records: list[int], operands: Sequence[Operand], rows: Rows) -> list[int]:
        """Sets the advances, and returns the further records that `trace` describes."""
        words: list[int] = []
        for position, access in enumerate(rows.accesses):
            operand, port = operands[position], self._ports[position]
            if access in ("apart", "across"):
                words.append(rows.strides[position][-1])
                records[position * len(Record) + Record.ADVANCE] = words[-1] * self._width
            if isinstance(port, Steps):
                assert isinstance(operand, np.ndarray)
                assert access != "adjacent" or rows.shape[-1] >= self._width
                own = len(port.lengths)
                words += *operand.shape[:own], *operand.strides[:own]
        return [field for word in words for field in (word, 0, Role.OTHER)]


def _bases(operands: Sequence[Operand]) -> list[int]:
    return [
        data_address(x)
        if isinstance(x, np.ndarray)
        else _signed(x if isinstance(x, int) else x.start)
        for x in operands
    ]


def _signed(word: int) -> int:
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)


def _packed(words: list[int]) -> bytes:
    assert len(words) > len(Header)
    return struct.pack(f"{len(words)}q", *words)
