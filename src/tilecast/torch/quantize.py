"""A tensor's round trip through a narrow format."""

import enum
from typing import Any

from tilecast.control import Profile, RoundingLike, SpecialRounding, get_seed
from tilecast.engine.torch_executor import Tensor, signed, torch
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import FormatLike
from tilecast.ops.blocks.tensor_scale import get_tensor_scale
from tilecast.ops.creation import Values
from tilecast.plans.recipe import Recipe
from tilecast.torch.operator import StraightThrough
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
    return StraightThrough.apply(x, text, *tensors)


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
