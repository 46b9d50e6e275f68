"""How another tool stores one quantized layer. The same description reads it and writes it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from typing import Any, NamedTuple

import numpy as np

from tilecast.checkpoint.layouts.families import Family
from tilecast.checkpoint.store.encoding import Encoding, Packing
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.checkpoint.store.writing import Storage
from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import BF16, E8M0, FP16, FP32, S32, S64
from tilecast.formats.storage import byte_count
from tilecast.io.safetensors import Entry, describe
from tilecast.ops.blocks.blocking import Shape, Slab
from tilecast.placement.shapes import spell_shape
from tilecast.plans.scaling import Scaling

Json = Mapping[str, Any]
Tensors = Mapping[str, Tensor]  # as the files hold them, each scale a tensor of its own

PAIRS = Packing(2)  # of 4-bit elements in a byte
_FLOAT_SCALES = (FP32, BF16, FP16, E8M0)


class Field(NamedTuple):
    """The stored tensor that holds one part."""

    suffix: str  # follows the weight's name, or the layer's name if it starts with a dot
    dtype: Format | None = None  # None for scales that may have any float type
    packing: Packing | None = None
    last_axis: int | None = None  # given if each row is cut into pieces of this length

    def name_for(self, weight: str) -> str:
        return (weight.removesuffix(".weight") if self.suffix[:1] == "." else weight) + self.suffix


@dataclass(frozen=True)
class Scheme:
    """The keys of `fields` are the parts of an `Encoding`, and "shape" for the weight's shape.

    A scheme that has zero points also serves layers whose configuration says that they have none.
    """

    name: str
    format: Format | BlockFormat
    fields: Mapping[str, Field]
    written: tuple[Scaling, ...] = ()  # the scalings that we write, the default first
    activation_bits: tuple[int, ...] = ()  # the widths that we offer, the default first

    def read(
        self,
        weight: str,
        stored: Tensors,
        scaling: Scaling = Scaling.BLOCK,
        block: Sequence[int] = (),
        zero_points: bool = True,
    ) -> Tensor:
        """Joins the parts of a weight. `block` is a group's length, or a tile's two sides."""
        fields = {x: y for x, y in self.fields.items() if zero_points or x != "zero_points"}
        held = {part: self._find(field, weight, stored) for part, field in fields.items()}
        shape = self._shape(held)
        if len(shape) < 2 or 0 in shape:
            raise FileError(f"{weight!r} has the shape {shape}, and is not a matrix of {self.name}")
        fmt, packing = self.format, fields["elements"].packing
        axis = len(shape) - (2 if packing and packing.is_transposed else 1)
        *height, size = block or [fmt.block_size if isinstance(fmt, BlockFormat) else 1]
        encoding = Encoding(
            fmt,
            shape,
            scaling,
            len(shape) - 2 if scaling is Scaling.CHANNEL else axis,
            size,
            FP32 if fields["scales"].dtype else held["scales"].stored.format or FP32,
            _zero_format(fields.get("zero_points"), fmt),
            height[0] if height else None,
            "divisor" in fields,
        )
        for part, entry in self._entries(weight, encoding, fields).items():
            found = held[part].stored
            if _without_last_ones(found.shape) != _without_last_ones(entry.shape):
                raise FileError(
                    f"{found.name!r} has the shape {spell_shape(found.shape)}, but {self.name} "
                    f"needs {spell_shape(entry.shape)} for {spell_shape(shape)} weights with the "
                    f"scaling {scaling}"
                )
        parts = {x: held[x].parts["elements"]._replace(packing=fields[x].packing) for x in held}
        return Tensor(weight, parts, encoding, scheme=self.name)

    def storage(self, weight: str, encoding: Encoding) -> Storage:
        """How to write a weight. The recipe's `encoding` is adapted to what this scheme holds."""
        fields, constants = dict(self.fields), {}
        if fields["scales"].dtype == FP32:
            encoding = replace(encoding, scale_format=FP32)
        encoding = replace(encoding, is_divided="divisor" in fields)
        if "zero_points" in fields and encoding.zero_format is None:
            if (
                fields["zero_points"].dtype == FP32
            ):  # msModelSlim stores offsets even if they are zero
                constants["zero_points"] = bytes(4)
            else:
                del fields["zero_points"]
        if "shape" in fields:
            constants["shape"] = np.array(encoding.shape, "<i8").tobytes()
        packings = {part: field.packing for part, field in fields.items() if field.packing}
        return Storage(encoding, self._entries(weight, encoding, fields), packings, constants)

    def _entries(
        self, weight: str, encoding: Encoding, fields: Mapping[str, Field]
    ) -> dict[str, Entry]:
        entries = {}
        for part, field in fields.items():
            shape = (len(encoding.shape),) if part == "shape" else encoding.part_shape(part) or (1,)
            shape = field.packing.stored_shape(shape) if field.packing else shape
            if field.last_axis:
                shape = (*shape[:-1], shape[-1] // field.last_axis, field.last_axis)
            fmt = field.dtype or encoding.scale_format
            entry = describe(field.name_for(weight), fmt, shape)[0]
            entries[part] = entry._replace(nbytes=byte_count(fmt, math.prod(shape)))
        return entries

    def _find(self, field: Field, weight: str, stored: Tensors) -> Tensor:
        name = field.name_for(weight)
        if name not in stored:
            raise FileError(f"{self.name} needs the tensor {name!r}, which is missing")
        found = stored[name].stored
        accepted = (field.dtype,) if field.dtype else _FLOAT_SCALES
        if found.format not in accepted and (field.dtype, found.format) != (S64, S32):
            raise FileError(f"{name!r} holds {found.dtype}, but {self.name} needs {accepted[0]}")
        return stored[name]

    def _shape(self, held: Tensors) -> Shape:
        if "shape" in held:
            if held["shape"].shape != (2,):
                raise FileError(f"{held['shape'].name!r} must hold two lengths")
            lengths = held["shape"].read(Slab.whole((2,))).tolist()
            return tuple(max(length, 0) for length in lengths)
        shape, packing = list(held["elements"].stored.shape), self.fields["elements"].packing
        if packing and len(shape) > 1:
            shape[packing.axis] *= packing.per
            if packing.is_transposed:
                shape[-2:] = shape[-1], shape[-2]
        return tuple(shape)


def _zero_format(field: Field | None, fmt: Format | BlockFormat) -> Format | None:
    if field is None or isinstance(fmt, BlockFormat):
        return None
    return fmt if field.packing else field.dtype


def _without_last_ones(shape: Shape) -> Shape:
    """Tools differ in whether N channels have the shape N or N x 1."""
    return _without_last_ones(shape[:-1]) if shape[-1:] == (1,) else shape


class Written(NamedTuple):
    """What a layout's configuration must say about a converted model."""

    scheme: Scheme
    activation_bits: int
    quantized: Mapping[str, Storage]
    others: Sequence[Tensor]
    family: Family
    runtime: str


@dataclass(frozen=True)
class Layout:
    name: str
    # Yields the quantized weights, given the layout's configuration and the stored tensors.
    read: Callable[[Json, Tensors], Iterator[Tensor]]
    calibration: str  # a pattern for the last word in the names of activations' scales
    file: str | None = None  # the file with its configuration, if that is not config.json
    # The rest is for layouts that we write.
    schemes: Sequence[Scheme] = ()
    describe: Callable[[Written], Json] | None = None
    stem: str | None = None  # how its shards' names start, if not as the source's do
    has_short_groups: bool = True  # whether a row may end in a group that is not full
    runtimes: Sequence[str] = ()  # those that load it, the default first
    # The tool's short names for schemes, each with a format and a width of activations.
    nicknames: Mapping[str, tuple[str, int]] = dataclass_field(default_factory=dict)


def lengths_in(config: Json, key: str, count: int) -> list[int]:
    """Reads a group's length or a tile's sides from a configuration."""
    given = config.get(key)
    lengths: list[Any] = given if isinstance(given, list) else [given]
    if len(lengths) != count or not all(type(length) is int and length > 0 for length in lengths):
        expected = "a whole number" if count == 1 else f"{count} whole numbers"
        raise FileError(f"its {key} is {given!r}, and not {expected}")
    return lengths
