"""One output file: its header, and the place of every piece in it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.store import manifest
from tilecast.checkpoint.store.encoding import Encoding, Packing, Parts
from tilecast.checkpoint.store.shards import Shard
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError
from tilecast.formats.storage import Bytes, byte_count, to_device_bytes
from tilecast.io import safetensors
from tilecast.io.safetensors import Entry
from tilecast.ops.blocks.blocking import Slab

_COPIED_BYTES = 4 << 20


class Piece(NamedTuple):
    """Some bytes of a stored tensor, and their offset in it."""

    name: str
    offset: int
    data: Bytes
    shares_a_byte: bool = False  # it starts in the high nibble of the previous piece's last byte


@dataclass(frozen=True)
class Storage:
    """How a converted tensor is written. The keys are the names of its parts."""

    encoding: Encoding
    entries: Mapping[str, Entry]
    packings: Mapping[str, Packing] = field(default_factory=dict)  # the rest are device bytes
    constants: Mapping[str, bytes] = field(default_factory=dict)  # repeated to fill their entry
    notes: Mapping[str, str] = field(default_factory=dict)  # for the file's metadata
    record: manifest.Record | None = None

    def pieces(self, parts: Parts, slab: Slab) -> list[Piece]:
        """A scale that several slabs share is written by each of them, to the same place."""
        return [
            self._piece(part, values, self.encoding.part_slab(part, slab))
            for part, values in parts.items()
        ]

    def _piece(self, part: str, values: Array, slab: Slab) -> Piece:
        name, fmt = self.entries[part].name, values.format
        if packing := self.packings.get(part):
            return Piece(name, *packing.pack(values.codes, fmt, slab))
        codes, shares_a_byte = values.codes.reshape(-1), fmt.bits == 4 and slab.first % 2 == 1
        if shares_a_byte:
            codes = np.concatenate([np.zeros(1, np.uint8), codes])
        return Piece(name, slab.first * fmt.bits // 8, to_device_bytes(codes, fmt), shares_a_byte)


def in_own_layout(name: str, encoding: Encoding, options: manifest.Record) -> Storage:
    entries, notes = {}, dict[str, str]()
    for part, fmt in encoding.part_formats.items():
        shape = encoding.part_shape(part)
        entry, note = safetensors.describe(manifest.part_name(name, part), fmt, shape)
        entries[part] = entry._replace(nbytes=byte_count(fmt, math.prod(shape)))
        notes |= note
    return Storage(encoding, entries, notes=notes, record=manifest.record_of(encoding, options))


class FilePlan:
    """The header of one output file. It holds the tensors of `shards`, some of them `converted`."""

    def __init__(self, shards: Sequence[Shard], converted: Mapping[str, Storage]) -> None:
        self.tensors = [x for shard in shards for x in shard.tensors if not x.is_calibration]
        merged = {key: text for shard in shards[::-1] for key, text in shard.metadata.items()}
        metadata = {key: text for key, text in merged.items() if not manifest.is_ours(key)}
        # A note describes a tensor of its own shard only.
        notes = {tensor.name: shard.metadata for shard in shards for tensor in shard.tensors}
        entries: list[Entry] = []
        records = {}
        for tensor in self.tensors:
            if storage := converted.get(tensor.name):
                entries += storage.entries.values()
                metadata |= storage.notes
            else:
                for part in tensor.parts.values():
                    entries.append(part.stored.entry)
                    if (key := f"{manifest.KEY}:{part.stored.name}") in notes[tensor.name]:
                        metadata[key] = notes[tensor.name][key]
            if (record := (storage or tensor).record) is not None:
                records[tensor.name] = record

        # Readers that map the file need aligned elements, which putting the widest first gives.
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
                "tensor has; exclude it, or rename the other"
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

    def write_constants(self, storage: Storage) -> None:
        for part, pattern in storage.constants.items():
            entry = storage.entries[part]
            data = pattern * ((entry.nbytes or 0) // len(pattern))
            self.write(Piece(entry.name, 0, np.frombuffer(data, np.uint8)))

    def copy(self, tensor: Tensor) -> None:
        for part in tensor.parts.values():
            stored = part.stored
            with part.open() as file:
                for start in range(stored.start, stored.stop, _COPIED_BYTES):
                    data = file.read(start, min(start + _COPIED_BYTES, stored.stop))
                    self.write(Piece(stored.name, start - stored.start, data))


def _element_bytes(entry: Entry) -> int:
    size = math.prod(entry.shape)
    return max((entry.nbytes or 0) // size, 1) if size else 8
