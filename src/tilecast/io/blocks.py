"""A block array as files: the elements in `golden.bin`, and each other part beside it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilecast._support.atomic import PathLike, all_or_nothing, reporting_os_errors
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats.blocks import BlockFormat, BlockFormatLike, get_block_format
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.source import ArrayReader
from tilecast.io.writing import open_sink
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking, get_axis
from tilecast.ops.blocks.slabs import Slab
from tilecast.placement.shapes import ShapeLike, check_valid, spell_shape
from tilecast.plans.blocks import get_block_size

_PLAIN = WriteOptions()


def part_paths(
    path: PathLike, format: BlockFormatLike, scale_file: PathLike | None = None
) -> dict[str, Path]:
    """`golden.bin` for the elements, `golden.scales.bin` for the scales, and so on."""
    with reporting_os_errors("use", path):
        main, named = Path(path), {} if scale_file is None else {"scales": Path(scale_file)}
    if not main.name or os.fspath(path).endswith(os.sep) or main.is_dir():
        raise FileError(f"{os.fspath(path)!r} names a folder, not a file")
    if main.exists() and not main.is_file():
        raise FileError(f"{main} is a device or a pipe, and block scales need a file beside it")
    paths = {
        name: main if name == "elements" else main.with_name(f"{main.stem}.{name}{main.suffix}")
        for name in get_block_format(format).part_formats
    } | named
    if named and len(set(map(os.path.realpath, paths.values()))) < len(paths):
        raise ArgumentError(f"{named['scales']} cannot hold the scales and another part too")
    return paths


def save_blocks(
    path: PathLike, blocks: BlockArray, *, scale_file: PathLike | None = None, **options: Any
) -> dict[str, Path]:
    """Writes a file for each part, and returns their paths. The suffix gives their kind.

    They appear together or not at all. `scale_file` is where the scales go, if not beside `path`.

    The options are those of `save`; the layout and the packing apply to the elements alone.
    """
    if not isinstance(blocks, BlockArray):
        raise ArgumentTypeError(f"save_blocks takes a BlockArray, not {type(blocks).__name__}")
    writing = WriteOptions.parse(**options)
    if writing.valid is not None:
        raise ArgumentError("a valid region would cut through blocks; quantize that region alone")
    blocking = Blocking(blocks.shape, blocks.axis, blocks.block_size)
    with open_block_sink(path, blocks.format, blocking, writing, scale_file=scale_file) as write:
        write(blocks)
    return part_paths(path, blocks.format, scale_file)


def load_blocks(
    path: PathLike,
    format: BlockFormatLike,
    shape: ShapeLike | None = None,
    *,
    axis: int = -1,
    block_size: int | None = None,
    scale_file: PathLike | None = None,
    **options: Any,
) -> BlockArray:
    """The inverse of `save_blocks`. The other options are those of `load`."""
    reading = ReadOptions.parse(shape=shape, **options)
    with open_block_source(
        path, get_block_format(format), axis, block_size, reading, scale_file=scale_file
    ) as source:
        parts = {name: part.load() for name, part in source.parts.items()}
    return BlockArray(format=format, axis=axis, block_size=block_size, **parts)


@contextmanager
def open_block_sink(
    path: PathLike,
    fmt: BlockFormat,
    blocking: Blocking,
    options: WriteOptions = _PLAIN,
    scale_options: WriteOptions = _PLAIN,
    scale_file: PathLike | None = None,
) -> Iterator[Callable[[BlockArray], None]]:
    """The sink takes the whole array, or its slabs in order. The files appear together."""
    physical = blocking.shape if options.shape is None else options.shape
    check_valid(blocking.shape, physical)
    paths, shapes = part_paths(path, fmt, scale_file), blocking.part_shapes(fmt)
    with all_or_nothing(), ExitStack() as files:
        sinks = {}
        for name, part_format in fmt.part_formats.items():
            own = options
            if name != "elements":
                own = replace(
                    scale_options if name == "scales" else _PLAIN,
                    shape=replace(blocking, shape=physical).part_shapes(fmt)[name],
                    kind=options.kind,
                    text_as=options.text_as,
                )
            sinks[name] = files.enter_context(
                open_sink(paths[name], part_format, shapes[name], own)
            )

        def write(blocks: BlockArray) -> None:
            for name, sink in sinks.items():
                sink(blocks.parts[name].codes)
            sinks.pop("tensor_scale", None)  # all slabs share it

        yield write


@dataclass(frozen=True)
class BlockSource:
    format: BlockFormat
    blocking: Blocking
    parts: dict[str, ArrayReader]

    def read(self, slab: Slab) -> BlockArray:
        size = self.blocking.block_size
        parts = {
            name: part.load()
            if name == "tensor_scale"
            else read_slab(part, slab if name == "elements" else slab.grouped({1: size}))
            for name, part in self.parts.items()
        }
        return BlockArray(format=self.format, axis=1, block_size=size, **parts)


def read_slab(source: ArrayReader, slab: Slab) -> Array:
    return Array(source.read(slab.first, slab.first + slab.size).reshape(slab.shape), source.format)


@contextmanager
def open_block_source(
    path: PathLike,
    fmt: BlockFormat,
    axis: int,
    block_size: int | None,
    options: ReadOptions,
    scale_options: WriteOptions = _PLAIN,
    as_printed: bool = False,
    scale_file: PathLike | None = None,
) -> Iterator[BlockSource]:
    paths, size = part_paths(path, fmt, scale_file), get_block_size(block_size, fmt)
    with ExitStack() as files:
        elements = files.enter_context(
            open_source(paths.pop("elements"), fmt.element, options, as_printed=as_printed)
        )
        blocking = Blocking(elements.shape, get_axis(axis, elements.shape), size)
        physical = replace(blocking, shape=elements.physical_shape).part_shapes(fmt)
        parts = {"elements": elements}
        for name, part_path in paths.items():
            own = ReadOptions(kind=elements.kind, text_as=options.text_as, shape=physical[name])
            own = replace(own, valid=blocking.part_shapes(fmt)[name])
            if name == "scales":
                own = replace(own, layout=scale_options.layout, fractal=scale_options.fractal)
                own = own if scale_file is None else replace(own, kind=options.kind)
            try:
                source = open_source(part_path, fmt.part_formats[name], own, as_printed=as_printed)
            except FileError as error:
                raise type(error)(
                    f"{error}; that file must hold the {name} of {fmt} for the shape "
                    f"{spell_shape(elements.physical_shape)}, in blocks of {size} along axis "
                    f"{blocking.axis}"
                ) from None
            parts[name] = files.enter_context(source)
        yield BlockSource(fmt, blocking, parts)
