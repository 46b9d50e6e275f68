"""The tensors of a checkpoint, and reading a slab of one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilecast.array import Array
from tilecast.checkpoint.store.encoding import Encoding, Scaling
from tilecast.errors import EncodingError, FileError
from tilecast.formats import FloatFormat
from tilecast.formats.validation import check_encodings
from tilecast.io.containers import safetensors
from tilecast.io.input_file import InputFile, nibbles
from tilecast.ops.blocks.slabs import Slab


@dataclass(frozen=True)
class Tensor:
    """A tensor as its user sees it, with its scales. A worker needs nothing else to read it."""

    name: str
    path: str
    file_size: int
    parts: Mapping[str, safetensors.StoredTensor]
    encoding: Encoding | None  # None for a dtype such as BOOL, which can only be copied
    record: Mapping[str, Any] | None = None  # what the file's metadata says of it

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts["elements"].shape if self.encoding is None else self.encoding.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values())

    @property
    def is_scaled(self) -> bool:
        return self.encoding is not None and self.encoding.scaling is not Scaling.NONE

    @property
    def holds_weights(self) -> bool:
        """Plain integers are indices or masks, unless we made them from weights."""
        if self.encoding is None or not self.size:
            return False
        return self.record is not None or isinstance(self.encoding.format, FloatFormat)

    def open(self) -> InputFile:
        file = InputFile(self.path)
        if file.size != self.file_size:
            file.close()
            raise FileError(
                f"{self.path} has {file.size:,} bytes and had {self.file_size:,}: it has changed, "
                "or a worker sees another file at that path"
            )
        return file

    def read(self, slab: Slab) -> Array:
        """The exact values of a slab."""
        assert self.encoding is not None
        with self.open() as file:
            parts = {part: self._read_part(file, part, slab) for part in self.parts}
        return self.encoding.decode(parts)

    def _read_part(self, file: InputFile, part: str, slab: Slab) -> Array:
        assert self.encoding is not None
        stored, fmt = self.parts[part], self.encoding.part_formats[part]
        slab = self.encoding.part_slab(part, slab)
        start, shape = slab.first, slab.shape
        read = file.words(stored.start, fmt.code_dtype.newbyteorder("<"))
        codes = (nibbles(read, False) if fmt.bits == 4 else read)(start, start + slab.size)
        try:
            check_encodings(codes, fmt, start)
        except EncodingError as error:
            raise FileError(f"the tensor {stored.name!r} of {self.path}: {error}") from None
        return Array(codes.reshape(shape), fmt)
