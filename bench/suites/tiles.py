"""Quantization of 16 Mi elements, and what the tile model adds to a conversion."""

import warnings
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch

import tilecast as tc
from bench.harness import MI, milliseconds, one_thread, race, report, steady_race
from tilecast import pto

SIDE = 4096
MULTIPLIER, ZERO_POINT = np.float32(31.7), 3


def numpy_quantize(x: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(x * multiplier) + ZERO_POINT, -128, 127).astype(np.int8)


def torch_quantize(x: np.ndarray) -> torch.Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch is retiring its quantized tensors
        scale = 1 / float(MULTIPLIER)
        return torch.quantize_per_tensor(torch.from_numpy(x), scale, ZERO_POINT, torch.qint8)


def quantization(x: np.ndarray) -> None:
    ours = partial(tc.quantize, x, "s8", zero_point=ZERO_POINT)
    contenders = {
        "tilecast": partial(ours, multiplier=MULTIPLIER),
        "numpy": partial(numpy_quantize, x, MULTIPLIER),
        "torch": partial(torch_quantize, x),
    }
    q = contenders["tilecast"]().to_numpy()
    wrong = np.count_nonzero(torch_quantize(x).int_repr().numpy() != q)
    for threads, limit, target in (("", nullcontext, 5), (", 1 thread", one_thread, None)):
        with limit():
            seconds = race(contenders)
        speed = {name: time / seconds["tilecast"] for name, time in seconds.items()}
        label = f"quantize FP32 to S8{threads}, against"
        report(f"{label} NumPy", speed["numpy"], at_least=target, detail=milliseconds(seconds))
        report(f"{label} torch", speed["torch"], detail=f"inexact: {wrong} elements differ")

    rows = np.linspace(20, 40, SIDE, dtype=np.float32)[:, None]
    for label, tilecast, numpy in (
        ("quantize per channel", partial(ours, multiplier=rows), partial(numpy_quantize, x, rows)),
        (
            "dequantize",
            partial(tc.dequantize, q, multiplier=MULTIPLIER, zero_point=ZERO_POINT),
            lambda: (q.astype(np.float32) - ZERO_POINT) * MULTIPLIER,
        ),
    ):
        seconds = race({"tilecast": tilecast, "numpy": numpy})
        speed_up = seconds["numpy"] / seconds["tilecast"]
        report(f"{label}, against NumPy", speed_up, detail=milliseconds(seconds))


def postprocessing(x: np.ndarray) -> None:
    for mode, acc in (("QF322B8_PRE", x), ("REQ8", (x * 4000).astype(np.int32))):
        word = pto.quant_word(mode, scale=0.01, offset=ZERO_POINT)
        seconds = race({mode: partial(pto.postprocess, acc, mode, quant_word=word)}, rounds=5)
        report(f"postprocess {mode}", x.size / seconds[mode] / 1e6, "M/s")


def instructions(x: np.ndarray) -> None:
    for source, destination, layout in (
        ("fp32", "fp16", "NORM"),
        ("fp32", "e4m3", "ND2NZ"),
        ("bf16", "hif8", "NORM"),
    ):
        columns = 64 * 1024 * 8 // tc.get_format(source).bits // 128
        elements = tc.convert(x[:128, :columns], source)
        machine = pto.Machine()
        machine["T0"] = pto.Tile.from_array(elements)
        register = machine.tcvt("U", "T0", destination, layout=layout).register
        contenders = {
            "TCVT": partial(machine.tcvt, register, "T0", layout=layout),
            "convert": partial(tc.convert, elements, destination),
        }
        seconds = steady_race(contenders, rounds=21)
        report(
            f"TCVT of 64 KiB, {source} to {destination} {layout}, against convert",
            seconds["convert"] / seconds["TCVT"],
            at_least=0.4,
            detail=milliseconds(seconds),
        )


def run() -> None:
    x = np.random.default_rng(0).standard_normal(16 * MI, dtype=np.float32).reshape(SIDE, SIDE)
    quantization(x)
    postprocessing(x)
    instructions(x)
