"""What users can say about how a file holds an array. None always stands for the default."""

from dataclasses import dataclass
from typing import Any

from tilecast._support.arguments import choose
from tilecast.placement.layouts import Placement, parse_count
from tilecast.placement.layouts import spell_option as spell_option
from tilecast.placement.shapes import parse_shape

_CHOICES = {
    "kind": {name: name for name in ("raw", "npy", "safetensors", "text")},
    "text_as": {name: name for name in ("values", "codes", "hex")},
    "decimal": {"point": ".", "comma": ","},
    "separator": {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "|": "|"},
}


@dataclass(frozen=True, kw_only=True)
class _Options(Placement):
    tensor: str | None = None
    text_as: str | None = None
    kind: str | None = None

    @classmethod
    def _parse(cls, name: str, value: Any) -> Any:
        match name:
            case "shape":
                return parse_shape(value, open_axis=cls is ReadOptions)
            case "offset" | "skip_rows":
                return parse_count(name, value)
            case "tensor" | "column":
                return str(value)
        if name not in _CHOICES:
            return super()._parse(name, value)
        spelled = str(value).replace("\\t", "\t")  # as a shell passes it on
        if spelled in _CHOICES[name].values():
            return spelled
        return choose(spelled, _CHOICES[name], spell_option(name))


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

    @property
    def has_whole_shape(self) -> bool:
        return self.shape is not None and -1 not in self.shape
