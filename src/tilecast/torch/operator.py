"""The operator tilecast::fake_quantize, which tracers record whole, and its derivatives.

A compiler never sees the executor's steps. Given them, Inductor 2.13 on a CPU left a short last
block unwritten, and changed the results of stochastic rounding and of float scales.
"""

from typing import Any

from tilecast.engine.torch_executor import Tensor, torch
from tilecast.ops.creation import asarray
from tilecast.ops.scaled import apply_recipe
from tilecast.torch import on_device
from tilecast.torch.request import request_of


class StraightThrough(torch.autograd.Function):  # type: ignore[name-defined, misc]
    """Passes the gradient unchanged. Unlike x + (q - x).detach(), it gives exactly q."""

    @staticmethod
    def forward(x: Tensor, options: str, seed: Tensor, tensor_scale: Tensor) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():  # or the operator would come back here
            return torch.ops.tilecast.fake_quantize.default(x, options, seed, tensor_scale)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        """There is nothing to save."""

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return gradient, None, None, None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, *_: Any) -> Tensor:
        return tangent

    @staticmethod
    def vmap(info: Any, axes: Any, *inputs: Any) -> tuple[Tensor, int]:
        """Runs each sample alone, since it has its own axes, tensor scale and random draws."""
        if info.batch_size == 0:
            x = inputs[0]
            return (x.expand(0, *x.shape) if axes[0] is None else x.movedim(axes[0], 0)).clone(), 0

        def sample(number: int) -> Tensor:
            pairs = zip(inputs, axes, strict=True)
            return StraightThrough.apply(
                *(x if n is None else x.select(n, number) for x, n in pairs)
            )

        return torch.stack([sample(number) for number in range(info.batch_size)]), 0


def _round_trip(x: Tensor, options: str, seed: Tensor, tensor_scale: Tensor) -> Tensor:
    request = request_of(options, x.dtype, tensor_scale is not None)
    if request.executor == "torch" or (request.executor is None and x.device.type != "cpu"):
        return on_device.round_trip(x, request, seed, tensor_scale)
    quantized = apply_recipe(
        asarray(x.cpu()),
        request.plan,
        request.recipe.spans(x.shape),
        request.recipe.axis or 0,
        None if seed is None else seed.item() % (1 << 64),
        tensor_scale=None if tensor_scale is None else tensor_scale.cpu(),
    )
    values = quantized.dequantize(request.source, saturate=request.back.saturate)
    return values.to_torch().contiguous().to(x.device)


# `torch.library.custom_op` is younger than torch 2.1. The library lives as long as this object.
_LIBRARY = torch.library.Library("tilecast", "DEF")
_LIBRARY.define(
    "fake_quantize(Tensor x, str options, Tensor? seed, Tensor? tensor_scale) -> Tensor"
)
_LIBRARY.impl("fake_quantize", _round_trip, "CompositeExplicitAutograd")
_LIBRARY.impl("fake_quantize", lambda x, *_: x.new_empty(x.shape), "Meta")
_LIBRARY.impl("fake_quantize", StraightThrough.apply, "Autograd")
