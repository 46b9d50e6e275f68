"""Quantization inside a torch model."""

from collections.abc import Callable
from typing import Any

from tilecast._support.arguments import get_switch
from tilecast._support.optional import require
from tilecast.array import Array
from tilecast.control import OCP, Profile, Rounding, RoundingLike, get_profile
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import FormatLike, get_format
from tilecast.formats.blocks import find_block_format
from tilecast.ops.blocks import block_quantize
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray

__all__ = ["fake_quantize"]

_torch = require("torch", "tilecast.torch")
_DTYPES = (_torch.float16, _torch.bfloat16, _torch.float32, _torch.float64)


class _StraightThrough(_torch.autograd.Function):  # type: ignore[name-defined, misc]
    """Unlike x + (q - x).detach(), this gives exactly q."""

    @staticmethod
    def forward(x: Any, round_trip: Callable[[Array], Array]) -> Any:
        if x.is_meta:  # it has a shape and no values
            return _torch.empty_like(x)
        return round_trip(asarray(x.detach().cpu())).to_torch().to(x.device)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        """There is nothing to save."""

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient, None

    @staticmethod
    def jvp(context: Any, tangent: Any, _: None) -> Any:
        return tangent

    @staticmethod
    def vmap(_: Any, axes: Any, x: Any, round_trip: Callable[[Array], Array]) -> tuple[Any, int]:
        """Sample by sample, since each has axes, a tensor scale and random draws of its own."""
        batch = x.movedim(axes[0], 0)
        samples = [_StraightThrough.apply(sample, round_trip) for sample in batch]
        return _torch.stack(samples) if samples else batch.clone(), 0


@_torch.compiler.disable  # type: ignore[untyped-decorator]
def fake_quantize(
    x: Any,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    seed: int | None = None,
    saturate: bool = True,
    profile: Profile | str = "ocp",
    axis: int = -1,
    block_size: int | None = None,
    scale_rule: str | None = None,
    tensor_scale: Values = None,
) -> Any:
    """The values of `x` after a round trip through `format`; the gradient passes unchanged.

    The result has the dtype and the device of `x`. The work is done on the CPU.

    Args:
        format: An element type, one from `define_format`, or a block format. Here "hif4" is the
            block format.
        rounding: To nearest by default, also for integers.
        saturate: Clamp what is out of range. A NaN stays one if the format has any.
        profile: For element types, as in `convert`. HiF8's hybrid rounding needs "ascend".
        axis, block_size, scale_rule, tensor_scale: For block formats, as in `block_quantize`.
    """
    if not isinstance(x, _torch.Tensor) or x.dtype not in _DTYPES:
        found = x.dtype if isinstance(x, _torch.Tensor) else type(x).__name__
        raise ArgumentTypeError(
            f"x must be a float16, bfloat16, float32 or float64 tensor, not {found}"
        )
    if isinstance(tensor_scale, _torch.Tensor):
        tensor_scale = tensor_scale.detach().cpu()

    def through_blocks(array: Array) -> Array:
        blocks = block_quantize(
            array,
            format,
            axis=axis,
            block_size=block_size,
            scale_rule=scale_rule,
            rounding=rounding,
            seed=seed,
            tensor_scale=tensor_scale,
        )
        return blocks.dequantize(array.format, saturate=True)

    def through_elements(array: Array) -> Array:
        mode = Rounding.RNE if rounding is None and get_format(format).is_integer else rounding
        narrow = convert(
            array, format, rounding=mode, saturate=saturate, profile=profile, seed=seed
        )
        return convert(narrow, array.format, saturate=saturate, profile=OCP)

    if block_format := find_block_format(format):
        if not get_switch(saturate, "saturate"):
            raise ArgumentError(f"the elements of {block_format} always saturate")
        if get_profile(profile) != OCP:
            raise ArgumentError("block formats take no profile; scale_rule chooses the algorithm")
        return _StraightThrough.apply(x, through_blocks)
    has_default_axis = isinstance(axis, int) and axis == -1
    if not has_default_axis or any(v is not None for v in (block_size, scale_rule, tensor_scale)):
        raise ArgumentError(
            "axis, block_size, scale_rule and tensor_scale go with a block format, "
            f"not with {get_format(format)}"
        )
    return _StraightThrough.apply(x, through_elements)
