"""Matrix products of Gaussian data, beside other simulators and BLAS. All run on one thread."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import tilecast as tc
from bench.harness import MI, Table, gaussian, one_thread, race, verdict

_SIDE = 1024
# mmasim is given the batch at which it is fastest, out of these.
_MMASIM_SIDES = (32, 64, 128, 256)
_MMASIM_DEPTH = 256


def run() -> None:
    with one_thread(), threadpool_limits(1):
        table = Table(
            f"{_SIDE}³ on one thread, in millions of multiply-adds a second",
            "Product:",
            "tilecast",
            "Peer:",
            "Peer's",
            "Ratio",
            "Target",
        )
        _simulators(table)
        _blas(table)
        _integers(table)
    _memory()


def _operands(name: str) -> list[tc.Array]:
    return [tc.convert(gaussian(_SIDE**2, seed), name).reshape(_SIDE, _SIDE) for seed in (1, 2)]


def _row(
    table: Table,
    label: str,
    ours: Callable[[], object],
    peer: str,
    theirs: Callable[[], object],
    at_least: float | None = None,
    their_work: int = _SIDE**3,
) -> None:
    seconds = race({"ours": ours, "theirs": theirs}, rounds=3)
    our_rate, their_rate = _SIDE**3 / seconds["ours"] / 1e6, their_work / seconds["theirs"] / 1e6
    ratio = our_rate / their_rate
    table.row(label, our_rate, peer, their_rate, ratio, verdict(ratio, at_least))


def _simulators(table: Table) -> None:
    import mmaemu
    from mmasim.nv_ptx.sim import MMA

    a, b = _operands("e4m3")
    ours = partial(tc.matmul, a, b, accumulation="h100")
    one_chain = {"profile": "hopper", "use_fast_accum": True, "splitk": 1}
    theirs = partial(mmaemu.accumulate, a.to_torch(), b.T.copy().to_torch(), **one_chain)
    assert np.array_equal(ours(), theirs())
    _row(table, "`h100`, E4M3", ours, "mmaemu", theirs, at_least=5)

    a, b = _operands("fp16")
    unit = MMA("Hopper", "m16n8k16.f32.f16.f16.f32").arithmetic_op
    batches = {}
    for side in _MMASIM_SIDES:
        x, y = a[:side, :_MMASIM_DEPTH].copy(), b[:_MMASIM_DEPTH, :side].copy()
        batches[side] = partial(unit, x.to_torch(), y.to_torch(), torch.zeros(side, side))
        assert np.array_equal(tc.matmul(x, y, accumulation="h100"), batches[side]())
    seconds = race({str(side): batch for side, batch in batches.items()}, rounds=3)
    side = min(batches, key=lambda side: seconds[str(side)] / side**2)
    ours, peer = (
        partial(tc.matmul, a, b, accumulation="h100"),
        f"mmasim, {side}x{_MMASIM_DEPTH}x{side}",
    )
    _row(table, "`h100`, FP16", ours, peer, batches[side], 200, side**2 * _MMASIM_DEPTH)


def _blas(table: Table) -> None:
    mx = [
        tc.block_quantize(x, "mxfp8", axis=axis)
        for x, axis in zip(_operands("fp32"), (1, 0), strict=True)
    ]
    for accumulation, name, operands, dtype, at_least in (
        ("pto", "FP32", _operands("fp32"), np.float32, 0.3),
        ("pto", "FP16", _operands("fp16"), np.float32, 0.3),
        ("exact", "FP16", _operands("fp16"), np.float64, 1 / 8),
        ("exact", "MXFP8", mx, np.float64, None),
        ("exact", "FP32", _operands("fp32"), np.float64, None),
    ):
        ours = partial(tc.matmul, *operands, accumulation=accumulation)
        theirs = partial(np.matmul, *(np.asarray(x, dtype) for x in operands))
        np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
        peer = f"NumPy's {dtype.__name__} `@`"
        _row(table, f"`{accumulation}`, {name}", ours, peer, theirs, at_least)


def _integers(table: Table) -> None:
    """FP64 BLAS is exact here too, and far faster than NumPy's integer loop."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (2, _SIDE, _SIDE), np.int8)
    words = tc.ascend.trans_quant_param(rng.random(_SIDE, np.float32) / 2000, 3)
    scale = tc.ascend.unpack_quant_param(words).scale

    def theirs() -> np.ndarray:
        sums = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
        return (np.rint(sums * scale).clip(-256, 255) + 3).clip(-128, 127).astype(np.int8)

    ours = partial(tc.ascend.quant_matmul, a, b, words, "s8")
    assert np.array_equal(ours(), theirs())
    _row(table, "`quant_matmul`, int8 to int8", ours, "The same on FP64 BLAS", theirs, at_least=1)


def _memory() -> None:
    title = f"Peak memory of a {_SIDE}³ product, the result included"
    table = Table(title, "Product:", "MiB", "Times a, b and the result", "Target")
    for accumulation, name in (
        ("exact", "fp16"),
        ("exact", "fp32"),
        ("pto", "fp16"),
        ("h100", "e4m3"),
    ):
        a, b = _operands(name)
        tc.matmul(a, b, accumulation=accumulation)
        tracemalloc.start()
        result = tc.matmul(a, b, accumulation=accumulation)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ratio = peak / (a.nbytes + b.nbytes + result.nbytes)
        table.row(f"`{accumulation}`, {a.format}", peak / MI, ratio, verdict(ratio, at_most=3))
