"""Block quantization of a 4096 x 4096 matrix against torchao. Both sides pack their FP4."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

import tilecast as tc
from bench.harness import milliseconds, one_thread, race, report

SHAPE = (4096, 4096)
PEERS: dict[str, tuple[Callable[[torch.Tensor], tuple[torch.Tensor, ...]], float | None]] = {
    "mxfp8": (lambda x: to_mx(x, torch.float8_e4m3fn, 32), 8),
    "mxfp4": (lambda x: to_mx(x, torch.float4_e2m1fn_x2, 32), 25),
    "nvfp4": (lambda x: nvfp4_quantize(x, 16, per_tensor_amax_to_scale(x.abs().max())), None),
}


def quantize(x: torch.Tensor, format: str) -> tuple[torch.Tensor, ...]:
    blocks = tc.block_quantize(x, format)
    return blocks.scales.to_torch(), blocks.elements.to_torch()


def compare(values: torch.Tensor, with_targets: bool) -> None:
    for name, x in (("fp32", values), ("bf16", values.bfloat16())):
        for format, (peer, target) in PEERS.items():
            for ours, theirs in zip(quantize(x, format), peer(x), strict=True):
                assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))
            contenders = {"tilecast": partial(quantize, x, format), "torchao": partial(peer, x)}
            seconds = race(contenders, rounds=5 if with_targets and target else 3)
            report(
                f"{name} to {format}, against torchao",
                seconds["torchao"] / seconds["tilecast"],
                at_least=target if with_targets else None,
                detail=milliseconds(seconds),
            )


def time_the_rest(x: torch.Tensor) -> None:
    work: dict[str, Callable[[], object]] = {
        "bf16 to hif4": partial(tc.block_quantize, x, "hif4"),
        "bf16 to mxint8": partial(tc.block_quantize, x, "mxint8"),
        "bf16 to mxfp8 along axis 0": partial(tc.block_quantize, x, "mxfp8", axis=0),
        "bf16 to e4m3, stochastic": partial(tc.convert, x, "e4m3", rounding="stochastic", seed=0),
    }
    for format in ("mxfp8", "nvfp4", "hif4"):
        work[f"{format} to fp32"] = tc.block_quantize(x, format).dequantize
    for label, seconds in race(work, rounds=5).items():
        report(label, x.numel() / seconds / 1e6, "M/s")


def run() -> None:
    values = torch.from_numpy(np.random.default_rng(0).standard_normal(SHAPE, np.float32))
    print("Default threads")
    compare(values, with_targets=True)
    time_the_rest(values.bfloat16())
    print("One thread against one thread")
    with one_thread():
        compare(values, with_targets=False)
