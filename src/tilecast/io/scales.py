"""Finding out that a file's elements have scales, and so are not the values that they stand for."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tilecast._support.arguments import alternatives
from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.formats.blocks import BLOCK_FORMATS
from tilecast.formats.dtypes import carries
from tilecast.io.names import beside
from tilecast.io.safetensors import (
    NARROW_DTYPES,
    SCALE_NAME,
    Header,
    StoredTensor,
    read_header,
)

_PACKED_WEIGHT = re.compile(r"weight|W_q|qdata|codes")  # which may be packed into wide integers
_NOT_A_WEIGHT = re.compile(rf"{SCALE_NAME.pattern}|zero|offset|bias|mask", re.I)


def scales_of_file(path: str, fmt: Format, tensor: str | None) -> str | None:
    """If the file, or that tensor of it, holds the elements of a block array, a message on that."""
    if fmt.bits > 8 or not os.path.isfile(scales := beside(path, "scales")):
        return None
    if tensor is not None:
        with suppress(FileError):  # scales that cannot be read may be this tensor's
            scaled = read_header(scales).tensors.keys() & read_header(path).tensors.keys()
            if scaled and tensor not in scaled:
                return None
    fitting = [x for x in BLOCK_FORMATS if carries(fmt, x.element)]
    example = f", such as {alternatives(fitting)}," if fitting else ""
    return (
        f"{path} holds {fmt} elements whose scales are in {scales}; for their values, give the "
        f"block format{example} to convert, verify or load_blocks, or remove the scales if they "
        "are left over from another array"
    )


def scales_of_tensor(path: str, header: Header, name: str) -> str | None:
    """If the tensor is a quantized weight of a checkpoint, a message that says so."""
    tensor = header.tensors[name]
    if header.is_scaled(name):
        scales = [f"{name}.scales"]
    else:
        scales = scale_names(tensor, header.tensors)
        scales = scales or scale_names(tensor, names_in_other_shards(Path(path), name))
    if not scales:
        return None
    return (
        f"the tensor {name!r} of {path} means nothing without its scales, {scales[0]!r}; for its "
        "values, read the model with tilecast.checkpoint.load, or convert all of it to a float type"
    )


def scale_names(tensor: StoredTensor, names: Iterable[str]) -> list[str]:
    """Those of the names that look like the scales of the tensor, in the layout of any tool."""
    layer, _, word = tensor.name.rpartition(".")
    is_packed = tensor.dtype.startswith(("I", "U")) and _PACKED_WEIGHT.search(word)
    if not (is_packed or tensor.dtype.startswith(NARROW_DTYPES)) or _NOT_A_WEIGHT.search(word):
        return []
    stem = re.sub(r"_(packed|blocks)$", "", tensor.name)
    return [
        name
        for name in names
        if SCALE_NAME.search(name.rpartition(".")[2])
        and (
            name.startswith((f"{stem}.", f"{stem}_"))
            or (layer and name.rpartition(".")[0] == layer)
        )
    ]


def names_in_other_shards(path: Path, name: str) -> Iterator[str]:
    """A file that cannot be read is passed over, since it may have nothing to do with the model."""
    for index in path.parent.glob("*.safetensors.index.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            shard_of = json.loads(index.read_bytes())["weight_map"]
            if shard_of[name] == path.name:
                yield from shard_of
                return
    if "." not in name:  # not a model's tensor, and a folder of dumps may have thousands of files
        return
    for shard in filter(Path.is_file, path.parent.glob("*.safetensors")):
        with suppress(FileError):
            names = read_header(shard).tensors
            if name not in names:  # a file that has the same tensor is another model
                yield from names
