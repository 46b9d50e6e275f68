"""Reading a dump with as few assumptions as possible, since its storage may be the fault."""

import os
from dataclasses import replace

import numpy as np

from tilecast._support.pipes import keeping_pipes
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import Format
from tilecast.formats.storage import pack_nibbles
from tilecast.golden.explaining.placements import Dump
from tilecast.golden.operands import (
    PathOrValues,
    is_path,
    kind_of_operand,
    open_operand,
    refuse_empty_file,
)
from tilecast.io.input_file import InputFile
from tilecast.io.names import read_name
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import kind_of
from tilecast.ops.creation import asarray
from tilecast.ops.operands import is_untyped
from tilecast.placement.shapes import Shape

STORAGE_OPTIONS = ("shape", "row_stride", "layout", "fractal", "packing", "nibble_order")
_BYTES = bytes | bytearray | memoryview


def type_of_dump(actual: PathOrValues, options: ReadOptions) -> Format | None:
    """If the dump says it. Under `keeping_pipes`, `load_dump` can still read a piped one."""
    if not is_path(actual):
        return None if isinstance(actual, _BYTES) or is_untyped(actual) else asarray(actual).format
    if kind_of_operand(actual, options) not in ("npy", "safetensors"):
        return read_name(str(actual)).format
    with open_operand(actual, "the dump", None, _without_storage(options)) as source:
        return source.format


@keeping_pipes()
def load_dump(
    actual: PathOrValues, fmt: Format, options: ReadOptions, shape: Shape, region: Shape
) -> tuple[Dump, WriteOptions]:
    """The dump, and how it is said to be stored."""
    storage = WriteOptions(**{name: getattr(options, name) for name in STORAGE_OPTIONS})
    if -1 in (storage.shape or ()):
        raise ArgumentError("the output's shape must be whole, with no axis of -1")
    storage = replace(storage, shape=storage.shape or shape)

    data = _raw_bytes(actual, options)
    if data is not None:
        if data.size % fmt.code_dtype.itemsize or not data.size:
            name = actual if is_path(actual) else "the dump"
            raise FileError(f"{name} holds {data.size:,} bytes, which are no whole {fmt} elements")
        words = data.view(fmt.code_dtype.newbyteorder("<")).astype(fmt.code_dtype, copy=False)
        return Dump(words, fmt), storage
    reading, named = _without_storage(options), None
    if kind_of_operand(actual, options) == "text":  # its lines need not be rows
        named = read_name(os.fspath(actual)).shape
        reading = replace(reading, shape=named or (-1,))
    with open_operand(actual, "the dump", fmt, reading, as_printed=True) as source:
        codes = source.read(0, source.size)
    own_shape = named or source.own_shape or source.shape
    if options.shape is None and own_shape == region:  # it says that it has no padding
        storage = replace(storage, shape=region)
    if fmt.bits == 4:  # the file has said how it packs them
        return Dump(pack_nibbles(codes), fmt), replace(storage, packing=None)
    return Dump(codes, fmt), storage


def _without_storage(options: ReadOptions) -> ReadOptions:
    return replace(options, **{name: None for name in STORAGE_OPTIONS if name != "packing"})


def _raw_bytes(actual: PathOrValues, options: ReadOptions) -> np.ndarray | None:
    if isinstance(actual, _BYTES):
        return np.frombuffer(bytes(actual), np.uint8)
    if not is_path(actual):
        return None
    refuse_empty_file(actual)
    with InputFile(actual) as file:
        if kind_of(file, options) != "raw":
            return None
        return file.read(min(options.offset or 0, file.size), file.size)
