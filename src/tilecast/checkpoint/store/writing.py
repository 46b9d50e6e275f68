"""One output file: its header, and the place of every piece in it."""

import math
from collections.abc import Mapping, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.store import manifest
from tilecast.checkpoint.store.encoding import Encoding
from tilecast.checkpoint.store.shards import Shard
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError
from tilecast.formats.storage import Bytes, byte_count, to_device_bytes
from tilecast.io.containers import safetensors

_COPIED_BYTES = 4 << 20


class Piece(NamedTuple):
    """Device bytes of a stored tensor."""

    name: str
    offset: int
    data: Bytes
    shares_a_byte: bool  # its first element is the high nibble of the last piece's last byte


def piece_of(name: str, values: Array, first: int) -> Piece:
    """`first` is the index of the first of `values` in the stored tensor."""
    fmt, codes = values.format, values.codes.reshape(-1)
    shares_a_byte = fmt.bits == 4 and first % 2 == 1
    if shares_a_byte:
        codes = np.concatenate([np.zeros(1, np.uint8), codes])
    return Piece(name, first * fmt.bits // 8, to_device_bytes(codes, fmt), shares_a_byte)


class FilePlan:
    """The file that holds the tensors of `shards`, some of them in new `encodings`."""

    def __init__(
        self, shards: Sequence[Shard], encodings: Mapping[str, Encoding], options: manifest.Record
    ) -> None:
        self.tensors = [tensor for shard in shards for tensor in shard.tensors]
        merged = {key: text for shard in shards[::-1] for key, text in shard.metadata.items()}
        metadata = {key: text for key, text in merged.items() if not manifest.is_ours(key)}
        # A note describes a tensor of its own shard only.
        notes = {tensor.name: shard.metadata for shard in shards for tensor in shard.tensors}
        entries, records = [], {}
        for tensor in self.tensors:
            if encoding := encodings.get(tensor.name):
                records[tensor.name] = manifest.record_of(encoding, options)
                for part, fmt in encoding.part_formats.items():
                    shape = encoding.part_shape(part)
                    entry, note = safetensors.describe(
                        manifest.part_name(tensor.name, part), fmt, shape
                    )
                    entries.append(entry._replace(nbytes=byte_count(fmt, math.prod(shape))))
                    metadata |= note
                continue
            if tensor.record is not None:
                records[tensor.name] = tensor.record
            for stored in tensor.parts.values():
                entries.append(stored.entry)
                if (key := f"{manifest.KEY}:{stored.name}") in notes[tensor.name]:
                    metadata[key] = notes[tensor.name][key]

        # With the widest elements first, all are aligned, as readers that map the file need.
        self.entries = sorted(entries, key=lambda entry: -_element_bytes(entry))
        self.metadata = metadata | manifest.metadata_of(records)

    @property
    def data_bytes(self) -> int:
        return sum(entry.nbytes or 0 for entry in self.entries)


def check_names(plans: Sequence[FilePlan]) -> None:
    seen = set()
    for name in (entry.name for plan in plans for entry in plan.entries):
        if name in seen:
            raise ArgumentError(
                f"the scales of {name.rpartition('.')[0]!r} need the name {name!r}, which another "
                "tensor has; exclude the former"
            )
        seen.add(name)


class FileWriter:
    def __init__(self, stream: BinaryIO, plan: FilePlan) -> None:
        self._stream = stream
        position = stream.write(safetensors.encode_header(plan.entries, plan.metadata))
        self._starts: dict[str, int] = {}
        self._last_bytes: dict[str, int] = {}
        for entry in plan.entries:
            self._starts[entry.name] = position
            position += entry.nbytes or 0

    def write(self, piece: Piece) -> None:
        data = piece.data
        if piece.shares_a_byte:
            data = data.copy()  # what came from a worker may be read-only
            data[0] |= self._last_bytes[piece.name]
        self._stream.seek(self._starts[piece.name] + piece.offset)
        self._stream.write(data.data)
        self._last_bytes[piece.name] = int(data[-1])

    def copy(self, tensor: Tensor) -> None:
        with tensor.open() as file:
            for stored in tensor.parts.values():
                for start in range(stored.start, stored.stop, _COPIED_BYTES):
                    data = file.read(start, min(start + _COPIED_BYTES, stored.stop))
                    self.write(Piece(stored.name, start - stored.start, data, False))


def _element_bytes(entry: safetensors.Entry) -> int:
    size = math.prod(entry.shape)
    return max((entry.nbytes or 0) // size, 1) if size else 8
