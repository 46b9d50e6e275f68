"""`tilecast convert` on a whole checkpoint."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from tilecast.cli.checkpoint_options import share_done
from tilecast.cli.output import print_json, printable
from tilecast.errors import ArgumentError
from tilecast.formats.blocks import find_block_format
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.safetensors import read_header

_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class CheckpointOptions:
    scaling: str | None
    scale_to: float | None
    include: list[str] | None
    exclude: list[str] | None
    min_ndim: int | None
    scheduler: str | None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, [])}

    def refuse_any(self) -> None:
        if self.given:
            raise ArgumentError(
                f"{_flag(next(iter(self.given)))} goes with a whole checkpoint: a model's folder, "
                f"or a {_SUFFIX} input and output without --tensor"
            )


def is_checkpoint(
    input: str, output: str, to: str, reading: ReadOptions, options: CheckpointOptions
) -> bool:
    """Whether all of the input's tensors are meant, rather than one array."""
    if os.path.isdir(input) or input.endswith(".index.json"):
        return True
    if reading.tensor is not None or not os.path.isfile(input):
        return False
    if not (input.lower().endswith(_SUFFIX) and output.lower().endswith(_SUFFIX)):
        return False
    if options.given or ":" in to or find_block_format(to):
        return True
    header = read_header(input)
    return len(header.tensors) != 1 or "tilecast" in header.metadata


def refuse_array_options(
    plain: Mapping[str, object], groups: Mapping[str, ReadOptions | WriteOptions]
) -> None:
    """`groups` has the file options by the prefix of their flags."""
    grouped = {
        prefix + name: x for prefix, each in groups.items() for name, x in vars(each).items()
    }
    for name, value in {**plain, **grouped}.items():
        if value is not None:
            raise ArgumentError(
                f"{_flag(name)} goes with one array, not with a whole checkpoint; choose tensors "
                f"with --include, or one array of a {_SUFFIX} file with --tensor"
            )


def convert_checkpoint(
    input: str, output: str, to: str, options: Mapping[str, Any], json: bool
) -> None:
    from tilecast.checkpoint.converting import convert
    from tilecast.checkpoint.recipe import describe_scaling

    with share_done(output) as show:
        done = convert(input, output, to, progress=show, **options)
    flags = str(reduce(or_, done.converted.values()))
    if json:
        each = {name: str(raised) for name, raised in done.converted.items()}
        print_json(
            {"input": input, "output": output, **vars(done), "converted": each, "flags": flags}
        )
        return
    count = len(done.converted)
    print(
        printable(
            f"{output}: {count} of {count + len(done.copied)} tensors in {done.format}, scaling: "
            f"{describe_scaling(done.scaling, done.options)}, {done.options['rounding'].upper()}; "
            f"{done.bytes_before:,} to {done.bytes_after:,} bytes; flags {flags}"
        )
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
