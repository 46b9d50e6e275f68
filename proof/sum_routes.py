"""The float routes of sums against the integer body, under each control word of `routes.py`.

Flags are summed, so rows that raise the same ones run together, and then a few of them alone.
"""

import itertools
import os
from functools import partial
from unittest import mock

import numpy as np

import tilecast as tc
from proof.judge import MismatchError
from proof.routes import _HOSTS, MODES, Operation, _host, hard_codes

_TYPES = ("fp16", "fp16"), ("fp32", "fp32"), ("fp64", "fp64"), ("fp16", "fp32"), ("fp32", "fp64")
_ROWS = 64  # of every call, since the engine chooses its loop by the shape


def sweeps(size: int = 1 << 11) -> dict[str, partial]:
    stepwise = {
        f"route sum {source} in {accumulator} {mode}": partial(
            _stepwise, source, accumulator, mode, max(size, _ROWS)
        )
        for (source, accumulator), mode in itertools.product(_TYPES, MODES)
    }
    exact = {
        f"route sum exact {source} to {fmt} {mode.value}": partial(
            _exact, source, fmt, mode.value, max(size, _ROWS)
        )
        for source, mode in itertools.product(("fp32", "fp16", "bf16"), tc.Rounding)
        for fmt in (source, "fp64")  # FP64 shows every bit of the route's own sum
    }
    return stepwise | exact


def _stepwise(source: str, accumulator: str, mode: str, size: int) -> int:
    total = partial(tc.sum, accumulator=accumulator, rounding=mode)
    return _several_trees(partial(total, order="a2-row"), source) + sum(
        _compare(partial(total, order=order), _hard_rows(source, size, length))
        for length, order in itertools.product((3, 37), ("sequential", "pairwise"))
    )


def _several_trees(total: Operation, source: str) -> int:
    """Many sums take several trees in a pass, and a few sums take one."""
    x = tc.convert(np.random.default_rng(0).standard_normal((4 * _ROWS, 1000)), source)
    x.codes.flat[::499] = hard_codes(source, x.size).codes[::499]
    with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"):
        parts = [total(x[first : first + 32]) for first in range(0, len(x), 32)]
    codes = np.concatenate([part.codes for part in parts])
    flags = np.bitwise_or.reduce([part.flags for part in parts])
    for word in _HOSTS:
        with _host(word):
            result = total(x)
        if result.flags != flags or not np.array_equal(result.codes, codes):
            raise MismatchError("the sums differ when a pass takes several trees")
    return len(x)


def _exact(source: str, fmt: str, mode: str, size: int) -> int:
    total = partial(tc.sum, order="exact", format=fmt, rounding=mode)
    return sum(
        _compare(total, rows(source, size, length))
        for length, rows in itertools.product((3, 37), (_hard_rows, _rows_at_the_limit))
    )


def _hard_rows(source: str, size: int, length: int) -> tc.Array:
    x = hard_codes(source, size * length).reshape(size, length)
    if length > 3:  # or nearly every row would have a NaN
        x.codes[:, 2:][x.format.is_nan(x.codes[:, 2:])] = 1
    return x


def _rows_at_the_limit(source: str, size: int, length: int) -> tc.Array:
    """Returns rows whose sums need about the 53 bits of FP64, or as many as the format can span.

    The large terms have one sign and add up to just below a power of two. Neighbouring rows need
    equally many bits, since a vector takes the quick path only if all its lanes allow it.
    """
    fmt, rng = tc.get_format(source), np.random.default_rng(length)
    gaps = 53 - fmt.precision + 4 - np.arange(size)[:, None] // _ROWS % 8
    tops = rng.integers(min(fmt.min_exponent + 40, fmt.max_exponent), fmt.max_exponent + 1, size)
    is_small = rng.permuted(np.tile(np.arange(length) <= length // 8, (size, 1)), axis=1)
    large = rng.uniform(1.6, 1.9, is_small.shape) / (length - 1 - length // 8)
    small = rng.uniform(1, 2, is_small.shape) * rng.choice([-1, 1], is_small.shape) / 2.0**gaps
    scales = rng.choice([-1.0, 1.0], size) * 2.0**tops
    return tc.convert(np.where(is_small, small, large) * scales[:, None], fmt, rounding="rto")


def _compare(total: Operation, x: tc.Array) -> int:
    size, length = x.shape
    with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"):
        parts = [total(x[rows], element_flags=True) for rows in _in_calls(np.arange(size))]
    codes = np.concatenate([part.codes for part in parts])
    flags = np.concatenate([part.element_flags for part in parts])
    for raised in np.unique(flags):
        alike = np.flatnonzero(flags == raised)
        calls = [*_in_calls(alike), *(np.full(_ROWS, row) for row in alike[: size >> 7])]
        for rows, word in itertools.product(calls, _HOSTS):
            with _host(word):
                result = total(x[rows])
            if result.flags != raised or not np.array_equal(result.codes, codes[rows]):
                raise MismatchError(f"the sums of {length} terms from row {rows[0]} differ")
    return size


def _in_calls(rows: np.ndarray) -> np.ndarray:
    return np.resize(rows, (-(-rows.size // _ROWS), _ROWS))
