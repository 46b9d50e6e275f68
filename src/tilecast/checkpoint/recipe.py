"""A format to put weights in, with its scaling and every option checked and filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tilecast._support.arguments import get_whole_number
from tilecast.checkpoint.store.encoding import Encoding
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.control import SpecialRounding, get_seed
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import FP32
from tilecast.plans.blocks import BlockConversion, resolve_block_conversion
from tilecast.plans.conversion import Conversion, resolve_conversion
from tilecast.plans.presets import Preset, block_preset, get_preset, refuse_beside_preset
from tilecast.plans.scaling import GROUP_SIZE, ScaledConversion, Scaling, resolve_scaled_conversion
from tilecast.plans.scaling import describe_scaling as describe_scaling

Options = Mapping[str, Any]
Plan = Conversion | ScaledConversion | BlockConversion

_SCALED = ("scale_to", "zero_point", "scale_format", "preset", "rounding", "profile")
OPTIONS_OF = {
    Scaling.NONE: ("rounding", "seed", "saturate", "profile"),
    Scaling.TENSOR: (*_SCALED, "seed"),
    Scaling.CHANNEL: (*_SCALED, "seed", "axis"),
    Scaling.GROUP: (*_SCALED, "seed", "axis", "block_size"),
    Scaling.TILE: (*_SCALED, "seed", "block_size"),
    Scaling.BLOCK: ("axis", "block_size", "scale_rule", "preset", "rounding", "seed"),
}


@dataclass(frozen=True)
class Recipe:
    plan: Plan  # as for FP32 weights
    scaling: Scaling
    seed: int | None = None
    axis: int | None = None
    block_size: int | None = None
    preset: Preset | None = None
    label: str = ""  # the format, and the options that are not the defaults
    given: Options = field(default_factory=dict)  # what it was made from

    @property
    def spec(self) -> str:
        """The label with the scaling, which as a format's name gives the recipe again."""
        name, *options = self.label.split(":")
        is_implied = self.scaling in (Scaling.NONE, Scaling.BLOCK)
        return ":".join([name, *[self.scaling.value] * (not is_implied), *options])

    @property
    def format(self) -> Format | BlockFormat:
        return self.plan.destination if isinstance(self.plan, Conversion) else self.plan.format

    @property
    def saturates(self) -> bool:
        return not isinstance(self.plan, Conversion) or self.plan.saturate

    @property
    def has_zero_points(self) -> bool:
        return isinstance(self.plan, ScaledConversion) and self.plan.zero_point

    @property
    def options(self) -> dict[str, Any]:
        """As the plain values that users see and files record."""
        plan, own = self.plan, dict[str, Any](block_size=self.block_size)
        if isinstance(plan, ScaledConversion):
            own |= {"scale_to": plan.scale_to, "zero_point": plan.zero_point or None}
            own["scale_format"] = None if plan.scale_format == FP32 else plan.scale_format.name
            plan = plan.element
        if isinstance(plan, Conversion):
            own |= {"saturate": plan.saturate, "profile": plan.profile.name}
        else:
            own["scale_rule"] = plan.scale_rule.value
        own |= {"axis": self.axis, "preset": self.preset and self.preset.value}
        own = {name: value for name, value in own.items() if value is not None}
        return own | {"rounding": plan.rounding.value, "seed": self.seed}

    def plan_for(self, tensor: Tensor) -> Plan:
        assert tensor.encoding is not None
        if isinstance(self.plan, ScaledConversion):
            return self.plan.reading(tensor.encoding.value_format)
        return self.plan

    def encoding_for(self, tensor: Tensor) -> Encoding:
        shape, scaling, axis, plan = tensor.shape, self.scaling, self.axis, self.plan_for(tensor)
        if scaling is Scaling.CHANNEL and len(shape) < 2:  # or each weight would have a scale
            scaling, axis = Scaling.TENSOR, None
        if scaling is Scaling.TILE and not shape:
            scaling = Scaling.TENSOR
        if axis is not None and not -len(shape) <= axis < len(shape):
            raise ArgumentError(
                f"the tensor {tensor.name!r} has the shape {shape}, and so no axis {axis} for "
                f"{self.format}; exclude it, or choose another axis or min_ndim"
            )
        axis = 0 if axis is None else axis % len(shape)
        encoding = Encoding(self.format, shape, scaling, axis, self.block_size or 1)
        if not isinstance(plan, ScaledConversion):
            return encoding
        zero_format = plan.format if plan.zero_point else None
        return replace(encoding, scale_format=plan.scale_format, zero_format=zero_format)


def make_recipe(
    fmt: Format | BlockFormat, scaling: Scaling, given: Options, saturate: bool = False
) -> Recipe:
    """`saturate` is the default for formats without a scale; the others always saturate."""

    def without(*names: str) -> Options:
        others = {name: value for name, value in given.items() if name not in names}
        return _resolve(fmt, scaling, others, saturate).options

    recipe = _resolve(fmt, scaling, given, saturate)
    # Some defaults follow other options, as the rounding does the scale rule and the profile.
    defaults = dict(without(*given.keys() - {"zero_point"}))
    defaults |= {"zero_point": None, "rounding": without("rounding", "seed")["rounding"]}
    options = recipe.options
    changed = [f"{x}={options[x]}" for x in given if options.get(x) != defaults.get(x)]
    return replace(recipe, label=":".join([fmt.name, *map(str.lower, changed)]), given=given)


def _resolve(fmt: Format | BlockFormat, scaling: Scaling, given: Options, saturate: bool) -> Recipe:
    mode, size, axis = given.get("rounding"), given.get("block_size"), None
    preset = get_preset(given["preset"]) if "preset" in given else None
    plan: Plan
    if isinstance(fmt, BlockFormat):
        rule = given.get("scale_rule")
        if preset is not None:
            refuse_beside_preset(scale_rule=rule, rounding=mode)
            rule, mode = block_preset(preset, fmt)
        plan = resolve_block_conversion(FP32, fmt, size, rule, mode)
        size, mode = plan.block_size, plan.rounding
    elif scaling is Scaling.NONE:
        saturate, profile = given.get("saturate", saturate), given.get("profile", "pto")
        plan = resolve_conversion(FP32, fmt, mode, saturate, profile)
        mode = plan.rounding
    else:
        plan = resolve_scaled_conversion(FP32, fmt, **{x: given[x] for x in _SCALED if x in given})
        mode = plan.element.rounding
        if "block_size" in OPTIONS_OF[scaling]:
            size = get_whole_number(given.get("block_size", GROUP_SIZE), "block_size", 1)
    if "axis" in OPTIONS_OF[scaling]:
        axis = given.get("axis", 0 if scaling is Scaling.CHANNEL else -1)
        axis = get_whole_number(axis, "axis", -64, 63)
    seed = get_seed(given.get("seed"), mode)
    is_stochastic = mode is SpecialRounding.STOCHASTIC
    return Recipe(plan, scaling, seed if is_stochastic else None, axis, size, preset)
