"""The options of `tilecast convert`. None stands for one that was not given."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import typer

from tilecast.cli.options.blocks import (
    BlockSizeOption,
    ScaleFileOptions,
    ScaleRuleOption,
    SeedOption,
    TensorScaleOption,
    scale_file_option,
)
from tilecast.cli.options.checkpoint import (
    ActivationBitsOption,
    ExcludeOption,
    IncludeOption,
    MinNdimOption,
    PresetOption,
    ScaleFormatOption,
    ScaleToOption,
    ScalingOption,
    SchedulerOption,
    TargetOption,
    ZeroPointOption,
)
from tilecast.cli.options.files import Reading, Writing
from tilecast.cli.options.numeric import (
    AxisOption,
    DeviceOption,
    FromOption,
    JsonOption,
    OptionalProfileOption,
    OptionalSaturateOption,
    RoundingOption,
)
from tilecast.errors import ArgumentError


@dataclass(frozen=True)
class Request:
    input: Annotated[
        str,
        typer.Argument(
            metavar="INPUT", help="A raw, npy, safetensors or text file, or a model's folder."
        ),
    ]
    output: Annotated[
        str,
        typer.Argument(
            metavar="OUTPUT",
            help="A file, whose suffix gives its kind, or a new folder for a model.",
        ),
    ]
    _: KW_ONLY
    source: FromOption = None
    to: Annotated[
        str, typer.Option("--to", metavar="TYPE", help="The output's element type or block format.")
    ]
    rounding: RoundingOption = None
    saturate: OptionalSaturateOption = None
    profile: OptionalProfileOption = None
    device: DeviceOption = None
    staged: Annotated[
        bool | None,
        typer.Option("--staged/--no-staged", help="With --device: TCVT's longer route."),
    ] = None
    seed: SeedOption = None
    axis: AxisOption = None
    block_size: BlockSizeOption = None
    scale_rule: ScaleRuleOption = None
    tensor_scale: TensorScaleOption = None
    scale_path: Annotated[str | None, scale_file_option()] = None
    scaling: ScalingOption = None
    scale_to: ScaleToOption = None
    scale_format: ScaleFormatOption = None
    zero_point: ZeroPointOption = None
    preset: PresetOption = None
    target: TargetOption = None
    activation_bits: ActivationBitsOption = None
    include: IncludeOption = None
    exclude: ExcludeOption = None
    min_ndim: MinNdimOption = None
    scheduler: SchedulerOption = None
    json: JsonOption = False
    reading: Reading
    writing: Writing
    scale_file: ScaleFileOptions

    def some(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def checkpoint_options(self) -> dict[str, Any]:
        """Those that nothing but a whole checkpoint takes."""
        return self.some(
            *("scaling", "scale_to", "scale_format", "zero_point", "preset", "target"),
            *("activation_bits", "include", "exclude", "min_ndim", "scheduler"),
        )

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
    return {name: value for name, value in options.items() if value not in (None, [])}


def refuse(options: Mapping[str, object], reason: str) -> None:
    """An option that a route has no use for must not pass in silence."""
    if names := list(given(options)):
        raise ArgumentError(f"--{names[0].replace('_', '-')} {reason}")
