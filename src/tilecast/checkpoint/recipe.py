"""A format to put weights in, with its scaling and every option checked and filled in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from tilecast._support.arguments import choose, get_whole_number
from tilecast.checkpoint.store.encoding import Encoding, Scaling, can_be_scaled
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.control import SpecialRounding, get_seed, parse_rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.blocks import ACCEPTED_BLOCK_FORMATS, BlockFormat, find_block_format
from tilecast.formats.catalog import FP32, HIF8
from tilecast.plans.blocks import BlockConversion, resolve_block_conversion
from tilecast.plans.conversion import Conversion, resolve_conversion

Options = Mapping[str, Any]

# HiF8 has its three fraction bits only below 16; at its largest value it has one.
_HIF8_SCALE_TO = 15
_SWITCHES = {"true": True, "false": False}
_FROM_TEXT: dict[str, Any] = {
    "scaling": str,
    "axis": int,
    "scale_to": float,
    "block_size": int,
    "scale_rule": str,
    "rounding": str,
    "seed": int,
    "saturate": lambda text: _SWITCHES[text.lower()],
    "profile": str,
}
_OPTIONS_OF = {
    Scaling.NONE: ("rounding", "seed", "saturate", "profile"),
    Scaling.TENSOR: ("scale_to", "rounding", "seed", "profile"),
    Scaling.CHANNEL: ("axis", "scale_to", "rounding", "seed", "profile"),
    Scaling.BLOCK: ("axis", "block_size", "scale_rule", "rounding", "seed"),
}


@dataclass(frozen=True)
class Recipe:
    plan: Conversion | BlockConversion  # as for FP32 weights
    scaling: Scaling
    seed: int | None
    axis: int | None = None
    scale_to: float | None = None
    label: str = ""  # the format, and the options that are not the defaults

    @property
    def format(self) -> Format | BlockFormat:
        return self.plan.destination if isinstance(self.plan, Conversion) else self.plan.format

    @property
    def saturates(self) -> bool:
        return not isinstance(self.plan, Conversion) or self.plan.saturate

    @property
    def options(self) -> dict[str, Any]:
        """All that this scaling takes, as the plain values that users see and files record."""
        plan = self.plan
        own: dict[str, Any] = (
            {"scale_to": self.scale_to, "saturate": plan.saturate, "profile": plan.profile.name}
            if isinstance(plan, Conversion)
            else {"block_size": plan.block_size, "scale_rule": plan.scale_rule.value}
        )
        own = {name: x for name, x in {**own, "axis": self.axis}.items() if x is not None}
        return own | {"rounding": plan.rounding.value, "seed": self.seed}

    def encoding_for(self, tensor: Tensor) -> Encoding:
        shape, axis = tensor.shape, self.axis
        if axis is None:
            return Encoding(self.format, shape, self.scaling)
        if self.scaling is Scaling.CHANNEL and len(shape) < 2:  # or each weight would have a scale
            return Encoding(self.format, shape, Scaling.TENSOR)
        if not -len(shape) <= axis < len(shape):
            raise ArgumentError(
                f"the tensor {tensor.name!r} has the shape {shape}, and so no axis {axis} for "
                f"{self.format}; exclude it, or choose another axis or min_ndim"
            )
        block_size = self.options.get("block_size", 1)
        return Encoding(self.format, shape, self.scaling, axis % len(shape), block_size)


def describe_scaling(scaling: str, options: Options) -> str:
    if scaling == Scaling.BLOCK:
        return f"block of {options['block_size']}"
    return "none" if scaling == Scaling.NONE else f"per {scaling}"


def make_recipes(formats: Sequence[FormatLike], common: Options, saturate: bool) -> list[Recipe]:
    """Each common option goes to the formats that take it, of which there must be one.

    `saturate` is the default for formats without a scale; the others always saturate.
    """
    if unknown := common.keys() - _FROM_TEXT.keys():
        raise ArgumentTypeError(f"unknown option {min(unknown)!r}; use {', '.join(_FROM_TEXT)}")
    common = {name: value for name, value in common.items() if value is not None}
    if not formats:
        raise ArgumentError("name at least one format")
    recipes, unused = [], set(common)
    objections: dict[str, ArgumentError] = {}
    for item in formats:
        fmt, own = _parse(item)
        scaling = _scaling_of(fmt, own.pop("scaling", None), common.get("scaling"))
        if spare := own.keys() - _OPTIONS_OF[scaling]:
            raise _misplaced(min(spare), f"{fmt} with the scaling {scaling}")
        taken = {name: common[name] for name in _OPTIONS_OF[scaling] if name in common}
        for name, objection in _objections(fmt, own, taken):
            objections[name] = objection
            taken = {other: value for other, value in taken.items() if other != name}
        recipes.append(_recipe(fmt, scaling, taken | own, saturate))
        unused -= taken.keys()
        if "scaling" in common and _get_scaling(common["scaling"]) is scaling:
            unused.discard("scaling")
        if scaling is not Scaling.NONE and common.get("saturate") is True:
            unused.discard("saturate")
    if unused:
        asked = ", ".join(f"{each.format} with the scaling {each.scaling}" for each in recipes)
        raise objections.get(min(unused)) or _misplaced(min(unused), asked)
    return recipes


def _objections(
    fmt: Format | BlockFormat, own: Options, common: Options
) -> Iterator[tuple[str, ArgumentError]]:
    """The common options that this format cannot use, though another with its scaling might."""
    mode = parse_rounding({**common, **own}.get("rounding"))
    for name, value in common.items():
        if name in own and str(own[name]) != str(value):
            yield name, ArgumentError(f"{name} is given both as {value} and as {own[name]}")
        elif name == "seed" and mode is not SpecialRounding.STOCHASTIC:
            yield name, ArgumentError("a seed goes with stochastic rounding")
        elif name in ("block_size", "scale_rule"):
            try:
                resolve_block_conversion(FP32, fmt, **{name: value})
            except ArgumentError as error:
                yield name, error


def _misplaced(option: str, asked: str) -> ArgumentError:
    takers = ", ".join(scaling for scaling, names in _OPTIONS_OF.items() if option in names)
    advice = f"it goes with the scaling {takers}" if takers else _WHAT_SCALES
    return ArgumentError(f"the option {option} does not apply to {asked}; {advice}")


_WHAT_SCALES = (
    "tensor and channel go with signed types of up to 16 bits but BF16, and block with "
    + ACCEPTED_BLOCK_FORMATS
)


def _parse(item: FormatLike) -> tuple[Format | BlockFormat, dict[str, Any]]:
    """Reads a name with options of its own, such as hif8:channel or mxfp4:scale_rule=ceil."""
    name, *settings = item.split(":") if isinstance(item, str) else [item]
    try:
        fmt = find_block_format(name) or get_format(name)
    except ArgumentError as error:
        raise ArgumentError(f"{error}, or a block format: {ACCEPTED_BLOCK_FORMATS}") from None
    own = {}
    for setting in settings:
        key, _, text = setting.rpartition("=")
        key = key.strip().lower().replace("-", "_") or "scaling"
        if key not in _FROM_TEXT:
            raise ArgumentError(f"unknown option {key!r} in {item!r}; use {', '.join(_FROM_TEXT)}")
        if key in own:
            raise ArgumentError(f"{key} is given twice in {item!r}")
        try:
            own[key] = _FROM_TEXT[key](text.strip())
        except (ValueError, KeyError):
            accepted = "true or false" if key == "saturate" else "a number"
            raise ArgumentError(f"{key} in {item!r} must be {accepted}") from None
    return fmt, own


def _get_scaling(name: object) -> Scaling:
    names = {prefix + scaling: scaling for prefix in ("", "per-") for scaling in Scaling}
    return choose(name, names, "scaling", ", ".join(Scaling))


def _scaling_of(fmt: Format | BlockFormat, own: object, common: object) -> Scaling:
    if isinstance(fmt, BlockFormat):
        possible = [Scaling.BLOCK]
    else:
        possible = [Scaling.NONE, *[Scaling.TENSOR, Scaling.CHANNEL] * can_be_scaled(fmt)]
    name = common if own is None else own
    scaling = possible[0] if name is None else _get_scaling(name)
    if own is not None and scaling not in possible:
        raise ArgumentError(f"{fmt} cannot have the scaling {scaling}; {_WHAT_SCALES}")
    return scaling if scaling in possible else possible[0]


def _recipe(fmt: Format | BlockFormat, scaling: Scaling, given: Options, saturate: bool) -> Recipe:
    recipe = _resolve(fmt, scaling, given, saturate)
    options, defaults = recipe.options, _resolve(fmt, scaling, {}, saturate).options
    # The default rounding follows the scale rule and the profile.
    others = {name: x for name, x in given.items() if name not in ("rounding", "seed")}
    defaults["rounding"] = _resolve(fmt, scaling, others, saturate).options["rounding"]
    changed = [f"{name}={options[name]}" for name in given if options[name] != defaults[name]]
    return replace(recipe, label=":".join([fmt.name, *map(str.lower, changed)]))


def _resolve(fmt: Format | BlockFormat, scaling: Scaling, given: Options, saturate: bool) -> Recipe:
    mode, axis, scale_to = parse_rounding(given.get("rounding")), None, None
    plan: Conversion | BlockConversion
    if isinstance(fmt, BlockFormat):
        size, rule = given.get("block_size"), given.get("scale_rule")
        plan = resolve_block_conversion(FP32, fmt, size, rule, mode)
    else:
        saturate = given.get("saturate", saturate)
        if scaling is not Scaling.NONE:
            mode = mode or parse_rounding("rne" if fmt.is_integer else None)
            scale_to, saturate = _scale_to(given.get("scale_to"), fmt), True
        plan = resolve_conversion(FP32, fmt, mode, saturate, given.get("profile", "pto"))
    if "axis" in _OPTIONS_OF[scaling]:
        axis = given.get("axis", -1 if scaling is Scaling.BLOCK else 0)
        axis = get_whole_number(axis, "axis", -64, 63)
    seed = get_seed(given.get("seed"), plan.rounding)
    is_stochastic = plan.rounding is SpecialRounding.STOCHASTIC
    return Recipe(plan, scaling, seed if is_stochastic else None, axis, scale_to)


def _scale_to(value: Any, fmt: Format) -> float:
    if value is None:
        return _HIF8_SCALE_TO if fmt == HIF8 else fmt.max
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 2**-64 < (value if isinstance(value, int) else float(value)) < 2**64:
        raise ArgumentError(f"scale_to must be a number between 2**-64 and 2**64, not {value!r}")
    return int(float(value)) if float(value).is_integer() else float(value)
