"""The options of `tilecast convert`. None stands for one that was not given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilecast.errors import ArgumentError
from tilecast.io.options import ReadOptions, WriteOptions


@dataclass(frozen=True)
class Request:
    input: str
    output: str
    source: str | None
    to: str
    rounding: str | None
    saturate: bool | None
    profile: str | None
    device: str | None
    staged: bool | None
    seed: int | None
    axis: int | None
    block_size: int | None
    scale_rule: str | None
    tensor_scale: str | None
    scale_path: str | None
    json: bool
    reading: ReadOptions
    writing: WriteOptions
    scale_file: WriteOptions
    checkpoint_options: dict[str, Any]  # those that nothing but a whole checkpoint takes

    def some(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def array_options(self) -> dict[str, object]:
        """Those that nothing but one array takes."""
        groups = {"": self.reading, "out_": self.writing, "scale_": self.scale_file}
        of_files = {
            prefix + name: x for prefix, group in groups.items() for name, x in vars(group).items()
        }
        of_files["scale_file"] = self.scale_path
        return {"from": self.source, **self.some("tensor_scale", "device", "staged"), **of_files}


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


def refuse(options: Mapping[str, object], reason: str) -> None:
    """An option that a route has no use for must not pass in silence."""
    if names := list(given(options)):
        raise ArgumentError(f"--{names[0].replace('_', '-')} {reason}")
