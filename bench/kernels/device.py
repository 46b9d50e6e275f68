"""The instructions of a simulated device, in NumPy. Nothing here uses tilecast.

A device has *habits*, which are legal and are drawn from a seed, and at most one fault. An
instruction is told its site, `at`, and goes wrong if the fault is planted there.
"""

import enum
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16, finfo

F16, F32, F64 = np.float16, np.float32, np.float64
EVERYWHERE, NOWHERE = "every line", "no line"


class Kind(enum.Enum):
    TRUNCATES = "a cast truncates"
    TIES_AWAY = "a cast rounds ties away from zero"
    FLUSHES = "a cast flushes subnormals"
    SATURATES = "a function saturates"
    EXTRA_CAST = "an intermediate is stored in 16 bits"
    SKIPPED_CAST = "a cast is skipped"
    ALL_FP16 = "every step is in FP16"
    ESTIMATE = "a function is an 8-bit estimate"
    TERM_LEFT_OUT = "a term is left out"
    WRONG_CONSTANT = "a constant is off"
    NARROW_ACCUMULATOR = "an accumulator has 16 bits"
    TAIL_DROPPED = "a sum drops its tail"
    PADDING_ADDED = "a sum takes in what lies beyond the row"
    TRANSPOSED = "an operand is read transposed"
    WRONG_STRIDE = "an operand is read with another stride"
    SHIFTED = "an operand is read shifted"
    STALE_TILE = "one tile of an operand is stale"
    PAIRED_OTHERWISE = "elements are paired otherwise"
    WRONG_LOGIC = "a mask, a choice or a rescaling is wrong"
    UNWRITTEN_TILE = "one tile of the output is not written"
    CORRUPTION = "random elements of the output are corrupt"


@dataclass(frozen=True)
class Fault:
    kind: Kind
    at: str  # an argument or a variable of the golden, EVERYWHERE or NOWHERE
    also: tuple[str, ...] = ()  # variables whose lines could be blamed as rightly
    value: float | None = None  # what a wrong constant is


class Device:
    def __init__(self, seed, fault=None):
        self.fault, self.fault_was_reached = fault, False
        self._random = np.random.default_rng([*seed, 1])
        habits = np.random.default_rng([*seed, 0])

        def habit(*choices):
            return choices[habits.integers(len(choices))]

        self.sum_order = habit("in turn", "pairwise", "lanes", "chunks")
        self.lanes = habit(8, 64, 128)
        self.backwards = habit(False, False, True)
        self.products_at_once = habit(4, 16, 16, 32, 128, None)  # None leaves the order to BLAS
        self.k_splits = habit(1, 1, 2, 4)
        self.fuses = habit(False, True)
        self.division = habit("rounded", "reciprocal", "to an ulp")
        self.functions = habit("nearest", "either neighbour", "either neighbour", "toward zero")
        self.divides_for_rsqrt = habit(False, True)
        self.rounds_constants = habit(False, True)
        self.softmax_block = habit(64, 128, 256, None)  # None is not online
        self.prefers_last_of_ties = habit(False, True)
        self._salt = np.uint32(habits.integers(1 << 31) * 2 + 1)

    def has(self, kind, at):
        fault = self.fault
        found = fault is not None and fault.kind is kind and fault.at in (at, EVERYWHERE)
        self.fault_was_reached |= found
        return found

    def load(self, x, at):
        """Reads an operand, and widens it to the type that the kernel computes in."""
        return self.read(x, at).astype(F16 if self.has(Kind.ALL_FP16, at) else F32)

    def read(self, x, at):
        if self.has(Kind.TRANSPOSED, at):
            return x.reshape(x.shape[::-1]).T
        if self.has(Kind.SHIFTED, at):
            return np.roll(x, -self._random.choice([1, 8, 16]))
        if self.has(Kind.WRONG_STRIDE, at):
            width = x.shape[-1]
            starts = np.arange(x.size // width)[:, None] * (width + self._random.choice([8, 16]))
            return x.take(starts + np.arange(width), mode="wrap").reshape(x.shape)
        if self.has(Kind.STALE_TILE, at):  # the buffer still holds the tile before
            rows = x.reshape(-1, x.shape[-1]).copy()
            tile = self._some_tile(rows)
            rows[tile] = np.roll(rows, 32, axis=1)[tile]
            return rows.reshape(x.shape)
        return x

    def keep(self, x, at):
        """Holds an intermediate for the next instruction."""
        if self.has(Kind.EXTRA_CAST, at):
            return x.astype((F16, bfloat16)[self._random.integers(2)]).astype(x.dtype)
        return self.read(x, at)

    def store(self, out):
        if self.has(Kind.UNWRITTEN_TILE, NOWHERE):
            rows = out.reshape(-1, out.shape[-1]).copy()
            rows[self._some_tile(rows)] = 0
            return rows.reshape(out.shape)
        if self.has(Kind.CORRUPTION, NOWHERE):
            count = self._random.integers(1, 2 + out.size // 1000)
            noise = self._random.normal(size=count) * np.abs(out.astype(F32)).mean()
            out = out.copy()
            out.flat[self._random.integers(out.size, size=count)] = noise.astype(out.dtype)
        return out

    def _some_tile(self, rows):
        sizes = zip(rows.shape, (16, 32), strict=True)
        starts = [(self._random.integers(max(1, n // size)) * size, size) for n, size in sizes]
        return tuple(slice(start, start + size) for start, size in starts)

    def cast(self, x, dtype, at):
        nearest = x.astype(dtype)
        if self.has(Kind.SKIPPED_CAST, at):
            return x
        if self.has(Kind.TRUNCATES, at):
            return _neighbours(x, dtype)[0]
        if self.has(Kind.TIES_AWAY, at):
            inner, outer = _neighbours(x, dtype)
            return np.where(inner.astype(F64) + outer.astype(F64) == 2.0 * x, outer, nearest)
        if self.has(Kind.FLUSHES, at):
            is_tiny = np.abs(nearest.astype(F32)) < float(finfo(dtype).tiny)
            return np.where(is_tiny, np.zeros_like(nearest), nearest)
        return nearest

    def to_int8(self, x, at):
        whole = np.trunc(x) if self.has(Kind.TRUNCATES, at) else np.rint(x)
        return np.clip(whole, -127, 127).astype(np.int8)

    def constant(self, value, at):
        if self.has(Kind.TERM_LEFT_OUT, at):
            return 0.0
        return self.fault.value if self.has(Kind.WRONG_CONSTANT, at) else value

    def scale(self, x, constant):
        """Multiplies by a constant, which is rounded to the type of `x` or kept in FP32."""
        if self.rounds_constants:
            return x * x.dtype.type(constant)
        return (x.astype(F32) * F32(constant)).astype(x.dtype)

    def multiply_add(self, a, b, c):
        return (a.astype(F64) * b + c).astype(a.dtype) if self.fuses else a * b + c

    def function(self, function, x, at):
        exact = function(x.astype(F64))
        if self.has(Kind.SATURATES, at):
            exact = np.minimum(exact, float(finfo(x.dtype).max))
        if self.has(Kind.ESTIMATE, at):  # a table, indexed by the leading bits of the operand
            return _leading_bits(function(_cell_middle(x)), 9).astype(x.dtype)
        return self._to_an_ulp(exact, x)

    def _to_an_ulp(self, exact, operand):
        nearest = exact.astype(operand.dtype)
        if self.functions == "nearest":
            return nearest
        # The largest finite value is not within an ulp of a result that overflows.
        inner, outer = _neighbours(np.where(np.isinf(nearest), nearest, exact), operand.dtype)
        if self.functions == "toward zero":
            return inner
        # As in hardware, equal operands give equal results.
        scrambled = operand.astype(F32).view(np.uint32) * self._salt
        return np.where(scrambled >> 31, inner, outer)

    def divide(self, a, b, at):
        b = np.asarray(b, a.dtype)
        if self.has(Kind.ESTIMATE, at):
            return a * self.function(np.reciprocal, b, at)
        if self.division == "reciprocal":
            return a * (np.ones_like(b) / b)
        return a / b if self.division == "rounded" else self._to_an_ulp(a.astype(F64) / b, a)

    def rsqrt(self, x, at):
        if self.divides_for_rsqrt and not self.has(Kind.ESTIMATE, at):
            return 1 / np.sqrt(x)
        return self.function(lambda v: v**-0.5, x, at)

    def sigmoid(self, x, at):
        return self.divide(np.ones_like(x), 1 + self.function(np.exp, -x, None), at)

    def _terms(self, x, at, count):
        """The terms that a sum along the last axis really takes."""
        if self.has(Kind.TAIL_DROPPED, at):
            return x[..., :-count]
        if self.has(Kind.PADDING_ADDED, at):
            return np.concatenate([x, np.roll(x, -1, axis=-2)[..., :count]], axis=-1)
        return x

    def _tail_length(self, length):
        return length % 16 or int(self._random.choice([1, 8, 16, 32, 64]))

    def sum(self, x, at):
        """Sums the last axis in FP32, and keeps that axis."""
        length = x.shape[-1]
        terms = self._terms(x, at, self._tail_length(length) if length > 64 else 1).astype(F32)
        if self.has(Kind.NARROW_ACCUMULATOR, at):
            lanes = _in_turn(_grouped(terms, 64).astype(F16).swapaxes(-1, -2))
            return lanes.astype(F32).sum(-1, keepdims=True)
        if self.backwards:
            terms = terms[..., ::-1]
        if self.sum_order == "in turn":
            total = _in_turn(terms)
        elif self.sum_order == "pairwise":
            total = _tree(terms)
        elif self.sum_order == "lanes":
            total = _tree(_in_turn(_grouped(terms, self.lanes).swapaxes(-1, -2)))
        else:
            total = _in_turn(_tree(_grouped(terms, self.lanes)))
        return total[..., None].astype(x.dtype)

    def mean(self, x, at):
        return self.divide(self.sum(x, at), self.constant(x.shape[-1], at), None)

    def matmul(self, a, b, at):
        count = self._tail_length(len(b))
        a, b = self._terms(a, at, count), self._terms(b.T, at, count).T
        if a.dtype == np.int8:  # FP64 holds these sums exactly
            return (a.astype(F64) @ b.astype(F64)).astype(np.int32)
        if self.has(Kind.NARROW_ACCUMULATOR, at):
            return _accumulate(a, b, 128, F16).astype(a.dtype)
        step = -(-len(b) // self.k_splits)
        parts = [(a[:, k : k + step], b[k : k + step]) for k in range(0, len(b), step)]
        if self.products_at_once is None:
            sums = [left.astype(F32) @ right.astype(F32) for left, right in parts]
        else:
            sums = [_accumulate(*part, self.products_at_once, F32) for part in parts]
        return sum(sums[::-1] if self.backwards else sums).astype(a.dtype)

    def top_k(self, scores, count):
        if not self.prefers_last_of_ties:
            return np.argsort(-scores, axis=-1, kind="stable")[..., :count]
        return np.argsort(scores, axis=-1, kind="stable")[..., ::-1][..., :count].copy()


def _neighbours(x, dtype):
    """The nearest values of the type toward zero and away from it. They are equal if exact."""
    nearest = x.astype(dtype)
    codes = nearest.view(f"u{nearest.itemsize}")
    size, rounded = np.abs(x), np.abs(nearest.astype(x.dtype))
    return (codes - (rounded > size)).view(dtype), (codes + (rounded < size)).view(dtype)


def _cell_middle(x):
    fraction, exponent = np.frexp(x.astype(F64))
    return np.ldexp((np.floor(fraction * 512) + 0.5) / 512, exponent)


def _leading_bits(x, count):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 2**count), exponent - count)


def _grouped(x, size):
    size = min(size, x.shape[-1])
    padding = np.zeros((*x.shape[:-1], -x.shape[-1] % size), x.dtype)
    return np.concatenate([x, padding], axis=-1).reshape(*x.shape[:-1], -1, size)


def _in_turn(x):
    return np.cumsum(x, axis=-1)[..., -1]


def _tree(x):
    while x.shape[-1] > 1:
        pairs = _grouped(x, 2)
        x = pairs[..., 0] + pairs[..., 1]
    return x[..., 0]


def _accumulate(a, b, at_once, dtype):
    """Adds so many exact products at a time to a running sum, which is rounded each time."""
    a, b = a.astype(F64), b.astype(F64)
    total = np.zeros((len(a), b.shape[1]), dtype)
    for k in range(0, len(b), at_once):
        np.add(total, a[:, k : k + at_once] @ b[k : k + at_once], out=total, casting="same_kind")
    return total
