"""Block quantization of a 4096 x 4096 matrix: against torchao, and along either axis."""

from collections.abc import Callable
from functools import partial

import torch
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

import tilecast as tc
from bench.harness import Table, gaussian, one_thread, race, verdict

SIDE = 4096
Work = Callable[[], object]
PEERS: dict[str, tuple[Callable[[torch.Tensor], tuple[torch.Tensor, ...]], float | None]] = {
    "mxfp8": (lambda x: to_mx(x, torch.float8_e4m3fn, 32), 6),
    "mxfp4": (lambda x: to_mx(x, torch.float4_e2m1fn_x2, 32), None),
    "nvfp4": (lambda x: nvfp4_quantize(x, 16, per_tensor_amax_to_scale(x.abs().max())), None),
}


def quantize(x: torch.Tensor, format: str) -> tuple[torch.Tensor, ...]:
    """Both sides pack their FP4."""
    blocks = tc.block_quantize(x, format)
    return blocks.scales.to_torch(), blocks.elements.to_torch()


def against_torchao(inputs: dict[str, torch.Tensor]) -> None:
    table = Table("Against torchao", "Operation:", "ms", "Ratio", "Target:", "On one thread")
    for name, x in inputs.items():
        for format, (peer, target) in PEERS.items():
            for ours, theirs in zip(quantize(x, format), peer(x), strict=True):
                assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))
            contenders = {"ours": partial(quantize, x, format), "peer": partial(peer, x)}
            shared = race(contenders, rounds=7 if target else 3)
            with one_thread():
                alone = race(contenders, rounds=3)
            ratio, single = (seconds["peer"] / seconds["ours"] for seconds in (shared, alone))
            label = f"{name} to {format}"
            table.row(label, 1e3 * shared["ours"], ratio, verdict(ratio, target), single)


def along_both_axes(inputs: dict[str, torch.Tensor]) -> None:
    columns = "Last axis, ms", "Axis 0, ms", "Time, axis 0 over last", "Target:"
    table = Table("Along either axis", "Operation:", *columns)

    def measure(label: str, last: Work, first: Work, at_most: float = 1.5) -> None:
        seconds = race({"last": last, "first": first}, rounds=7)
        ratio = seconds["first"] / seconds["last"]
        times = (1e3 * seconds[axis] for axis in ("last", "first"))
        table.row(label, *times, ratio, verdict(ratio, at_most=at_most))

    for format in ("mxfp8", "mxfp6_e2m3", "mxfp4", "mxint8", "nvfp4", "hif4"):
        for name, x in inputs.items():
            both = [partial(tc.block_quantize, x, format, axis=axis) for axis in (-1, 0)]
            measure(f"{name} to {format}", *both, 1 / 0.7 if format in ("mxfp4", "hif4") else 1.5)
        measure(f"{format} to FP32", *(blocks().dequantize for blocks in both))


def run() -> None:
    values = torch.from_numpy(gaussian(SIDE * SIDE).reshape(SIDE, SIDE))
    inputs = {"FP32": values, "BF16": values.bfloat16()}
    against_torchao(inputs)
    along_both_axes(inputs)
