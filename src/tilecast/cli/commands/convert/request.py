"""What `tilecast convert` was asked for. None stands for an option that was not given."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilecast.cli.options.blocks import BlockOptions
from tilecast.errors import ArgumentError
from tilecast.io.options import ReadOptions, WriteOptions


@dataclass(frozen=True)
class Request:
    input: str
    output: str
    source: str | None
    to: str
    rounding: str | None
    seed: int | None
    saturate: bool | None
    profile: str | None
    json: bool
    reading: ReadOptions
    writing: WriteOptions
    blocks: BlockOptions
    checkpoint_options: Mapping[str, object]  # those that nothing but a whole checkpoint takes

    @property
    def array_options(self) -> dict[str, object]:
        """Those that nothing but one array takes."""
        groups = {"": self.reading, "out_": self.writing, "scale_": self.blocks.scale_file}
        of_files = {
            prefix + name: x for prefix, group in groups.items() for name, x in vars(group).items()
        }
        return {"from": self.source, "tensor_scale": self.blocks.tensor_scale, **of_files}


def given(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if value not in (None, [])}


def refuse(options: Mapping[str, object], reason: str) -> None:
    """An option that a route has no use for must not pass in silence."""
    if names := list(given(options)):
        raise ArgumentError(f"--{names[0].replace('_', '-')} {reason}")
