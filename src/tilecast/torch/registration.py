"""The operator tilecast::fake_quantize, which tracers record whole, and its derivatives.

A compiler never sees the executor's steps. Given them, Inductor 2.13 on a CPU left a short last
block unwritten, and changed the results of stochastic rounding and of float scales.
"""

from typing import Any

from tilecast.engine.torch_executor import Tensor, torch
from tilecast.torch import on_device, on_host
from tilecast.torch.recipe import recipe_of


class StraightThrough(torch.autograd.Function):  # type: ignore[name-defined, misc]
    """Unlike x + (q - x).detach(), this gives exactly q."""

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
        """Sample by sample, since each has axes, a tensor scale and random draws of its own."""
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
    recipe = recipe_of(options, x.dtype, tensor_scale is not None)
    takes_host = x.device.type == "cpu" if recipe.executor is None else recipe.executor == "host"
    return (on_host if takes_host else on_device).round_trip(x, recipe, seed, tensor_scale)


# `torch.library.custom_op` is younger than torch 2.1. The library lives as long as this object.
_LIBRARY = torch.library.Library("tilecast", "DEF")
_LIBRARY.define(
    "fake_quantize(Tensor x, str options, Tensor? seed, Tensor? tensor_scale) -> Tensor"
)
_LIBRARY.impl("fake_quantize", _round_trip, "CompositeExplicitAutograd")
_LIBRARY.impl("fake_quantize", lambda x, *_: x.new_empty(x.shape), "Meta")
_LIBRARY.impl("fake_quantize", StraightThrough.apply, "Autograd")
