"""Runs a kernel over whole arrays, on the executor that suits the amount of work."""

import os
import sys
import threading
import warnings
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, cast

import numpy as np

from tilecast.engine.kernel import (
    Access,
    Executable,
    Kernel,
    Operand,
    Port,
    Steps,
    Words,
    variant_of,
)
from tilecast.engine.numpy_executor import Interpreted
from tilecast.engine.runs import (
    cut,
    find_rows,
    gather,
    is_plain,
    plain_accesses,
    scatter,
    with_longer_rows,
)
from tilecast.engine.threads import run_pieces, thread_count
from tilecast.errors import ArgumentError

if TYPE_CHECKING:
    from tilecast.engine.llvm.executor import Compiled

_MOST_WALKS = 16


def run(
    kernel: Kernel,
    inputs: Sequence[Operand],
    outputs: Sequence[Words],
    element_flags: Words | None = None,
) -> int:
    """Fills the outputs and returns the OR of all flags.

    Arrays are read in C order, and may have any shape, strides and byte order. An output may be
    the very same memory as an input, but must not overlap it in any other way. Arrays of one shape
    are walked where they lie, if along the last axis their words are adjacent or broadcast.
    """
    lanes = outputs[0].size * kernel.outputs[0].per
    with_flags = element_flags is not None
    output_ports = kernel.output_ports(with_flags)
    if element_flags is not None:
        outputs = (*outputs, element_flags)

    plain = not kernel.folds
    operands: Sequence[Operand] = (*inputs, *outputs)
    # Preparing the jobs of a fold takes longer than summing a tile, so recent ones are kept.
    forms = (thread_count(), *map(_form, operands)) if kernel.folds else None
    if known := kernel.walks.get(forms):
        accesses, compiled, walk = known
        if select_executable(kernel, accesses, with_flags, lanes) is compiled:
            return cast("Compiled", compiled).run_again(walk, operands)
    # Generated code trusts these sizes.
    for operand, port in zip(operands, kernel.inputs + output_ports, strict=True):
        if isinstance(port, Steps):
            _check_steps(operand, port, outputs[0].shape)
        elif isinstance(operand, np.ndarray):
            if operand.size * port.per != lanes or operand.itemsize * 8 != port.bits:
                raise ValueError(f"{operand.dtype}[{operand.size}] is not {lanes} lanes of {port}")
            plain = plain and is_plain(operand)
    if lanes % kernel.group:
        raise ValueError(f"{lanes} lanes are not whole groups of {kernel.group}")
    if lanes == 0:
        return 0

    if not plain and not kernel.folds and kernel.group == 1:
        operands = with_longer_rows(operands, outputs[0].shape)
        inputs, outputs = operands[: len(inputs)], cast(Sequence[Words], operands[len(inputs) :])
    rows = None if plain else find_rows(kernel, inputs, outputs)
    if kernel.folds and rows is None:
        return _run_on_copies(kernel, inputs, outputs)
    accesses = rows.accesses if rows else plain_accesses(inputs)
    steps = kernel.steps(inputs) if kernel.folds else 1
    executable = select_executable(kernel, accesses, with_flags, lanes, steps)
    if (plain or rows) and not isinstance(executable, Interpreted):
        compiled = cast("Compiled", executable)
        if forms is None:
            return compiled.run(operands, lanes, rows, steps)
        if len(kernel.walks) >= _MOST_WALKS:
            kernel.walks.clear()
        walk = list(compiled.jobs(operands, lanes, rows, steps))
        kernel.walks[forms] = accesses, compiled, walk
        return compiled.run_again(walk, operands)
    if plain and lanes <= executable.piece_lanes:
        return executable(inputs, outputs, lanes)

    def run_piece(start: int, stop: int) -> int:
        sources = [cut(x, port, start, stop) for x, port in zip(inputs, kernel.inputs, strict=True)]
        targets = [
            _output_piece(y, port, start, stop)
            for y, port in zip(outputs, output_ports, strict=True)
        ]
        flags = executable(sources, targets, stop - start)
        for target, output, port in zip(targets, outputs, output_ports, strict=True):
            if not is_plain(output):
                scatter(target, output, start // port.per)
        return flags

    piece = executable.piece_lanes
    return run_pieces(run_piece, lanes, piece, piece, executable.max_threads)


def _form(operand: Operand) -> object:
    """Returns everything about an operand that the checks and the jobs depend on."""
    if isinstance(operand, np.ndarray):
        return operand.shape, operand.strides, operand.dtype
    return type(operand)


def _check_steps(operand: Operand, port: Steps, shape: tuple[int, ...]) -> None:
    own = len(port.lengths)
    if not (
        isinstance(operand, np.ndarray)
        and (operand.ndim, operand.shape[own:]) == (own + len(shape), shape)
        and operand.itemsize * 8 == port.bits
        and all(n in (None, found) for n, found in zip(port.lengths, operand.shape, strict=False))
    ):
        raise ValueError(f"an operand of shape {np.shape(operand)} is not {port} over {shape}")


def _run_on_copies(kernel: Kernel, inputs: Sequence[Operand], outputs: Sequence[Words]) -> int:
    """Runs a fold on whole copies of its operands, since steps cannot be copied in pieces."""
    shape = outputs[0].shape

    def usable(operand: Operand, port: Port) -> Operand:
        if not isinstance(operand, np.ndarray):
            return operand
        distinct = operand[(*(slice(None if step else 1) for step in operand.strides), ...)]
        native = distinct.astype(operand.dtype.newbyteorder("="), copy=False)
        whole = np.broadcast_to(native, operand.shape)
        return whole if isinstance(port, Steps) else whole.reshape(shape)

    copies = [np.empty(shape, y.dtype.newbyteorder("=")) for y in outputs]
    own = len(kernel.outputs)
    flags = run(kernel, list(map(usable, inputs, kernel.inputs)), copies[:own], *copies[own:])
    for output, copy in zip(outputs, copies, strict=True):
        output[...] = copy.reshape(output.shape)
    return flags


def _output_piece(output: Words, port: Port, start: int, stop: int) -> Words:
    """Returns contiguous memory for a piece of the output: the output's own, where possible."""
    if is_plain(output):
        return gather(output, start // port.per, stop // port.per)
    return np.empty((stop - start) // port.per, output.dtype.newbyteorder("="))


# Costs, in the time that the NumPy executor takes for one lane.
_CALL_COST = 1 << 14
_COMPILE_COST = 1 << 21
_LOAD_LLVM_COST = 1 << 21
_OPEN_CACHE_COST = 1 << 16
_WORTH_KEEPING = 1 << 18  # a few runs of a script with such a call repay compiling it
_MOST_PUT_OFF = 4  # such calls; a script with no more would spend most of its time loading LLVM

_SETTINGS = ("", "auto", "numpy", "llvm", "llvm-baseline")
_Recipe = tuple[Kernel, tuple[Access, ...], bool, bool]  # the arguments of `Compiled`

compiler_lock = threading.Lock()
_llvm_failed = False
_large_calls = count(1)  # those whose code the cache lacked
_put_off: list[_Recipe] = []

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
    """Chooses the executor, and gets the machine code if that is the choice."""
    variant = variant_of(accesses, element_flags)
    compiled = kernel.compiled.get(variant)
    if compiled is not None:
        return compiled

    setting = variant[0]
    engine = setting.strip().lower()
    if engine not in _SETTINGS:
        raise ArgumentError(
            f"TILECAST_ENGINE must be one of {', '.join(_SETTINGS[1:])}, not {setting!r}"
        )
    recipe = kernel, accesses, element_flags, engine == "llvm-baseline"
    if engine.startswith("llvm") or (engine != "numpy" and _pays(recipe, lanes, steps)):
        with compiler_lock:
            compiled = kernel.compiled.get(variant) or _compile(recipe)
            if compiled is not None:
                kernel.compiled[variant] = compiled
                return compiled
    return Interpreted(kernel, element_flags)


def _pays(recipe: _Recipe, lanes: int, steps: int) -> bool:
    """Whether machine code is worth its cost.

    It is once the time spent in NumPy would have paid for compiling. It is sooner if the cache has
    the code, or if the call is large and the cache can keep the code for the next process. But a
    script's first few large calls only leave a note there, for its next run. If it goes on to make
    more, they are all compiled.
    """
    kernel = recipe[0]
    before, is_large = kernel.interpreted_work, lanes * steps >= _WORTH_KEEPING
    kernel.interpreted_work = spent = before + (lanes + _CALL_COST) * steps
    if spent >= _COMPILE_COST + (0 if "llvmlite.binding" in sys.modules else _LOAD_LLVM_COST):
        return True
    has_doubled = spent.bit_length() > before.bit_length()  # so that few calls look in vain
    if _llvm_failed or not (is_large or (has_doubled and spent >= _OPEN_CACHE_COST)):
        return False
    from tilecast.engine import cache

    name = cache.name_of(*recipe)
    if name is None:
        return False
    kept = cache.read(name)
    if kept or not (is_large and cache.can_write(name)):
        return bool(kept)
    if kept is not None and recipe not in _put_off:  # an earlier process made this call too
        return True
    if next(_large_calls) <= _MOST_PUT_OFF:
        _put_off.append(recipe)
        cache.write(name, b"")
        return False
    with compiler_lock:
        while _put_off:
            _compile(_put_off.pop())
    return True


def _compile(recipe: _Recipe) -> Executable | None:
    global _llvm_failed
    if _llvm_failed:
        return None
    try:
        from tilecast.engine.llvm.executor import Compiled

        return Compiled(*recipe)
    except (ImportError, OSError, RuntimeError) as error:
        _llvm_failed = True
        warnings.warn(
            f"tilecast cannot use llvmlite ({error}); it gives the same results with NumPy, "
            "more slowly",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
