"""What users can say about how a file holds an array. None always stands for the default."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.io.placement.layouts import Layout, get_layout
from tilecast.io.placement.shapes import Shape, parse_shape

_CHOICES = {
    "kind": ("raw", "npy", "safetensors", "text"),
    "packing": ("flat", "rows", "unpacked"),
    "nibble_order": ("low-first", "high-first"),
    "text_as": ("values", "codes", "hex"),
    "decimal": (".", ","),
    "separator": (",", ";", "\t", "|", " "),
}
_SYNONYMS = {
    "low": "low-first",
    "high": "high-first",
    "point": ".",
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
}

Options = TypeVar("Options", bound="_Options")


@dataclass(frozen=True, kw_only=True)
class _Options:
    shape: Shape | None = None
    valid: Shape | None = None
    row_stride: int | None = None
    layout: Layout | None = None
    fractal: Shape | None = None
    packing: str | None = None
    nibble_order: str | None = None
    tensor: str | None = None
    text_as: str | None = None
    kind: str | None = None

    @classmethod
    def parse(cls: type[Options], **given: Any) -> Options:
        return cls(**_parse_all(given, cls))


@dataclass(frozen=True, kw_only=True)
class WriteOptions(_Options):
    """The keywords of `save`. Make one with `parse`."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions(_Options):
    """The keywords of `load`. Make one with `parse`."""

    offset: int | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    column: str | None = None


def spell_option(name: str, value: object = None) -> str:
    """An option as the library and the commands take it, for messages that serve both."""
    flag = f"--{name.replace('_', '-')}"
    return f"{name}= ({flag})" if value is None else f"{name}={value!r} ({flag} {value})"


def _parse_all(given: dict[str, Any], options: type) -> dict[str, Any]:
    known = [field.name for field in fields(options)]
    if unknown := given.keys() - known:
        raise ArgumentTypeError(f"unknown file option {min(unknown)!r}; use {', '.join(known)}")
    return {
        name: _parse(name, value, options is ReadOptions)
        for name, value in given.items()
        if value is not None
    }


def _parse(name: str, value: Any, reading: bool) -> Any:
    match name:
        case "shape" | "fractal":
            return parse_shape(value, name, open_axis=reading and name == "shape")
        case "valid":
            return parse_shape(value, "valid region")
        case "row_stride" | "offset" | "skip_rows":
            return _count(name, value)
        case "layout":
            return get_layout(value)
        case "tensor" | "column":
            return str(value)
    spelled = str(value).lower().replace("_", "-")
    choice = _SYNONYMS.get(spelled, spelled)
    if choice not in _CHOICES[name]:
        accepted = ", ".join(map(repr, _CHOICES[name]))
        raise ArgumentError(f"{spell_option(name)} must be one of {accepted}, not {value!r}")
    return choice


def _count(name: str, value: Any) -> int:
    text = str(value).strip().lower()
    try:
        count = int(text, 16 if text.startswith("0x") else 10)
    except ValueError:
        count = -1
    if not 0 <= count < 1 << 63:
        raise ArgumentError(
            f"{spell_option(name)} must be a whole number such as 64 or 0x40, not {value!r:.60}"
        )
    return count
