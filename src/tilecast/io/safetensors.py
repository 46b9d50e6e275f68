"""The safetensors container: an 8-byte length, a JSON header, and the tensors' bytes."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tilecast._support.atomic import PathLike
from tilecast.errors import ArgumentError, Error, FileError
from tilecast.formats import Format, catalog
from tilecast.formats.dtypes import CARRIERS
from tilecast.formats.names import find_format
from tilecast.formats.storage import byte_count
from tilecast.io.input_file import InputFile
from tilecast.placement.shapes import Shape, parse_shape, spell_shape

MAX_HEADER_BYTES = 100_000_000  # as in the safetensors library

_METADATA = "__metadata__"
SCALE_NAME = re.compile(r"scale|absmax|SCB|qzeros", re.I)
NARROW_DTYPES = ("F4", "F6", "F8", "I8", "U8")
DEFAULT_TENSOR = "tensor"
_NOTE_PREFIX = "tilecast:"
_DEFINITION = ("exponent_bits", "fraction_bits", "bias", "specials")
_FORMATS: dict[str, Format] = {
    "F64": catalog.FP64,
    "F32": catalog.FP32,
    "F16": catalog.FP16,
    "BF16": catalog.BF16,
    "F8_E4M3": catalog.E4M3,
    "F8_E5M2": catalog.E5M2,
    "F8_E4M3FNUZ": catalog.E4M3FNUZ,
    "F8_E5M2FNUZ": catalog.E5M2FNUZ,
    "F8_E8M0": catalog.E8M0,
    "F4": catalog.E2M1X2,
    "I64": catalog.S64,
    "I32": catalog.S32,
    "I16": catalog.S16,
    "I8": catalog.S8,
    "U64": catalog.U64,
    "U32": catalog.U32,
    "U16": catalog.U16,
    "U8": catalog.U8,
}
_DTYPES = {fmt: dtype for dtype, fmt in _FORMATS.items()}
# PTO keeps FP6 in a byte; safetensors packs it.
_BITS = {dtype: fmt.bits for dtype, fmt in _FORMATS.items()} | {
    "BOOL": 8,
    "C64": 64,
    "F6_E2M3": 6,
    "F6_E3M2": 6,
}


class Entry(NamedTuple):
    """A tensor to be written. `nbytes` is needed only for a dtype that we do not know."""

    name: str
    dtype: str
    shape: Shape
    nbytes: int | None = None


class StoredTensor(NamedTuple):
    """A tensor of a file. `start` and `stop` count bytes from the start of the file."""

    name: str
    dtype: str
    shape: Shape
    start: int
    stop: int

    @property
    def format(self) -> Format | None:
        """None for a dtype that we do not model."""
        return _FORMATS.get(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.stop - self.start

    @property
    def entry(self) -> Entry:
        return Entry(self.name, self.dtype, self.shape, self.nbytes)


class Header(NamedTuple):
    tensors: dict[str, StoredTensor]  # in the order of their data
    metadata: dict[str, str]

    def noted(self, name: str) -> tuple[str, Shape] | None:
        """The type's name and the shape that `describe` recorded for a tensor, if it did."""
        note = self.metadata.get(_NOTE_PREFIX + name)
        if note is None:
            return None
        type_name, _, shape = note.rpartition(" ")
        return type_name, parse_shape(shape, f"shape noted for the tensor {name!r}")

    def definition(self, name: str) -> object:
        """The definition of a tensor's format, if it is the user's own and the file records it."""
        noted = self.metadata.get(_definition_key(name))
        try:
            return self.record(name).get("definition") if noted is None else json.loads(noted)
        except (ValueError, RecursionError):
            return noted

    def is_scaled(self, name: str) -> bool:
        """Whether a converted checkpoint's manifest gives the tensor scales."""
        return bool(self.record(name).get("scaling", "none") != "none")

    def metadata_without(self, name: str) -> dict[str, str]:
        """The metadata, less what `describe` and `note_definition` recorded for a tensor."""
        own = (_NOTE_PREFIX + name, _definition_key(name))
        return {key: text for key, text in self.metadata.items() if key not in own}

    def record(self, name: str) -> dict[str, Any]:
        """The tensor's entry in a converted checkpoint's manifest; empty if there is none."""
        try:
            return dict(json.loads(self.metadata["tilecast"])["tensors"][name])
        except (LookupError, TypeError, ValueError, RecursionError):
            return {}


def definition_of(fmt: Format) -> dict[str, Any] | None:
    """The arguments of `define_format`, or None for a built-in format."""
    if find_format(fmt.name) == fmt:
        return None
    return {field: getattr(fmt, field, None) for field in _DEFINITION}


def note_definition(name: str, fmt: Format) -> dict[str, str]:
    """The metadata that tells a user's format from another of the same name."""
    definition = definition_of(fmt)
    return {} if definition is None else {_definition_key(name): json.dumps(definition)}


def _definition_key(name: str) -> str:
    return f"{_NOTE_PREFIX}{name}:definition"


def read_header(file: InputFile | PathLike) -> Header:
    """Refuses a file unless its tensors fill it exactly, each as long as its shape says."""
    if not isinstance(file, InputFile):
        with InputFile(file) as opened:
            return read_header(opened)
    start = file.head(64)
    length = int.from_bytes(start[:8], "little")
    if start.startswith(b"version https://git-lfs"):
        raise FileError(f"{file.name} is a Git LFS pointer; fetch the data with git lfs pull")
    if not start[8:].lstrip().startswith(b"{"):
        raise FileError(f"{file.name} is not a safetensors file: it has no JSON header")
    if length > MAX_HEADER_BYTES:
        raise FileError(
            f"{file.name} claims a header of {length:,} bytes; "
            f"the limit is {MAX_HEADER_BYTES // 10**6} MB"
        )
    if 8 + length > file.size:
        raise FileError(f"{file.name} is cut short: it ends inside its header")
    try:
        text = file.read(8, 8 + length).tobytes().decode()
        return _parse(json.loads(text, object_pairs_hook=_unique), 8 + length, file.size)
    except (Error, ValueError, RecursionError) as error:
        raise FileError(f"{file.name} is not a valid safetensors file: {error}") from None


def describe(name: str, fmt: Format, shape: Shape) -> tuple[Entry, dict[str, str]]:
    """How a tensor's device bytes are entered, and what the metadata must add for `load`.

    A type that safetensors lacks goes under the dtype that carries its bits.
    """
    if fmt in _DTYPES and (fmt.bits > 4 or (shape and shape[-1] % 2 == 0)):
        return Entry(name, _DTYPES[fmt], shape), {}
    note = {_NOTE_PREFIX + name: f"{fmt.name} {spell_shape(shape)}"}
    if fmt.bits > 4:
        return Entry(name, _DTYPES.get(CARRIERS.get(fmt, fmt), f"U{fmt.bits}"), shape), note
    if shape and shape[-1] % 2 == 0:
        return Entry(name, "U8", (*shape[:-1], shape[-1] // 2)), note
    return Entry(name, "U8", (byte_count(fmt, math.prod(shape)),)), note


def alignment(dtype: str) -> int:
    """The bytes of one element. PyTorch needs a tensor to start at a multiple of that."""
    return max(_BITS.get(dtype, 8) // 8, 1)


def encode_header(entries: Iterable[Entry], metadata: Mapping[str, str] | None = None) -> bytes:
    """The start of a file. The tensors' bytes must follow in the order of `entries`."""
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    position = 0
    for name, dtype, shape, nbytes in entries:
        if name in header or name == _METADATA:
            raise ArgumentError(f"the tensor name {name!r} is taken")
        stop = position + (_byte_length(name, dtype, shape) if nbytes is None else nbytes)
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [position, stop]}
        position = stop
    try:
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"tensor names and metadata must be Unicode text: {error}") from None
    text += b" " * (-len(text) % 8)  # aligns the data
    if len(text) > MAX_HEADER_BYTES:
        raise ArgumentError(f"the header would pass the limit of {MAX_HEADER_BYTES // 10**6} MB")
    return len(text).to_bytes(8, "little") + text


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise FileError(f"the key {key!r:.200} occurs twice")
        fields[key] = value
    return fields


def _parse(header: dict[str, Any], data_start: int, file_size: int) -> Header:
    metadata = header.pop(_METADATA, None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise FileError("its metadata must map names to strings")
    tensors = [_tensor(name, fields, data_start) for name, fields in header.items()]
    tensors.sort(key=lambda tensor: (tensor.start, tensor.stop))
    position = data_start
    for tensor in tensors:
        if tensor.start != position:
            problem = "overlaps another" if tensor.start < position else "follows a gap"
            raise FileError(f"the tensor {tensor.name!r:.200} {problem}")
        position = tensor.stop
    if position != file_size:
        problem = "it is cut short" if file_size < position else "bytes follow the last tensor"
        raise FileError(f"{problem}: it has {file_size:,} bytes and should have {position:,}")
    return Header({tensor.name: tensor for tensor in tensors}, metadata)


def _tensor(name: str, fields: Any, data_start: int) -> StoredTensor:
    name.encode()  # JSON can spell half a surrogate pair, which could not be printed
    match fields:
        case {"dtype": str(dtype), "shape": list(axes), "data_offsets": [start, stop]} if (
            type(start) is type(stop) is int and 0 <= start <= stop
        ):
            shape = parse_shape(axes, f"shape of the tensor {name!r:.200}")
        case _:
            raise FileError(f"the tensor {name!r:.200} needs a dtype, a shape and two offsets")
    if dtype in _BITS and stop - start != _byte_length(name, dtype, shape):
        raise FileError(
            f"the tensor {name!r:.200} has {stop - start:,} bytes, "
            f"which does not fit {spell_shape(shape)} elements of {dtype}"
        )
    return StoredTensor(name, dtype, shape, data_start + start, data_start + stop)


def _byte_length(name: str, dtype: str, shape: Shape) -> int:
    if dtype not in _BITS:
        raise ArgumentError(f"unknown safetensors dtype {dtype!r}; use {', '.join(_BITS)}")
    length, spare_bits = divmod(math.prod(shape) * _BITS[dtype], 8)
    if spare_bits:
        raise ArgumentError(f"the {dtype} tensor {name!r:.200} ends in the middle of a byte")
    return length
