"""A block array as raw files: the elements in `golden.bin`, each other part beside it."""

import math
import os
from contextlib import ExitStack
from pathlib import Path

from tilecast.array import Array
from tilecast.atomic import PathLike, reporting_os_errors, write_atomically
from tilecast.block_conversion import get_block_size
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import Format
from tilecast.formats.blocks import BlockFormatLike, get_block_format
from tilecast.formats.storage import byte_count
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.layout import get_axis
from tilecast.ops.creation import ShapeLike, frombuffer


def part_paths(path: PathLike, format: BlockFormatLike) -> dict[str, Path]:
    """`golden.bin` for the elements, `golden.scales.bin` for the scales, and so on."""
    with reporting_os_errors("use", path):
        main = Path(path)
    if not main.name:
        raise FileError(f"{os.fspath(path)!r} names a folder, not a file")
    return {
        name: main if name == "elements" else main.with_name(f"{main.stem}.{name}{main.suffix}")
        for name in get_block_format(format).part_formats
    }


def save_blocks(path: PathLike, blocks: BlockArray) -> dict[str, Path]:
    """Writes each part's device bytes. No file is replaced before all have been written."""
    paths = part_paths(path, blocks.format)
    with ExitStack() as drafts:
        for name, part in blocks.parts.items():
            stream = drafts.enter_context(write_atomically(paths[name]))
            stream.write(part.tobytes())
            stream.flush()
    return paths


def load_blocks(
    path: PathLike,
    format: BlockFormatLike,
    shape: ShapeLike | None = None,
    *,
    axis: int = -1,
    block_size: int | None = None,
) -> BlockArray:
    """The inverse of `save_blocks`. Without a shape, the elements form one row."""
    fmt = get_block_format(format)
    paths, size = part_paths(path, fmt), get_block_size(block_size, fmt)
    parts = {"elements": _read(paths.pop("elements"), fmt.element, shape)}
    shape = parts["elements"].shape
    shapes = fmt.part_shapes(shape, get_axis(axis, shape), size)
    for name, part_path in paths.items():
        part_format = fmt.part_formats[name]
        needed = byte_count(part_format, math.prod(shapes[name]))
        advice = f"; {fmt} of the shape {shape} in blocks of {size} has {needed:,} bytes of {name}"
        parts[name] = _read(part_path, part_format, shapes[name], advice)
    return BlockArray(format=fmt, axis=axis, block_size=size, **parts)


def _read(path: Path, fmt: Format, shape: ShapeLike | None, advice: str = "") -> Array:
    with reporting_os_errors("read", path):
        data = path.read_bytes()
    try:
        return frombuffer(data, fmt, shape)
    except ArgumentError as error:
        raise FileError(str(error).replace("the buffer", str(path)) + advice) from None
