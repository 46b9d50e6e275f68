"""An array that is read piece by piece."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tilecast.array import Array, stored_codes
from tilecast.control import Flags
from tilecast.engine.runs import gather
from tilecast.formats import Codes, Format
from tilecast.ops.creation import Values, asarray
from tilecast.placement.geometry import Reader, broadcast
from tilecast.placement.shapes import Shape

PIECE_ELEMENTS = 1 << 18  # stays in cache


@dataclass(frozen=True)
class ArrayReader:
    """The valid region of a file in C order, whatever its layout. Invalid encodings are let in."""

    name: str
    format: Format
    shape: Shape  # of the valid region
    physical_shape: Shape
    read: Reader
    close: Callable[[], None] = lambda: None
    kind: str = "array"
    own_shape: Shape | None = None  # what the file records or its lines suggest, whatever was asked
    is_converted: bool = False  # decimal text that went straight to its destination
    flags: Flags = Flags.NONE  # of that conversion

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
