"""The tensors of a checkpoint, and reading a slab of one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.store.encoding import Encoding, Packing, Parts
from tilecast.errors import ArgumentError, EncodingError, FileError
from tilecast.formats import BinaryFormat, Codes, FloatFormat, Format
from tilecast.formats.storage import check_encodings
from tilecast.io.input_file import InputFile, nibbles
from tilecast.io.safetensors import StoredTensor
from tilecast.ops.blocks.blocking import Slab
from tilecast.plans.scaling import Scaling

_COLUMNS = 64  # are transposed at a time, so that they stay in the cache


class Part(NamedTuple):
    """Where a tensor's elements lie, or its scales, which may be in another file."""

    stored: StoredTensor
    path: str
    file_size: int
    packing: Packing | None = None  # None for device bytes
    # Given for a view of transposed matrices: how many elements apart its columns lie in the file.
    column_step: int | None = None

    def open(self) -> InputFile:
        file = InputFile(self.path)
        if file.size != self.file_size:
            file.close()
            raise FileError(
                f"{self.path} has {file.size:,} bytes and had {self.file_size:,}: it has changed, "
                "or a worker sees another file at that path"
            )
        return file

    def read(self, fmt: Format, slab: Slab) -> Array:
        stored = self.stored
        with self.open() as file:
            if self.column_step is not None:
                codes = self._read_columns(file, fmt, slab, self.column_step)
            elif self.packing is None:
                read = file.words(stored.start, fmt.code_dtype.newbyteorder("<"))
                read = nibbles(read, False) if fmt.bits == 4 else read
                codes = read(slab.first, slab.first + slab.size)
            else:
                codes = self.packing.unpack(
                    lambda start, stop: file.read(stored.start + start, stored.start + stop),
                    stored.nbytes // stored.size,
                    fmt,
                    slab,
                )
        try:
            check_encodings(codes, fmt, slab.first)
        except EncodingError as error:
            raise FileError(f"the tensor {stored.name!r} of {self.path}: {error}") from None
        return Array(codes.reshape(slab.shape), fmt)

    def _read_columns(self, file: InputFile, fmt: Format, slab: Slab, step: int) -> Codes:
        *stack, rows, columns = slab.box
        matrices = range(stack[0].start, stack[0].stop) if stack else [0]
        word, (height, width) = fmt.code_dtype.newbyteorder("<"), slab.shape[-2:]
        codes, gap = np.empty((len(matrices), height, width), fmt.code_dtype), step * word.itemsize
        for held, matrix in zip(codes, matrices, strict=True):
            top = self.stored.start + matrix * slab.within[-1] * gap + rows.start * word.itemsize
            starts = range(top + columns.start * gap, top + columns.stop * gap, gap)
            for left in range(0, width, _COLUMNS):
                lines = file.read_pieces(starts[left : left + _COLUMNS], height * word.itemsize)
                held[:, left : left + _COLUMNS] = lines.view(word).T
        return codes


@dataclass(frozen=True)
class Tensor:
    """A tensor together with its scales. A Dask worker needs nothing else to read it."""

    name: str
    parts: Mapping[str, Part]
    encoding: Encoding | None  # None for a dtype such as BOOL, which can only be copied
    record: Mapping[str, Any] | None = None  # what the file's metadata says of it
    scheme: str | None = None  # the scheme's name, if another tool's layout holds the tensor
    is_calibration: bool = False  # such as input_scale, with which that tool quantizes activations

    @property
    def stored(self) -> StoredTensor:
        """The stored tensor that holds the elements."""
        return self.parts["elements"].stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape if self.encoding is None else self.encoding.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return sum(part.stored.nbytes for part in self.parts.values())

    @property
    def is_scaled(self) -> bool:
        return self.encoding is not None and self.encoding.scaling is not Scaling.NONE

    @property
    def value_format(self) -> Format:
        """The type that `read` gives by default."""
        assert self.encoding is not None
        return self.encoding.value_format

    @property
    def holds_weights(self) -> bool:
        """Plain integers are indices or masks, unless they were made from weights."""
        if self.encoding is None or not self.size or self.is_calibration:
            return False
        is_converted = self.record is not None or self.is_scaled
        return is_converted or isinstance(self.encoding.format, FloatFormat)

    def read_parts(self, slab: Slab) -> Parts:
        assert self.encoding is not None
        return {
            part: self.parts[part].read(fmt, self.encoding.part_slab(part, slab))
            for part, fmt in self.encoding.part_formats.items()
        }

    def read(self, slab: Slab, fmt: Format | None = None, refuse_nan_scales: bool = False) -> Array:
        """The values of a slab: exact, or else rounded once to the float `fmt`.

        A block format marks a block that had a NaN or an infinity with a NaN scale. Such a block
        is read as NaNs, unless `refuse_nan_scales` is given.
        """
        assert self.encoding is not None
        parts = self.read_parts(slab)
        try:
            if self.is_scaled:
                allows_nan = self.encoding.scaling is Scaling.BLOCK and not refuse_nan_scales
                self._check_scales(parts, allows_nan)
            return self.encoding.decode(parts, fmt)
        except ArgumentError as error:
            path = self.parts["elements"].path
            raise FileError(f"the tensor {self.name!r} of {path}: {error}") from None

    def _check_scales(self, parts: Parts, allows_nan: bool) -> None:
        """Refuses scales that no quantizer gives, whatever the layout."""
        scales, elements = parts["scales"], parts["elements"]
        for part in parts.keys() & {"tensor_scale", "divisor"}:
            values = parts[part].to_numpy()
            with np.errstate(invalid="ignore"):  # beyond this range, values leave that of FP32
                self._refuse(part, values, ~((values >= 2.0**-120) & (values <= 2.0**120)))
        fmt, top = scales.format, int(scales.codes.max())
        if top > fmt.max_code:  # only then is a scale negative, infinite or NaN
            values = scales.to_numpy()
            with np.errstate(invalid="ignore"):
                wrong = np.isinf(values) if allows_nan else ~np.isfinite(values)
                # AutoRound gives a group of integers a negative scale, to use their whole range.
                if not elements.format.is_integer or scales.size == 1:
                    wrong |= values < 0
            self._refuse("scales", values, wrong)
        # A single scale can underflow to zero, but all of them are zero only for zero weights.
        has_zero = isinstance(fmt, BinaryFormat) and "zero_points" not in parts
        if has_zero and top == 0 and elements.format.ordinal(elements.codes).any():
            name = self.parts["scales"].stored.name
            raise ArgumentError(f"the scales in {name!r} are zero, but the elements are not")

    def _refuse(self, part: str, values: Any, wrong: Any) -> None:
        if np.any(wrong):
            name, value = self.parts[part].stored.name, np.extract(wrong, values)[0]
            raise ArgumentError(f"{name!r} holds {value:g}, which is not a possible scale")
