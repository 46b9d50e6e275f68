"""A test case, and its folder."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilecast._support.atomic import PathLike, all_or_nothing, make_folders, reporting_os_errors
from tilecast.array import Array
from tilecast.errors import ArgumentError, FileError
from tilecast.golden.job import run
from tilecast.golden.operations.trials import edge_trial, showable_causes, unseen_causes
from tilecast.golden.request import Request
from tilecast.io.options import WriteOptions
from tilecast.io.writing import open_sink
from tilecast.placement.shapes import Shape

if TYPE_CHECKING:
    from tilecast.ops.blocks import BlockArray

_PLAIN = WriteOptions()


class Frame(NamedTuple):
    """The name and the shapes of an input or of the golden."""

    name: str
    shape: Shape
    valid: Shape
    storage: Mapping[str, Any] = {}  # file options that are its own
    scale_storage: Mapping[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Case:
    """The arrays have the physical shape, except a BlockArray, which covers the valid region."""

    inputs: tuple[Any, ...]  # an Array for each operand; for a product, maybe a BlockArray
    golden: Array | BlockArray
    valid: tuple[int, ...]
    _reference: str
    _request: Request | None = None  # unlike a Job, it can be pickled
    _pad: int = 0
    _frames: tuple[Frame, ...] = ()  # of each input and then the golden, if their shapes differ
    _blind_spots: tuple[str, ...] = ()  # of a case that has no request
    enclosure: tuple[Array, Array] | None = None  # of a product of your own inputs, for `verify`

    @property
    def input(self) -> Any:
        """The first input."""
        return self.inputs[0]

    @property
    def blind_spots(self) -> tuple[str, ...]:
        """The common causes that this case cannot show, although another case could."""
        if self._request is None:
            return self._blind_spots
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


def padded(array: Array, shape: Shape, pad: int) -> Array:
    if array.shape == shape:
        return array
    codes = np.full(shape, pad, array.format.code_dtype)
    codes[tuple(map(slice, array.shape))] = array.codes
    return Array(codes, array.format, array.flags)


def frames_of(case: Case) -> tuple[Frame, ...]:
    count = len(case.inputs)
    names = ["input"] if count == 1 else [f"input_{letter}" for letter in "xyz"[:count]]
    alike = (Frame(name, case.input.shape, case.valid) for name in (*names, "golden"))
    return case._frames or tuple(alike)


def case_paths(case: Case, folder: PathLike, with_inputs: bool = True) -> list[Path]:
    paths = []
    for path, _, values in _contents(case, folder, with_inputs):
        if isinstance(values, Array):
            paths.append(path)
        else:
            from tilecast.io.blocks import part_paths

            paths += part_paths(path, values.format).values()
    return paths


def _contents(
    case: Case, folder: PathLike, with_inputs: bool
) -> list[tuple[Path, Frame, Array | BlockArray]]:
    *frames, last = frames_of(case)
    named = [(x.name, x, values) for x, values in zip(frames, case.inputs, strict=True)]
    named = [*named * with_inputs, (last.name, last, case.golden)]
    for end, values in zip(("lower", "upper"), case.enclosure or (), strict=False):
        named.append((f"{last.name}.{end}", last, values))
    with reporting_os_errors("use", folder):
        return [(Path(folder, f"{name}.bin"), frame, values) for name, frame, values in named]


def write_case(
    case: Case,
    folder: PathLike,
    input_options: WriteOptions | None,
    golden_options: WriteOptions,
    scale_options: WriteOptions = _PLAIN,
) -> list[Path]:
    """With no `input_options`, only the golden. The files appear together or not at all."""
    with_inputs = input_options is not None
    paths = case_paths(case, folder, with_inputs)
    for options in filter(None, (input_options, golden_options)):
        if options.valid is not None or options.kind not in (None, "raw"):
            raise ArgumentError("a case has its valid region already, and its files are raw")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise FileError(f"{os.fspath(folder)} is a file; a case is written into a folder")

    with all_or_nothing(), ExitStack() as files:
        make_folders(folder)
        # Every file is opened first, which refuses a case that cannot fit before any is written.
        sinks, blocks = [], []
        for path, frame, x in _contents(case, folder, with_inputs):
            is_golden = frame.name == "golden"
            usual = golden_options if is_golden else input_options or _PLAIN
            options = replace(usual, shape=usual.shape or frame.shape, **frame.storage)
            if isinstance(x, Array):
                region, pad = replace(options, valid=frame.valid), case._pad * is_golden
                sink = files.enter_context(open_sink(path, x.format, frame.shape, region, pad))
                sinks.append((sink, x.codes[tuple(map(slice, frame.valid))]))
            else:
                blocks.append((path, x, options, replace(scale_options, **frame.scale_storage)))
        for arguments in blocks:
            from tilecast.golden.generating.blocks import write_blocks

            write_blocks(files, *arguments)
        for write, codes in sinks:
            write(codes)
    return paths
