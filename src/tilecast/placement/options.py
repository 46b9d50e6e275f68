"""What users can say about where elements lie in memory. None always stands for the default."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from tilecast._support.arguments import choose, parse_integer
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.placement.layouts import Layout, get_layout
from tilecast.placement.shapes import Shape, parse_shape

_PACKINGS = {name: name for name in ("flat", "rows", "unpacked")}
_NIBBLE_ORDERS = {
    f"{end}{tail}": f"{end}-first" for tail in ("-first", "") for end in ("low", "high")
}

Options = TypeVar("Options", bound="Placement")


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The options that place an array in memory. `parse` checks users' values and makes one."""

    shape: Shape | None = None
    valid: Shape | None = None
    row_stride: int | None = None
    layout: Layout | None = None
    fractal: Shape | None = None
    packing: str | None = None
    nibble_order: str | None = None

    @classmethod
    def parse(cls: type[Options], **given: Any) -> Options:
        known = [field.name for field in fields(cls)]
        if unknown := given.keys() - known:
            raise ArgumentTypeError(f"unknown file option {min(unknown)!r}; use {', '.join(known)}")
        return cls(**{name: cls._parse(name, x) for name, x in given.items() if x is not None})

    @classmethod
    def _parse(cls, name: str, value: Any) -> Any:
        match name:
            case "row_stride":
                return parse_count(name, value)
            case "layout":
                return get_layout(value)
            case "packing":
                return choose(str(value), _PACKINGS, spell_option(name))
            case "nibble_order":
                return choose(str(value), _NIBBLE_ORDERS, spell_option(name))
        return parse_shape(value, "valid region" if name == "valid" else name)


def spell_option(name: str, value: object = None) -> str:
    """Spells an option both as a keyword and as a flag, such as `shape= (--shape)`."""
    flag = f"--{name.replace('_', '-')}"
    return f"{name}= ({flag})" if value is None else f"{name}={value!r} ({flag} {value})"


def parse_count(name: str, value: Any) -> int:
    count = parse_integer(str(value))
    if count is None or not 0 <= count < 1 << 63:
        raise ArgumentError(
            f"{spell_option(name)} must be a whole number such as 64 or 0x40, not {value!r:.60}"
        )
    return count
