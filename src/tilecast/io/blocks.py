"""A block array as files: the elements in `golden.bin`, and each other part beside it."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tilecast._support.atomic import PathLike, all_or_nothing, reporting_os_errors
from tilecast._support.pipes import keeping_pipes
from tilecast.array import Array
from tilecast.control import Flags, Rounding
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError, naming
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Codes, Format
from tilecast.formats.blocks import (
    BLOCK_FORMATS,
    BlockFormat,
    BlockFormatLike,
    Family,
    get_block_format,
)
from tilecast.formats.catalog import FP32, FP64
from tilecast.io.input_file import InputFile
from tilecast.io.names import beside
from tilecast.io.options import ReadOptions, WriteOptions, spell_option
from tilecast.io.reading import agrees_with_header, kind_of, open_source
from tilecast.io.safetensors import DEFAULT_TENSOR, read_header
from tilecast.io.source import ArrayReader
from tilecast.io.writing import open_sink, refuse_stale_scales
from tilecast.ops.blocks import BlockArray
from tilecast.ops.blocks.blocking import Blocking, Slab, get_axis
from tilecast.ops.blocks.quantize import quantize_slab
from tilecast.ops.blocks.tensor_scale import get_tensor_scale, tensor_scale_of
from tilecast.ops.creation import from_codes
from tilecast.placement.geometry import Geometry, arrange, in_pairs
from tilecast.placement.shapes import Shape, ShapeLike, check_valid, spell_shape
from tilecast.plans.blocks import BlockConversion, get_block_size
from tilecast.plans.conversion import resolve_conversion

_SLAB_ELEMENTS = 1 << 22  # a slab this large is enough to get its kernel compiled
_PLAIN = WriteOptions()


def part_paths(
    path: PathLike, format: BlockFormatLike, scale_file: PathLike | None = None
) -> dict[str, Path]:
    """The file of each part: `golden.bin` for the elements, `golden.scales.bin` and so on."""
    with reporting_os_errors("use", path):
        main, named = Path(path), {} if scale_file is None else {"scales": Path(scale_file)}
    if not main.name or os.fspath(path).endswith(os.sep) or main.is_dir():
        raise FileError(f"{os.fspath(path)!r} names a folder, not a file")
    if main.exists() and not main.is_file():
        raise FileError(f"{main} is a device or a pipe, and block scales need a file beside it")
    paths = {
        name: main if name == "elements" else Path(beside(main, name))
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
    """Reads what `save_blocks` wrote. Give the same axis and block size.

    MX scales may also lie in pairs, as `tilecast.ascend.dynamic_mx_quant` returns them. The other
    options are those of `load`.
    """
    reading = ReadOptions.parse(shape=shape, **options)
    with open_block_source(
        path, get_block_format(format), axis, block_size, reading, scale_file=scale_file
    ) as source:
        return source.load()


@contextmanager
def open_block_sink(
    path: PathLike,
    fmt: BlockFormat,
    blocking: Blocking,
    options: WriteOptions = _PLAIN,
    scale_options: WriteOptions = _PLAIN,
    scale_file: PathLike | None = None,
) -> Iterator[Callable[[BlockArray], None]]:
    """Opens a file for each part. The sink takes the whole array, or its slabs in order."""
    physical = blocking.shape if options.shape is None else options.shape
    check_valid(blocking.shape, physical)
    paths, shapes = part_paths(path, fmt, scale_file), blocking.part_shapes(fmt)
    if os.path.realpath(paths["scales"]) != os.path.realpath(beside(path, "scales")):
        refuse_stale_scales(path, options.tensor)
    with all_or_nothing(), ExitStack() as files:
        sinks = {}
        for name, part_format in fmt.part_formats.items():
            own = options
            if name != "elements":
                own = replace(
                    scale_options if name == "scales" else _PLAIN,
                    shape=replace(blocking, shape=physical).part_shapes(fmt)[name],
                    kind=options.kind,
                    tensor=options.tensor,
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
    """The open files of a block array."""

    format: BlockFormat
    blocking: Blocking
    parts: dict[str, ArrayReader]

    def load(self) -> BlockArray:
        parts = {name: part.load() for name, part in self.parts.items()}
        axis, size = self.blocking.axis, self.blocking.block_size
        return BlockArray(format=self.format, axis=axis, block_size=size, **parts)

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
    """Opens every part. Of `scale_options`, the layout and the fractal apply."""
    paths, size = part_paths(path, fmt, scale_file), get_block_size(block_size, fmt)
    _refuse_unread_parts(path, fmt, size)
    with ExitStack() as files:
        elements = files.enter_context(
            open_source(
                paths.pop("elements"),
                fmt.element,
                options,
                as_printed=as_printed,
                check_scales=False,
            )
        )
        blocking = Blocking(elements.shape, get_axis(axis, elements.shape), size)
        parts = {"elements": elements}
        for name, part_path in paths.items():
            own = ReadOptions(kind=elements.kind, text_as=options.text_as, tensor=elements.tensor)
            if name == "scales":
                own = replace(own, layout=scale_options.layout, fractal=scale_options.fractal)
                own = own if scale_file is None else replace(own, kind=options.kind)
            shape, has_rows = elements.physical_shape, len(elements.own_shape or ()) > 1
            parts[name] = files.enter_context(
                open_part(part_path, name, fmt, blocking, shape, own, as_printed, has_rows)
            )
        yield BlockSource(fmt, blocking, parts)


def _refuse_unread_parts(path: PathLike, fmt: BlockFormat, block_size: int) -> None:
    """The files of NVFP4 or HiF4 would also open as MX with their block size, and be misread."""
    for other in BLOCK_FORMATS:
        if (other.block_size, other.element.bits) != (block_size, fmt.element.bits):
            continue
        for name in sorted(other.part_formats.keys() - fmt.part_formats.keys()):
            if os.path.isfile(found := beside(path, name)):
                raise FileError(
                    f"{found} is a part of {other}, which {fmt} does not have; give the format "
                    f"{other}, or remove that file if it is left over from another array"
                )


@contextmanager
def open_part(
    path: PathLike,
    name: str,
    fmt: BlockFormat,
    blocking: Blocking,
    physical_shape: Shape,
    options: ReadOptions,
    as_printed: bool = False,
    has_rows: bool = False,
) -> Iterator[ArrayReader]:
    """Opens a part other than the elements, and checks that it belongs to them.

    `blocking` is that of the elements' valid region, which lies within `physical_shape`. If their
    file `has_rows`, the lines of a text file are taken for rows too.
    """
    whole = replace(blocking, shape=physical_shape)
    with ExitStack() as files:
        try:
            stored = files.enter_context(
                _open_flat(path, fmt.part_formats[name], options, as_printed)
            )
            if stored.kind == "text" and not has_rows:
                stored = replace(stored, own_shape=None)
            geometry = _geometry_of_part(stored, name, fmt, whole, options)
        except FileError as error:
            raise type(error)(
                f"{error}; that file must hold the {name} of {fmt} for the shape "
                f"{spell_shape(physical_shape)}, in blocks of {whole.block_size} along axis "
                f"{whole.axis}"
            ) from None
        part = _placed(stored, geometry, blocking.part_shapes(fmt)[name])
        if name == "tensor_scale":
            with naming(part.name):
                get_tensor_scale(part.load(), stored=True)
        yield part


@keeping_pipes()
def _open_flat(path: PathLike, fmt: Format, options: ReadOptions, as_printed: bool) -> ArrayReader:
    """In safetensors a part is named like its elements, or has the default name, or is alone."""
    flat = ReadOptions(shape=(-1,), kind=options.kind, text_as=options.text_as)
    if options.tensor is not None:
        with InputFile(path) as file:
            names = read_header(file).tensors if kind_of(file, flat) == "safetensors" else {}
        tensor = next((x for x in (options.tensor, DEFAULT_TENSOR) if x in names), None)
        flat = replace(flat, tensor=tensor)
    return open_source(path, fmt, flat, as_printed=as_printed, check_scales=False)


def _geometry_of_part(
    stored: ArrayReader, name: str, fmt: BlockFormat, whole: Blocking, options: ReadOptions
) -> Geometry:
    """How the part lies in its file: as the options say, or for MX scales in Ascend's pairs."""
    shape = whole.part_shapes(fmt)[name]
    found = spell_shape(stored.own_shape) if stored.own_shape else f"{stored.size:,}"
    problem = f"{stored.name} holds {found} elements where {spell_shape(shape)} are needed"
    if options.layout is None and not _has_shape(stored, shape):
        for axis in range(len(shape)):
            if _has_shape(stored, replace(whole, axis=axis).part_shapes(fmt)[name]):
                raise FileError(f"{problem}, and would fit {spell_option('axis', axis)}")
        if fmt.family is Family.MX and _is_in_pairs(stored, shape, whole.axis):
            pairs = in_pairs(shape, whole.axis)
            if _count_nonzero(stored) != _count_nonzero(_placed(stored, pairs, shape)):
                raise FileError(f"{problem}, and the extra ones are not a padding of zeros")
            return pairs
    geometry = arrange(shape, stored.format, options)
    if not _fills(stored, geometry):
        padding = "" if geometry.length == math.prod(shape) else f", padded to {geometry.length:,}"
        raise FileError(problem + padding)
    return geometry


def _is_in_pairs(stored: ArrayReader, shape: Shape, axis: int) -> bool:
    """Along the last axis, pairs only pad odd rows. Along another, a header must show them."""
    if stored.own_shape == in_pairs(shape, axis).stored_shape:
        return True
    if axis != len(shape) - 1 or shape[-1] % 2 == 0:
        return False
    return _fills(stored, arrange((*shape[:-1], shape[-1] + 1), stored.format, _PLAIN))


def _fills(stored: ArrayReader, geometry: Geometry) -> bool:
    recorded = None if stored.kind == "text" else stored.own_shape
    agrees = recorded is None or agrees_with_header(geometry, recorded)
    return agrees and stored.size == geometry.length


def _has_shape(stored: ArrayReader, shape: Shape) -> bool:
    """Text shows only the number and the length of its rows, and a single row as a vector."""
    if stored.kind != "text":
        return stored.own_shape == shape
    rows = (math.prod(shape[:-1]), *shape[-1:])
    return stored.own_shape == (rows if min(rows) > 1 else (math.prod(rows),))


def _placed(stored: ArrayReader, geometry: Geometry, valid: Shape) -> ArrayReader:
    read = replace(geometry, shape=valid).reader(stored.read, stored.format.code_dtype)
    return replace(stored, shape=valid, physical_shape=geometry.shape, read=read)


def _count_nonzero(source: ArrayReader) -> int:
    return sum(map(np.count_nonzero, source.pieces()))


def tensor_scale_for(source: ArrayReader, fmt: BlockFormat, decimal: str | None) -> Array | None:
    """The tensor scale given as `decimal`, or else NVFP4's own, found by reading the source."""
    if decimal is not None:
        code = convert_value(parse_value(decimal), resolve_conversion(FP64, FP32)).code
        return from_codes(code, FP32)
    if fmt.family is not Family.NVFP4:
        return None
    return tensor_scale_of(Array(codes, source.format) for codes in source.checked().pieces())


def quantize_stream(
    source: ArrayReader,
    write: Callable[[BlockArray], None],
    conversion: BlockConversion,
    blocking: Blocking,
    seed: int | None,
    tensor_scale: Array | None,
    advance: Callable[[int], None],
) -> Flags:
    source.refuse_missing_scales()
    checked, flags = source.checked(), Flags.NONE
    for slab in blocking.slabs(_SLAB_ELEMENTS):
        blocks = quantize_slab(read_slab(checked, slab), slab, conversion, 1, seed, tensor_scale)
        write(blocks)
        flags |= blocks.flags
        advance(slab.size)
    return flags


def dequantize_stream(
    source: BlockSource,
    write: Callable[[Codes], None],
    destination: Format,
    rounding: Rounding,
    saturate: bool,
    advance: Callable[[int], None],
) -> Flags:
    elements, flags = source.parts["elements"].checked(), Flags.NONE
    checked = replace(source, parts={**source.parts, "elements": elements})
    for slab in source.blocking.slabs(_SLAB_ELEMENTS):
        values = checked.read(slab).dequantize(destination, rounding=rounding, saturate=saturate)
        write(values.codes)
        flags |= values.flags
        advance(slab.size)
    return flags
