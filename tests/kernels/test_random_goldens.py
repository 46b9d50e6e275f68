"""Random chains of layers, run by NumPy as the golden and by a sloppy but legal device."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilecast as tc

F16, F32 = np.float16, np.float32
WIDTH = 192


class Plain:
    def sum(self, x):
        return x.astype(F32).sum(-1, keepdims=True).astype(x.dtype)

    def matmul(self, x, w):
        return (x.astype(F32) @ w.astype(F32)).astype(x.dtype)

    def function(self, function, x):
        return function(x)

    def divide(self, a, b):
        return a / b


class Sloppy:
    """It adds in a plain loop, rounds functions toward zero, and multiplies by reciprocals."""

    def sum(self, x):
        return np.cumsum(x.astype(F32), -1)[..., -1:].astype(x.dtype)

    def matmul(self, x, w):
        return self.sum(x.astype(F32)[:, None] * w.astype(F32).T)[..., 0].astype(x.dtype)

    def function(self, function, x):
        exact = function(x.astype(float))
        nearest = exact.astype(x.dtype)
        is_above = np.isfinite(nearest) & (np.abs(nearest) > np.abs(exact))
        return np.where(is_above, np.nextafter(nearest, x.dtype.type(0)), nearest)

    def divide(self, a, b):
        return a * (1 / b.astype(float)).astype(b.dtype)


def rms_norm(on, x, w):
    return on.divide(x, on.function(np.sqrt, on.sum(x * x / 256) + 2.0**-10))


def softmax(on, x, w):
    e = on.function(np.exp, x - x.max(-1, keepdims=True))
    return on.divide(e, on.sum(e)) * 64


def quantized(on, x, w):
    wide = x.astype(F32)
    scale = np.maximum(np.abs(wide).max(-1, keepdims=True), 2.0**-10) * F32(1 / 127)
    return (np.rint(on.divide(wide, scale)).clip(-127, 127) * scale).astype(x.dtype)


LAYERS = [
    rms_norm,
    softmax,
    quantized,
    lambda on, x, w: on.matmul(x, w),
    lambda on, x, w: x + on.matmul(x, w),
    lambda on, x, w: x - on.sum(x / 256) * x.dtype.type(256 / WIDTH),
    lambda on, x, w: on.divide(x, 1 + on.function(np.exp, -np.clip(x, -8, 8))),
    lambda on, x, w: x * on.function(np.tanh, x) + w[0],
    lambda on, x, w: np.maximum(x, 0) - x[:, ::-1] / 2,
    lambda on, x, w: np.where(x > 0.25, x, x * x * 4).clip(-8, 8),
    lambda on, x, w: x.astype(bfloat16).astype(x.dtype),
    lambda on, x, w: x.astype(F16).astype(x.dtype),
]
DISTRIBUTIONS = [
    lambda random, shape: random.standard_normal(shape),
    lambda random, shape: random.uniform(0, 2, shape),
    lambda random, shape: random.choice(random.standard_normal(3), shape),
    lambda random, shape: random.integers(-2, 3, shape),
    lambda random, shape: np.repeat(random.standard_normal((shape[0], 1)), shape[1], 1),
]


def verdict_for(seed):
    random = np.random.default_rng(seed)
    layers = [LAYERS[at] for at in random.integers(len(LAYERS), size=random.integers(1, 7))]
    dtype, draw = (F32, F32, F16)[seed % 3], DISTRIBUTIONS[seed % 5]
    x, w = draw(random, (8, WIDTH)).astype(dtype), (draw(random, (WIDTH,) * 2) / 64).astype(dtype)

    def run(on, x, w):
        for layer in layers:
            x = layer(on, x, w)
        return x

    with np.errstate(all="ignore"):
        return tc.golden.expect(run, (Plain(), x, w)).judge(run(Sloppy(), x, w))


@pytest.mark.sweep(every=10)
@pytest.mark.parametrize("seed", [*range(300), 956, 2684, 2861, 7271, 9207, 9301])
def test_a_legal_device_never_fails(seed):
    assert (verdict := verdict_for(seed)).status != "fail", verdict
