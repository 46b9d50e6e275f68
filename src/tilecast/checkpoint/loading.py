"""Reading a checkpoint's values, one tensor at a time."""

from collections.abc import Iterator, Mapping

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast.array import Array
from tilecast.checkpoint.layouts.opening import open_model
from tilecast.checkpoint.quantizing import TensorPlan
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.control import Flags
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FloatFormat, Format, FormatLike, get_format
from tilecast.formats.catalog import FP32


class UnknownTensorError(ArgumentError, KeyError):
    __str__ = ArgumentError.__str__  # KeyError's would put the message in quotes


def load(path: PathLike, format: FormatLike = None) -> Mapping[str, Array]:
    """The tensors of a safetensors file or a model's folder. Each is read when it is looked up.

    Scales are applied, also those of other tools' layouts, and the exact product is rounded once,
    to nearest even. A quantized checkpoint in an unknown layout is refused.

    Args:
        format: The float type for all weights. By default scaled tensors come as FP32, and the
            others in the type that they are stored in.
    """
    fmt = get_float_format(format)
    return _Tensors(open_model(path), fmt)


def get_float_format(format: FormatLike) -> Format | None:
    fmt = None if format is None else get_format(format)
    if fmt is not None and not isinstance(fmt, FloatFormat):
        raise ArgumentError(f"weights are loaded as a float type such as FP32, not as {fmt}")
    return fmt


class _Tensors(Mapping[str, Array]):
    def __init__(self, checkpoint: Checkpoint, fmt: Format | None) -> None:
        self._format = fmt
        self._tensors = {tensor.name: tensor for tensor in checkpoint.tensors}
        self._shards = {shard.path: shard for shard in checkpoint.shards}

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __repr__(self) -> str:
        return f"<tilecast checkpoint of {len(self)} tensors>"

    def __getitem__(self, name: str) -> Array:
        if name not in self._tensors:
            raise UnknownTensorError(
                f"there is no tensor {name!r}; the first is {next(iter(self))!r}"
            )
        tensor = self._tensors[name]
        if tensor.encoding is None:
            raise FileError(
                f"the tensor {name!r} has the dtype {tensor.stored.dtype} and no type "
                "that tilecast models; read it with the safetensors package"
            )
        stored = tensor.encoding.part_formats["elements"]
        is_float = tensor.holds_weights or isinstance(stored, FloatFormat)
        fmt = (self._format if is_float else None) or (FP32 if tensor.is_scaled else stored)
        codes, flags = np.empty(tensor.shape, fmt.code_dtype), Flags.NONE
        for slab in TensorPlan(tensor).slabs():
            values = tensor.read(slab, fmt)
            codes[slab.box] = values.codes
            flags |= values.flags
        for part in tensor.parts.values():
            self._shards[
                part.path
            ].check_unchanged()  # otherwise the header that we hold is out of date
        return Array(codes, fmt, flags)
