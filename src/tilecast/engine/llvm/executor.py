"""Compiles a kernel for a CPU and calls it. Importing this module loads LLVM."""

import ctypes
import platform
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from tilecast.engine.kernel import Counter, Kernel, Operand, Words
from tilecast.engine.llvm.avx2 import Avx2IR
from tilecast.engine.llvm.ir import VectorIR
from tilecast.engine.llvm.loop import FUNCTION, trace
from tilecast.engine.numpy_executor import Interpreted
from tilecast.engine.runs import cut, gather

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""

    def machine(self) -> Any:
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=2, jit=True
        )


@cache
def host_target(baseline: bool) -> Target:
    triple = llvm.get_process_triple()
    if baseline:
        return Target(triple, "x86-64" if platform.machine() in ("x86_64", "AMD64") else "generic")
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def vector_lanes(kernel: Kernel) -> int:
    """Two AVX2 registers a value: enough independent work, and few spills."""
    return max(512 // max(kernel.lane_bits, 16), 16, kernel.group)


def build_module(
    kernel: Kernel, kinds: Sequence[type], element_flags: bool, target: Target, machine: Any
) -> Any:
    backend = Avx2IR if "+avx2" in target.features.split(",") else VectorIR
    text = trace(backend(vector_lanes(kernel)), kernel, kinds, element_flags)
    # A context of its own, because the shared one never frees its constants.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # No optimiser runs: the IR is already vectors, and measured no faster after one.
    return module


class Compiled:
    piece_lanes = 1 << 19
    longest_piece = 1 << 23  # some milliseconds, so that Ctrl-C is heard
    max_threads = 64

    def __init__(
        self, kernel: Kernel, kinds: Sequence[type], element_flags: bool, baseline: bool
    ) -> None:
        target = host_target(baseline)
        machine = target.machine()
        module = build_module(kernel, kinds, element_flags, target, machine)
        self._engine = llvm.create_mcjit_compiler(module, machine)  # owns the machine code
        # The garbage collector might otherwise free the engine's context first, and crash.
        weakref.finalize(self, self._engine.close).atexit = False
        self._engine.finalize_object()
        self._ports = kernel.inputs + kernel.output_ports(element_flags)
        self._vector_lanes = vector_lanes(kernel)
        self._interpreted = Interpreted(kernel, element_flags)
        types = [ctypes.c_void_p if issubclass(k, np.ndarray) else ctypes.c_uint64 for k in kinds]
        types += [ctypes.c_void_p] * (len(self._ports) - len(kinds))
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, *types)
        self._function = signature(self._engine.get_function_address(FUNCTION))

    def __call__(self, inputs: Sequence[Operand], outputs: Sequence[Words], lanes: int) -> int:
        whole = lanes - lanes % self._vector_lanes
        flags = self._call(whole, (*inputs, *outputs)) if whole else 0
        return flags if whole == lanes else flags | self._run_tail(inputs, outputs, whole, lanes)

    def _call(self, lanes: int, operands: Sequence[Operand]) -> int:
        arguments = [
            x.ctypes.data if isinstance(x, np.ndarray) else x if isinstance(x, int) else x.start
            for x in operands
        ]
        return int(self._function(lanes, *arguments))

    def _run_tail(
        self, inputs: Sequence[Operand], outputs: Sequence[Words], start: int, stop: int
    ) -> int:
        """Runs the last few lanes in scratch arrays, so that no vector reaches past the real ones.

        The scratch inputs repeat the real lanes, and so raise no other flag.
        """
        if any(isinstance(operand, Counter) for operand in inputs):  # a counter does not repeat
            tails = [
                cut(x, port, start, stop) for x, port in zip(inputs, self._ports, strict=False)
            ]
            ports = self._ports[len(inputs) :]
            rooms = [gather(y, start // p.per, y.size) for y, p in zip(outputs, ports, strict=True)]
            return self._interpreted(tails, rooms, stop - start)
        scratch: list[Operand] = []
        for operand, port in zip((*inputs, *outputs), self._ports, strict=True):
            if isinstance(operand, np.ndarray):
                tail = operand.reshape(-1)[start // port.per :]
                scratch.append(tail.take(_first(self._vector_lanes // port.per), mode="wrap"))
            else:
                scratch.append(operand)
        flags = self._call(self._vector_lanes, scratch)
        for position, output in enumerate(outputs, len(inputs)):
            tail = output.reshape(-1)[start // self._ports[position].per :]
            tail[:] = np.asarray(scratch[position])[: tail.size]
        return flags


@cache
def _first(count: int) -> Words:
    return np.arange(count)
