"""What the sweeps share: asking the exact model, and comparing an operation with its answers."""

import ctypes
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

import tilecast as tc
from tilecast.exact.conversion import convert_value
from tilecast.exact.values import Value
from tilecast.ops.registry import OPERATIONS
from tilecast.plans.conversion import resolve_conversion

Expected = tuple[np.ndarray, np.ndarray]  # codes and flags; length 1 if all elements are alike
MODES = [mode.value for mode in tc.Rounding]
_TWO_VECTORS = 64
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 3)(("memcmp", ctypes.CDLL(None)))


class MismatchError(AssertionError):
    pass


def exact_results(
    values: Iterable[Value], source: str, destination: str, rounding: str, saturate: bool
) -> Expected:
    conversion = resolve_conversion(source, destination, rounding, saturate)
    codes, flags = zip(*(convert_value(value, conversion) for value in values), strict=True)
    return np.array(codes, conversion.destination.code_dtype), np.array(flags, np.uint8)


def try_operation(
    name: str, source: tc.Format | str, modes: Iterable[str] = (), **options: object
) -> None:
    """Asks for the loops that `check` runs, in each of the modes if any are given."""
    fmt = tc.get_format(source)
    operands = [tc.from_codes([1 << max(fmt.bits - 3, 0)] * 2, fmt)] * len(
        OPERATIONS[name].operands
    )
    for more in [{"rounding": mode} for mode in modes] or [{}]:
        for each in (False, True):
            getattr(tc, name)(*operands, **options, **more, element_flags=each)


def check(
    operation: Callable[..., tc.Array], expected: Expected, name: Callable[[int], str]
) -> None:
    """Per-element and summed flags are separate kernels, so both run. `name` tells an input."""
    codes, flags = expected
    detailed, summed = operation(element_flags=True), operation()
    for what, actual, wanted in (
        ("code", detailed.codes, codes),
        ("flags", detailed.element_flags, flags),
        ("code", summed.codes, codes),
    ):
        if not _equal(actual, wanted):
            index = int(np.argmax(actual != wanted))
            right = np.broadcast_to(wanted, actual.shape)[index]
            raise MismatchError(f"{name(index)} gives {what} {actual[index]:#x}, not {right:#x}")
    raised = tc.Flags(int(np.bitwise_or.reduce(flags)))
    if not detailed.flags == summed.flags == raised:
        raise MismatchError(f"the run from {name(0)} raises {summed.flags}, not {raised}")


def check_rearranged(x: tc.Array, expected: Expected, **options: object) -> None:
    """Checks `tc.convert(x, **options)` for the faults that inputs in order would hide.

    Neighbours mostly share a result, which hides lanes that are mixed up or never written. And
    the summed flags of many inputs hide one that raises too much or too little.
    """
    codes, flags = expected

    def check_at(order: np.ndarray) -> None:
        check(
            partial(tc.convert, x[order], **options),
            (codes[order], flags[order]),
            lambda index: f"{x.format} {x.format.hex(x.codes[order[index]])}",
        )

    shuffled = np.random.default_rng(0).permutation(x.size)
    check_at(shuffled)
    quiet = np.flatnonzero(flags == 0)
    for raised in np.unique(flags):
        alike = shuffled[flags[shuffled] == raised]
        check_at(alike)
        if raised and quiet.size:
            for lane, position in enumerate(np.resize(alike, _TWO_VECTORS)):
                check_at(np.where(np.arange(_TWO_VECTORS) == lane, position, quiet[0]))


def _equal(actual: np.ndarray, wanted: np.ndarray) -> bool:
    """Large arrays are compared as bytes, in a third of NumPy's time."""
    contiguous = actual.flags.c_contiguous and wanted.flags.c_contiguous
    if actual.size < 1 << 12 or actual.dtype != wanted.dtype or not contiguous:
        return bool((actual == wanted).all())
    start, step = actual.ctypes.data, actual.itemsize
    if wanted.size == 1:  # each element equals the next
        return actual[0] == wanted[0] and not _memcmp(start, start + step, actual.nbytes - step)
    return actual.shape == wanted.shape and not _memcmp(start, wanted.ctypes.data, actual.nbytes)
