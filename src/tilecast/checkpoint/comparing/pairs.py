"""The tensors of two checkpoints, paired by name, and their values slab by slab."""

import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast.array import Array
from tilecast.checkpoint.layouts.opening import open_model
from tilecast.checkpoint.recipe import describe_scaling
from tilecast.checkpoint.selection import Patterns, by_name, natural_order
from tilecast.checkpoint.statistics import is_nonzero
from tilecast.checkpoint.store.encoding import Encoding
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError
from tilecast.formats.catalog import U8
from tilecast.placement.shapes import spell_shape


class Pair(NamedTuple):
    tensor: Tensor
    reference: Tensor


class Pairing(NamedTuple):
    checkpoints: tuple[Checkpoint, Checkpoint]
    pairs: list[Pair]
    unpaired: dict[str, str]  # why each of the other tensors cannot be compared

    def check_unchanged(self) -> None:
        for checkpoint in self.checkpoints:
            checkpoint.check_unchanged()


def pair_up(path: PathLike, reference: PathLike, include: Patterns, exclude: Patterns) -> Pairing:
    sides = open_model(path), open_model(reference)
    with reporting_os_errors("read", path):
        files = [[os.path.realpath(shard.path) for shard in side.shards] for side in sides]
    if files[0] == files[1]:
        raise ArgumentError(f"{os.fspath(path)} and {os.fspath(reference)} are the same files")
    own, other = ({x.name: x for x in side.tensors if not x.is_calibration} for side in sides)
    named = by_name(sorted((own | other).values(), key=natural_order), include, exclude)
    if not named:
        raise ArgumentError("no tensor is selected: all are excluded")
    pairs, unpaired = [], {}
    for name in (tensor.name for tensor in named):
        if name not in own or name not in other:
            unpaired[name] = f"only in {os.fspath(path if name in own else reference)}"
            continue
        pair = Pair(own[name], other[name])
        is_typed = all(side.encoding for side in pair)
        if pair.tensor.shape != pair.reference.shape:
            unpaired[name] = "has the shapes {} and {}".format(
                *(spell_shape(x.shape) for x in pair)
            )
        elif not is_typed and pair.tensor.stored.dtype != pair.reference.stored.dtype:
            unpaired[name] = "holds {} and {}".format(*map(describe, pair))
        else:
            pairs.append(pair if is_typed else Pair(*map(_as_bytes, pair)))
    return Pairing(sides, pairs, unpaired)


def describe(tensor: Tensor) -> str:
    """Such as "E4M3, tile of 128x128 (block FP8)"."""
    encoding = tensor.encoding
    if encoding is None or not tensor.is_scaled:
        return tensor.stored.dtype if encoding is None else encoding.format.name
    sides = {"block_size": encoding.block_size, "tile_height": encoding.tile_height}
    scheme = f" ({tensor.scheme})" if tensor.scheme else ""
    return f"{encoding.format}, {describe_scaling(encoding.scaling, sides)}{scheme}"


def differing(one: Array, other: Array) -> NDArray[np.bool_]:
    """Where two arrays of one type differ, flattened. Zeros are alike, and so are NaNs."""
    wrong = np.asarray(one.codes != other.codes).reshape(-1)
    if wrong.any():
        x, y = (side.to_numpy().reshape(-1) for side in (one, other))
        wrong &= (is_nonzero(x) | is_nonzero(y)) & ~(np.isnan(x) & np.isnan(y))
    return wrong


def _as_bytes(tensor: Tensor) -> Tensor:
    return replace(tensor, encoding=Encoding(U8, (tensor.nbytes,)))
