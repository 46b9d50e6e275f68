"""The routes through the CPU's float instructions, against the integer bodies.

The NumPy executor always takes the integer body, which the other sweeps compare with the exact
model. A compiled call takes the route, and sums the flags. So inputs that raise the same flags
run together, which shows any flag too many, and then each alone, which shows any that is missing.
The route runs under each of `_HOSTS`, and must leave the host's control word as it found it.
"""

import ctypes
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from unittest import mock

import numpy as np

import tilecast as tc
from proof.judge import MismatchError
from tilecast.engine.llvm.compiler import JitCode, host_target
from tilecast.engine.llvm.scalar import Function, module_text

MODES = ("rne", "rtm", "rtp", "rtz")
Operation = Callable[..., tc.Array]
_SAMPLE = 1 << 18
# MXCSR: as usual; flushing results and operands; rounding upward; both, with every flag raised.
_HOSTS = (0x1F80, 0x9FC0, 0x5F80, 0xDFFF)
_STATUS = 0x3F


def sweeps(size: int = _SAMPLE, modes: tuple[str, ...] = MODES) -> dict[str, partial]:
    """Each returns how many inputs it checked, which is a few times `size`."""
    found = {}
    for mode in modes:
        for name, fmt in itertools.product(
            ("add", "subtract", "multiply", "divide", "fma"), ("fp16", "fp32", "fp64")
        ):
            if (name, fmt) != ("fma", "fp16"):
                found[f"route {fmt} {name} {mode}"] = partial(_arithmetic, name, fmt, mode, size)
        for name, fmt in itertools.product(("sqrt", "reciprocal"), ("fp16", "fp32", "fp64")):
            found[f"route {fmt} {name} {mode}"] = partial(_function, name, fmt, mode, size)
        for name in ("rsqrt", "exp", "log"):  # these only estimate in FP64, whatever the format
            found[f"route fp32 {name} {mode}"] = partial(_function, name, "fp32", mode, size)
        for (source, fmt), (saturate, profile) in itertools.product(
            (("fp32", "fp16"), ("fp16", "fp32"), ("fp64", "fp32"), ("fp32", "fp64")),
            ((False, "pto"), (True, "pto"), (True, "ocp")),
        ):
            cast = partial(
                tc.convert, format=fmt, rounding=mode, saturate=saturate, profile=profile
            )
            name = f"route {source} to {fmt} {mode} {'saturating' if saturate else 'plain'}"
            found[f"{name} {profile}"] = partial(_cast, cast, source, fmt, size)
        found[f"route dequantize {mode}"] = partial(_dequantize, mode, size)
        if mode != "rtz":
            for source in ("fp32", "fp16", "bf16"):
                found[f"route {source} quantize {mode}"] = partial(_quantize, source, mode, size)
    return found


def compare(operation: Operation, *operands: tc.Array) -> int:
    with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"):
        integer = operation(*operands, element_flags=True)
    codes, flags = integer.codes, integer.element_flags

    def check(places: np.ndarray | slice) -> None:
        for word in _HOSTS:
            with _host(word):
                check_result(operation(*(x[places] for x in operands)), places)

    def check_result(result: tc.Array, places: np.ndarray | slice) -> None:
        wrong = np.flatnonzero(result.codes != codes[places])
        if wrong.size or result.flags != np.bitwise_or.reduce(flags[places]):
            first = int(wrong[0]) if wrong.size else 0
            inputs = ", ".join(x.format.hex(x.codes[places][first]) for x in operands)
            gives = f"{result.codes[first]:#x} with {result.flags}"
            raise MismatchError(f"the run of {result.size} with {inputs} gives {gives}")

    check(slice(None))
    for raised in np.unique(flags):
        check(np.flatnonzero(flags == raised))
    for turn, word in enumerate(_HOSTS):
        places = range(turn, codes.size, len(_HOSTS))
        columns = [_singles(x, places) for x in operands]
        with _host(word):
            results = zip(places, map(operation, *columns), flags[places].tolist(), strict=True)
            for place, result, wanted in results:
                if result.flags != wanted:
                    check_result(result, slice(place, place + 1))
    return codes.size


def _singles(x: tc.Array, places: range) -> Iterator[tc.Array]:
    return map(tc.Array, x.codes[places, None], itertools.repeat(x.format))


@contextmanager
def _host(word: int) -> Iterator[None]:
    if not host_target(baseline=True).is_x86:  # no route is taken there
        yield
        return
    exchange = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(_mxcsr().address("exchange"))
    before = exchange(word)
    try:
        yield
    finally:
        after = exchange(before)
    if after | _STATUS != word | _STATUS:  # Python's own arithmetic may raise a flag
        raise MismatchError(f"the control word {word:#x} has become {after:#x}")


@cache
def _mxcsr() -> JitCode:
    f = Function("exchange", 1)
    old, new = f.variable(), f.variable(*f.parameters)
    f.write(f"call void @llvm.x86.sse.stmxcsr(ptr {old.pointer()})")
    f.write(f"call void @llvm.x86.sse.ldmxcsr(ptr {new.pointer()})")
    f.leave(old[0])
    return JitCode(module_text(f), host_target(baseline=True))


def hard_codes(name: str, size: int, seed: int = 0) -> tc.Array:
    """Random codes, many with an exponent near an end or near 1, or a fraction of long runs."""
    fmt, rng = tc.get_format(name), np.random.default_rng(seed)
    top, width = 2 * fmt.bias + 1, fmt.fraction_bits
    near = rng.choice([0, fmt.bias, top], size) + rng.integers(-2, 3, size)
    fields = np.where(rng.random(size) < 0.6, near.clip(0, top), rng.integers(0, top + 1, size))
    runs = (1 << rng.integers(0, width + 1, size)) - (1 << rng.integers(0, width + 1, size))
    ends = rng.choice([0, 0, 1, -1, -2], size)
    kinds = [runs, ends, rng.integers(0, 1 << width, size)]
    fractions = np.choose(rng.integers(0, 3, size), kinds) & ((1 << width) - 1)
    codes = (rng.integers(0, 2, size) * (top + 1) + fields) << width | fractions
    return tc.from_codes(codes.astype(fmt.code_dtype), fmt)


def _nudged(x: tc.Array, seed: int) -> tc.Array:
    steps = np.random.default_rng(seed).integers(-1, 2, x.size).astype(x.codes.dtype)
    return tc.from_codes(x.codes + steps, x.format)


def _arithmetic(name: str, fmt: str, mode: str, size: int) -> int:
    operation = partial(getattr(tc, name), rounding=mode)
    a, b, c = (hard_codes(fmt, size, seed) for seed in range(3))
    # Operands that lead back to a hard code, so that results crowd the ends of the range too.
    inverse = {"add": tc.subtract, "subtract": tc.add, "divide": tc.multiply}.get(name, tc.divide)
    aimed = _nudged(inverse(c, b, element_flags=True), 3)
    if name != "fma":
        return compare(operation, a, b) + compare(operation, aimed, b)
    cancelling = _nudged(tc.subtract(c, tc.multiply(a, b)), 4)
    triples = (a, b, c), (a, b, cancelling), (aimed, b, a)
    return sum(compare(operation, *triple) for triple in triples)


def _function(name: str, fmt: str, mode: str, size: int) -> int:
    operation, y = partial(getattr(tc, name), rounding=mode), hard_codes(fmt, size, 1)
    if fmt == "fp16":
        return compare(operation, _every_fp16(size))
    # Operands next to those whose result is a hard code, or is exact.
    short = tc.from_codes(y.codes >> y.format.bits // 2 << y.format.bits // 2, fmt)
    aimed = tc.multiply(short, short) if name == "sqrt" else tc.divide(1, y)
    return compare(operation, hard_codes(fmt, size)) + compare(operation, _nudged(aimed, 2))


def _every_fp16(size: int) -> tc.Array:
    return tc.from_codes(np.arange(0, 1 << 16, max((1 << 16) // size, 1) | 1, np.uint16), "fp16")


def _cast(cast: Operation, source: str, fmt: str, size: int) -> int:
    if source == "fp16":
        return compare(cast, _every_fp16(size)) + compare(cast, hard_codes(source, size))
    # The destination's values, and the points a quarter, a half and three quarters of a step on.
    values = tc.convert(hard_codes(fmt, size), source, element_flags=True)
    quarter = max(values.format.precision - tc.get_format(fmt).precision - 2, 0)
    steps = (np.arange(size) % 4 << quarter).astype(values.codes.dtype)
    between = [tc.from_codes(x, source) for x in (values.codes + steps, values.codes - steps)]
    inputs = [hard_codes(source, size), *(_nudged(x, 5) for x in between)]
    return sum(compare(cast, x) for x in inputs)


def _multipliers(size: int) -> tc.Array:
    codes = hard_codes("fp32", size, 6).codes & 0x7FFFFFFF
    return tc.from_codes(codes.clip(1, 0x7F7FFFFF), "fp32")


def _affine(function: Operation, **options: object) -> Operation:
    return lambda x, k, z, **more: function(x, multiplier=k, zero_point=z, **options, **more)


def _quantize(source: str, mode: str, size: int) -> int:
    size, count = max(size // 16, min(size, 64)), 0
    rng, k = np.random.default_rng(7), _multipliers(size)
    halves = np.rint(rng.standard_normal(size) * 2.0 ** rng.integers(0, 25, size)) / 2
    aimed = _nudged(tc.convert(tc.divide(halves.astype(np.float32), k), source), 8)
    for fmt, saturate in itertools.product(("s8", "u8"), (False, True)):
        operation = _affine(tc.quantize, format=fmt, rounding=mode, saturate=saturate)
        z = tc.from_codes(rng.integers(0, 256, size, np.uint8), fmt)
        count += sum(compare(operation, x, k, z) for x in (hard_codes(source, size), aimed))
    return count


def _dequantize(mode: str, size: int) -> int:
    size = max(size // 8, min(size, 64))
    q, z = np.random.default_rng(9).integers(0, 256, (2, size), np.uint8)
    operation, k = _affine(tc.dequantize, rounding=mode), _multipliers(size)
    return sum(
        compare(operation, tc.from_codes(q, x), k, tc.from_codes(z, x)) for x in ("s8", "u8")
    )
