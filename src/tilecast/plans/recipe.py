"""A recipe is a format with its scaling and its options, such as "int4:group:zero_point".

Checkpoints and `tilecast.torch` read their options here, and differ only in their `Defaults`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tilecast._support.arguments import alternatives, get_switch, get_whole_number, plain_name
from tilecast._support.guesses import advice
from tilecast.control import Rounding, SpecialRounding, get_seed, parse_rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.blocks import ACCEPTED_BLOCK_FORMATS, BlockFormat, find_block_format
from tilecast.formats.catalog import FP32
from tilecast.plans.blocks import BlockConversion, resolve_block_conversion
from tilecast.plans.conversion import Conversion, resolve_conversion
from tilecast.plans.scaling import (
    Preset,
    ScaledConversion,
    Scaling,
    block_preset,
    can_be_scaled,
    can_have_zero_point,
    get_preset,
    get_scaling,
    refuse_beside_preset,
    resolve_scaled_conversion,
    spans_of,
)

Options = Mapping[str, Any]
Plan = Conversion | ScaledConversion | BlockConversion

GROUP_SIZE = 128  # the default length of a group, and of each side of a tile

_OF_FLOAT_SCALES = ("scale_to", "zero_point", "scale_format", "preset", "rounding", "profile")
OPTIONS_OF = {
    Scaling.NONE: ("rounding", "seed", "saturate", "profile"),
    Scaling.TENSOR: (*_OF_FLOAT_SCALES, "seed"),
    Scaling.CHANNEL: (*_OF_FLOAT_SCALES, "seed", "axis"),
    Scaling.TOKEN: (*_OF_FLOAT_SCALES, "seed"),
    Scaling.GROUP: (*_OF_FLOAT_SCALES, "seed", "axis", "block_size"),
    Scaling.TILE: (*_OF_FLOAT_SCALES, "seed", "block_size"),
    Scaling.BLOCK: ("axis", "block_size", "scale_rule", "preset", "rounding", "seed"),
}
_WHAT_SCALES = (
    "float scales go with signed types of up to 16 bits except BF16, and with uint4 and uint8; "
    f"the scaling block goes with {ACCEPTED_BLOCK_FORMATS}"
)

_SWITCHES = {"true": True, "false": False}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "scaling": str,
    "axis": int,
    "scale_to": float,
    "block_size": int,
    "scale_rule": str,
    "rounding": str,
    "seed": int,
    "saturate": lambda text: _SWITCHES[text.lower()],
    "profile": str,
    "zero_point": lambda text: _SWITCHES[text.lower()],
    "scale_format": str,
    "preset": str,
}


def needs_a_scale(fmt: Format | BlockFormat) -> bool:
    """True for integers, FP4 and FP6, which have no value near zero, where trained weights lie."""
    return isinstance(fmt, Format) and _takes_float_scales(fmt) and fmt.smallest_positive >= 2**-4


def usual_for_weights(fmt: Format | BlockFormat) -> Options:
    """What "int8" or "int4" alone means for weights: the scaling that people deploy."""
    if isinstance(fmt, BlockFormat) or not needs_a_scale(fmt):
        return {}
    return {"scaling": Scaling.CHANNEL if fmt.is_integer and fmt.bits >= 8 else Scaling.GROUP}


class Defaults(NamedTuple):
    """What a recipe has where the user says nothing. By default, it is as in `tilecast.convert`."""

    saturate: bool = False  # for a type without a scale; scaled elements always saturate
    profile: str = "pto"
    integer_rounding: Rounding | None = None  # without a scale; None leaves it to the profile
    usual: Callable[[Format | BlockFormat], Options] = lambda _: {}  # a format's usual scaling


_PLAIN = Defaults()


@dataclass(frozen=True)
class Recipe:
    plan: Plan  # for FP32 values; `plan_for` gives it for another type
    scaling: Scaling
    seed: int | None = None
    axis: int | None = None
    block_size: int | None = None
    preset: Preset | None = None
    label: str = ""  # the format, and the options that are not the defaults
    given: Options = field(default_factory=dict)  # the options that it was made from
    is_scaling_given: bool = True

    @property
    def spec(self) -> str:
        """The text that gives this recipe again, as the value of --to."""
        name, *options = self.label.split(":")
        if self.scaling in (Scaling.NONE, Scaling.BLOCK) and not self.is_unfit_for_weights:
            return self.label
        return ":".join([name, self.scaling.value, *options])

    @property
    def is_unfit_for_weights(self) -> bool:
        """True if the type has no scale here, and would turn most weights into zeros or NaNs."""
        fmt = self.format
        if isinstance(fmt, BlockFormat) or self.scaling is not Scaling.NONE:
            return False
        return needs_a_scale(fmt) or fmt.is_integer or fmt.min >= 0

    @property
    def format(self) -> Format | BlockFormat:
        return self.plan.destination if isinstance(self.plan, Conversion) else self.plan.format

    @property
    def rounding(self) -> Rounding | SpecialRounding:
        return (
            self.plan.element if isinstance(self.plan, ScaledConversion) else self.plan
        ).rounding

    @property
    def has_zero_points(self) -> bool:
        return isinstance(self.plan, ScaledConversion) and self.plan.zero_point

    @property
    def options(self) -> dict[str, Any]:
        """Every option, as the plain values that users see and files record."""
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

    def plan_for(self, source: Format) -> Plan:
        plan = self.plan
        if isinstance(plan, ScaledConversion):
            return plan.reading(source)
        if isinstance(plan, BlockConversion):
            options = plan.block_size, plan.scale_rule, plan.rounding
            return resolve_block_conversion(source, plan.format, *options)
        return resolve_conversion(
            source, plan.destination, plan.rounding, plan.saturate, plan.profile
        )

    def spans(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many neighbours along each axis share a scale."""
        return spans_of(self.scaling, shape, self.axis or 0, self.block_size or 1)


def make_recipes(
    formats: Sequence[FormatLike], common: Options, defaults: Defaults
) -> list[Recipe]:
    """A recipe for each format. Each common option goes to those that take it, and one must."""
    if unknown := common.keys() - _FROM_TEXT.keys():
        guess = min(unknown)
        raise ArgumentTypeError(f"unknown option {guess!r}. {advice(guess, [*_FROM_TEXT])}")
    common = {name: value for name, value in common.items() if value is not None}
    if not formats:
        raise ArgumentError("name at least one format")
    recipes, unused = [], set(common)
    objections: dict[str, ArgumentError] = {}
    for item in formats:
        fmt, own = parse_spec(item)
        usual = dict(defaults.usual(fmt))
        asked_for = _scaling_asked_for(fmt, own.pop("scaling", None), common.get("scaling"))
        usual_scaling = usual.pop("scaling", _possible_scalings(fmt)[0])
        scaling = asked_for or usual_scaling
        if spare := own.keys() - OPTIONS_OF[scaling]:
            raise _misplaced(min(spare), f"{fmt} with the scaling {scaling}")
        taken = {name: common[name] for name in OPTIONS_OF[scaling] if name in common}
        for name, objection in list(_objections(fmt, scaling, own, taken)):
            objections[name] = objection
            del taken[name]
        if "preset" in taken | own or scaling is Scaling.NONE:
            usual = {}  # these are options of scales, which a preset fixes
        recipe = make_recipe(fmt, scaling, usual | taken | own, defaults)
        recipes.append(replace(recipe, is_scaling_given=asked_for is not None))
        unused -= taken.keys()
        if "scaling" in common and get_scaling(common["scaling"]) is scaling:
            unused.discard("scaling")
        if scaling is not Scaling.NONE and get_switch(common.get("saturate", False), "saturate"):
            unused.discard("saturate")  # scaled elements saturate anyway
    if unused:
        option = "scaling" if "scaling" in unused else min(unused)
        asked = ", ".join(f"{each.format} with the scaling {each.scaling}" for each in recipes)
        raise objections.get(option) or _misplaced(option, asked)
    return recipes


def make_recipe(
    fmt: Format | BlockFormat, scaling: Scaling, given: Options, defaults: Defaults = _PLAIN
) -> Recipe:
    """`given` has only options that the scaling takes."""

    def options_without(*names: str) -> dict[str, Any]:
        others = {name: value for name, value in given.items() if name not in names}
        return _resolve(fmt, scaling, others, defaults).options

    recipe = _resolve(fmt, scaling, given, defaults)
    # The label leaves out what is a default. That of scale_to depends on zero_point, and that of
    # the rounding on the scale rule and the profile.
    usual = options_without(*given.keys() - {"zero_point"})
    usual |= {"zero_point": None, "rounding": options_without("rounding", "seed")["rounding"]}
    options = recipe.options
    changed = [f"{x}={options[x]}" for x in given if options.get(x) != usual.get(x)]
    return replace(recipe, label=":".join([fmt.name, *map(str.lower, changed)]), given=given)


def parse_spec(item: FormatLike) -> tuple[Format | BlockFormat, dict[str, Any]]:
    """Reads a name with options of its own, such as hif8:channel or mxfp4:scale_rule=ceil."""
    name, *settings = item.split(":") if isinstance(item, str) else [item]
    try:
        fmt = find_block_format(name) or get_format(name)
    except ArgumentError as error:
        raise ArgumentError(f"{error}, or a block format: {ACCEPTED_BLOCK_FORMATS}") from None
    own = {}
    for setting in settings:
        key, _, text = setting.rpartition("=")
        if not key:  # a bare word is "zero_point", or else the name of a scaling
            key, text = (text, "true") if plain_name(text) == "zero_point" else ("scaling", text)
        key = plain_name(key)
        if key not in _FROM_TEXT:
            raise ArgumentError(f"unknown option {key!r} in {item!r}. {advice(key, [*_FROM_TEXT])}")
        if key in own:
            raise ArgumentError(f"{key} is given twice in {item!r}")
        try:
            own[key] = _FROM_TEXT[key](text.strip())
        except (ValueError, KeyError):
            accepted = "true or false" if key in ("saturate", "zero_point") else "a number"
            raise ArgumentError(f"{key} in {item!r} must be {accepted}") from None
    return fmt, own


def _resolve(
    fmt: Format | BlockFormat, scaling: Scaling, given: Options, defaults: Defaults
) -> Recipe:
    mode, size, axis = given.get("rounding"), given.get("block_size"), None
    preset = get_preset(given["preset"]) if "preset" in given else None
    profile = given.get("profile", defaults.profile)
    plan: Plan
    if isinstance(fmt, BlockFormat):
        rule = given.get("scale_rule")
        if preset is not None:
            refuse_beside_preset(scale_rule=rule, rounding=mode)
            rule, mode = block_preset(preset, fmt)
        plan = resolve_block_conversion(FP32, fmt, size, rule, mode)
        size = plan.block_size
    elif scaling is Scaling.NONE:
        if mode is None and fmt.is_integer:
            mode = defaults.integer_rounding
        saturate = given.get("saturate", defaults.saturate)
        plan = resolve_conversion(FP32, fmt, mode, saturate, profile)
    else:
        options = {"profile": profile, "zero_point": fmt.min == 0}  # unsigned types need one
        options |= {name: given[name] for name in _OF_FLOAT_SCALES if name in given}
        plan = resolve_scaled_conversion(FP32, fmt, **options)
        if "block_size" in OPTIONS_OF[scaling]:
            size = get_whole_number(given.get("block_size", GROUP_SIZE), "block_size", 1)
    if "axis" in OPTIONS_OF[scaling]:
        axis = given.get("axis", 0 if scaling is Scaling.CHANNEL else -1)
        axis = get_whole_number(axis, "axis", -64, 63)
    recipe = Recipe(plan, scaling, None, axis, size, preset)
    seed = get_seed(given.get("seed"), recipe.rounding)
    return replace(recipe, seed=seed) if recipe.rounding is SpecialRounding.STOCHASTIC else recipe


def _takes_float_scales(fmt: Format) -> bool:
    return can_be_scaled(fmt) or can_have_zero_point(fmt)


def _possible_scalings(fmt: Format | BlockFormat) -> list[Scaling]:
    if isinstance(fmt, BlockFormat):
        return [Scaling.BLOCK]
    if _takes_float_scales(fmt):
        return [scaling for scaling in Scaling if scaling is not Scaling.BLOCK]
    return [Scaling.NONE]


def _scaling_asked_for(fmt: Format | BlockFormat, own: object, common: object) -> Scaling | None:
    """A format must be able to have its own scaling, but may pass over a common one."""
    if own is None and common is None:
        return None
    scaling = get_scaling(common if own is None else own)
    if scaling in _possible_scalings(fmt):
        return scaling
    if own is not None:
        raise ArgumentError(f"{fmt} cannot have the scaling {scaling}; {_WHAT_SCALES}")
    return None


def _objections(
    fmt: Format | BlockFormat, scaling: Scaling, own: Options, common: Options
) -> Iterator[tuple[str, ArgumentError]]:
    """The common options that this format cannot use, though another with its scaling might."""
    mode = parse_rounding({**common, **own}.get("rounding"))
    for name, value in common.items():
        if name in own and str(own[name]) != str(value):
            yield name, ArgumentError(f"{name} is given both as {value} and as {own[name]}")
        elif name == "seed" and mode is not SpecialRounding.STOCHASTIC:
            yield name, ArgumentError("a seed goes with stochastic rounding")
        elif name in ("block_size", "scale_rule", "preset", "zero_point"):
            try:
                _resolve(fmt, scaling, {name: value}, _PLAIN)
            except ArgumentError as error:
                yield name, error


def _misplaced(option: str, asked: str) -> ArgumentError:
    if option == "scaling":
        return ArgumentError(f"the given scaling does not apply to {asked}; {_WHAT_SCALES}")
    if option == "saturate":
        advice = "elements that have a scale always saturate"
    else:
        takers = [scaling for scaling, names in OPTIONS_OF.items() if option in names]
        advice = f"it goes with the scaling {alternatives(takers)}"
    return ArgumentError(f"the option {option} does not apply to {asked}; {advice}")
