"""sqrt, rsqrt, reciprocal, exp and log against MPFR.

MPFR is too slow for billions of inputs, so the host's FP64 function goes first. Its result is taken
only where it lies more than 64 of its own last places from every number of 25 bits, and MPFR
decides the rest. MPFR also audits a sample of what was taken, which must be within 8 places.
"""

import itertools
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, partial

import gmpy2
import numpy as np

import tilecast as tc
from proof.doubles import values_of
from proof.judge import Expected, MismatchError, check, exact_results
from tilecast.engine import Counter, Kernel, Lanes, Port, run, where
from tilecast.exact.values import Kind, Value
from tilecast.kernels.core.exponentials import EXP_EXPONENTS
from tilecast.kernels.core.number import Number
from tilecast.kernels.functions import FUNCTIONS, IN_DOUBLES, Function, flagless_route

_MPFR = {
    "sqrt": gmpy2.sqrt,
    "rsqrt": gmpy2.rec_sqrt,
    "reciprocal": lambda x: 1 / x,
    "exp": gmpy2.exp,
    "log": gmpy2.log,
}
_HOST = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "log": np.log,
}
# Every binade that a format can have. Others repeat these results, or scale them.
_BINADES = {
    "sqrt": range(2),
    "rsqrt": range(2),
    "reciprocal": range(1),
    "exp": range(EXP_EXPONENTS[0] - 1, EXP_EXPONENTS[1] + 1),
    "log": range(-1074, 1024),
}
_PART = 300  # binades, so that one part holds all of FP32's
_PIECE = 1 << 16
_CUT = 53 - 25
_REST = (1 << _CUT) - 1
_MARGIN, _AUDITED = 64, 8
_TINY_AFTER_ROUNDING = 2.0**-126 - 2.0**-151
NX, UF, OF, DZ, NV = (np.uint8(tc.Flags[name]) for name in ("NX", "UF", "OF", "DZ", "NV"))


def sweeps() -> dict[str, Callable[[], int]]:
    found: dict[str, Callable[[], int]] = {}
    for name in FUNCTIONS:
        found[f"function {name} fp32 rne"] = partial(sweep_fp32, name)
        for part, first in enumerate(range(0, len(_BINADES[name]), _PART), 1):
            sweep = partial(sweep_leading_bits, name, _BINADES[name][first : first + _PART])
            found[f"function {name} leading bits part {part}"] = sweep
        for fmt, mode in itertools.product(("fp16", "bf16"), tc.Rounding):
            sweep = partial(sweep_sixteen, name, fmt, mode.value)
            found[f"function {name} 16-bit {fmt} {mode.value}"] = sweep
    return found


def sweep_fp32(name: str, stride: int = 1) -> int:
    """Every code, to nearest even. Returns how many inputs it checked."""
    starts, steps = range(0, 1 << 32, _PIECE * stride), np.arange(_PIECE, dtype=np.uint32)
    for start in starts:
        codes = steps + np.uint32(start)
        # Each function is monotonic on a piece, so ends that agree speak for all between them.
        results, flags = _judged_fp32(name, codes[[0, -1]])
        is_flat = results[0] == results[1] and flags[0] == flags[1]
        expected = (results[:1], flags[:1]) if is_flat else _judged_fp32(name, codes)
        operation = partial(getattr(tc, name), codes.view(np.float32))
        check(operation, expected, partial(_naming, name, codes))
    return len(starts) * _PIECE


@np.errstate(all="ignore")
def _judged_fp32(name: str, codes: np.ndarray) -> Expected:
    x = codes.view(np.float32).astype(np.float64)
    operands = _tamed(x) if name == "exp" else x
    y = _settled(_HOST[name](operands), lambda index: _to_odd(name, gmpy2.mpfr(operands[index])))
    rounded = y.astype(np.float32)
    nan, inexact = np.isnan(y), rounded != y
    flags = inexact * (NX | np.isinf(rounded) * OF | (abs(y) < _TINY_AFTER_ROUNDING) * UF)
    if nan.any():
        rounded[nan] = np.nan
        flags = np.where(nan, ~(np.isnan(x) & (codes & 1 << 22 != 0)) * NV, flags)
    return rounded.view(np.uint32), flags | ((x == 0) & np.isinf(y)) * DZ


def sweep_sixteen(name: str, fmt: str, rounding: str, stride: int = 1) -> int:
    """Every code, shuffled. MPFR gives the value, and the exact model rounds it."""
    x, values, index, poles = _sixteen(name, fmt, stride)
    codes, flags = (part[index] for part in exact_results(values, "fp64", fmt, rounding, False))
    operation = partial(getattr(tc, name), x, rounding=rounding)
    check(operation, (codes, flags | poles * DZ), partial(_naming, name, x.codes))
    return x.size


def sweep_leading_bits(name: str, binades: range, stride: int = 1) -> int:
    """The unrounded result of every operand of 24 bits: its first 25, and whether more follow.

    Every mode and every format of up to 24 bits takes its result from these alone.
    """
    ports, body = ([Port(32)] * 3, [Port(64)]), partial(_unrounded, FUNCTIONS[name])
    kernels = [Kernel(body, *ports)]
    if name in IN_DOUBLES:
        route = flagless_route(partial(_unrounded, IN_DOUBLES[name]))
        kernels.append(Kernel(body, *ports, float_route=route))
    signs = (0, 1) if name == "exp" else (0,)
    pieces = list(itertools.product(signs, binades, range(1 << 23, 1 << 24, _PIECE)))
    actual, steps = np.empty(_PIECE, np.int64), np.arange(_PIECE, dtype=np.float64)
    for negative, exponent, start in pieces[::stride]:
        words = _judged_words(name, (steps + start) * (-1) ** negative, exponent - 23)
        wanted = (words + _REST >> _CUT) + (words >> _CUT)  # odd where the two differ
        for kernel in kernels:
            run(kernel, [negative, exponent % (1 << 32), Counter(start)], [actual.view(np.uint64)])
            if not np.array_equal(actual, wanted):
                at = int(np.argmax(actual != wanted))
                operand = f"{'-' * negative}{start + at:#x}p{exponent - 23}"
                raise MismatchError(f"{name}({operand}) has {actual[at]:#x}, not {wanted[at]:#x}")
    return len(pieces[::stride]) * _PIECE


def _unrounded(
    function: Function, negative: Lanes, exponent: Lanes, bits: Lanes
) -> tuple[Lanes, Lanes]:
    """The upper 37 bits of an FP64 code, the last of them sticky. The exponent may wrap."""
    never = bits.never
    x = Number(negative != 0, bits, exponent, never, never, never, 24, -1074, 1023, True)
    y = function(x).with_precision(26).resized(64)
    word = (y.exponent + 1022 << 25) + y.significand & (1 << 36) - 1
    word = where(y.negative, word - (1 << 36), word)
    return where(y.significand == 0, 0, word), bits.like(0)


def _judged_words(name: str, significands: np.ndarray, power: int) -> np.ndarray:
    """The FP64 codes of stand-ins, also where operand or result is outside FP64's range."""

    def by_mpfr(index: int) -> float:
        return _to_odd(name, gmpy2.mul_2exp(gmpy2.mpfr(significands[index]), power), scale[index])

    scale = np.zeros(significands.size, np.int64)
    if name == "log" and abs(power) > 900:
        y = np.log(significands) + power * np.log(2)
    elif name == "exp" and power >= 9 - 23:
        fraction, twos = np.frexp(np.exp(significands * 2.0 ** (power - 2)))
        y, scale = np.square(np.square(fraction)), 4 * twos.astype(np.int64)
    else:
        y = _HOST[name](significands * 2.0**power)
    words = _settled(y, by_mpfr).view(np.int64)
    return words + (scale << 52) & np.iinfo(np.int64).max if name == "exp" else words


def _settled(y: np.ndarray, by_mpfr: Callable[[int], float]) -> np.ndarray:
    """The host's results, made to round to 24 bits or fewer just as the true ones do."""
    words = y.view(np.int64)
    for index in (y.size // 3, y.size - 1):
        right = np.float64(by_mpfr(index))
        apart = abs(int(right.view(np.int64)) - int(words[index]))
        if apart > _AUDITED and not (np.isnan(right) and np.isnan(y[index])):
            raise MismatchError(f"the host gives {y[index]!r} where MPFR gives {right!r}")
    doubtful = np.flatnonzero(words + _MARGIN & _REST <= 2 * _MARGIN)
    for index in doubtful[~np.isnan(y[doubtful])]:
        y[index] = by_mpfr(index)
    return y


def _tamed(x: np.ndarray) -> np.ndarray:
    """exp rises, and has the same FP32 results from these ends on: so MPFR is spared those."""
    ordinary = np.isfinite(x) & (x != 0)
    return np.where(ordinary, np.copysign(abs(x).clip(2.0**-30, 200), x), x)


def _to_odd(name: str, x: gmpy2.mpfr, scale: int = 0) -> float:
    """The result over 2**scale, cut to a double whose last bit tells whether any were lost."""
    if name == "rsqrt" and x == 0:  # MPFR drops the sign, which IEEE 754 and PTO keep
        name = "reciprocal"
    with gmpy2.context(precision=52, round=gmpy2.RoundToZero):
        y = _MPFR[name](x)
    cut = np.float64(gmpy2.mul_2exp(y, -int(scale)))
    return float((cut.view(np.int64) | (y.rc != 0)).view(np.float64))


@lru_cache(maxsize=1)
def _sixteen(
    name: str, fmt: str, stride: int
) -> tuple[tc.Array, list[Value], np.ndarray, np.ndarray]:
    """The operands, their distinct results, which of those each has, and where the poles are."""
    codes = np.random.default_rng(0).permutation(np.arange(0, 1 << 16, stride, dtype=np.uint16))
    x = tc.from_codes(codes, fmt)
    doubles = values_of(codes, x.format)
    operands = _tamed(doubles) if name == "exp" else doubles
    y = np.array([_to_odd(name, gmpy2.mpfr(operand)) for operand in operands])
    is_quiet = np.asarray(x.format.classify(codes)) == tc.ValueClass.QUIET_NAN
    keys = np.where(np.isnan(y), -1 - is_quiet, y.view(np.int64))
    _, firsts, index = np.unique(keys, return_index=True, return_inverse=True)
    values = [_value(y[first], is_quiet[first]) for first in firsts]
    return x, values, index, (doubles == 0) & np.isinf(y)


def _value(y: float, is_quiet: bool) -> Value:
    if np.isnan(y):
        return Value(False, kind=Kind.QUIET_NAN if is_quiet else Kind.SIGNALING_NAN)
    negative = bool(np.signbit(y))
    return Value(negative, kind=Kind.INFINITE) if np.isinf(y) else Value(negative, Fraction(abs(y)))


def _naming(name: str, codes: np.ndarray, index: int) -> str:
    return f"{name} of {codes[index]:#x}"
