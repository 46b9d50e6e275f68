"""The options of `fake_quantize` as JSON, in which form an operator takes them.

Exported programs store this text, so it holds only public names.
"""

import enum
import json
from numbers import Real
from typing import Any

from tilecast.checkpoint.specs import parse_spec
from tilecast.control import Profile, Rounding
from tilecast.engine.torch_executor import torch
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import BinaryFormat, Format, get_format
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.custom import define_format
from tilecast.formats.names import find_format

Options = dict[str, Any]

DEFAULTS: Options = {"saturate": True, "profile": "ocp", "zero_point": False}

_RECORDS: dict[str, tuple[type, tuple[str, ...]]] = {
    "float": (BinaryFormat, ("name", "exponent_bits", "fraction_bits", "bias", "specials")),
    "blocks": (BlockFormat, tuple(BlockFormat.__annotations__)),
    "rules": (Profile, tuple(Profile.__annotations__)),
}


def plain(value: Any) -> Any:
    """Without objects of our own, which a graph cannot hold. torch.compile traces this."""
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
        if options.get(name) not in (None, DEFAULTS.get(name)):
            raise ArgumentError(f"{name} is given both as a keyword and in {spec!r}")
    return options | own | {"format": spec.partition(":")[0]}


def write_options(options: Options) -> str:
    """Of `plain` values."""
    given = {name: value for name, value in options.items() if value is not None}
    return json.dumps({name: _for_json(value, name) for name, value in given.items()})


def read_options(text: str) -> Options:
    options: Options = json.loads(text, object_hook=_revived)
    return options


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
