"""A tensor's round trip through a narrow format, as the operator tilecast::fake_quantize.

Tracers record the operator whole, so a compiler never sees the steps of an executor. Given those,
Inductor 2.13 on a CPU left a short last block unwritten, and changed the results of stochastic
rounding and of float scales.
"""

import enum
from typing import Any

from tilecast.control import Profile, RoundingLike, SpecialRounding, get_seed
from tilecast.engine.torch_executor import Tensor, signed, torch
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import FormatLike
from tilecast.ops.blocks.tensor_scale import get_tensor_scale
from tilecast.ops.creation import Values, asarray
from tilecast.ops.scaled import apply_recipe
from tilecast.plans.recipe import Recipe
from tilecast.torch import on_device
from tilecast.torch.request import Options, plain, request_of, with_spec, write_options

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class _Axis(enum.IntEnum):
    """The default of `axis`. It differs from a given -1, since channels default to axis 0."""

    USUAL = -1

    def __repr__(self) -> str:
        return "-1"


def fake_quantize(
    x: Any,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    seed: Any = None,
    saturate: bool = True,
    profile: Profile | str = "ocp",
    axis: int = _Axis.USUAL,
    block_size: int | None = None,
    scale_rule: str | None = None,
    tensor_scale: Values = None,
    scaling: str | None = None,
    zero_point: bool = False,
    scale_to: float | None = None,
    scale_format: FormatLike = None,
    preset: str | None = None,
    executor: str | None = None,
) -> Any:
    """The values of `x` after a round trip through `format`; the gradient passes unchanged.

    The result has the dtype of `x`, and is computed on its device.

    Args:
        format: An element type, one from `define_format`, or a block format. Here "hif4" is the
            block format. A name may carry options, as in a checkpoint: "int4:group:zero_point".
        rounding: To nearest by default, also for integers.
        seed: For stochastic rounding: a whole number, or an int64 tensor of one element.
        saturate: Clamp what is out of range. A NaN stays one if the format has any.
        profile: For element types, as in `convert`. HiF8's hybrid rounding needs "ascend".
        axis: Along which blocks and groups lie, by default the last; or which counts the
            channels, by default the first.
        block_size: Of a block, a group, or each side of a tile. The last two have 128 by default.
        scale_rule, tensor_scale: For block formats, as in `block_quantize`.
        scaling: Gives an element type a float scale for the "tensor", or for each "channel",
            "token" (a vector along the last axis), "group" or "tile" (of the last two axes).
        zero_point, scale_to, scale_format, preset: As in `checkpoint.convert`.
        executor: "torch" computes with torch operations, and "host" with compiled kernels on the
            CPU. By default CPU tensors take "host" and all others "torch". The bits are the same.
    """
    options = {
        "format": format,
        "rounding": rounding,
        "saturate": saturate,
        "profile": profile,
        "axis": None if axis is _Axis.USUAL else axis,
        "block_size": block_size,
        "scale_rule": scale_rule,
        "scaling": scaling,
        "zero_point": zero_point,
        "scale_to": scale_to,
        "scale_format": scale_format,
        "preset": preset,
        "executor": executor,
    }
    return _apply(x, {name: plain(x) for name, x in options.items()}, seed, tensor_scale)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _apply(x: Any, options: Options, seed: Any, tensor_scale: Values) -> Tensor:
    """torch.compile records a call to this, and then traces the tensor operations that it does."""
    if not isinstance(x, torch.Tensor) or x.dtype not in _DTYPES:
        found = x.dtype if isinstance(x, torch.Tensor) else type(x).__name__
        raise ArgumentTypeError(
            f"x must be a float16, bfloat16, float32 or float64 tensor, not {found}"
        )
    if x.layout != torch.strided or x.is_nested:
        raise ArgumentTypeError("the tensor is sparse or nested; pass a dense one")
    options = with_spec(options | {"seed": seed})
    seed = options.pop("seed")
    text = write_options(options)
    request = request_of(text, x.dtype, tensor_scale is not None)
    request.check_axis(x.shape)
    tensors = _as_seed(seed, request.recipe, x), _as_tensor_scale(tensor_scale, x)
    return _StraightThrough.apply(x, text, *tensors)


def _as_seed(seed: Any, recipe: Recipe, x: Tensor) -> Tensor:
    """The seed becomes a tensor, so that a new seed needs no new graph."""
    if isinstance(seed, torch.Tensor | torch.SymInt):
        get_seed(0, recipe.rounding)
    if isinstance(seed, torch.Tensor):
        if seed.dtype != torch.int64 or seed.numel() != 1:
            found = f"{seed.dtype} of the shape {tuple(seed.shape)}"
            raise ArgumentTypeError(f"a tensor that is a seed must be one int64, not {found}")
        return seed
    if not (isinstance(seed, torch.SymInt) and 0 <= seed < 1 << 63):
        number = int(seed) if isinstance(seed, torch.SymInt) else seed
        seed = signed(get_seed(number, recipe.rounding), 64)
    is_stochastic = recipe.rounding is SpecialRounding.STOCHASTIC
    return torch.full((), seed, dtype=torch.int64, device=x.device) if is_stochastic else None


def _as_tensor_scale(value: Values, x: Tensor) -> Tensor:
    if isinstance(value, torch.Tensor):
        if value.numel() != 1:
            raise ArgumentError(
                f"tensor_scale must be one number, not a tensor of the shape {tuple(value.shape)}"
            )
        return value.detach()
    if value is None:
        return None
    number = float(value) if isinstance(value, torch.SymInt | torch.SymFloat) else value
    return torch.full((), get_tensor_scale(number).item(), dtype=torch.float32, device=x.device)


class _StraightThrough(torch.autograd.Function):  # type: ignore[name-defined, misc]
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
            return _StraightThrough.apply(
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


# torch 2.1 lacks `torch.library.custom_op`. The operator is registered while this object lives.
_LIBRARY = torch.library.Library("tilecast", "DEF")
_LIBRARY.define(
    "fake_quantize(Tensor x, str options, Tensor? seed, Tensor? tensor_scale) -> Tensor"
)
_LIBRARY.impl("fake_quantize", _round_trip, "CompositeExplicitAutograd")
_LIBRARY.impl("fake_quantize", lambda x, *_: x.new_empty(x.shape), "Meta")
_LIBRARY.impl("fake_quantize", _StraightThrough.apply, "Autograd")
