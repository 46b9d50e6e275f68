"""Compiles a kernel for a CPU, and runs it as jobs. Importing this module loads LLVM."""

import ctypes
import math
import platform
import struct
import sys
import weakref
from array import array
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from tilecast.engine.kernel import Access, FloatRoute, Halves, Kernel, Operand, Port, Steps, Words
from tilecast.engine.llvm.ir import VectorIR
from tilecast.engine.llvm.job import (
    LANES_TO_SHARE,
    MOST_THREADS,
    Header,
    Pool,
    Record,
    Role,
    job_functions,
)
from tilecast.engine.llvm.loop import FUNCTION, trace
from tilecast.engine.llvm.objects import data_address
from tilecast.engine.llvm.scalar import module_text
from tilecast.engine.llvm.x86 import Avx2IR, Avx512IR
from tilecast.engine.runs import Rows
from tilecast.engine.threads import thread_count

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, *features: str) -> bool:
        return all(f"+{name}," in f"{self.features}," for name in features)

    def machine(self) -> Any:
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=2, jit=True
        )

    def parse(self, text: str, machine: Any) -> Any:
        # A context of its own, because the shared one never frees its constants.
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = self.triple, str(machine.target_data)
        module.verify()
        # No optimiser runs: the IR is already vectors, and measured no faster after one.
        return module


@cache
def host_target(baseline: bool) -> Target:
    if sys.maxsize < 1 << 32:
        raise RuntimeError("the generated code needs a 64-bit host")
    triple = llvm.get_process_triple()
    if baseline:
        return Target(triple, "x86-64" if platform.machine() in ("x86_64", "AMD64") else "generic")
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class MachineCode:
    """Compiled functions. They are freed with this object, but not when the interpreter exits.

    Raises OSError where executable memory is forbidden.
    """

    def __init__(self, text: str, target: Target) -> None:
        machine = target.machine()
        self._engine = llvm.create_mcjit_compiler(target.parse(text, machine), machine)
        # The garbage collector might otherwise free the engine's context first, and crash.
        weakref.finalize(self, self._engine.close).atexit = False
        self._engine.finalize_object()
        # LLVM does not report that it could not make the code executable. A process can lose that
        # right at any time and never gets it back, so asking after each compilation is enough.
        llvm.check_jit_execution()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


PIECE_LANES = 1 << 13
CLAIMS_PER_THREAD = 4
LONGEST_JOB = 1 << 24  # lanes; they take milliseconds, so Ctrl-C is noticed soon

_MASK_ALL_EXCEPTIONS = 0x1F80
_ROUNDING_CONTROL = {"rne": 0, "rtm": 1 << 13, "rtp": 2 << 13, "rtz": 3 << 13}


class Runtime:
    """The code that all kernels share."""

    def __init__(self) -> None:
        self.pool, target = Pool(), host_target(baseline=True)
        *inner, run_pieces = job_functions(has_mxcsr=target.is_x86)
        text = module_text(*inner, run_pieces, *self.pool.functions(run_pieces))
        self.code = MachineCode(text, target)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # helpers outlive the interpreter
        signature = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)
        self.run_job = signature(self.code.address("run_job"))


runtime = cache(Runtime)


def float_route(kernel: Kernel, element_flags: bool, target: Target) -> FloatRoute | None:
    """Returns the route to take, if any.

    Only x86-64 has routes: AArch64 detects tininess before rounding, so its flags would differ.
    """
    route = kernel.float_route
    if route is None or not (target.is_x86 and target.has("avx2", "fma", "f16c")):
        return None
    return None if element_flags and any(route.raises) else route


def control_words(route: FloatRoute | None) -> tuple[int, int]:
    """Returns the words `Header.CONTROL` and `Header.RAISES` of a job."""
    invalid, *others = route.raises if route else (0,) * 5
    return (
        _MASK_ALL_EXCEPTIONS | _ROUNDING_CONTROL[route.rounding if route else "rne"],
        int.from_bytes(bytes((invalid, 0, *others)), "little"),  # bit 1: a subnormal operand
    )


def loop_text(
    kernel: Kernel, accesses: Sequence[Access], element_flags: bool, target: Target
) -> tuple[str, int]:
    """Returns the LLVM text of the kernel's loop, and the number of lanes in its vectors."""
    route = float_route(kernel, element_flags, target)
    backend = Avx2IR if target.has("avx2") else VectorIR
    if target.has("avx512bw", "avx512vl", "avx512vbmi"):
        backend = Avx512IR
    lanes = kernel.lanes(backend.register_bits, route.lane_bits if route else None)
    if route and "across" in accesses and min(port.bits for port in kernel.inputs) > 8:
        lanes = backend.register_bits // 32 * kernel.unroll  # more rows would evict one another
    ir = backend(lanes)
    if route and isinstance(whole := kernel.inputs[0], Halves):
        kernel = Kernel(route.body, [Port(whole.bits)], kernel.outputs)
    return trace(
        ir, kernel, route.body if route else kernel.body, accesses, element_flags
    ), ir.lanes


class Compiled:
    """A kernel in machine code, for one way of accessing its inputs."""

    piece_lanes = 1 << 16  # copies of strided data should stay in cache
    max_threads = 64

    def __init__(
        self, kernel: Kernel, accesses: Sequence[Access], element_flags: bool, baseline: bool
    ) -> None:
        self._runtime, target = runtime(), host_target(baseline)
        text, self._width = loop_text(kernel, accesses, element_flags, target)
        self._code = MachineCode(text, target)
        self.route = float_route(kernel, element_flags, target)
        self._header = [
            self._code.address(FUNCTION),
            self._width.bit_length() - 1,
            kernel.group,
            *control_words(self.route),
        ]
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
