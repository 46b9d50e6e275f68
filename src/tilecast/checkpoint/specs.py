"""Reading formats with options, such as int4:group:zero_point, and sharing out common options."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilecast._support.arguments import plain_name
from tilecast.checkpoint.recipe import OPTIONS_OF, Options, Recipe, make_recipe
from tilecast.control import SpecialRounding, parse_rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.blocks import ACCEPTED_BLOCK_FORMATS, BlockFormat, find_block_format
from tilecast.plans.scaling import Scaling, can_be_scaled, can_have_zero_point, get_scaling

_FLOAT_SCALINGS = (Scaling.TENSOR, Scaling.CHANNEL, Scaling.GROUP, Scaling.TILE)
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
    "zero_point": lambda text: _SWITCHES[text.lower()],
    "scale_format": str,
    "preset": str,
}


def make_recipes(
    formats: Sequence[FormatLike],
    common: Options,
    saturate: bool,
    usual: Mapping[Format | BlockFormat, Options] = {},
) -> list[Recipe]:
    """Each common option goes to the formats that take it, of which there must be one.

    `saturate` is as in `make_recipe`. `usual` has other defaults for some formats.
    """
    if unknown := common.keys() - _FROM_TEXT.keys():
        raise ArgumentTypeError(f"unknown option {min(unknown)!r}; use {', '.join(_FROM_TEXT)}")
    common = {name: value for name, value in common.items() if value is not None}
    if not formats:
        raise ArgumentError("name at least one format")
    recipes, unused = [], set(common)
    objections: dict[str, ArgumentError] = {}
    for item in formats:
        fmt, own = parse_spec(item)
        defaults = dict(usual.get(fmt, {}))
        asked_for = common.get("scaling", defaults.pop("scaling", None))
        shifted = bool((common | own).get("zero_point"))
        scaling = _scaling_of(fmt, own.pop("scaling", None), asked_for, shifted)
        if spare := own.keys() - OPTIONS_OF[scaling]:
            raise _misplaced(min(spare), f"{fmt} with the scaling {scaling}")
        taken = {name: common[name] for name in OPTIONS_OF[scaling] if name in common}
        for name, objection in _objections(fmt, scaling, own, taken):
            objections[name] = objection
            taken = {other: value for other, value in taken.items() if other != name}
        if "preset" in taken | own or scaling is Scaling.NONE:  # which fix those, or have none
            defaults = {}
        recipes.append(make_recipe(fmt, scaling, defaults | taken | own, saturate))
        unused -= taken.keys()
        if "scaling" in common and get_scaling(common["scaling"]) is scaling:
            unused.discard("scaling")
        if scaling is not Scaling.NONE and common.get("saturate") is True:
            unused.discard("saturate")
    if unused:
        asked = ", ".join(f"{each.format} with the scaling {each.scaling}" for each in recipes)
        raise objections.get(min(unused)) or _misplaced(min(unused), asked)
    return recipes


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
                make_recipe(fmt, scaling, {"zero_point": _needs_zero_point(fmt), name: value})
            except ArgumentError as error:
                yield name, error


def _misplaced(option: str, asked: str) -> ArgumentError:
    takers = ", ".join(scaling for scaling, names in OPTIONS_OF.items() if option in names)
    advice = f"it goes with the scaling {takers}" if takers else _WHAT_SCALES
    return ArgumentError(f"the option {option} does not apply to {asked}; {advice}")


_WHAT_SCALES = (
    "tensor, channel, group and tile go with signed types of up to 16 bits but BF16, and with "
    f"uint4 and uint8 if they have zero points; block goes with {ACCEPTED_BLOCK_FORMATS}"
)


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
        if not key:  # a bare word is a scaling, or else a switch
            key, text = (text, "true") if plain_name(text) == "zero_point" else ("scaling", text)
        key = plain_name(key)
        if key not in _FROM_TEXT:
            raise ArgumentError(f"unknown option {key!r} in {item!r}; use {', '.join(_FROM_TEXT)}")
        if key in own:
            raise ArgumentError(f"{key} is given twice in {item!r}")
        try:
            own[key] = _FROM_TEXT[key](text.strip())
        except (ValueError, KeyError):
            accepted = "true or false" if key in ("saturate", "zero_point") else "a number"
            raise ArgumentError(f"{key} in {item!r} must be {accepted}") from None
    return fmt, own


def _needs_zero_point(fmt: Format | BlockFormat) -> bool:
    return isinstance(fmt, Format) and can_have_zero_point(fmt) and not can_be_scaled(fmt)


def _scaling_of(fmt: Format | BlockFormat, own: object, common: object, shifted: bool) -> Scaling:
    if isinstance(fmt, BlockFormat):
        possible = [Scaling.BLOCK]
    else:
        has_scales = can_be_scaled(fmt) or (shifted and _needs_zero_point(fmt))
        possible = [Scaling.NONE, *_FLOAT_SCALINGS * has_scales]
    name = common if own is None else own
    scaling = possible[0] if name is None else get_scaling(name)
    if own is not None and scaling not in possible:
        raise ArgumentError(f"{fmt} cannot have the scaling {scaling}; {_WHAT_SCALES}")
    return scaling if scaling in possible else possible[0]
