"""The metadata that ties elements to their scales. docs/files.md describes it.

Files of every version that was ever written must stay readable. A change that an older reader
would misread needs a new version; a key that it may ignore does not.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.checkpoint.store.encoding import Encoding
from tilecast.checkpoint.store.tensors import Part, Tensor
from tilecast.errors import Error, FileError
from tilecast.formats import BinaryFormat, Format, get_format
from tilecast.formats.blocks import get_block_format
from tilecast.formats.catalog import FP32
from tilecast.formats.custom import define_format
from tilecast.formats.names import find_format
from tilecast.formats.storage import byte_count
from tilecast.io import safetensors
from tilecast.placement.shapes import parse_shape, spell_shape
from tilecast.plans.blocks import get_block_size
from tilecast.plans.scaling import SCALE_FORMATS, Scaling, can_be_scaled, can_have_zero_point

VERSION = 2
KEY = "tilecast"
_STORED_SCALINGS = [x for x in Scaling if x is not Scaling.TOKEN]  # a token is stored as a group
_DEFINITION = ("exponent_bits", "fraction_bits", "bias", "specials")
_WITH_AXIS = (Scaling.CHANNEL, Scaling.GROUP, Scaling.BLOCK)
_WITH_SIZE = (Scaling.GROUP, Scaling.TILE, Scaling.BLOCK)

Record = Mapping[str, Any]


def is_ours(key: str) -> bool:
    return key == KEY or key.startswith(f"{KEY}:")


def part_name(name: str, part: str) -> str:
    return name if part == "elements" else f"{name}.{part}"


def record_of(encoding: Encoding, options: Record) -> Record:
    fmt = encoding.format
    record: dict[str, Any] = {"format": fmt.name}
    if isinstance(fmt, BinaryFormat) and find_format(fmt.name) != fmt:
        record["definition"] = {field: getattr(fmt, field) for field in _DEFINITION}
    record |= {"shape": list(encoding.shape), "scaling": encoding.scaling.value}
    if encoding.scaling in _WITH_AXIS:
        record["axis"] = encoding.axis
    if encoding.scaling in _WITH_SIZE:
        record["block_size"] = encoding.block_size
    if encoding.scale_format != FP32:
        record["scale_format"] = encoding.scale_format.name
    if encoding.zero_format is not None:
        record["zero_point"] = True
    told = {key: x for key, x in options.items() if key not in ("axis", "block_size")}
    return record | {"made_with": {key: x for key, x in told.items() if x is not None}}


def metadata_of(records: Mapping[str, Record]) -> dict[str, str]:
    """States the lowest version that can describe the file, so that more readers open it."""
    description = {
        "version": max(map(_version_of, records.values()), default=1),
        "tensors": records,
    }
    return {KEY: json.dumps(description, separators=(",", ":"))} if records else {}


def _version_of(record: Record) -> int:
    is_new = record["scaling"] in (Scaling.GROUP, Scaling.TILE)
    return 2 if is_new or record.keys() & {"scale_format", "zero_point"} else 1


def read_tensors(header: safetensors.Header, path: str, file_size: int) -> list[Tensor]:
    """The file's tensors in the order of their elements, with scales joined to them."""
    records = _read_records(header, path)
    tensors, scales = {}, set()
    for name in {**header.tensors, **records}:
        try:
            encoding = _encoding(records[name]) if name in records else _plain(header, name)
            parts = _parts(header, name, encoding)
        except Error as error:
            raise FileError(f"{path} describes the tensor {name!r} wrongly: {error}") from None
        tensors[name] = Tensor(
            name,
            {part: Part(x, path, file_size) for part, x in parts.items()},
            encoding,
            records.get(name),
        )
        scales |= {stored.name for stored in parts.values()} - {name}
    if both := scales & records.keys():
        raise FileError(f"{path} describes {min(both)!r} both as a tensor and as another's scales")
    return [tensor for name, tensor in tensors.items() if name not in scales]


def _read_records(header: safetensors.Header, path: str) -> dict[str, Record]:
    if KEY not in header.metadata:
        return {}
    try:
        description = json.loads(header.metadata[KEY])
    except (ValueError, RecursionError):
        description = None
    match description:
        case {"version": int(version)} if version > VERSION:
            raise FileError(
                f"{path} has version {version} of tilecast's layout, and this tilecast reads up "
                f"to version {VERSION}; upgrade it"
            )
        case {"version": 1 | 2, "tensors": dict(records)}:
            return records
    raise FileError(f'the metadata {KEY!r} of {path} must be JSON with "version" and "tensors"')


def _plain(header: safetensors.Header, name: str) -> Encoding | None:
    stored, note = header.tensors[name], header.noted(name)
    fmt, shape = (find_format(note[0]), note[1]) if note else (stored.format, stored.shape)
    return None if fmt is None else Encoding(fmt, shape)


def _encoding(record: Any) -> Encoding:
    match record:
        case {"format": str(), "shape": list(axes), "scaling": str(name)} if (
            name in _STORED_SCALINGS
        ):
            shape, scaling = parse_shape(axes, "shape"), Scaling(name)
        case _:
            raise FileError(
                f"it needs a format, a shape and a scaling ({', '.join(_STORED_SCALINGS)})"
            )
    axis, size = 0, 1
    if scaling in _WITH_AXIS:
        axis = get_whole_number(record.get("axis"), "axis", 0, len(shape) - 1)
    if scaling in _WITH_SIZE:
        size = get_whole_number(record.get("block_size"), "block_size", 1)
    if scaling is Scaling.BLOCK:
        blocks = get_block_format(record["format"])
        return Encoding(blocks, shape, scaling, axis, get_block_size(size, blocks))
    fmt = _element_format(record)
    if scaling is Scaling.NONE:
        return Encoding(fmt, shape)
    shifted = get_switch(record.get("zero_point", False), "zero_point")
    if not (can_have_zero_point(fmt) if shifted else can_be_scaled(fmt)):
        raise FileError(f"{fmt} takes no {'zero points' if shifted else 'scales'}")
    names = {each.name: each for each in SCALE_FORMATS}
    scales = choose(record.get("scale_format", FP32.name), names, "scale_format")
    return Encoding(fmt, shape, scaling, axis, size, scales, fmt if shifted else None)


def _element_format(record: Record) -> Format:
    if "definition" not in record:
        return get_format(record["format"])
    fields = record["definition"]
    if not isinstance(fields, dict) or not fields.keys() >= set(_DEFINITION):
        raise FileError(f"a definition needs {', '.join(_DEFINITION)}")
    # The name may have been given to a built-in format since the file was written.
    fmt = define_format("custom", **{field: fields[field] for field in _DEFINITION})
    return replace(fmt, name=record["format"])


def _parts(
    header: safetensors.Header, name: str, encoding: Encoding | None
) -> dict[str, safetensors.StoredTensor]:
    if encoding is None:
        return {"elements": header.tensors[name]}
    parts = {}
    for part, fmt in encoding.part_formats.items():
        stored, shape = header.tensors.get(part_name(name, part)), encoding.part_shape(part)
        if stored is None:
            raise FileError(f"{part_name(name, part)!r} is missing")
        held = header.noted(stored.name) or (str(stored.format or stored.dtype), stored.shape)
        same_type = held[0] == fmt.name or find_format(held[0]) == fmt
        if not same_type or held[1] != shape or stored.nbytes != byte_count(fmt, math.prod(shape)):
            raise FileError(
                f"{stored.name!r} holds {spell_shape(held[1])} {held[0]} in {stored.nbytes:,} "
                f"bytes, which is not {spell_shape(shape)} {fmt}"
            )
        parts[part] = stored
    return parts
