"""An input, a dump or a golden: where its values are, how they are laid out, and opening it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast._support.pipes import keeping_pipes
from tilecast.array import Array, stored_codes
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, FileError
from tilecast.formats import Codes, Format, get_format
from tilecast.formats.blocks import BlockFormat, find_block_format
from tilecast.formats.dtypes import carries
from tilecast.formats.storage import check_encodings, pack_nibbles
from tilecast.io.input_file import InputFile
from tilecast.io.names import read_name
from tilecast.io.options import ReadOptions, WriteOptions, spell_option
from tilecast.io.reading import kind_of, open_source
from tilecast.io.source import ArrayReader, array_source
from tilecast.ops.creation import asarray, from_codes
from tilecast.ops.operands import exactly, is_untyped
from tilecast.placement.shapes import Shape, check_valid

if TYPE_CHECKING:
    from tilecast.ops.blocks import BlockArray

PathOrValues = Any  # a path, a BlockArray, or whatever `asarray` takes
STORAGE_OPTIONS = ("shape", "row_stride", "layout", "fractal", "packing", "nibble_order")
_BYTES = bytes | bytearray | memoryview


def is_path(source: PathOrValues) -> bool:
    return isinstance(source, str | os.PathLike)


def get_any_format(name: Any) -> Format | BlockFormat | None:
    """The element type or the block format of that name. None stays None."""
    return None if name is None else find_block_format(name) or get_format(name)


class Scales(NamedTuple):
    """How the scales of a block format are grouped and stored. None stands for the default."""

    axis: int | None = None
    block_size: int | None = None
    file: PathLike | None = None  # if they are not beside the elements
    placement: WriteOptions = WriteOptions()  # their layout and fractal


class Frame(NamedTuple):
    """The name of an input's or a golden's file, its physical shape, and its valid region."""

    name: str
    shape: Shape
    valid: Shape
    storage: Mapping[str, Any] = {}  # file options that apply to it alone
    scale_storage: Mapping[str, Any] = {}


_PLAIN, _USUAL_SCALES = ReadOptions(), Scales()


@dataclass(frozen=True, eq=False)
class Operand:
    """An array, a tensor, a BlockArray or a file, with what the user said about it.

    Several methods look into a file, so use an operand under `keeping_pipes`.
    """

    source: PathOrValues
    format: Format | BlockFormat | None = None  # None leaves it to the source
    placement: ReadOptions = _PLAIN
    scales: Scales = _USUAL_SCALES
    role: str = "the array"  # its name in messages, unless it is a file
    is_input: bool = False  # decimal text is rounded to the type of an input, and never of a result

    @property
    def is_file(self) -> bool:
        return is_path(self.source)

    @property
    def name(self) -> str:
        return os.fspath(self.source) if self.is_file else self.role

    @property
    def kind(self) -> str:
        """One of "raw", "npy", "safetensors", "text" and "array"."""
        if not self.is_file:
            return "array"
        with InputFile(self.source) as file:
            if not file.size:  # a message about its type or shape would hide this
                raise FileError(f"{file.name} is empty")
            return kind_of(file, self.placement)

    @property
    def block_format(self) -> BlockFormat | None:
        fmt = self.format or getattr(self.source, "format", None)
        return fmt if isinstance(fmt, BlockFormat) else None

    @property
    def records_type(self) -> bool:
        """Whether it has a type and a shape of its own, as an array or a file's header has."""
        if self.is_file:
            return self.kind in ("npy", "safetensors")
        return not (isinstance(self.source, _BYTES) or is_untyped(self.source))

    def own_format(self) -> Format | None:
        """The element type that the source records, or that the name of its file gives."""
        if not self.records_type:
            return read_name(self.name).format if self.is_file else None
        if not self.is_file:
            return asarray(self.source).format
        with open_source(
            self.source, None, self._without_storage().placement, check_scales=False
        ) as reader:
            return reader.format

    def placed(self, **options: Any) -> Operand:
        return replace(self, placement=replace(self.placement, **options))

    def open(self, fallback: Format | None = None) -> ArrayReader:
        """Opens the valid region of its elements, to be read whole or in chunks.

        `fallback` is the type to take if neither the user nor the source gives one. An operand
        with no elements is refused, since it could not show a fault.
        """
        fmt = self.format.element if isinstance(self.format, BlockFormat) else self.format
        with keeping_pipes():
            if self.kind == "array":
                reader = self._array_reader(fmt, fallback)
            else:
                reader = self._file_reader(fmt, fallback)
        if reader.size == 0:
            reader.close()
            region = "an empty valid region" if math.prod(reader.physical_shape) else "no elements"
            raise error_about(reader)(f"{reader.name} has {region}")
        return reader

    def open_like(self, model: ArrayReader, *, lends_type: bool = True) -> ArrayReader:
        """Opens it with the type and the shape of `model`, where it has none of its own."""
        operand = self
        is_shapeless = self.kind == "raw" and not (self.placement.shape or self._named_shape)
        is_flat_file = model.kind in ("raw", "text") and len(model.physical_shape) < 2
        if is_shapeless and (not is_flat_file or read_name(model.name).shape):
            operand = self.placed(shape=model.physical_shape)
        return operand.open(model.format if lends_type else None)

    def parts(self) -> dict[str, Operand]:
        """The elements, the scales and any other part of a block format, each as an operand."""
        fmt, placement = self.block_format, self.placement
        assert fmt is not None
        sources: dict[str, Any]
        if self.is_file:
            from tilecast.io.blocks import part_paths

            sources = part_paths(self.source, fmt, self.scales.file)
        else:
            sources = dict(self._block_array().parts)
        plain = ReadOptions(kind=placement.kind, text_as=placement.text_as)
        stored = self.scales.placement
        own = {
            "elements": placement,
            "scales": replace(plain, layout=stored.layout, fractal=stored.fractal),
        }
        return {
            name: Operand(
                source, fmt.part_formats[name], own.get(name, plain), role=f"{self.role}'s {name}"
            )
            for name, source in sources.items()
        }

    @contextmanager
    def open_parts(self) -> Iterator[dict[str, ArrayReader]]:
        """Opens every part of a block format, each with the shape that the elements imply."""
        if not self.is_file:
            parts = self._block_array().parts
            if not parts["elements"].size:
                raise ArgumentError(f"{self.role} is empty")
            yield {name: array_source(part, self.role) for name, part in parts.items()}
            return
        from tilecast.io.blocks import open_block_source

        fmt, (axis, size, file, stored) = self.block_format, self.scales
        assert fmt is not None
        self.parts()["elements"].open().close()  # which refuses an empty one
        axis = -1 if axis is None else axis
        with open_block_source(
            self.source, fmt, axis, size, self.placement, stored, not self.is_input, file
        ) as blocks:
            yield dict(blocks.parts)

    def load(self, fallback: Format | None = None) -> tuple[Array | BlockArray, Shape]:
        """Reads the whole valid region. Also gives the physical shape."""
        fmt = self.block_format
        if fmt is None:
            with self.open(fallback) as reader:
                return reader.load(), reader.physical_shape
        if not self.is_file:
            blocks = self._block_array()
            return blocks, self.placement.shape or blocks.shape
        from tilecast.ops.blocks import BlockArray

        with self.open_parts() as readers:
            parts = {name: reader.load() for name, reader in readers.items()}
        axis, size = -1 if self.scales.axis is None else self.scales.axis, self.scales.block_size
        blocks = BlockArray(format=fmt, axis=axis, block_size=size, **parts)
        return blocks, readers["elements"].physical_shape

    def load_words(self, shape: Shape, region: Shape) -> tuple[Codes, WriteOptions]:
        """Reads all that is stored, in stored order, since the layout or length may be the fault.

        A word is a code, or a byte of a 4-bit type. `shape` is the physical shape that is expected,
        and `region` its valid corner. Also gives the storage that the user or the file claims.
        """
        fmt = self.format
        assert isinstance(fmt, Format)
        storage = WriteOptions(**{name: getattr(self.placement, name) for name in STORAGE_OPTIONS})
        if -1 in (storage.shape or ()):
            raise ArgumentError("the output's shape must be whole, with no axis of -1")
        storage = replace(storage, shape=storage.shape or shape)
        if isinstance(self.source, _BYTES) or self.kind == "raw":
            return self._raw_words(fmt), storage
        operand, named = self._without_storage(), None
        if self.kind == "text":  # its lines need not be rows
            named = self._named_shape
            operand = operand.placed(shape=named or (-1,))
        with operand.open() as reader:
            codes = reader.read(0, reader.size)
        if self.placement.shape is None and (named or reader.own_shape or reader.shape) == region:
            storage = replace(storage, shape=region)  # the file says that it has no padding
        if fmt.bits == 4:  # the file has said how it packs them
            return pack_nibbles(codes), replace(storage, packing=None)
        return codes, storage

    def is_same_data(self, other: Operand) -> bool:
        """Whether both are one place in one file, or the same memory."""
        if self.is_file != other.is_file:
            return False
        if not self.is_file:
            return _are_same_memory(self.source, other.source)
        exist = os.path.exists(self.source) and os.path.exists(other.source)
        is_one_file = exist and os.path.samefile(self.source, other.source)
        return is_one_file and not _are_two_places(self, other)

    @property
    def _named_shape(self) -> Shape | None:
        return read_name(self.name).shape

    def _without_storage(self) -> Operand:
        return self.placed(**{name: None for name in STORAGE_OPTIONS if name != "packing"})

    def _raw_words(self, fmt: Format) -> Codes:
        if self.is_file:
            with InputFile(self.source) as file:
                data = file.read(min(self.placement.offset or 0, file.size), file.size)
        else:
            data = np.frombuffer(bytes(self.source), np.uint8)
        if data.size % fmt.code_dtype.itemsize or not data.size:
            raise FileError(
                f"{self.name} holds {data.size:,} bytes, which is not a whole number of {fmt} "
                "elements"
            )
        return data.view(fmt.code_dtype.newbyteorder("<")).astype(fmt.code_dtype, copy=False)

    def _file_reader(self, fmt: Format | None, fallback: Format | None) -> ArrayReader:
        return open_source(
            self.source, fmt, self.placement, fallback=fallback, as_printed=not self.is_input
        )

    def _array_reader(self, fmt: Format | None, fallback: Format | None) -> ArrayReader:
        """Unsigned words are codes of `fmt`. Python numbers must be exact in the type."""
        array = asarray(self.source)
        if is_untyped(self.source) and (wanted := fmt or fallback) is not None:
            problem = f"{self.role} must hold {wanted} values (tilecast.convert rounds)"
            array = exactly(array, wanted, problem)
        elif fmt is not None and array.format != fmt:
            if not carries(array.format, fmt):
                raise ArgumentTypeError(
                    f"{self.role} holds {array.format}; it must hold {fmt}, or its codes as "
                    f"{fmt.code_dtype}"
                )
            array = from_codes(array.codes, fmt)
        if self.placement.shape is not None:
            array = array.reshape(self.placement.shape)
        corner = tuple(map(slice, check_valid(self.placement.valid, array.shape)))
        reader = array_source(Array(np.asarray(array.codes[corner]), array.format), self.role)
        return replace(reader, physical_shape=array.shape)

    def _block_array(self) -> BlockArray:
        """The source, which must agree with everything that the user said about its blocks."""
        from tilecast.ops.blocks import BlockArray

        blocks, fmt, (axis, size, file, stored) = self.source, self.block_format, self.scales
        if not isinstance(blocks, BlockArray) or blocks.format != fmt:
            found = getattr(blocks, "format", type(blocks).__name__)
            raise ArgumentTypeError(
                f"{self.role} must be a BlockArray of {fmt} or its file, not {found}"
            )
        if file is not None or stored != WriteOptions():
            raise ArgumentError(
                f"{self.role} is a BlockArray, which has its scales; drop the options of their file"
            )
        own_axes = (None, blocks.axis, blocks.axis - len(blocks.shape))
        if axis not in own_axes or size not in (None, blocks.block_size):
            raise ArgumentError(
                f"{self.role} has blocks of {blocks.block_size} along axis {blocks.axis}, which is "
                "not the axis or block size that is needed"
            )
        return blocks


def error_about(*readers: ArrayReader) -> type[Error]:
    """The class of an error in what these hold."""
    return ArgumentError if all(x.kind == "array" for x in readers) else FileError


@keeping_pipes()
def load_inputs(inputs: Sequence[Operand]) -> tuple[list[Array], Shape]:
    """The valid regions of an elementwise operation's inputs, and the first one's physical shape.

    The others take the type of the first, and a flat one of its size also takes its shape.
    """
    if not inputs:
        raise ArgumentError("an operation needs at least one input")
    with inputs[0].open() as first:
        arrays = [first.load()]
    for operand in inputs[1:]:
        with operand.open(first.format) as reader:
            array = reader.load()
        is_flat_twin = array.ndim == 1 and array.size == first.size
        arrays.append(array.reshape(first.shape) if is_flat_twin else array)
    for array in arrays:
        check_encodings(array.codes, array.format)
    return arrays, first.physical_shape


def open_pair(
    actual: Operand, golden: Operand, files: ExitStack
) -> tuple[ArrayReader, ArrayReader]:
    """Opens a dump and its golden. The one that says less takes its type and shape from the other.

    A type that is given for the golden alone is not lent to the dump.
    """
    if not (actual.is_file or golden.is_file):
        for name, value in vars(actual.placement).items():
            if value is not None and name not in ("shape", "valid"):
                raise ArgumentError(f"{spell_option(name)} applies to files, and these are arrays")
    refuse_same_data(actual, golden)
    # The dump is looked at first, as a user who feeds two named pipes in turn expects.
    actual_leads = _self_knowledge(actual) > _self_knowledge(golden)
    leader, follower = (actual, golden) if actual_leads else (golden, actual)
    first = files.enter_context(leader.open())
    second = files.enter_context(
        follower.open_like(first, lends_type=actual.format == golden.format)
    )
    return (first, second) if actual_leads else (second, first)


def refuse_same_data(actual: Operand, golden: Operand) -> None:
    if not actual.is_same_data(golden):
        return
    if actual.is_file:
        raise FileError(
            f"{actual.name} and {golden.name} are the same file, and a file always matches "
            "itself; to compare two parts of it, give each side its own tensor, offset or column, "
            "named in the same way"
        )
    raise ArgumentError("actual and golden are the same memory, and an array always matches itself")


def _self_knowledge(operand: Operand) -> int:
    """A rank for how much an operand says about its own type and shape."""
    if operand.records_type:
        return 4
    if operand.kind != "raw":
        return 0
    facts = read_name(operand.name)
    return 1 + (facts.format is not None) + (facts.shape is not None)


def _are_two_places(first: Operand, second: Operand) -> bool:
    """Whether two operands in one file are surely different parts of it.

    A default, a heading and a number may all name the same part.
    """
    a, b, kinds = first.placement, second.placement, {first.kind, second.kind}
    if kinds == {"raw"}:
        return (a.offset or 0) != (b.offset or 0)
    if kinds == {"safetensors"}:
        return None not in (a.tensor, b.tensor) and a.tensor != b.tensor
    if kinds == {"text"} and a.column is not None and b.column is not None:
        is_spelled_alike = a.column.isdecimal() == b.column.isdecimal()
        return is_spelled_alike and a.column.lower().lstrip("0") != b.column.lower().lstrip("0")
    return False


def _are_same_memory(first: PathOrValues, second: PathOrValues) -> bool:
    """Whether both walk the same addresses, whatever their shapes."""
    if first is second:
        return not isinstance(first, int | float | np.generic)
    a, b = (stored_codes(asarray(values)).squeeze() for values in (first, second))
    in_step = a.strides == b.strides or (a.flags.c_contiguous and b.flags.c_contiguous)
    return in_step and a.ctypes.data == b.ctypes.data and bool(np.may_share_memory(a, b))
