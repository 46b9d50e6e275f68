"""The options of `fake_quantize`: as the JSON text that its operator takes, and as a recipe.

Exported programs store this text, so it holds only public names.
"""

import enum
import json
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from tilecast._support.arguments import choose, get_switch
from tilecast.control import OCP, Profile, Rounding, SpecialRounding, get_profile, parse_rounding
from tilecast.engine.torch_executor import torch
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import BinaryFormat, Format, get_format
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.catalog import FP64
from tilecast.formats.custom import define_format
from tilecast.formats.dtypes import format_of_dtype
from tilecast.formats.names import find_format
from tilecast.kernels import CACHED_KERNELS
from tilecast.ops.blocks.blocking import get_axis
from tilecast.plans.conversion import Conversion, resolve_conversion
from tilecast.plans.recipe import Defaults, Plan, Recipe, make_recipes, parse_spec
from tilecast.plans.scaling import Scaling, get_scaling

Options = dict[str, Any]

_DEFAULTS = Defaults(saturate=True, profile="ocp", integer_rounding=Rounding.RNE)
_KEYWORD_DEFAULTS: Options = {"saturate": True, "profile": "ocp", "zero_point": False}

_RECORDS: dict[str, tuple[type, tuple[str, ...]]] = {
    "float": (BinaryFormat, ("name", "exponent_bits", "fraction_bits", "bias", "specials")),
    "blocks": (BlockFormat, tuple(BlockFormat.__annotations__)),
    "rules": (Profile, tuple(Profile.__annotations__)),
}


class Request(NamedTuple):
    """A recipe, ready for tensors of one type."""

    recipe: Recipe
    source: BinaryFormat  # the tensor's type
    plan: Plan
    back: Conversion  # from the elements to the tensor's type
    executor: str | None

    def check_axis(self, shape: tuple[int, ...]) -> None:
        if self.recipe.axis is not None and (shape or self.recipe.scaling is not Scaling.CHANNEL):
            get_axis(self.recipe.axis, shape)


@lru_cache(maxsize=CACHED_KERNELS)
def request_of(text: str, dtype: Any, has_tensor_scale: bool) -> Request:
    source, options = format_of_dtype(dtype), json.loads(text, object_hook=_revived)
    assert isinstance(source, BinaryFormat)
    executor = options.pop("executor", None)
    if executor is not None:
        executor = choose(executor, {"torch": "torch", "host": "host"}, "executor")
    fmt = parse_spec(options.pop("format", None))[0]
    if has_tensor_scale and not (isinstance(fmt, BlockFormat) and fmt.family is Family.NVFP4):
        raise ArgumentError(f"only nvfp4 has a tensor_scale, and {fmt} has none")
    [recipe] = make_recipes([fmt], _recipe_options(options, fmt), _DEFAULTS)
    narrow = FP64 if isinstance(fmt, BlockFormat) else fmt  # FP64 holds any element times its scale
    back = resolve_conversion(narrow, source, Rounding.RNE, options.get("saturate", True), OCP)
    return Request(recipe, source, recipe.plan_for(source), back, executor)


def _recipe_options(options: Options, fmt: Format | BlockFormat) -> Options:
    """Leaves out each keyword that has its default, since not every scaling takes it."""
    options = dict(options)
    if get_profile(options.get("profile", OCP)) == OCP:
        options.pop("profile", None)
    if not get_switch(options.get("zero_point", False), "zero_point"):
        options.pop("zero_point", None)
    has_no_axis = get_scaling(options.get("scaling", "none")) in (Scaling.NONE, Scaling.TOKEN)
    if options.get("axis") == -1 and has_no_axis and not isinstance(fmt, BlockFormat):
        del options["axis"]
    if parse_rounding(options.get("rounding")) is SpecialRounding.STOCHASTIC:
        options["seed"] = 0  # the real seed is a tensor, which comes with each call
    return options


def plain(value: Any) -> Any:
    """Replaces our own objects, which a graph cannot hold, by dicts and names."""
    if isinstance(value, enum.Enum):
        return value.value
    for kind, (record, fields) in _RECORDS.items():
        if isinstance(value, record):
            return {kind: {field: plain(getattr(value, field)) for field in fields}}
    return value.name if isinstance(value, Format) else value


def with_spec(options: Options) -> Options:
    """Moves the options that a format's name carries, as "int4:group" does, among the others."""
    spec = options["format"]
    if not (isinstance(spec, str) and ":" in spec):
        return options
    own = parse_spec(spec)[1]
    for name in own:
        if options.get(name) not in (None, _KEYWORD_DEFAULTS.get(name)):
            raise ArgumentError(f"{name} is given both as a keyword and in {spec!r}")
    return options | own | {"format": spec.partition(":")[0]}


def write_options(options: Options) -> str:
    """The JSON text of options whose values went through `plain`."""
    given = {name: value for name, value in options.items() if value is not None}
    return json.dumps({name: _for_json(value, name) for name, value in given.items()})


def _for_json(value: Any, name: str) -> Any:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= _RECORDS.keys():
        ((kind, fields),) = value.items()
        return {kind: {field: _for_json(x, name) for field, x in fields.items()}}
    if isinstance(value, torch.SymInt):  # this ties a compiled graph to the value
        return int(value)
    if name in ("format", "scale_format"):
        return get_format(value).name
    if hasattr(value, "tolist") and not isinstance(value, type | torch.Tensor):
        return value.tolist()
    if isinstance(value, Real | torch.SymFloat):
        return float(value)
    raise ArgumentTypeError(f"{name} must be a name, a number or a switch, not {value!r}")


def _revived(item: dict[str, Any]) -> Any:
    if fields := item.get("float"):
        return find_format(fields["name"]) or define_format(**fields)
    if fields := item.get("blocks"):
        formats = {name: get_format(fields[name]) for name in ("element", "scale")}
        return BlockFormat(**fields | formats | {"family": Family(fields["family"])})
    if fields := item.get("rules"):
        modes = {name: Rounding(x) for name, x in fields.items() if name.endswith("rounding")}
        return Profile(**fields | modes)
    return item
