"""Goldens in NumPy and in tilecast's own operations. None of this needs torch."""

import functools
import subprocess
import sys
import types

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import tilecast as tc

RANDOM = np.random.default_rng(0)
X, W = (
    RANDOM.standard_normal((24, 64), np.float32),
    RANDOM.standard_normal((64, 64), np.float32) / 8,
)
ROWS = np.array([3, 1, 3, 20, 7])


def words(text):
    return text.split()


def assigned(x, w):
    y = np.zeros(x.shape, x.dtype)
    for row in np.arange(len(x)):
        y[row, ::-1] = np.asarray(x[row]).dot(w)
    y[0, 0] = y[1, 1] * 1.1
    y[ROWS[1:]] *= 1.1
    y[x > 1] = 0.5
    y.T[3] += 1
    np.add.at(y, ROWS, x[:5])
    np.multiply(y[5], x[6], out=y[5])
    np.copyto(y[6], x[7] / 3)
    np.divide(x[1], x[2], out=y[9], where=x[2] > 0)
    np.clip(y[10], -0.1, 0.1, y[10])
    y[11] = np.full_like(y[11], x[0, 0] / 3)
    y[7].sort()
    y[8].fill(0.1)
    return y


def scalars(x, w):
    total = x.dtype.type(0)
    for value in x[0, :8]:
        total += value * value
    return np.array([total, x.max() / 3, np.sqrt(total)])


def online_softmax(x, w):
    top, total = np.full((24, 1), -np.inf, x.dtype), np.zeros((24, 1), x.dtype)
    for block in np.split(x @ w, 4, axis=1):
        new = np.maximum(top, np.max(block, axis=1, keepdims=True))
        total, top = total * np.exp(top - new) + np.exp(block - new).sum(1)[:, None], new
    return np.log(total) + top


def put_along(x, w):
    y, best = np.zeros_like(x), np.argsort(-(x @ w), axis=1)[:, :4]
    np.put_along_axis(y, best, np.take_along_axis(x @ w, best, 1), 1)
    return y


GOLDENS = {
    **{
        name: lambda x, w, name=name: getattr(np, name)(np.abs(x) / 5 + 0.01)
        for name in [
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log1p",
            "sin",
            "cos",
            "tanh",
            "arcsin",
            "sqrt",
            "reciprocal",
            "square",
        ]
    },
    **{
        name: lambda x, w, name=name: getattr(np, name)(x * 1.1, 1) + getattr(x, name)(axis=-1)
        for name in ["sum", "mean", "var", "std", "max", "min", "cumsum"]
    },
    "operators": lambda x, w: -((1 - x) ** 2) / (2 + abs(x)) ** 1.5 + 2**x,
    "products": lambda x, w: np.dot(x, w) + np.matmul(x, w.T) + np.tensordot(x, w, 1) + x[0] @ w,
    "einsum": lambda x, w: np.einsum("bhd,hdk->bk", x.reshape(24, 2, 32), w.reshape(2, 32, 64)),
    "outer": lambda x, w: np.outer(x[0], w[0]) + np.einsum("ij->ji", w),
    "reduce": lambda x, w: np.add.reduce(x) + np.maximum.reduce(x * 1.1) + x.var(ddof=1),
    "norm": lambda x, w: x / np.linalg.norm(x, axis=-1, keepdims=True),
    "prod": lambda x, w: np.prod(x[:, :4] * 1.1, axis=1),
    "choices": lambda x, w: np.where((x > 0) & (w[:24] < 0), x * 1.1, 0.3).clip(-1, 2),
    "logaddexp": lambda x, w: np.logaddexp(x, w[:24]),
    "remainder": lambda x, w: (x * 7.1) % 2 + (x * 3.3) // 2 + np.round(x * 5.1) + np.sign(x),
    "frexp": lambda x, w: np.ldexp(np.copysign(x * 1.1, w[:24]), np.frexp(w[:24])[1]),
    "nan_to_num": lambda x, w: np.nan_to_num(np.where(x > 0, x * 1.1, np.nan)),
    "joins": lambda x, w: np.concatenate([np.stack([x[0], w[0] * 1.1]), np.vstack((x / 3, w))]),
    "moves": lambda x, w: np.pad(np.tril(np.roll(np.tile(x @ w, 2), 3)), 2, constant_values=1),
    "transposed": lambda x, w: (x @ w).reshape(4, 6, 64).transpose(2, 0, 1).reshape(64, -1).copy(),
    "gathers": lambda x, w: np.take((x @ w)[ROWS], [1, 5], axis=1).repeat(2, 0).flatten(),
    "argmax": lambda x, w: w[(x @ w).argmax(1)] * np.sort(x * 1.1)[:, -1:],
    "angles": lambda x, w: x * np.cos(np.arange(64, dtype=x.dtype) * 0.37),
    "assigned": assigned,
    "scalars": scalars,
    "online softmax": online_softmax,
    "put_along_axis": put_along,
    "branch": lambda x, w: np.exp(x) if isinstance(x, np.ndarray) and np.any(x @ w > 0) else x,
}


@pytest.mark.parametrize("name", GOLDENS)
def test_a_right_result_passes_and_one_small_error_fails(name):
    """The golden in FP64 stands for a right kernel, since it errs otherwise."""

    def golden(x, w):
        return GOLDENS[name](x, w).astype(np.float32)

    expected, dump = tc.golden.expect(golden, (X, W)), golden(X.astype(float), W.astype(float))
    for right in (dump, golden(X, W)):
        assert (verdict := expected.judge(right)).status == "pass", verdict
    dump.flat[np.abs(dump).argmax()] *= 1 - 2e-4
    assert expected.judge(dump).status == "fail"


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, float8_e4m3fn, np.int8])
def test_a_cast_is_judged_to_one_step(dtype):
    expected = tc.golden.expect(lambda x: (x * 17.3).astype(dtype), (X,))
    dump = (X.astype(float) * 17.3).astype(dtype)
    assert expected.judge(dump).status == "pass"
    dump.view(np.uint8)[2, 0] ^= 1
    assert [x.index for x in expected.judge(dump).outputs["output"].first] == [(2, 0)]


PLAIN = np.zeros_like(X)


def into_a_global(x):
    PLAIN[:] = np.exp(x)
    return PLAIN * 2


def added_to_a_global(x):
    PLAIN[:] = 0
    return np.add(PLAIN, np.exp(x), out=PLAIN)


@pytest.mark.parametrize(
    "golden",
    [
        into_a_global,
        added_to_a_global,
        lambda x: np.exp(X),
        lambda x: x + np.tanh(X @ W),
        lambda x: x / float(x.std()),
        lambda x: x / np.float32(x.std()),
        lambda x: np.array(np.exp(x).tolist(), np.float32),
        lambda x: np.frombuffer(np.exp(x).tobytes(), np.float32),
        lambda x: np.vectorize(lambda v: v / 3, otypes="f")(x + 1),
        lambda x: np.cumprod(x, 1),
        lambda x: np.argpartition(x, 3),
        lambda x: np.fft.fft(x).real.astype(np.float32),
    ],
)
def test_a_golden_that_leaves_the_record_is_unsure(golden):
    expected, dump = tc.golden.expect(golden, (X,)), golden(X).copy()
    for verdict in (expected.judge(dump), expected.judge(dump + 1)):
        assert verdict.status == "unsure"
        assert verdict.outputs["output"].doubt.step.file == __file__


def test_a_sum_that_numpy_accumulates_in_16_bits_fails_no_right_kernel():
    x = np.abs(W).astype(bfloat16)
    expected = tc.golden.expect(lambda x: x.sum(0), (x,))
    assert expected.judge(x.astype(np.float32).sum(0).astype(bfloat16)).status != "fail"
    assert expected.judge(x.sum(0)).status == "unsure"


def test_a_cached_table_serves_again_and_numpy_is_left_as_it_was():
    table, zeros = functools.cache(lambda: np.arange(64, dtype=np.float32)), np.zeros

    def golden(x):
        return x * table()

    for _ in range(2):
        assert tc.golden.expect(golden, (X,)).judge(golden(X)).status == "pass"
    assert type(golden(X)) is np.ndarray
    assert np.zeros is zeros


def test_a_global_table_is_a_constant():
    assert tc.golden.expect(lambda x: x @ W.T, (X,)).judge(X @ W.T).status == "pass"


def test_arrays_in_a_namespace_are_inputs_too():
    def golden(state):
        state.total += state.x / 3

    state = types.SimpleNamespace(x=X, total=X.copy())
    expected = tc.golden.expect(golden, (state,))
    assert np.array_equal(state.total, X)
    assert expected.judge({"state.total": X + X * np.float32(1 / 3)}).status == "pass"


def test_inputs_that_share_memory_still_do():
    def golden(whole, half):
        half *= 3
        return whole + 1

    x = X.copy()
    expected = tc.golden.expect(golden, (x, x[:12]))
    assert expected.judge(golden(x, x[:12])).status == "pass"


def with_operators(x, w):
    a = tc.convert(x, "fp16")
    a[0] = 1.5
    a *= 0.3
    e = tc.exp(a - a.max(axis=-1, keepdims=True))
    y = e / tc.sum(e, accumulator="fp32", format="fp16", keepdims=True)
    return (np.concatenate([y, -abs(y)]) @ tc.convert(w, "fp16")).astype("bf16", rounding="rna")


@pytest.mark.parametrize(
    "golden",
    [
        with_operators,
        lambda x, w: tc.convert(x @ w, "hif8"),
        lambda x, w: tc.convert(x @ w * 50, "s8", rounding="rne", saturate=True),
        lambda x, w: tc.quantize(x @ w, "s8", multiplier=30),
        lambda x, w: tc.add(x, w[:24], rounding="rtz"),
        lambda x, w: tc.asarray(x).sum(axis=1) + tc.fma(x[:, 0], x[:, 1], x[:, 2]),
        lambda x, w: tc.ascend.reciprocal(x, device="a2", estimate=True),
        lambda x, w: tc.block_quantize(x @ w, "nvfp4").dequantize("bf16"),
        lambda x, w: tc.matmul(
            tc.block_quantize(x / 3, "mxfp8"), tc.block_quantize(w, "mxfp8", axis=0)
        ),
    ],
)
def test_tilecasts_own_operations_are_steps(golden):
    expected, dump = tc.golden.expect(golden, (X, W)), golden(X, W)
    assert (verdict := expected.judge(dump)).status == "pass", verdict
    assert expected.judge(golden(X * np.float32(1.05), W)).status == "fail"


def test_a_block_array_is_an_output_of_several_parts():
    def golden(x):
        return tc.block_quantize(np.tanh(x), "mxfp4")

    expected = tc.golden.expect(golden, (X,))
    assert expected.outputs == ("elements", "scales")
    assert expected.judge(golden(X)).status == "pass"
    assert expected.judge(tc.block_quantize(np.tanh(X), "mxfp4", rounding="rtz")).status == "fail"


def test_torch_is_not_imported():
    code = (
        "import sys, numpy as np, tilecast as tc; x = np.ones(4, 'f')\n"
        "assert tc.golden.expect(np.exp, (x,)).judge(np.exp(x)) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
