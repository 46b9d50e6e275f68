"""A test case, and its folder."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tilecast._support.atomic import PathLike, all_or_nothing, make_folders, reporting_os_errors
from tilecast._support.guesses import Advising
from tilecast.array import Array
from tilecast.errors import ArgumentError, FileError
from tilecast.golden.causes.settings import MODES
from tilecast.golden.inputs.edges import common_causes, edge_trial, showable_causes, unseen_causes
from tilecast.golden.operand import Frame
from tilecast.golden.request import Request
from tilecast.io.blocks import open_block_sink, part_paths
from tilecast.io.options import WriteOptions
from tilecast.io.writing import open_sink, refuse_stale_scales
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking

_PLAIN = WriteOptions()


@dataclass(frozen=True, eq=False)
class Case(Advising):
    """Inputs and their golden.

    The arrays have the physical shape, except a BlockArray, which covers only the valid region.
    """

    inputs: tuple[Any, ...]  # an Array for each operand; for a product, maybe a BlockArray
    golden: Array | BlockArray
    valid: tuple[int, ...]
    enclosure: tuple[Array, Array] | None  # of a product of your own inputs, for `verify`
    _reference: str
    _frames: tuple[Frame, ...]  # one for each input, and then one for the golden
    _request: Request  # unlike a program, it can be pickled
    _blind_spots: tuple[str, ...] | None  # None if they are to be found by trial

    @property
    def input(self) -> Any:
        """The first input."""
        return self.inputs[0]

    @property
    def blind_spots(self) -> tuple[str, ...]:
        """The common causes that this case cannot show, although another case could."""
        if self._blind_spots is not None:
            return self._blind_spots
        corner = tuple(map(slice, self.valid))
        inputs = [Array(np.asarray(x.codes[corner]), x.format) for x in self.inputs]
        step = self._request.setup(inputs, [self.input.shape]).program.last.flat
        unseen = unseen_causes(step, step.result, common_causes(step))
        showable = showable_causes(edge_trial(step)) if unseen else []
        if "multiplier" in step.parameters:  # another multiplier would show these
            showable += [x for x in unseen if x in MODES or x.replaces == "multiplier"]
        return tuple(cause.name for cause in unseen if cause in showable)

    def save(self, folder: PathLike, **options: Any) -> list[Path]:
        """Writes input.bin (or input_x.bin, input_y.bin, ...) and golden.bin.

        The options are those of `tilecast.save`, and apply to every file. Returns their paths.
        """
        parsed = WriteOptions.parse(**options)
        return write_case(self, folder, parsed, parsed)


def case_paths(case: Case, folder: PathLike, with_inputs: bool = True) -> list[Path]:
    paths: list[Path] = []
    for path, _, values in _contents(case, folder, with_inputs):
        paths += [path] if isinstance(values, Array) else part_paths(path, values.format).values()
    return paths


def _contents(
    case: Case, folder: PathLike, with_inputs: bool
) -> list[tuple[Path, Frame, Array | BlockArray]]:
    *frames, last = case._frames
    named = [(x.name, x, values) for x, values in zip(frames, case.inputs, strict=True)]
    named = [*(named if with_inputs else []), (last.name, last, case.golden)]
    for end, values in zip(("lower", "upper"), case.enclosure or (), strict=False):
        named.append((f"{last.name}.{end}", last, values))
    with reporting_os_errors("use", folder):
        return [(Path(folder, f"{name}.bin"), frame, x) for name, frame, x in named]


def write_case(
    case: Case,
    folder: PathLike,
    input_options: WriteOptions | None,
    golden_options: WriteOptions,
    scale_options: WriteOptions = _PLAIN,
) -> list[Path]:
    """Writes the files, which appear together or not at all.

    Without `input_options`, only the golden is written.
    """
    with_inputs = input_options is not None
    paths = case_paths(case, folder, with_inputs)
    for options in filter(None, (input_options, golden_options)):
        if options.valid is not None or options.kind not in (None, "raw"):
            raise ArgumentError("a case has its valid region already, and its files are raw")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise FileError(f"{os.fspath(folder)} is a file; a case is written into a folder")
    if case.enclosure is None and (old := Path(folder, "golden.lower.bin")).is_file():
        raise FileError(
            f"{old} is an end of an earlier case's enclosure, which would not belong to the new "
            "golden; remove that case's files first, or write to another folder"
        )

    with all_or_nothing(), ExitStack() as files:
        make_folders(folder)
        # Every file is opened first, which refuses a case that cannot fit before any is written.
        writes = []
        for path, frame, x in _contents(case, folder, with_inputs):
            is_golden = frame.name == "golden"
            usual = golden_options if is_golden else input_options or _PLAIN
            options = replace(usual, shape=usual.shape or frame.shape, **frame.storage)
            if isinstance(x, Array):
                refuse_stale_scales(path)
                pad = case._request.pad if is_golden else 0
                codes = x.codes[tuple(map(slice, frame.valid))]
                if not is_golden and np.count_nonzero(codes) < np.count_nonzero(x.codes):
                    codes = x.codes  # the golden depends on this padding
                options = replace(options, valid=codes.shape)
                sink = open_sink(path, x.format, frame.shape, options, pad)
                writes.append(partial(files.enter_context(sink), codes))
            else:
                blocking = Blocking(x.shape, x.axis, x.block_size)
                of_scales = replace(scale_options, **frame.scale_storage)
                parts = open_block_sink(path, x.format, blocking, options, of_scales)
                writes.append(partial(files.enter_context(parts), x))
        for write in writes:
            write()
    return paths
