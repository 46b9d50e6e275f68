"""A CPU to compile for, and machine code for the host's. Importing this module loads LLVM."""

import platform
import sys
import weakref
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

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
