"""Correctly rounded functions, flags on, against NumPy's, which are not all correctly rounded."""

from functools import partial

import numpy as np

import tilecast as tc
from bench.harness import MI, Table, gaussian, one_thread, steady_race, verdict

PEERS = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
}
FP32_TARGETS = {"exp": 0.3, "rsqrt": 0.9}


def run() -> None:
    np.seterr(all="ignore")
    columns = "µs", "NumPy, µs", "Ratio", "Ratio on one thread", "Target:"
    table = Table("Functions of 1 Mi elements", "Function:", *columns)
    for label, dtype in (("FP32", np.float32), ("FP16", np.float16)):
        for name, peer in PEERS.items():
            x = (gaussian(MI) if name == "exp" else abs(gaussian(MI))).astype(dtype)
            ours = partial(getattr(tc, name), x)
            times = steady_race({"ours": ours, "NumPy": partial(peer, x)})
            with one_thread():
                alone = times["NumPy"] / steady_race({"ours": ours})["ours"]
            target = verdict(alone, FP32_TARGETS.get(name) if label == "FP32" else None)
            microseconds = 1e6 * times["ours"], 1e6 * times["NumPy"]
            ratio = times["NumPy"] / times["ours"]
            table.row(f"`{name}`, {label}", *microseconds, ratio, alone, target)
