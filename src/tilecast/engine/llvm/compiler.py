"""Compiles LLVM text for a CPU. Importing this module loads LLVM."""

import sys
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tilecast.engine.kernel import Access, FloatRoute, Halves, Kernel, Port
from tilecast.engine.llvm.ir import VectorIR
from tilecast.engine.llvm.loop import trace
from tilecast.engine.llvm.x86 import Avx2IR, Avx512IR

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
        return Target(triple, "x86-64" if triple.startswith("x86_64") else "generic")
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def object_code(text: str, target: Target) -> bytes:
    machine = target.machine()
    return bytes(machine.emit_object(target.parse(text, machine)))


class JitCode:
    """Functions that LLVM has loaded.

    They are freed with this object, but not when the interpreter exits. Raises OSError where
    executable memory is forbidden.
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


def float_route(kernel: Kernel, element_flags: bool, target: Target) -> FloatRoute | None:
    """Returns the route to take, if any.

    Only x86-64 has routes: AArch64 detects tininess before rounding, so its flags would differ.
    """
    route = kernel.float_route
    if route is None or not (target.is_x86 and target.has("avx2", "fma", "f16c")):
        return None
    return None if element_flags and any(route.raises) else route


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
