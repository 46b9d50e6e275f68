"""The float routes of matrix products, against the integer bodies that the NumPy executor runs.

A vector takes a route only if all its lanes may, so each row of a has a size of its own, and the
sizes pass through every binade. Whole rows are also at the largest significand, where sums wrap.
"""

import os
from functools import partial
from unittest import mock

import numpy as np

import tilecast as tc
from proof.judge import MismatchError
from proof.routes import _HOSTS, _host

_COLUMNS = 64
RULES = (
    ("fp32", "pto", "fp32"),
    ("fp64", "pto", "fp64"),
    ("fp16", "v100", "fp32"),
    ("fp16", "h100", "fp32"),
    ("fp16", "h100", "fp16"),
    ("bf16", "a100", "fp32"),
    ("bf16", "h100", "fp32"),
    ("tf32", "b200", "fp32"),
    ("e4m3", "h100", "fp32"),
    ("e5m2", "ada", "fp16"),
    ("e5m2", "b200", "fp32"),
    ("mxfp8_e4m3", "block=32,fraction_bits=25,floor=-133", "fp32"),
    ("hif4", "block=64,fraction_bits=20,c=last", "fp32"),
    ("hf32", "block=6,fraction_bits=27,rounding=rne", "fp32"),
    ("bf16", "block=3,fraction_bits=29,rounding=rtp", "fp32"),
    ("bf16", "block=8,fraction_bits=5,rounding=rtm", "fp32"),
    ("bf16", "block=64,fraction_bits=24,rounding=rne,sum_bits=13", "fp32"),
    ("hif8", "block=16,fraction_bits=13,rounding=rna,c=after,floor=3", "fp32"),
)


def sweeps(size: int = 4096) -> dict[str, partial]:
    """Each returns how many sums it checked. `size` counts the rows of a."""
    return {
        f"route matmul {name} {rule} {accumulator}": partial(_sweep, name, rule, accumulator, size)
        for name, rule, accumulator in RULES
    }


def _sweep(name: str, rule: str, accumulator: str, rows: int) -> int:
    rng, rows, k = np.random.default_rng(0), max(rows, _COLUMNS), 70
    fmt = tc.get_format("bf16" if name in map(str, tc.BLOCK_FORMATS) else name)
    sizes = np.ldexp(1.0, np.linspace(fmt.min_exponent - 4, fmt.max_exponent, rows).astype(int))
    sizes = rng.permutation(sizes)[:, None]
    x, y = _hard_rows(rng, rows, k) * sizes, _hard_rows(rng, _COLUMNS, k).T
    for place, value in enumerate((np.inf, -np.inf, np.nan)):
        x[place, 20 * place] = value
    a, b = (_operand(values, name, axis) for values, axis in ((x, 1), (y, 0)))
    c = _hard_rows(rng, rows, _COLUMNS) * np.minimum(sizes, 2.0**1000)
    c = tc.convert(c * rng.choice([0, 2.0**-20, 1, 30], (rows, 1)), accumulator)
    product = partial(tc.matmul, a, b, c, rule, accumulator, accumulator=accumulator)

    with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"):
        expected = product().codes
    for word in _HOSTS:
        with _host(word):
            found = product().codes
        if len(wrong := np.argwhere(found != expected)):
            place = tuple(wrong[0])
            raise MismatchError(f"{place} is {found[place]:#x}, not {expected[place]:#x}")
    return expected.size


def _hard_rows(rng: np.random.Generator, rows: int, k: int) -> np.ndarray:
    """Below 2: in one binade, in many, of one sign, all as large as can be, or mostly zero."""
    shape = rows, k
    plain, near_two = rng.uniform(-2, 2, shape), np.full(shape, 1.99)
    spread = np.ldexp(plain, -rng.integers(0, 30, shape))
    kinds = [plain, spread, abs(plain), near_two, -near_two, plain * (rng.random(shape) < 0.05)]
    return np.choose(rng.integers(0, len(kinds), (rows, 1)), kinds)


def _operand(values: np.ndarray, name: str, axis: int) -> tc.Array | tc.BlockArray:
    if name in map(str, tc.BLOCK_FORMATS):
        return tc.block_quantize(tc.convert(values, "fp32", rounding="rtz"), name, axis=axis)
    return tc.convert(values, name, rounding="rtz")
