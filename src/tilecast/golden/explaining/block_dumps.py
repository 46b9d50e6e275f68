"""The parts of a block array as a device wrote them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats.blocks import BlockFormat
from tilecast.golden.blocks.job import BlockJob
from tilecast.golden.explaining.dumps import load_dump
from tilecast.golden.explaining.placements import Storage
from tilecast.golden.operands import PathOrValues, is_path
from tilecast.io.blocks import part_paths
from tilecast.io.options import ReadOptions
from tilecast.ops.blocks import BlockArray
from tilecast.placement.shapes import Shape, check_valid

FILE_SETTINGS = ("scale_file", "scale_layout", "scale_fractal")


@dataclass(frozen=True)
class BlockDump:
    parts: Mapping[str, PathOrValues]
    options: Mapping[str, ReadOptions]
    physical: Shape  # of the input

    @classmethod
    def of(
        cls,
        actual: PathOrValues,
        fmt: BlockFormat,
        settings: Mapping[str, Any],
        options: ReadOptions,
        physical: Shape,
    ) -> "BlockDump":
        scale_file, layout, fractal = map(settings.get, FILE_SETTINGS)
        parts: Mapping[str, PathOrValues]
        if is_path(actual):
            parts = part_paths(actual, fmt, scale_file)
        elif isinstance(actual, BlockArray) and actual.format == fmt:
            if scale_file or layout or fractal:
                raise ArgumentError(
                    "a BlockArray has its scales; their file options apply to files"
                )
            parts = actual.parts
        else:
            found = getattr(actual, "format", type(actual).__name__)
            raise ArgumentTypeError(f"a dump of {fmt} is its file or a BlockArray, not {found}")
        plain = ReadOptions(kind=options.kind, text_as=options.text_as)
        placed = ReadOptions.parse(layout=layout, fractal=fractal)
        scales = replace(plain, layout=placed.layout, fractal=placed.fractal)
        each = dict.fromkeys(parts, plain) | {"elements": options, "scales": scales}
        return cls(parts, each, options.shape or physical)

    def name(self, part: str) -> str:
        held = self.parts[part]
        return os.fspath(held) if is_path(held) else f"the dump's {part}"

    def storage(self, part: str, job: BlockJob) -> Storage:
        """As it would lie for the job's axis and block size."""
        fmt, whole = job.format, replace(job.blocking, shape=self.physical)
        shape, region = (x.part_shapes(fmt)[part] or (1,) for x in (whole, job.blocking))
        dump, options = load_dump(
            self.parts[part], fmt.part_formats[part], self.options[part], shape, region
        )
        return Storage(dump, check_valid(region, options.shape or ()), options)
