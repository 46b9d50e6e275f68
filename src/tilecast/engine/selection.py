"""Choosing the executor for a call."""

import os
import sys
import threading
import warnings
from typing import TYPE_CHECKING, cast

from tilecast.engine.kernel import Access, Executable, Kernel
from tilecast.engine.numpy_executor import Interpreted
from tilecast.errors import ArgumentError

if TYPE_CHECKING:
    from tilecast.engine.llvm.executor import Compiled

# Costs, in the time that the NumPy executor takes for one lane.
_CALL_COST = 1 << 14
_COMPILE_COST = 1 << 21
_LOAD_LLVM_COST = 1 << 21

_SETTINGS = ("", "auto", "numpy", "llvm", "llvm-baseline")

compiler_lock = threading.Lock()
_llvm_failed = False

if hasattr(os, "register_at_fork"):
    # A child must not inherit a compilation that is half done.
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )


def select_executable(
    kernel: Kernel, accesses: tuple[Access, ...], element_flags: bool, lanes: int, steps: int = 1
) -> Executable:
    """Chooses the executor. A kernel is compiled once its time in NumPy would have paid for that.
    """
    setting = os.environ.get("TILECAST_ENGINE", "")
    variant = (setting, element_flags, accesses)
    compiled = kernel.compiled.get(variant)
    if compiled is not None:
        return compiled

    engine = setting.strip().lower()
    if engine not in _SETTINGS:
        raise ArgumentError(
            f"TILECAST_ENGINE must be one of {', '.join(_SETTINGS[1:])}, not {setting!r}"
        )
    kernel.interpreted_work += (lanes + _CALL_COST) * steps
    price = _COMPILE_COST + (0 if "llvmlite.binding" in sys.modules else _LOAD_LLVM_COST)
    if engine.startswith("llvm") or (engine != "numpy" and kernel.interpreted_work >= price):
        with compiler_lock:
            compiled = kernel.compiled.get(variant) or _compile(
                kernel, accesses, element_flags, engine == "llvm-baseline"
            )
            if compiled is not None:
                kernel.compiled[variant] = compiled
                return compiled
    return Interpreted(kernel, element_flags)


def compiled_already(
    kernel: Kernel, accesses: tuple[Access, ...], element_flags: bool
) -> "Compiled | None":
    """The machine code that such a call would run, if there is any yet."""
    variant = (os.environ.get("TILECAST_ENGINE", ""), element_flags, accesses)
    return cast("Compiled | None", kernel.compiled.get(variant))


def _compile(
    kernel: Kernel, accesses: tuple[Access, ...], element_flags: bool, baseline: bool
) -> Executable | None:
    global _llvm_failed
    if _llvm_failed:
        return None
    try:
        from tilecast.engine.llvm.executor import Compiled

        return Compiled(kernel, accesses, element_flags, baseline)
    except (ImportError, OSError, RuntimeError) as error:
        _llvm_failed = True
        warnings.warn(
            f"tilecast cannot use llvmlite ({error}); it gives the same results with NumPy, "
            "more slowly",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
