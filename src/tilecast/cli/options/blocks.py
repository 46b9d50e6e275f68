"""The options of block formats and of stochastic rounding."""

from dataclasses import dataclass
from typing import Annotated

import typer

from tilecast.cli.options.files import FileOptions
from tilecast.errors import ArgumentError
from tilecast.io.options import WriteOptions

SeedOption = Annotated[
    int | None, typer.Option("--seed", metavar="N", help="For --rounding stochastic.")
]
AxisOption = Annotated[
    int | None,
    typer.Option("--axis", metavar="N", help="The axis of the blocks; by default the last."),
]
BlockSizeOption = Annotated[
    int | None,
    typer.Option("--block-size", metavar="N", help="By default 32 for MX and 16 for nvfp4."),
]
ScaleRuleOption = Annotated[
    str | None,
    typer.Option(
        "--scale-rule",
        metavar="RULE",
        help="MX: floor (the default), ceil, even, rceil or ascend. nvfp4: nearest or ceil. "
        "hif4: reference or pto.",
    ),
]
TensorScaleOption = Annotated[
    str | None,
    typer.Option(
        "--tensor-scale",
        metavar="X",
        help="Of nvfp4; by default the largest magnitude over 2688.",
    ),
]
ScaleFileOptions = Annotated[
    WriteOptions, FileOptions("scale", of="the file of block scales", only=("layout", "fractal"))
]


@dataclass(frozen=True)
class BlockOptions:
    axis: int | None
    block_size: int | None
    scale_rule: str | None
    tensor_scale: str | None
    scale_file: WriteOptions

    def refuse_any(self) -> None:
        given = {**vars(self), "scale_file": None}
        given.update(scale_layout=self.scale_file.layout, scale_fractal=self.scale_file.fractal)
        for name, value in given.items():
            if value is not None:
                raise ArgumentError(
                    f"--{name.replace('_', '-')} goes with a block format, such as mxfp4"
                )
