"""A request to `fake_quantize`, with its options checked and its defaults filled in."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tilecast._support.arguments import alternatives, choose, get_switch, get_whole_number
from tilecast.control import OCP, Rounding, SpecialRounding, get_profile
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, Format, get_format
from tilecast.formats.blocks import BlockFormat, Family, find_block_format
from tilecast.formats.catalog import FP64
from tilecast.formats.dtypes import format_of_dtype
from tilecast.kernels import CACHED_KERNELS
from tilecast.ops.blocks.blocking import get_axis
from tilecast.plans.blocks import BlockConversion, resolve_block_conversion
from tilecast.plans.conversion import Conversion, resolve_conversion
from tilecast.plans.presets import block_preset, refuse_beside_preset
from tilecast.plans.scaling import (
    GROUP_SIZE,
    ScaledConversion,
    Scaling,
    resolve_scaled_conversion,
    spans_of,
)
from tilecast.torch.options import DEFAULTS, Options, read_options

TOKEN = "token"  # a scale for each vector along the last axis

_EXECUTORS = ("torch", "host")
_SCALINGS = (*Scaling, TOKEN)
_FLOAT_SCALINGS = (Scaling.TENSOR, Scaling.CHANNEL, TOKEN, Scaling.GROUP, Scaling.TILE)
_TAKERS = {
    "axis": (Scaling.BLOCK, Scaling.CHANNEL, Scaling.GROUP),
    "block_size": (Scaling.BLOCK, Scaling.GROUP, Scaling.TILE),
    "scale_rule": (Scaling.BLOCK,),
    "tensor_scale": (Scaling.BLOCK,),
    "preset": (Scaling.BLOCK, *_FLOAT_SCALINGS),
    **dict.fromkeys(("zero_point", "scale_to", "scale_format"), _FLOAT_SCALINGS),
}


@dataclass(frozen=True)
class Recipe:
    source: BinaryFormat  # of the tensor
    plan: Conversion | ScaledConversion | BlockConversion
    back: Conversion  # to the tensor's type
    rounding: Rounding | SpecialRounding
    scaling: str
    axis: int
    block_size: int
    executor: str | None

    def check_axis(self, shape: tuple[int, ...]) -> None:
        if self.scaling in _TAKERS["axis"] and (shape or self.scaling != Scaling.CHANNEL):
            get_axis(self.axis, shape)

    def spans(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many neighbours along each axis share a scale."""
        if self.scaling == TOKEN:
            return (*[1] * (len(shape) - 1), *spans_of(Scaling.TENSOR, shape[-1:], 0, 1))
        return spans_of(Scaling(self.scaling), shape, self.axis, self.block_size)


@lru_cache(maxsize=CACHED_KERNELS)
def recipe_of(text: str, dtype: Any, has_tensor_scale: bool) -> Recipe:
    source, options = format_of_dtype(dtype), DEFAULTS | read_options(text)
    assert isinstance(source, BinaryFormat)
    fmt = find_block_format(options.get("format")) or get_format(options.get("format"))
    scaling = _get_scaling(options.get("scaling"), fmt)
    _refuse_spare(options | {"tensor_scale": has_tensor_scale or None}, fmt, scaling)
    saturate = get_switch(options["saturate"], "saturate")
    if not saturate and scaling != Scaling.NONE:
        raise ArgumentError(f"the elements of {fmt} always saturate when they have scales")

    plan: Conversion | ScaledConversion | BlockConversion
    mode, size = options.get("rounding"), options.get("block_size", GROUP_SIZE)
    if isinstance(fmt, BlockFormat):
        if has_tensor_scale and fmt.family is not Family.NVFP4:
            raise ArgumentError(f"only nvfp4 has a tensor_scale; {fmt} has block scales alone")
        plan = _plan_blocks(source, fmt, options)
        mode, size = plan.rounding, plan.block_size
    elif scaling == Scaling.NONE:
        mode = Rounding.RNE if mode is None and fmt.is_integer else mode
        plan = resolve_conversion(source, fmt, mode, saturate, options["profile"])
        mode = plan.rounding
    else:
        names = ("rounding", "profile", "scale_to", "zero_point", "scale_format", "preset")
        plan = resolve_scaled_conversion(
            source, fmt, **{x: options[x] for x in names if x in options}
        )
        mode = plan.element.rounding

    narrow = FP64 if isinstance(fmt, BlockFormat) else fmt  # FP64 holds any element times its scale
    back = resolve_conversion(narrow, source, Rounding.RNE, saturate, OCP)
    axis = options.get("axis", 0 if scaling == Scaling.CHANNEL else -1)
    executor = options.get("executor")
    if executor is not None:
        executor = choose(executor, {name: name for name in _EXECUTORS}, "executor")
    size = get_whole_number(size, "block_size", 1)
    return Recipe(source, plan, back, mode, scaling, axis, size, executor)


def _get_scaling(name: object, fmt: Format | BlockFormat) -> str:
    has_blocks = isinstance(fmt, BlockFormat)
    if name is None:
        return Scaling.BLOCK if has_blocks else Scaling.NONE
    names = {prefix + scaling: scaling for prefix in ("", "per-") for scaling in _SCALINGS}
    scaling = choose(name, names, "scaling", ", ".join(_SCALINGS))
    if has_blocks and scaling != Scaling.BLOCK:
        raise ArgumentError(f"{fmt} has scales of its own, and cannot have the scaling {scaling}")
    if scaling == Scaling.BLOCK and not has_blocks:
        raise ArgumentError(f"{fmt} is not a block format; it takes the scaling group or tile")
    return scaling


def _refuse_spare(options: Options, fmt: Format | BlockFormat, scaling: str) -> None:
    # These values ask for nothing, whatever the scaling.
    idle = {"zero_point": False, "axis": -1 if scaling in (Scaling.NONE, TOKEN) else None}
    for name, takers in _TAKERS.items():
        if scaling not in takers and options.get(name) not in (None, idle.get(name)):
            places = ["a block format"] * (Scaling.BLOCK in takers)
            if others := [x for x in takers if x != Scaling.BLOCK]:
                places.append(f"the scaling {alternatives(others)}")
            raise ArgumentError(
                f"{name} must go with {' or '.join(places)}, "
                f"not with {fmt} and the scaling {scaling}"
            )


def _plan_blocks(source: Format, fmt: BlockFormat, options: Options) -> BlockConversion:
    if get_profile(options["profile"]) != OCP:
        raise ArgumentError("block formats take no profile; scale_rule chooses the algorithm")
    rule, mode = options.get("scale_rule"), options.get("rounding")
    if "preset" in options:
        refuse_beside_preset(scale_rule=rule, rounding=mode)
        rule, mode = block_preset(options["preset"], fmt)
    return resolve_block_conversion(source, fmt, options.get("block_size"), rule, mode)
