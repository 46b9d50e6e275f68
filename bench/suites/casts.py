"""Casts of 16 Mi elements: flags on, allocation included, against every peer that has the cast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import en_dtypes
import ml_dtypes
import numpy as np
import torch

import tilecast as tc
from bench.harness import MI, milliseconds, one_thread, race, report

SIZE = 16 * MI
NARROW = ("fp16", "bf16", "e4m3", "e5m2", "e2m1", "hif8")
PAIRS = (
    *(("fp32", name) for name in NARROW),
    *((name, "fp32") for name in NARROW),
    ("bf16", "e4m3"),
    ("fp16", "e5m2"),
)
DTYPES: dict[str, dict[str, Any]] = {
    "numpy": {"fp32": np.float32, "fp16": np.float16},
    "ml_dtypes": {
        "fp32": np.float32,
        "fp16": np.float16,
        "bf16": ml_dtypes.bfloat16,
        "e4m3": ml_dtypes.float8_e4m3fn,
        "e5m2": ml_dtypes.float8_e5m2,
        "e2m1": ml_dtypes.float4_e2m1fn,
    },
    "en_dtypes": {"fp32": np.float32, "e2m1": en_dtypes.float4_e2m1, "hif8": en_dtypes.hifloat8},
    "torch": {
        "fp32": torch.float32,
        "fp16": torch.float16,
        "bf16": torch.bfloat16,
        "e4m3": torch.float8_e4m3fn,
        "e5m2": torch.float8_e5m2,
    },
}
BYTE_MOVE = "uint32 to uint8"
PEER_TARGETS = {
    ("fp32", "e4m3"): {"ml_dtypes": 8, "torch": 3, BYTE_MOVE: 0.8},
    ("fp32", "hif8"): {"en_dtypes": 35},
    ("fp32", "e2m1"): {"ml_dtypes": 12},
}


def gaussian(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(size, dtype=np.float32)


def peers(x: tc.Array, source: str, destination: str) -> dict[str, Callable[[], object]]:
    found: dict[str, Callable[[], object]] = {}
    for library, dtypes in DTYPES.items():
        if source not in dtypes or destination not in dtypes:
            continue
        if library == "torch":
            found[library] = partial(x.to_torch().to, dtypes[destination])
        elif not (library == "ml_dtypes" and "numpy" in found):
            found[library] = partial(x.codes.view(dtypes[source]).astype, dtypes[destination])
    return found


def compare_with_peers(values: np.ndarray, with_targets: bool) -> None:
    for source, destination in PAIRS:
        x = tc.convert(values, source)
        others = peers(x, source, destination)
        contenders = {"tilecast": partial(tc.convert, x, destination), **others}
        targets = PEER_TARGETS.get((source, destination), {})
        if BYTE_MOVE in targets:
            contenders[BYTE_MOVE] = partial(x.codes.astype, np.uint8)
        seconds = race(contenders, rounds=11 if with_targets else 5)
        label = f"{source} to {destination}"
        report(
            f"{label}, against the fastest peer",
            min(seconds[name] for name in others) / seconds["tilecast"],
            at_least=1.3 if with_targets else None,
            detail=milliseconds(seconds),
        )
        for name, target in targets.items():
            ratio = seconds[name] / seconds["tilecast"]
            report(f"{label}, against {name}", ratio, at_least=target if with_targets else None)


def compare_with_the_floor(values: np.ndarray) -> None:
    """Without allocation, beside an integer cast that only moves the same bytes."""
    tensor, words = torch.from_numpy(values), values.view(np.uint32)
    for name in ("fp16", "bf16", "e4m3", "e5m2"):
        out = tc.convert(values, name)
        seconds = race(
            {
                "tilecast": partial(tc.convert, values, name, out=out),
                "torch": partial(out.to_torch().copy_, tensor),
                "moving the bytes": partial(tc.convert, words, out.codes.dtype, out=out.codes),
            }
        )
        ratio = seconds["torch"] / seconds["tilecast"]
        report(f"fp32 to {name}, against torch", ratio, detail=milliseconds(seconds))


def run() -> None:
    values = gaussian(SIZE)
    print("Default threads")
    compare_with_peers(values, with_targets=True)
    print("Default threads, into an existing array")
    compare_with_the_floor(values)
    print("One thread against one thread")
    with one_thread():
        compare_with_peers(values, with_targets=False)
