"""Element-wise operations at four sizes, flags on, against the fastest peer that has each."""

import math
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import en_dtypes
import ml_dtypes
import numkong
import numpy as np
import torch

import tilecast as tc
from bench.harness import MI, Table, gaussian, one_thread, steady_race, verdict

SIZES = {"1,000": 1000, "64 Ki": 1 << 16, "1 Mi": MI, "16 Mi": 16 * MI}
NARROW = ("fp16", "bf16", "e4m3", "e5m2", "e2m1", "hif8")
PAIRS = (
    *(("fp32", name) for name in NARROW),
    *((name, "fp32") for name in NARROW),
    ("bf16", "e4m3"),
    ("fp16", "e5m2"),
)
DTYPES: dict[str, dict[str, Any]] = {
    "NumPy": {"fp32": np.float32, "fp16": np.float16},
    "ml_dtypes": {
        "fp32": np.float32,
        "fp16": np.float16,
        "bf16": ml_dtypes.bfloat16,
        "e4m3": ml_dtypes.float8_e4m3fn,
        "e5m2": ml_dtypes.float8_e5m2,
        "e2m1": ml_dtypes.float4_e2m1fn,
    },
    "en_dtypes": {"fp32": np.float32, "e2m1": en_dtypes.float4_e2m1, "hif8": en_dtypes.hifloat8},
    "NumKong": {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "e4m3": "e4m3", "e5m2": "e5m2"},
    "torch": {
        "fp32": torch.float32,
        "fp16": torch.float16,
        "bf16": torch.bfloat16,
        "e4m3": torch.float8_e4m3fn,
        "e5m2": torch.float8_e5m2,
    },
}
NAMES = {name: str(tc.get_format(name)).removesuffix("X2") for name in ("fp32", *NARROW)}
MULTIPLIER, ZERO_POINT = 31.7, 3

Work = Callable[[], object]


class Case(NamedTuple):
    label: str
    ours: Work
    peers: dict[str, Work]
    moving: Work  # an integer operation that reads and writes as many bytes
    at_least: float | None = None


def _cast_target(source: str, destination: str, size: int) -> float:
    """Where torch has a cast to or from FP8, it is the fastest peer or close to it."""
    if destination == "hif8":
        return 50 if size >= MI else 30 if size >= 1 << 16 else 1
    return 1.5 if "e4m3" in (source, destination) else 1.2 if destination == "e5m2" else 1


def _words(x: tc.Array) -> tc.Array:
    return tc.asarray(x.codes)


def casts(values: np.ndarray) -> Iterator[Case]:
    for source, destination in PAIRS:
        x = tc.convert(values, source)
        peers: dict[str, Work] = {}
        for library, dtypes in DTYPES.items():
            if source not in dtypes or destination not in dtypes:
                continue
            if library == "torch":
                peers[library] = partial(x.to_torch().to, dtypes[destination])
            elif library == "NumKong":  # from its own tensors, where it is quickest
                tensor = numkong.Tensor(values).astype(dtypes[source])
                peers[library] = partial(tensor.astype, dtypes[destination])
            elif not (library == "ml_dtypes" and "NumPy" in peers):
                peers[library] = partial(x.codes.view(dtypes[source]).astype, dtypes[destination])
        yield Case(
            f"{NAMES[source]} to {NAMES[destination]}",
            partial(tc.convert, x, destination),
            peers,
            partial(tc.convert, _words(x), tc.get_format(destination).code_dtype),
            _cast_target(source, destination, values.size),
        )


def quantization(values: np.ndarray) -> Iterator[Case]:
    tensor = torch.from_numpy(values)
    yield Case(
        "`quantize`, FP32 to S8",
        partial(tc.quantize, values, "s8", multiplier=MULTIPLIER, zero_point=ZERO_POINT),
        {
            "torch": partial(
                torch.quantize_per_tensor, tensor, 1 / MULTIPLIER, ZERO_POINT, torch.qint8
            )
        },
        partial(tc.convert, values.view(np.uint32), "u8"),
        0.8,
    )
    rows = max(n for n in range(1, math.isqrt(values.size) + 1) if values.size % n == 0)
    matrix = values.reshape(rows, -1)
    for axis, label in enumerate(("row", "column")):
        channels = matrix.shape[axis]
        multipliers = np.linspace(20, 40, channels, dtype=np.float32)
        parameters = torch.from_numpy(1 / multipliers).double(), torch.full([channels], ZERO_POINT)
        shaped = np.expand_dims(multipliers, 1 - axis)
        arguments = torch.from_numpy(matrix), *parameters, axis, torch.qint8
        yield Case(
            f"`quantize`, a multiplier for each {label}",
            partial(tc.quantize, matrix, "s8", multiplier=shaped, zero_point=ZERO_POINT),
            {"torch": partial(torch.quantize_per_channel, *arguments)},
            partial(tc.convert, values.view(np.uint32), "u8"),
        )


def arithmetic(values: np.ndarray) -> Iterator[Case]:
    size = values.size
    normal = np.stack([values, gaussian(size, seed=1)])
    any_bits = np.random.default_rng(2).integers(0, 1 << 32, (2, size), np.uint32).view(np.float32)
    for name in ("add", "multiply", "divide"):
        for label, (a, b), target in (
            ("FP32", normal, 0.9),
            ("FP32 of any bits", any_bits, 0.9),
            ("FP16", normal.astype(np.float16), 10),
        ):
            peers = {"NumPy": partial(getattr(np, name), a, b)}
            if name != "divide":
                peers["NumKong"] = partial(getattr(numkong, name), *map(numkong.Tensor, (a, b)))
            yield Case(
                f"`{name}`, {label}",
                partial(getattr(tc, name), a, b),
                peers,
                partial(tc.add, *(_words(tc.asarray(x)) for x in (a, b))),
                target if size >= 1 << 16 else 1 / 3,
            )


def into_existing_arrays(values: np.ndarray) -> Iterator[Case]:
    tensor, words = torch.from_numpy(values), values.view(np.uint32)
    for name in ("fp16", "bf16", "e4m3", "e5m2"):
        out = tc.convert(values, name)
        yield Case(
            f"FP32 to {NAMES[name]}, into `out`",
            partial(tc.convert, values, name, out=out),
            {"torch": partial(out.to_torch().copy_, tensor)},
            partial(tc.convert, words, out.codes.dtype, out=out.codes),
        )


def measure(case: Case, table: Table) -> None:
    """A peer counts at the better of its times on one thread and on all.

    NumKong has a column of its own, and the targets are for the other peers.
    """
    others = dict(case.peers)
    apart = {"NumKong": others.pop("NumKong")} if "NumKong" in others else {}
    quick = {name: min(timeit.repeat(x, number=1, repeat=2)) for name, x in others.items()}
    peers = {name: x for name, x in others.items() if quick[name] < 5 * min(quick.values())}
    rounds = 3 if min(quick.values()) > 0.05 else 7
    shared = steady_race({"ours": case.ours, "moving": case.moving, **peers, **apart}, rounds)
    with one_thread():
        threaded = {name: x for name, x in peers.items() if name == "torch"}
        alone = shared | steady_race({"ours": case.ours, **threaded}, rounds)
    best, peer = min((min(shared[name], alone[name]), name) for name in peers)
    ratio = best / shared["ours"]
    times = 1e6 * shared["ours"], 1e6 * shared["moving"]
    single = min(alone[name] for name in peers) / alone["ours"]
    to_numkong = shared["NumKong"] / shared["ours"] if apart else ""
    table.row(case.label, *times, peer, ratio, verdict(ratio, case.at_least), single, to_numkong)


def run() -> None:
    warnings.filterwarnings("ignore", module="bench")  # torch is retiring its quantized tensors
    np.seterr(all="ignore")
    columns = "µs", "Moving the bytes, µs", "Fastest peer:", "Ratio", "Target:", "On one thread"
    for label, size in SIZES.items():
        table = Table(f"{label} elements", "Operation:", *columns, "Ratio to NumKong")
        values = gaussian(size)
        for cases in (casts, quantization, arithmetic, into_existing_arrays):
            for case in cases(values):
                measure(case, table)
