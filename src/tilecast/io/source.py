"""An array that is read piece by piece."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.control import Flags
from tilecast.engine.runs import gather
from tilecast.errors import TypeNeededError
from tilecast.formats import Codes, Format
from tilecast.formats.storage import invalid_encoding
from tilecast.ops.creation import Values, asarray
from tilecast.placement.geometry import Reader, broadcast
from tilecast.placement.shapes import Shape, spell_index

PIECE_ELEMENTS = 1 << 18  # stays in cache


@dataclass(frozen=True)
class ArrayReader:
    """Reads the valid region of a file in C order, whatever its layout.

    It does not check the codes; `checked` gives a reader that does.
    """

    name: str
    format: Format
    shape: Shape  # of the valid region
    physical_shape: Shape
    read: Reader
    close: Callable[[], None] = lambda: None
    kind: str = "array"
    own_shape: Shape | None = None  # the shape that the file records, or that its lines suggest
    is_converted: bool = False  # decimal text that went straight to its destination
    flags: Flags = Flags.NONE  # of that conversion
    tensor: str | None = None  # the name of the tensor, in a safetensors file
    missing_scales: str | None = None  # a message, if the elements have scales that are not applied

    def __enter__(self) -> "ArrayReader":
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def pieces(self, length: int = PIECE_ELEMENTS) -> Iterator[Codes]:
        """Flat codes; every piece but the last has `length` of them."""
        for start in range(0, self.size, length):
            yield self.read(start, min(start + length, self.size))

    def load(self) -> Array:
        return Array(self.read(0, self.size).reshape(self.shape), self.format, self.flags)

    def checked(self) -> "ArrayReader":
        """A reader that refuses an invalid encoding, and names its index in the whole array."""
        fmt = self.format

        def read(start: int, stop: int) -> Codes:
            codes = self.read(start, stop)
            if int(np.bitwise_or.reduce(codes)) & fmt.reserved_bits:
                first = int(np.argmax(codes & fmt.reserved_bits != 0))
                where = f" at {spell_index(start + first, self.shape)}"
                raise invalid_encoding(codes[first], fmt, where, f"{self.name}: ")
            return codes

        return replace(self, read=read) if fmt.reserved_bits else self

    def refuse_missing_scales(self) -> None:
        if self.missing_scales:
            raise TypeNeededError(
                f"{self.missing_scales}. For the stored elements, unconverted, give their type",
                self.format.name.lower(),
            )

    def broadcast_to(self, shape: Shape) -> "ArrayReader":
        if shape == self.shape:
            return self
        read = broadcast(self.shape, shape).reader(self.read, self.format.code_dtype)
        return replace(self, shape=shape, physical_shape=shape, read=read)


def array_source(values: Values, name: str = "the array") -> ArrayReader:
    array = asarray(values)
    codes = stored_codes(array)
    return ArrayReader(
        name, array.format, array.shape, array.shape, lambda start, stop: gather(codes, start, stop)
    )
