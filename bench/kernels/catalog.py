"""The simulated kernels, with their inputs and their faults. Nothing here uses tilecast.

Each kernel has the name and the arguments of its golden, after the device that runs it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

from bench.kernels.device import EVERYWHERE, F16, F32, NOWHERE, Fault, Kind

ORDINARY = ("normal", "positive", "outliers")
DISTRIBUTIONS = (*ORDINARY, "three values", "constant rows")


class Draw:
    """Draws the inputs of one case."""

    def __init__(self, distribution, seed):
        self.distribution, self.random = distribution, np.random.default_rng(seed)

    def __call__(self, shape, dtype, scale=1.0):
        random = self.random
        x = random.standard_normal(shape, F32)
        if self.distribution == "positive":
            x = random.uniform(0, 2, shape)
        elif self.distribution == "outliers":
            x = x * np.where(random.random(shape) < 0.002, 30, 1)
        elif self.distribution == "three values":
            x = random.choice(random.standard_normal(3), shape)
        elif self.distribution == "constant rows":
            x = np.broadcast_to(x[..., :1], x.shape)
        return np.ascontiguousarray(x * scale).astype(dtype)

    def weights(self, shape, dtype):
        """Weights that keep a product about as large as its other operand."""
        if self.distribution in ("positive", "three values"):
            return self(shape, dtype, 2 / shape[0])
        return self.normal(shape, dtype, 0, shape[0] ** -0.5)

    def normal(self, shape, dtype, mean, deviation):
        return (self.random.standard_normal(shape, F32) * deviation + mean).astype(dtype)

    def int8(self, shape):
        return np.clip(np.rint(self(shape, F32, 40)), -127, 127).astype(np.int8)


@dataclass(frozen=True)
class Kernel:
    simulate: Callable
    draw_inputs: Callable
    faults: tuple[Fault, ...]

    @property
    def name(self):
        return self.simulate.__name__

    def run(self, device, inputs):
        """Returns the dumps, as a tuple."""
        with np.errstate(all="ignore"):
            result = self.simulate(device, *inputs)
            first, *others = result if isinstance(result, tuple) else (result,)
            return device.store(first), *others


KERNELS: dict[str, Kernel] = {}


def kernel(draw_inputs, *faults):
    of_output = Fault(Kind.UNWRITTEN_TILE, NOWHERE), Fault(Kind.CORRUPTION, NOWHERE)

    def register(simulate):
        KERNELS[simulate.__name__] = Kernel(simulate, draw_inputs, faults + of_output)
        return simulate

    return register


def _online_softmax(device, scores, weigh=None):
    """Each row's maximum, its sum of exponentials, and the sum of what `weigh` makes of them."""
    step = device.softmax_block or scores.shape[-1]
    if forgets_rescaling := device.has(Kind.WRONG_LOGIC, "total"):
        step = 256
    top, total, mixed = np.full_like(scores[:, :1], -np.inf), 0, 0
    for start in range(0, scores.shape[-1], step):
        block = slice(start, start + step)
        new_top = np.maximum(top, scores[:, block].max(-1, keepdims=True))
        e = device.function(np.exp, scores[:, block] - new_top, "e")
        factor = device.function(np.exp, top - new_top, None)
        total = (total if forgets_rescaling else total * factor) + device.sum(e, None)
        if weigh:
            mixed = mixed * factor + weigh(e, block)
        top = new_top
    return top, total, mixed


@kernel(
    lambda draw: (draw((128, 1000), F32, 2),),
    Fault(Kind.ESTIMATE, "out"),
    Fault(Kind.EXTRA_CAST, "e", also=("total", "out")),
    Fault(Kind.TAIL_DROPPED, "total"),
    Fault(Kind.PADDING_ADDED, "total"),
    Fault(Kind.NARROW_ACCUMULATOR, "total"),
    Fault(Kind.ALL_FP16, EVERYWHERE),
    Fault(Kind.WRONG_STRIDE, "x"),
    Fault(Kind.STALE_TILE, "x"),
)
def softmax(device, x):
    x = device.load(x, "x")
    e = device.keep(device.function(np.exp, x - x.max(-1, keepdims=True), "e"), "e")
    return device.divide(e, device.sum(e, "total"), "out").astype(F32)


def _normed(device, x, gain):
    x = device.load(x, "x")
    inverse = device.rsqrt(device.mean(x * x, "mean") + device.constant(1e-6, "inverse"), "inverse")
    scaled = device.keep(x * device.keep(inverse, "inverse"), "y")
    return scaled * device.load(gain, "gain")


def _norm_inputs(draw):
    return draw((32, 4096), bfloat16, 0.05), draw.normal(4096, bfloat16, 1, 0.2)


@kernel(
    _norm_inputs,
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.ESTIMATE, "inverse"),
    Fault(Kind.TERM_LEFT_OUT, "inverse"),
    Fault(Kind.WRONG_CONSTANT, "inverse", value=1e-5),
    Fault(Kind.WRONG_CONSTANT, "mean", value=4095),
    Fault(Kind.EXTRA_CAST, "y"),
    Fault(Kind.TAIL_DROPPED, "mean"),
    Fault(Kind.NARROW_ACCUMULATOR, "mean"),
    Fault(Kind.SHIFTED, "gain"),
)
def rms_norm(device, x, gain):
    return device.cast(_normed(device, x, gain), bfloat16, "out")


@kernel(
    _norm_inputs,
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.ESTIMATE, "scaled"),
    Fault(Kind.WRONG_CONSTANT, "scale", value=128),
    Fault(Kind.EXTRA_CAST, "scaled", also=("out",)),
    Fault(Kind.PADDING_ADDED, "mean"),
    Fault(Kind.TAIL_DROPPED, "scale"),
    Fault(Kind.STALE_TILE, "x"),
)
def rms_norm_int8(device, x, gain):
    y = _normed(device, x, gain)
    seen = y[:, :-256] if device.has(Kind.TAIL_DROPPED, "scale") else y
    largest = np.maximum(np.abs(seen).max(-1, keepdims=True), F32(1e-4))
    scale = device.divide(largest, device.constant(127, "scale"), None)
    return device.to_int8(device.keep(device.divide(y, scale, "scaled"), "scaled"), "out"), scale


@kernel(
    lambda draw: (
        draw((128, 768), F16, 0.2),
        draw.normal(768, F16, 1, 0.2),
        draw.normal(768, F16, 0, 0.1),
    ),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.WRONG_CONSTANT, "variance", value=767),
    Fault(Kind.TERM_LEFT_OUT, "normed"),
    Fault(Kind.ESTIMATE, "normed"),
    Fault(Kind.EXTRA_CAST, "mean", also=("centred",)),
    Fault(Kind.PADDING_ADDED, "mean"),
    Fault(Kind.ALL_FP16, EVERYWHERE),
    Fault(Kind.SHIFTED, "bias"),
)
def layer_norm(device, x, gain, bias):
    x = device.load(x, "x")
    centred = x - device.keep(device.mean(x, "mean"), "mean")
    variance = device.mean(centred * centred, "variance") + device.constant(1e-5, "normed")
    normed = device.divide(centred, device.function(np.sqrt, variance, None), "normed")
    y = device.multiply_add(normed, device.load(gain, "gain"), device.load(bias, "bias"))
    return device.cast(y, F16, "out")


def _angles(tokens, width):
    frequencies = 10000.0 ** (-np.arange(0, width, 2) / width)
    return (np.arange(tokens)[:, None, None] * frequencies).astype(F32)


@kernel(
    lambda draw: (draw((128, 8, 128), bfloat16), _angles(128, 128)),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.PAIRED_OTHERWISE, "first", also=("low", "high", "out")),
    Fault(Kind.EXTRA_CAST, "cos", also=("low", "high")),
    Fault(Kind.SHIFTED, "angles"),
    Fault(Kind.STALE_TILE, "x"),
    Fault(Kind.ALL_FP16, EVERYWHERE),
)
def rope(device, x, angles):
    return _rotated(device, device.load(x, "x"), angles)


def _rotated(device, x, angles):
    angles = device.load(angles, "angles")
    cos = device.keep(device.function(np.cos, angles, None), "cos")
    sin = device.function(np.sin, angles, None)
    first, second = np.s_[..., :64], np.s_[..., 64:]
    if device.has(Kind.PAIRED_OTHERWISE, "first"):
        first, second = np.s_[..., ::2], np.s_[..., 1::2]
    y = np.empty_like(x)
    y[first] = device.multiply_add(x[first], cos, -(x[second] * sin))
    y[second] = device.multiply_add(x[second], cos, x[first] * sin)
    return device.cast(y, bfloat16, "out")


@kernel(
    lambda draw: (draw((64, 128), F16), draw((1024, 128), F16), draw((1024, 128), F16)),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.WRONG_CONSTANT, "scaled", value=0.088),
    Fault(Kind.WRONG_LOGIC, "visible", also=("masked",)),
    Fault(Kind.WRONG_LOGIC, "total", also=("e", "y")),
    Fault(Kind.EXTRA_CAST, "scores", also=("scaled",)),
    Fault(Kind.ESTIMATE, "y"),
    Fault(Kind.TAIL_DROPPED, "scores"),
    Fault(Kind.TRANSPOSED, "k"),
    Fault(Kind.STALE_TILE, "v"),
)
def attention(device, q, k, v):
    q, k, v = device.load(q, "q"), device.load(k, "k"), device.load(v, "v")
    scores = device.keep(device.matmul(q, k.T, "scores"), "scores")
    scaled = device.scale(scores, device.constant(128**-0.5, "scaled"))
    reach = len(k) - len(q) + device.has(Kind.WRONG_LOGIC, "visible")
    masked = np.where(np.tri(len(q), len(k), reach, bool), scaled, F32(-np.inf))
    _, total, mixed = _online_softmax(
        device, masked, lambda e, block: device.matmul(e.astype(F16).astype(F32), v[block], None)
    )
    return device.cast(device.divide(mixed, total, "y"), F16, "out")


@kernel(
    lambda draw: (
        draw((64, 1000), F16),
        draw.weights((1000, 256), F16),
        draw.normal(256, F32, 0, 0.1),
    ),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.EXTRA_CAST, "product", also=("y",)),
    Fault(Kind.NARROW_ACCUMULATOR, "product"),
    Fault(Kind.TAIL_DROPPED, "product"),
    Fault(Kind.PADDING_ADDED, "product"),
    Fault(Kind.TRANSPOSED, "b"),
    Fault(Kind.WRONG_STRIDE, "a"),
    Fault(Kind.STALE_TILE, "b"),
    Fault(Kind.TERM_LEFT_OUT, "y"),
)
def linear(device, a, b, bias):
    product = device.matmul(device.load(a, "a"), device.load(b, "b"), "product")
    y = device.keep(product, "product") + bias * device.constant(1, "y")
    return device.cast(y, F16, "out")


@kernel(
    lambda draw: (
        draw.int8((32, 1024)),
        draw.int8((1024, 512)),
        draw.normal((32, 1), F32, 0.02, 0.002),
        draw.normal(512, F32, 0.001, 0.0001),
    ),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.EXTRA_CAST, "column_scale"),
    Fault(Kind.SHIFTED, "row_scale"),
    Fault(Kind.TAIL_DROPPED, "product"),
    Fault(Kind.TRANSPOSED, "b"),
    Fault(Kind.STALE_TILE, "a"),
)
def int8_linear(device, a, b, row_scale, column_scale):
    product = device.matmul(device.read(a, "a"), device.read(b, "b"), "product").astype(F32)
    rows, columns = device.keep(row_scale, "row_scale"), device.keep(column_scale, "column_scale")
    y = product * columns * rows if device.backwards else product * rows * columns
    return device.cast(y, bfloat16, "out")


@kernel(
    lambda draw: (
        draw((16, 576), bfloat16),
        draw.weights((576, 1536), bfloat16),
        draw.weights((576, 1536), bfloat16),
        draw.weights((1536, 576), bfloat16),
    ),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.TRUNCATES, "hidden"),
    Fault(Kind.SKIPPED_CAST, "hidden"),
    Fault(Kind.ESTIMATE, "active"),
    Fault(Kind.NARROW_ACCUMULATOR, "down"),
    Fault(Kind.TAIL_DROPPED, "up"),
    Fault(Kind.STALE_TILE, "active", also=("hidden", "down")),
    Fault(Kind.TRANSPOSED, "w_gate"),
)
def swiglu(device, x, w_gate, w_up, w_down):
    x = device.load(x, "x")
    gate = device.matmul(x, device.load(w_gate, "w_gate"), "gate")
    up = device.matmul(x, device.load(w_up, "w_up"), "up")
    active = device.keep(gate * device.sigmoid(gate, "active") * up, "active")
    hidden = device.cast(active, bfloat16, "hidden").astype(F32)
    down = device.matmul(hidden, device.load(w_down, "w_down"), "down")
    return device.cast(down, bfloat16, "out")


@kernel(
    lambda draw: (
        draw((64, 2048), bfloat16),
        draw.weights((2048, 64), F32),
        draw.normal(64, bfloat16, 0, 0.02).astype(F32),
    ),
    Fault(Kind.TERM_LEFT_OUT, "indices"),
    Fault(Kind.WRONG_LOGIC, "chosen"),
    Fault(Kind.EXTRA_CAST, "w"),
    Fault(Kind.EXTRA_CAST, "scores", also=("indices", "chosen")),
    Fault(Kind.ESTIMATE, "out"),
    Fault(Kind.TAIL_DROPPED, "total"),
    Fault(Kind.WRONG_STRIDE, "x"),
)
def expert_gate(device, x, w, bias):
    logits = device.matmul(device.load(x, "x"), device.keep(w, "w"), "logits")
    scores = device.keep(device.sigmoid(logits, "scores"), "scores")
    biased = scores + bias * device.constant(1, "indices")
    indices = device.top_k(biased, 6)
    source = biased if device.has(Kind.WRONG_LOGIC, "chosen") else scores
    chosen = np.take_along_axis(source, indices, -1)
    return device.scale(device.divide(chosen, device.sum(chosen, "total"), "out"), 2.5), indices


@kernel(
    lambda draw: (draw((32, 3072), F16, 1.5), draw.normal(3072, F32, 0, 0.1)),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.FLUSHES, "out"),
    Fault(Kind.WRONG_CONSTANT, "inner", value=0.0447),
    Fault(Kind.TERM_LEFT_OUT, "inner"),
    Fault(Kind.ESTIMATE, "y"),
    Fault(Kind.ALL_FP16, EVERYWHERE),
    Fault(Kind.SHIFTED, "bias"),
)
def gelu(device, x, bias):
    x = device.load(x, "x") + device.load(bias, "bias")
    square = device.scale(x, device.constant(0.044715, "inner")) * x
    inner = device.scale(device.multiply_add(square, x, x), (2 / np.pi) ** 0.5)
    half, tanh = 0.5 * x, device.function(np.tanh, inner, "y")
    y = device.multiply_add(half, tanh, half) if device.fuses else half * (1 + tanh)
    return device.cast(y, F16, "out")


@kernel(
    lambda draw: (draw((32, 3072), F16),),
    Fault(Kind.ESTIMATE, "out"),
    Fault(Kind.WRONG_CONSTANT, "e", value=-1.7),
    Fault(Kind.STALE_TILE, "x"),
    Fault(Kind.SHIFTED, "e", also=("out",)),
    Fault(Kind.SATURATES, "e"),
)
def fast_gelu_fp16(device, x):
    x = device.read(x, "x")
    e = device.function(np.exp, device.scale(x, device.constant(-1.702, "e")), "e")
    return device.divide(x, device.keep(e, "e") + F16(1), "out")


@kernel(
    lambda draw: (draw((32, 4096), bfloat16), draw((32, 4096), bfloat16)),
    Fault(Kind.TIES_AWAY, "out"),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.WRONG_STRIDE, "skip"),
    Fault(Kind.STALE_TILE, "x"),
)
def residual(device, x, skip):
    return device.cast(device.load(x, "x") + device.load(skip, "skip"), bfloat16, "out")


@kernel(
    lambda draw: (draw((8, 32000), bfloat16, 2), draw.random.integers(32000, size=(8, 1))),
    Fault(Kind.TAIL_DROPPED, "total"),
    Fault(Kind.NARROW_ACCUMULATOR, "total"),
    Fault(Kind.EXTRA_CAST, "total", also=("out",)),
    Fault(Kind.ESTIMATE, "out"),
    Fault(Kind.SHIFTED, "labels"),
    Fault(Kind.WRONG_STRIDE, "logits"),
)
def cross_entropy(device, logits, labels):
    logits = device.load(logits, "logits")
    top = logits.max(-1, keepdims=True)
    total = device.keep(device.sum(device.function(np.exp, logits - top, "e"), "total"), "total")
    wanted = np.take_along_axis(logits, device.read(labels, "labels"), -1)
    logarithm = device.function(np.log, total, "out")
    return logarithm + (top - wanted) if device.backwards else logarithm + top - wanted


def _cache_inputs(draw):
    slots = draw.random.permutation(256)[:64]
    slots[-4:] = -1  # padding
    return draw((64, 512), bfloat16), slots, draw.normal((256, 512), float8_e4m3fn, 0, 1)


@kernel(
    _cache_inputs,
    Fault(Kind.TIES_AWAY, "codes"),
    Fault(Kind.TRUNCATES, "codes"),
    Fault(Kind.FLUSHES, "codes"),
    Fault(Kind.WRONG_CONSTANT, "scaled", value=4),
    Fault(Kind.WRONG_LOGIC, "cache"),
    Fault(Kind.SHIFTED, "slots", also=("cache",)),
)
def fp8_cache(device, keys, slots, cache):
    scaled = device.scale(device.load(keys, "keys"), device.constant(0.25, "scaled"))
    codes = device.cast(np.clip(scaled, -448, 448), float8_e4m3fn, "codes")
    slots, cache = device.read(slots, "slots"), cache.copy()
    is_written = (slots >= 0) | device.has(Kind.WRONG_LOGIC, "cache")
    cache[slots[is_written]] = codes[is_written]
    return cache


@kernel(
    lambda draw: (draw((512, 4, 4), F32),),
    Fault(Kind.ESTIMATE, "out"),
    Fault(Kind.WRONG_CONSTANT, "rows", value=1e-4),
    Fault(Kind.EXTRA_CAST, "columns", also=("out",)),
    Fault(Kind.ALL_FP16, EVERYWHERE),
    Fault(Kind.SHIFTED, "logits"),
)
def sinkhorn(device, logits):
    x = device.load(logits, "logits")
    e = device.function(np.exp, x - x.max(-1, keepdims=True), None)
    out = device.divide(e, device.sum(e, None), "out") + 1e-6
    for _ in range(20):
        columns = device.sum(out.swapaxes(-1, -2), None).swapaxes(-1, -2) + 1e-6
        out = device.divide(out, device.keep(columns, "columns"), "out")
        out = device.divide(out, device.sum(out, None) + device.constant(1e-6, "rows"), "out")
    return out.astype(F32)


@kernel(
    lambda draw: (
        draw((32, 2048), bfloat16, 0.05),
        draw.normal(2048, bfloat16, 1, 0.2),
        draw.weights((2048, 1024), bfloat16),
        draw.normal(128, bfloat16, 1, 0.2),
        _angles(32, 128),
    ),
    Fault(Kind.TRUNCATES, "out"),
    Fault(Kind.SKIPPED_CAST, "normed"),
    Fault(Kind.ESTIMATE, "head_inverse"),
    Fault(Kind.TAIL_DROPPED, "product"),
    Fault(Kind.WRONG_CONSTANT, "head_mean", value=127),
    Fault(Kind.EXTRA_CAST, "product", also=("heads",)),
    Fault(Kind.PAIRED_OTHERWISE, "first", also=("low", "high", "out")),
    Fault(Kind.SHIFTED, "head_gain"),
    Fault(Kind.STALE_TILE, "w"),
)
def query_projection(device, x, gain, w, head_gain, angles):
    """Its golden has about 30 steps."""
    normed = device.cast(_normed(device, x, gain), bfloat16, "normed").astype(F32)
    product = device.keep(device.matmul(normed, device.load(w, "w"), "product"), "product")
    heads = product.reshape(len(x), -1, 128)
    inverse = device.rsqrt(device.mean(heads * heads, "head_mean") + 1e-6, "head_inverse")
    return _rotated(device, heads * inverse * device.load(head_gain, "head_gain"), angles)


def decoder_layer_inputs(draw, tokens):
    """The sizes are those of SmolLM2-135M, with as many heads for keys as for queries."""
    shapes = [(576, 3 * 576), (576, 576), (576, 1536), (576, 1536), (1536, 576)]
    weights = [draw.weights(shape, bfloat16) for shape in shapes]
    gain = draw.normal(576, bfloat16, 1, 0.2)
    return draw((tokens, 576), bfloat16), gain, *weights, _angles(tokens, 64)
