"""Ascend operators and division, against the NumPy lines that they replace."""

import numpy as np

import tilecast as tc
from bench.harness import MI, milliseconds, race, report


def run() -> None:
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        _division(rng)
        _quantizers(rng)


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


def _quantizers(rng: np.random.Generator) -> None:
    x = rng.standard_normal((4096, 4096), np.float32).astype(np.float16)
    scale, offset = rng.standard_normal((2, 4096), np.float32) * 30

    def to_int8(values: np.ndarray) -> np.ndarray:
        return np.rint(values).clip(-128, 127).astype(np.int8)

    def dynamic() -> np.ndarray:
        wide = x.astype(np.float32)
        return to_int8(wide / (abs(wide).max(-1, keepdims=True) * (1 / np.float32(127))))

    for label, theirs, ours in (
        (
            "AscendQuant",
            lambda: to_int8(x * scale + offset),
            lambda: tc.ascend.quant(x, scale, offset),
        ),
        ("DynamicQuant", dynamic, lambda: tc.ascend.dynamic_quant(x).y),
    ):
        assert np.array_equal(ours(), theirs())
        seconds = race({"numpy": theirs, "tilecast": ours}, rounds=5)
        _compare(f"{label}, FP16 to int8, 16 Mi / NumPy", seconds)
