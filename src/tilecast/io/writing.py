"""Writing an array, whole or piece by piece, as a file of any kind."""

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import IO, cast

import numpy as np

from tilecast._support.atomic import PathLike, claim_space, reporting_os_errors, write_atomically
from tilecast._support.pipes import noted_inputs
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats import Codes, Format
from tilecast.formats.storage import byte_count, swap_nibbles, to_device_bytes
from tilecast.io import npy, safetensors
from tilecast.io.input_file import InputFile
from tilecast.io.names import FOREIGN_KINDS, beside, kind_of_name, suffix_of
from tilecast.io.options import WriteOptions
from tilecast.io.source import PIECE_ELEMENTS, array_source
from tilecast.ops.creation import Values, asarray
from tilecast.placement.geometry import Geometry, arrange_array, stored_words
from tilecast.placement.layouts import LayoutLike
from tilecast.placement.shapes import Shape, ShapeLike, check_valid, parse_shape, spell_shape

# Takes the next codes of an array in C order; pieces may have any length.
Sink = Callable[[Codes], None]

_NO_OPTIONS = WriteOptions()
_ARRANGED_IN_MEMORY_BYTES = 8 << 20
_COPIED_BYTES = 8 << 20


def save(
    path: PathLike,
    array: Values,
    *,
    shape: ShapeLike | None = None,
    valid: ShapeLike | None = None,
    row_stride: int | None = None,
    layout: LayoutLike | None = None,
    fractal: ShapeLike | None = None,
    packing: str | None = None,
    nibble_order: str | None = None,
    tensor: str | None = None,
    text_as: str | None = None,
    kind: str | None = None,
) -> None:
    """Writes a file that `load` reads back with the same options. The suffix gives its kind.

    A failure leaves an existing file as it was, and a file that cannot fit on its disk is refused
    before it is written. All padding is zero.

    Args:
        shape: The physical shape, which pads the array, or reshapes it to another rank.
        valid: The corner of the array to keep.
        tensor: The name of the tensor in a safetensors file; "tensor" by default. With a name, the
            other tensors of an existing file are kept.
        text_as: "values" (the default), "codes" (with 0x) or "hex" (without).

    The other options are those of `load`.
    """
    given = {name: value for name, value in locals().items() if name not in ("path", "array")}
    if isinstance(array, str | os.PathLike):
        raise ArgumentTypeError("save takes the path first, as in save(path, array)")
    if hasattr(array, "scales"):  # asarray would take its values, and drop the blocks
        raise ArgumentTypeError("save a BlockArray with save_blocks, or its dequantize() with save")
    options, array = WriteOptions.parse(**given), asarray(array)
    with open_sink(path, array.format, array.shape, options) as write:
        corner = map(slice, check_valid(options.valid, array.shape))
        for piece in array_source(array[(*corner, ...)]).pieces():
            write(piece)


@contextmanager
def open_sink(
    path: PathLike,
    fmt: Format,
    shape: Shape,
    options: WriteOptions = _NO_OPTIONS,
    pad: int = 0,
    default_tensor: str = safetensors.DEFAULT_TENSOR,
) -> Iterator[Sink]:
    """Opens a file for writing. The sink takes the elements of `options.valid`, or else of `shape`.

    The physical shape is `options.shape`, or else `shape`, and its padding holds the code `pad`.
    The file appears when the block ends, or the `all_or_nothing` block around it.
    """
    with reporting_os_errors("write", path):
        name = os.fspath(path)
    options = _settle(name, options)
    geometry = arrange_array(parse_shape(shape), fmt, options)
    valid, stored = geometry.shape, geometry.stored_shape
    with ExitStack() as stack:
        size = _least_bytes(name, fmt, geometry.length, options)
        stream = stack.enter_context(write_atomically(path, size))
        if options.kind == "safetensors":
            stack.enter_context(_around_tensor(stream, name, fmt, stored, options, default_tensor))
        encode = _encoder(stream, name, fmt, stored, options)
        place = stack.enter_context(_rearranging(encode, fmt, geometry, pad, stream, name))
        written = 0

        def write(codes: Codes) -> None:
            nonlocal written
            with reporting_os_errors("write", name):  # other sinks may be open
                place(codes.reshape(-1), written)
            written += codes.size

        yield write
        if written != math.prod(valid):
            raise ArgumentError(f"{written:,} elements are not the shape {spell_shape(valid)}")


def refuse_stale_scales(path: PathLike, tensor: str | None = None) -> None:
    """Refuses to replace the elements of a block array by an output that leaves its old scales.

    A later read would apply them to the new elements. They are not removed, since the user may
    have just written them. Scales that the command has read, as its multipliers, are not stale.
    """
    with reporting_os_errors("write", path):
        scales = beside(path, "scales")
    if not (os.path.isfile(path) and os.path.isfile(scales)):
        return
    if os.path.realpath(scales) in map(os.path.realpath, noted_inputs()):
        return
    is_one_of_several = tensor is not None and kind_of_name(scales) == "safetensors"
    if is_one_of_several and tensor not in safetensors.read_header(scales).tensors:
        return
    raise FileError(
        f"{os.fspath(path)} has scales in {scales}, which would not belong to the new elements; "
        "remove the old array's files first, or write to another file"
    )


def _settle(path: str, options: WriteOptions) -> WriteOptions:
    """Fills in the kind of file, and the packing that is usual in it."""
    if options.kind is None and suffix_of(path) in FOREIGN_KINDS:
        raise ArgumentError(f"cannot write {suffix_of(path)}; use .bin, .npy, .safetensors or .csv")
    kind = options.kind or kind_of_name(path) or "raw"
    packing = options.packing or ("unpacked" if kind == "npy" else "flat")
    return replace(options, kind=kind, packing="unpacked" if kind == "text" else packing)


def _least_bytes(path: str, fmt: Format, count: int, options: WriteOptions) -> int:
    """A lower bound on the size of the file."""
    if options.kind == "text":
        from tilecast.io.text.writing import shortest_word

        return count * (shortest_word(fmt, suffix_of(path), options.text_as) + 1)
    return stored_words(count, fmt, options) * fmt.code_dtype.itemsize


@contextmanager
def _around_tensor(
    stream: IO[bytes],
    path: str,
    fmt: Format,
    shape: Shape,
    options: WriteOptions,
    default_tensor: str,
) -> Iterator[None]:
    """Writes all of a safetensors file but the new tensor's data, which the block writes."""
    if fmt.bits == 4 and options.packing == "unpacked":
        raise ArgumentError(f"a safetensors file holds {fmt} packed, never unpacked")
    name = default_tensor if options.tensor is None else options.tensor
    entry, notes = safetensors.describe(name, fmt, shape)
    notes |= safetensors.note_definition(name, fmt)
    old = _header_to_keep(path, options.tensor)
    # Wider elements go first, which keeps every tensor aligned.
    kept = [tensor for tensor in old.tensors.values() if tensor.name != name]
    kept.sort(key=lambda tensor: -safetensors.alignment(tensor.dtype))
    count = sum(safetensors.alignment(x.dtype) >= fmt.code_dtype.itemsize for x in kept)
    entries = [tensor.entry for tensor in kept]
    entries.insert(count, entry)
    claim_space(path, path, sum(tensor.nbytes for tensor in kept))
    stream.write(safetensors.encode_header(entries, old.metadata_without(name) | notes))
    if not kept:
        yield
        return
    with InputFile(path) as file:
        _copy_tensors(file, kept[:count], stream)
        yield
        _copy_tensors(file, kept[count:], stream)


def _header_to_keep(path: str, tensor: str | None) -> safetensors.Header:
    """What an existing file holds, if a named tensor is to be added to it, and else nothing."""
    header = nothing = safetensors.Header({}, {})
    if not os.path.isfile(path) or not os.path.getsize(path):
        return nothing
    if tensor is None:
        with suppress(FileError):  # any other content is simply replaced
            header = safetensors.read_header(path)
        if len(header.tensors) > 1:
            raise FileError(
                f"{path} holds {len(header.tensors):,} tensors, which would be lost; name the one "
                "to add or replace with tensor= (--out-tensor), or remove the file first"
            )
        return nothing
    header = safetensors.read_header(path)
    if header.record(tensor):
        raise FileError(
            f"the tensor {tensor!r} of {path} belongs to a converted checkpoint, whose description "
            "of it would no longer be true; write to another file, or remove this one first"
        )
    return header


def _copy_tensors(
    file: InputFile, tensors: list[safetensors.StoredTensor], stream: IO[bytes]
) -> None:
    for tensor in tensors:
        for start in range(tensor.start, tensor.stop, _COPIED_BYTES):
            stream.write(file.read(start, min(start + _COPIED_BYTES, tensor.stop)).data)


def _encoder(
    stream: IO[bytes], path: str, fmt: Format, shape: Shape, options: WriteOptions
) -> Sink:
    """Returns the sink for the elements in their stored order, after writing any npy header."""
    if options.kind == "text":
        from tilecast.io.text.writing import text_sink

        return text_sink(stream, fmt, shape, suffix_of(path), options.text_as)
    count = math.prod(shape)
    packed = fmt.bits == 4 and options.packing != "unpacked"
    if options.kind == "npy":
        if packed:
            even_rows = shape and shape[-1] % 2 == 0
            shape = (*shape[:-1], shape[-1] // 2) if even_rows else (byte_count(fmt, count),)
        stream.write(npy.encode_header(fmt, shape, packed))
    if packed:
        return _packing_sink(stream, fmt, count, options.nibble_order == "high-first")

    def write(codes: Codes) -> None:
        stream.write(np.ascontiguousarray(codes, fmt.code_dtype.newbyteorder("<")).data)

    return write


def _packing_sink(stream: IO[bytes], fmt: Format, count: int, high_first: bool) -> Sink:
    waiting = np.empty(0, np.uint8)  # an element whose partner comes with the next piece

    def write(codes: Codes) -> None:
        nonlocal waiting, count
        count -= codes.size
        if waiting.size:
            codes = np.concatenate([waiting, codes])
        ready = codes.size - (codes.size % 2 if count else 0)
        packed, waiting = to_device_bytes(codes[:ready], fmt), codes[ready:].copy()
        stream.write((swap_nibbles(packed) if high_first else packed).data)

    return write


@contextmanager
def _rearranging(
    encode: Sink, fmt: Format, geometry: Geometry, pad: int, output: IO[bytes], name: str
) -> Iterator[Callable[[Codes, int], None]]:
    """Yields a function that stores a run of elements, given the index of its first.

    A padded or reordered array is put together in a scratch file, or in memory if it is small. The
    scratch holds each code XOR `pad`, so that what was never written reads as padding.
    """
    count = math.prod(geometry.shape)
    if geometry.is_contiguous and geometry.length == count:
        yield lambda codes, _start: encode(codes)
        return
    dtype = fmt.code_dtype
    padding, scratch = dtype.type(pad), cast(io.BufferedIOBase, io.BytesIO())
    if geometry.length * dtype.itemsize > _ARRANGED_IN_MEMORY_BYTES:
        import tempfile

        # Beside the output, since the folder for temporary files is often memory.
        is_file = os.path.isfile(output.name) and isinstance(output.name, str)
        folder = os.path.dirname(output.name) if is_file else tempfile.gettempdir()
        claim_space(name, folder, count * dtype.itemsize)
        scratch = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with scratch:

        def read(start: int, stop: int) -> Codes:
            codes = np.zeros(stop - start, dtype)
            scratch.seek(start * dtype.itemsize)
            scratch.readinto(codes.view(np.uint8).data)
            return codes

        def place(run: Codes, start: int) -> None:
            for span in geometry.spans(run ^ padding if pad else run, start):
                if span.stop - span.start == span.part.size:
                    stored = np.ascontiguousarray(span.part, dtype)
                else:
                    stored = read(span.start, span.stop)
                    span.within(stored)[...] = span.part
                scratch.seek(span.start * dtype.itemsize)
                scratch.write(stored.data)

        yield place
        for start in range(0, geometry.length, PIECE_ELEMENTS):
            encode(read(start, min(start + PIECE_ELEMENTS, geometry.length)) ^ padding)
