"""Sums in a stated order, flags on, against NumPy's in an order of its own."""

import os
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

import tilecast as tc
from bench.harness import Table, gaussian, one_thread, steady_race, verdict

SHAPES = (64, 128), (1024, 1024), (1000, 1000), (4096, 4096)
# Each with its axis, and the least ratios on a tile and on a million elements or more.
SUMS: dict[str, tuple[Callable[..., tc.Array], int, float | None, float]] = {
    "`sum`, sequential": (tc.sum, -1, None, 1),
    "`sum`, pairwise": (partial(tc.sum, order="pairwise"), -1, 0.7, 1),
    "`sum`, exact": (partial(tc.sum, order="exact"), -1, 0.35, 0.35),
    "`row_sum`, 950": (tc.ascend.row_sum, -1, 0.7, 1),
    "`row_sum`, A2/A3": (partial(tc.ascend.row_sum, device="a2"), -1, 0.7, 1),
    "`col_sum`, 950": (tc.ascend.col_sum, 0, 0.7, 0.9),
}


def scratch_memory(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run() -> None:
    os.environ["TILECAST_ENGINE"] = "llvm"  # small passes would outlast the warm-up in NumPy
    columns = "µs", "NumPy, µs", "Ratio", "Target:", "On one thread", "Memory / operand", "Target:"
    cases = [(shape, np.float32, "FP32") for shape in SHAPES] + [((1024, 1024), np.float16, "FP16")]
    for (rows, length), dtype, label in cases:
        table = Table(f"Sums of {rows}x{length} {label}", "Sum:", *columns)
        x, is_tile = gaussian(rows * length).reshape(rows, length).astype(dtype), rows < 1000
        for name, (function, axis, on_a_tile, least) in SUMS.items():
            ours = partial(function, x)
            times = steady_race({"ours": ours, "NumPy": partial(np.sum, x, axis)})
            with one_thread():
                alone = times["NumPy"] / steady_race({"ours": ours})["ours"]
            ratio, memory = times["NumPy"] / times["ours"], scratch_memory(ours) / x.nbytes
            speed = 1e6 * times["ours"], 1e6 * times["NumPy"], ratio
            target = verdict(ratio, on_a_tile if is_tile else least)
            table.row(name, *speed, target, alone, memory, verdict(memory, at_most=3))
