"""Ascend operators and division, against the NumPy lines that they replace."""

import numpy as np

import tilecast as tc
from bench.harness import MI, milliseconds, race, report


def run() -> None:
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        _division(rng)
        _quantizers(rng)
        _tile_library(rng)


def _compare(label: str, seconds: dict[str, float], at_least: float | None = None) -> None:
    ratio = seconds["numpy"] / seconds["tilecast"]
    report(label, ratio, at_least=at_least, detail=milliseconds(seconds))


def _division(rng: np.random.Generator) -> None:
    x, y = rng.standard_normal((2, 16 * MI), np.float32)
    assert np.array_equal(tc.divide(x, y), x / y)
    seconds = race({"numpy": lambda: x / y, "tilecast": lambda: tc.divide(x, y)})
    _compare("FP32 divide with flags, 16 Mi / NumPy", seconds, at_least=0.7)
    for algo in ("PRECISION_1ULP_FTZ_TRUE", "PRECISION_1ULP_FTZ_FALSE"):
        ours = {"tilecast": lambda algo=algo: tc.ascend.div(x, y, algo)}
        _compare(f"FP32 Div, {algo} / NumPy", race({"numpy": lambda: x / y, **ours}, rounds=5))

    a, b = rng.integers(0, 1 << 32, (2, 16 * MI), np.uint32).view(np.float32)
    seconds = race({"numpy": lambda: a / b, "tilecast": lambda: tc.divide(a, b)}, rounds=5)
    _compare("FP32 divide of random codes / NumPy", seconds)
    c, d = x.astype(np.float16), y.astype(np.float16)
    seconds = race({"numpy": lambda: c / d, "tilecast": lambda: tc.divide(c, d)}, rounds=5)
    _compare("FP16 divide / NumPy", seconds)


def _to_int8(values: np.ndarray) -> np.ndarray:
    """In place where NumPy can, which is its fastest."""
    return np.rint(values, out=values).clip(-128, 127, out=values).astype(np.int8)


def _quantizers(rng: np.random.Generator) -> None:
    x = rng.standard_normal((4096, 4096), np.float32).astype(np.float16)
    scale, offset = rng.standard_normal((2, 4096), np.float32) * 30

    def dynamic() -> np.ndarray:
        wide = x.astype(np.float32)
        return _to_int8(wide / (abs(wide).max(-1, keepdims=True) * (1 / np.float32(127))))

    def by_blocks() -> np.ndarray:
        wide = x.astype(np.float32).reshape(-1, 128)
        wide /= abs(wide).max(-1, keepdims=True) / np.float32(127)
        return _to_int8(wide).reshape(x.shape)

    for label, theirs, ours in (
        (
            "AscendQuant",
            lambda: _to_int8(x * scale + offset),
            lambda: tc.ascend.quant(x, scale, offset),
        ),
        ("DynamicQuant", dynamic, lambda: tc.ascend.dynamic_quant(x).y),
        ("DynamicBlockQuant", by_blocks, lambda: tc.ascend.dynamic_block_quant(x, format="s8").y),
        (
            "Quantize",
            lambda: _to_int8(x / scale + offset),
            lambda: tc.ascend.quantize(x, scale, offset),
        ),
    ):
        assert np.array_equal(ours(), theirs())
        seconds = race({"numpy": theirs, "tilecast": ours}, rounds=5)
        _compare(f"{label}, FP16 to int8, 16 Mi / NumPy", seconds)


def _tile_library(rng: np.random.Generator) -> None:
    """NumPy's lines are right for these inputs only: they know no NaN, word or route."""
    x = rng.standard_normal((4096, 4096), np.float32) * 40
    scale, offset = rng.random((2, 4096, 1), np.float32)
    q, acc = _to_int8(x.copy()), (x * 100).astype(np.int32)
    words = tc.ascend.trans_quant_param(scale.ravel() / 50, 3)
    multiplier = tc.ascend.unpack_quant_param(words).scale

    def requantized() -> np.ndarray:
        product = np.multiply(acc, multiplier, dtype=np.float32)
        np.rint(product, out=product).clip(-256, 255, out=product)
        product += 3
        return product.clip(-128, 127, out=product).astype(np.int8)

    for label, theirs, ours in (
        (
            "TCVT, FP32 to S16",
            lambda: np.rint(x).astype(np.int16),
            lambda: tc.ascend.tcvt(x, "s16"),
        ),
        ("TQUANT", lambda: _to_int8(x * scale), lambda: tc.ascend.tquant(x, scale)),
        ("TDEQUANT", lambda: (q - offset) * scale, lambda: tc.ascend.tdequant(q, scale, offset)),
        ("Fixpipe, S32 to S8", requantized, lambda: tc.ascend.fixpipe(acc, "s8", words)),
        (
            "Fixpipe, S32 to FP16",
            lambda: np.multiply(acc, multiplier, dtype=np.float32).astype(np.float16),
            lambda: tc.ascend.fixpipe(acc, "fp16", words),
        ),
    ):
        assert np.array_equal(ours(), theirs())
        _compare(f"{label}, 16 Mi / NumPy", race({"numpy": theirs, "tilecast": ours}, rounds=5))
