"""The CPU's float instructions. Only the body of a `FloatRoute` may use them.

The lanes hold IEEE 754 codes: of 32 or 64 bits, and for `resize` also of 16. Each operation rounds
in the route's mode, keeps subnormals, and raises its flags even if its result is not used. Which
NaN it gives is up to the CPU.
"""

from typing import cast

from tilecast.engine.backend import FloatBackend, FloatOperation
from tilecast.engine.lanes import Lanes, Mask


def add(a: Lanes, b: Lanes) -> Lanes:
    return _apply("fadd", a, b)


def subtract(a: Lanes, b: Lanes) -> Lanes:
    return _apply("fsub", a, b)


def multiply(a: Lanes, b: Lanes) -> Lanes:
    return _apply("fmul", a, b)


def divide(a: Lanes, b: Lanes) -> Lanes:
    return _apply("fdiv", a, b)


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Computes a * b + c. Zero times infinity raises no flag if `c` is a quiet NaN."""
    return _apply("fma", a, b, c)


def sqrt(a: Lanes) -> Lanes:
    return _apply("sqrt", a)


def from_integer(a: Lanes) -> Lanes:
    """Converts signed 32-bit integers to FP32."""
    return _apply("sitofp", a)


def to_integer(a: Lanes) -> Lanes:
    """Truncates FP32 to a signed 32-bit integer. A value that does not fit gives any integer."""
    return _apply("fptosi", a)


def resize(a: Lanes, bits: int) -> Lanes:
    """Converts to the next wider or the next narrower float."""
    if bits == a.bits:
        return a
    if bits not in (a.bits // 2, a.bits * 2):
        raise TypeError(f"no instruction converts floats of {a.bits} bits to {bits}")
    return _apply("fpext" if bits > a.bits else "fptrunc", a, bits=bits)


def is_nan(a: Lanes) -> Mask:
    """Tests for NaN. As any other instruction, it raises invalid for a signalling NaN."""
    return Mask(a.backend, cast(FloatBackend, a.backend).is_nan(a.vector, a.bits), a.bits)


def _apply(operation: FloatOperation, first: Lanes, *others: Lanes, bits: int = 0) -> Lanes:
    backend, bits = cast(FloatBackend, first.backend), bits or first.bits
    vectors = [first.like(x).vector for x in (first, *others)]
    return Lanes(backend, backend.float_operation(operation, vectors, first.bits, bits), bits)
