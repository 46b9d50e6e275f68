"""Berkeley SoftFloat as the judge of arithmetic, and operands that try it hard."""

import itertools
from functools import cache

import numpy as np
import pytest

import tilecast as tc

sf = pytest.importorskip("softfloatpy")  # it has no build for Python 3.10

_MODES = {
    "rne": sf.RoundingMode.NEAR_EVEN,
    "rna": sf.RoundingMode.NEAR_MAX_MAG,
    "rtz": sf.RoundingMode.MIN_MAG,
    "rtm": sf.RoundingMode.MIN,
    "rtp": sf.RoundingMode.MAX,
}
_FLAGS = {1: tc.Flags.NX, 2: tc.Flags.UF, 4: tc.Flags.OF, 8: tc.Flags.DZ, 16: tc.Flags.NV}
_OUR_FLAGS = [tc.Flags(sum(ours for bit, ours in _FLAGS.items() if n & bit)) for n in range(32)]


def call(function, mode, *operands):
    sf.set_rounding_mode(_MODES[mode])
    sf.set_exception_flags(0)
    code = int.from_bytes(function(*operands).to_bytes(), "big")
    return code, _OUR_FLAGS[sf.get_exception_flags()]


def softfloat_of(operation, kind, codes, fmt, mode):
    """The code and flags of one of our operations, in one of SoftFloat's types and modes."""
    operands = [kind.from_bytes(code.to_bytes(fmt.bits // 8, "big")) for code in codes]
    if operation == "round":
        operands += [_MODES[mode], True]  # which asks for NX
    name = {"fma": "mul_add", "round": "round_to_int"}.get(operation, operation[:3])
    return call(getattr(sf, f"f{fmt.bits}_{name}"), mode, *operands)


def _float32(code):
    return sf.Float32.from_bytes(code.to_bytes(4, "big"))


def softfloat(operation, a, b, fmt, mode):
    """The code and flags of "add", "sub", "mul" or "div". Every NaN comes out canonical."""
    if mode == "rto":  # which SoftFloat's Python binding lacks
        code, flags = softfloat(operation, a, b, fmt, "rtz")
        return code | (tc.Flags.NX in flags), flags
    if mode == "rhb":  # ties go away from zero if positive, and toward it if negative
        code, flags = softfloat(operation, a, b, fmt, "rna")
        return _ties_toward_zero(operation, a, b, fmt) or (code, flags)
    if fmt == "fp32":
        return call(getattr(sf, f"f32_{operation}"), mode, _float32(a), _float32(b))
    if fmt == "fp16":
        x, y = (sf.Float16.from_bytes(code.to_bytes(2, "big")) for code in (a, b))
        return call(getattr(sf, f"f16_{operation}"), mode, x, y)
    # SoftFloat has no BF16 arithmetic. Rounding to odd in FP32 first does no harm.
    wide, first = softfloat(operation, a << 16, b << 16, "fp32", "rtm" if mode == "rtm" else "rtz")
    if tc.Flags.NX in first:
        wide, first = softfloat(operation, a << 16, b << 16, "fp32", "rto")
    code, flags = call(sf.f32_to_bf16, mode, _float32(wide))
    return code, flags | first & ~tc.Flags.UF


def _ties_toward_zero(operation, a, b, fmt):
    """The result of a negative tie, or None for anything else."""
    inner, flags = softfloat(operation, a, b, fmt, "rtz")
    f = tc.get_format(fmt)
    if tc.Flags.NX not in flags or not inner >> (f.bits - 1):
        return None
    x, y = f.value(a), f.value(b)
    exact = {"add": x + y, "sub": x - y, "mul": x * y, "div": y and x / y}[operation]
    step = f.value(inner - 1) - f.value(inner) if f.is_infinite(inner + 1) else None
    step = step or f.value(inner) - f.value(inner + 1)
    return (inner, flags) if exact == f.value(inner) - step / 2 else None


@cache
def hard_pairs(fmt, count=600):
    """All pairs of edge codes, then pairs whose product, quotient or sum lands on an edge."""
    f, rng = tc.get_format(fmt), np.random.default_rng(4)
    bits, bias = f.descriptor.fraction_bits_max, f.descriptor.exponent_bias
    normal, sign = 1 << bits, 1 << (f.bits - 1)
    one, infinity = bias << bits, sign - normal
    edges = [0, 1, 3, normal - 2, normal - 1, normal, normal + 1, 2 * normal - 1, one - 1, one]
    edges += [one + 1, one + normal, infinity - 1, infinity, infinity + 1, infinity + normal // 2]
    a, b = np.array(list(itertools.product(edges, repeat=2))).T
    special = [code for code in edges if code in (0, one) or code >= infinity]
    signed = np.array(list(itertools.product(special + [c | sign for c in special], repeat=2))).T

    def fractions():  # random, short (so that results are exact or ties), or nearly all ones
        cut = rng.integers(0, bits + 1, count)
        short = rng.integers(0, normal, count) >> cut << cut
        return np.where(rng.random(count) < 0.2, normal - 1 - (short >> cut), short)

    first = rng.integers(0, 2 * bias + 1, count)
    target = np.where(rng.random(count) < 0.7, rng.integers(-bits - 2, 3, count), 2 * bias)
    near = first + rng.integers(-bits - 3, 4, count) * rng.integers(0, 2, count)
    second = np.choose(np.arange(count) % 3, [first - target + bias, target - first + bias, near])
    a = np.concatenate([a, first << bits | fractions()])
    b = np.concatenate([b, second.clip(0, 2 * bias) << bits | fractions()])
    pairs = np.stack([a, b]) | sign * rng.integers(0, 2, (2, a.size))
    return np.concatenate([pairs, signed], axis=1).astype(f.code_dtype)
