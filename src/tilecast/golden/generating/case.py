"""A test case, and its folder."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilecast._support.atomic import PathLike, all_or_nothing, make_folders, reporting_os_errors
from tilecast.array import Array
from tilecast.errors import ArgumentError, FileError
from tilecast.golden.job import run
from tilecast.golden.operations.trials import edge_trial, showable_causes, unseen_causes
from tilecast.golden.request import Request
from tilecast.io.options import WriteOptions
from tilecast.io.writing import open_sink

if TYPE_CHECKING:
    from tilecast.ops.blocks import BlockArray

_PLAIN = WriteOptions()


@dataclass(frozen=True, eq=False)
class Case:
    """The arrays have the physical shape, except a BlockArray, which covers the valid region."""

    inputs: tuple[Array, ...]  # one for each operand
    golden: Array | BlockArray
    valid: tuple[int, ...]
    _reference: str
    _request: Request | None = None  # unlike a Job, it can be pickled
    _pad: int = 0

    @property
    def input(self) -> Array:
        """The first input."""
        return self.inputs[0]

    @property
    def blind_spots(self) -> tuple[str, ...]:
        """The common causes that this case cannot show, although another case could."""
        if self._request is None:
            return ()
        corner = tuple(map(slice, self.valid))
        inputs = [Array(np.asarray(x.codes[corner]), x.format) for x in self.inputs]
        job = self._request.job(inputs, self.input.shape).select(np.ravel)
        unseen = unseen_causes(job, run(job).codes)
        showable = showable_causes(edge_trial(job)) if unseen else []
        # Another multiplier would show these.
        by_choice = ("rounding algo", "multiplier") if job.parameters else ()
        return tuple(c.name for c in unseen if c in showable or c.topics in by_choice)

    def save(self, folder: PathLike, **options: Any) -> list[Path]:
        """Writes input.bin (or input_x.bin, input_y.bin, ...) and golden.bin.

        The options are those of `tilecast.save`, and apply to every file. Returns their paths.
        """
        parsed = WriteOptions.parse(**options)
        return write_case(self, folder, parsed, parsed)


def case_paths(case: Case, folder: PathLike) -> list[Path]:
    count = len(case.inputs)
    with reporting_os_errors("use", folder):
        names = ["input"] if count == 1 else [f"input_{letter}" for letter in "xyz"[:count]]
        paths = [Path(folder, f"{name}.bin") for name in (*names, "golden")]
    if isinstance(case.golden, Array):
        return paths
    from tilecast.io.blocks import part_paths

    return [*paths[:-1], *part_paths(paths[-1], case.golden.format).values()]


def write_case(
    case: Case,
    folder: PathLike,
    input_options: WriteOptions | None,
    golden_options: WriteOptions,
    scale_options: WriteOptions = _PLAIN,
) -> list[Path]:
    """With no `input_options`, only the golden. The files appear together or not at all."""
    paths, shape, count = case_paths(case, folder), case.input.shape, len(case.inputs)
    for options in filter(None, (input_options, golden_options)):
        if options.valid is not None or options.kind not in (None, "raw"):
            raise ArgumentError("a case has its valid region already, and its files are raw")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise FileError(f"{os.fspath(folder)} is a file; a case is written into a folder")

    golden = case.golden
    golden_options = replace(golden_options, shape=golden_options.shape or shape)
    arrays = (
        [(paths[count], golden, golden_options, case._pad)] if isinstance(golden, Array) else []
    )
    if input_options is not None:
        arrays += [(path, x, input_options, 0) for path, x in zip(paths, case.inputs, strict=False)]

    with all_or_nothing(), ExitStack() as files:
        make_folders(folder)
        # Every file is opened first, which refuses a case that cannot fit before any is written.
        sinks = []
        for path, x, options, pad in arrays:
            region = replace(options, shape=options.shape or shape, valid=case.valid)
            sinks.append((files.enter_context(open_sink(path, x.format, shape, region, pad)), x))
        if not isinstance(golden, Array):
            from tilecast.golden.generating.blocks import write_blocks

            write_blocks(files, paths[count], golden, golden_options, scale_options)
        for write, x in sinks:
            write(x.codes[tuple(map(slice, case.valid))])
    return paths[count:] if input_options is None else paths
