"""What the sweeps share: asking the exact model, and comparing an operation with its answers."""

from collections.abc import Callable, Iterable

import numpy as np

import tilecast as tc
from tilecast.conversion import resolve_conversion
from tilecast.exact.conversion import convert_value
from tilecast.exact.values import Value

Expected = tuple[np.ndarray, np.ndarray]  # codes and flags; length 1 if all elements are alike


class MismatchError(AssertionError):
    pass


def exact_results(
    values: Iterable[Value], source: str, destination: str, rounding: str, saturate: bool
) -> Expected:
    conversion = resolve_conversion(source, destination, rounding, saturate)
    codes, flags = zip(*(convert_value(value, conversion) for value in values), strict=True)
    return np.array(codes, conversion.destination.code_dtype), np.array(flags, np.uint8)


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


def _equal(actual: np.ndarray, wanted: np.ndarray) -> bool:
    if wanted.size == 1:
        return bool(actual.min() == wanted[0] == actual.max())
    return np.array_equal(actual, wanted)
