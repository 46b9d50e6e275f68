"""Pairing the tensors of two checkpoints by name, and accounting for all else in their folders."""

import filecmp
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast.array import Array
from tilecast.checkpoint.layouts.config import quantization_in, updated
from tilecast.checkpoint.layouts.opening import LAYOUTS, Contents, open_contents
from tilecast.checkpoint.selection import Patterns, choose_names
from tilecast.checkpoint.store.encoding import Encoding
from tilecast.checkpoint.store.shards import CONFIG, read_json
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import Format
from tilecast.formats.catalog import FP32, U8
from tilecast.golden.judging.judge import Expected, Judge
from tilecast.golden.judging.rules import Rule
from tilecast.golden.wording import natural_key
from tilecast.placement.shapes import spell_shape
from tilecast.plans.scaling import describe_scaling
from tilecast.program.elements import Mask

SAME_VALUES = Rule(equal_nan=True, equal_zeros=True)

# These files are for people, and no loader reads them.
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|notice)(\.\w+)?|recipe\.yaml|.*\.(md|pdf|png|jpe?g|gif|svg|log)", re.I
)
# These settings say who saved a model and in which type, and not what it computes.
_BOOKKEEPING = ("transformers_version", "_name_or_path", "dtype", "torch_dtype")
# These settings of a layout change what a model computes, although its weights stay the same.
_ACTIVATION_KEY = re.compile(r"activation|kv_cache|model_quant_type|quant_algo")
_ACTIVATION_FIELDS = ("num_bits", "type", "dynamic", "strategy", "group_size", "symmetric")


class Pair(NamedTuple):
    tensor: Tensor
    reference: Tensor


class Pairing(NamedTuple):
    sides: tuple[Contents, Contents]
    pairs: list[Pair]
    unpaired: dict[str, str]  # why each of the other tensors cannot be compared
    files: list[str]  # the names of the selected files that hold no tensors

    def check_unchanged(self) -> None:
        for side in self.sides:
            side.check_unchanged()


class _Quantization(NamedTuple):
    """What a model says about its own quantization, and in which file."""

    layout: str | None
    file: str
    settings: Any


def pair_up(
    path: PathLike,
    reference: PathLike,
    include: Patterns,
    exclude: Patterns,
    *,
    with_activations: bool = False,
) -> Pairing:
    """`with_activations` also takes the scales of activations, which calibration has found."""
    sides = open_contents(path), open_contents(reference)
    if _shard_identities(sides[0]) == _shard_identities(sides[1]):
        raise ArgumentError(f"{os.fspath(path)} and {os.fspath(reference)} are the same files")
    own, other = ({x.name: x for x in _tensors(side, with_activations)} for side in sides)
    tensors = sorted(own | other, key=natural_key)
    files = sorted({name for side in sides for name in _file_names(side)}, key=natural_key)
    chosen = set(choose_names([*tensors, *files], include, exclude, "tensor or file"))
    if chosen.isdisjoint(tensors):
        raise ArgumentError("no tensor is selected: all are excluded")
    pairs, unpaired = [], {}
    for name in filter(chosen.__contains__, tensors):
        if name not in own or name not in other:
            unpaired[name] = f"only in {os.fspath(path if name in own else reference)}"
            continue
        pair = Pair(own[name], other[name])
        is_typed = all(side.encoding for side in pair)
        if pair.tensor.shape != pair.reference.shape:
            shapes = (spell_shape(side.shape) for side in pair)
            unpaired[name] = "has the shapes {} and {}".format(*shapes)
        elif not is_typed and pair.tensor.stored.dtype != pair.reference.stored.dtype:
            unpaired[name] = "holds {} and {}".format(*map(describe, pair))
        else:
            pairs.append(pair if is_typed else Pair(*(_as_plain(side, U8) for side in pair)))
    return Pairing(sides, pairs, unpaired, [name for name in files if name in chosen])


def compare_files(
    pairing: Pairing, paths: tuple[PathLike, PathLike]
) -> tuple[dict[str, str], list[str]]:
    """Says how each file that holds no tensors differs. Also names what need not be equal."""
    descriptions = [layout.file for layout in LAYOUTS.values()]
    if any(side.checkpoints[""].folder is None for side in pairing.sides):
        return {}, pairing.files  # a lone file stands for its tensors alone
    different, ignored = {}, []
    for name in pairing.files:
        found = [(side.files | side.second_copies).get(name) for side in pairing.sides]
        reasons = [side.unreadable[name] for side in pairing.sides if name in side.unreadable]
        problem = reasons[0] if reasons else _difference_of_files(name, found, paths)
        base = os.path.basename(name)
        if problem and (_DOCUMENT.fullmatch(base) or base in descriptions):
            ignored.append(name)
        elif problem:
            different[name] = problem

    for prefix in sorted(pairing.sides[0].checkpoints.keys() & pairing.sides[1].checkpoints.keys()):
        own, other = (_quantization(side, prefix) for side in pairing.sides)
        if own == other or not {own.file, other.file} & set(pairing.files):
            continue
        activations = [set(_activation_settings(side.settings)) for side in (own, other)]
        if own.layout == other.layout and activations[0] != activations[1]:
            different[own.file] = "quantizes activations or the KV cache in another way"
        elif prefix + CONFIG in (own.file, other.file):
            ignored.append(f"the quantization settings in {CONFIG}")
    return different, [name for name in ignored if name not in different]


def describe(tensor: Tensor) -> str:
    """Says how it is stored, such as "E4M3, tile of 128x128 (block FP8)"."""
    encoding = tensor.encoding
    if encoding is None or not tensor.is_scaled:
        return tensor.stored.dtype if encoding is None else encoding.format.name
    sides = {"block_size": encoding.block_size, "tile_height": encoding.tile_height}
    scheme = f" ({tensor.scheme})" if tensor.scheme else ""
    return f"{encoding.format}, {describe_scaling(encoding.scaling, sides)}{scheme}"


def differing(one: Array, other: Array) -> Mask:
    """Where two arrays of one type have different values, flattened. All NaNs count as equal."""
    golden = other.codes.reshape(-1)
    return Judge(SAME_VALUES, one.format).mismatches(
        one.codes.reshape(-1), Expected(golden, golden)
    )


def _shard_identities(contents: Contents) -> set[tuple[int, int]]:
    """The device and the inode of each shard, which links and other names do not change."""
    identities = set()
    for shard in (x for checkpoint in contents.checkpoints.values() for x in checkpoint.shards):
        with reporting_os_errors("read", shard.path):
            status = os.stat(shard.path)
        identities.add((status.st_dev, status.st_ino))
    return identities


def _tensors(contents: Contents, with_activations: bool) -> Iterator[Tensor]:
    for tensor in contents.tensors:
        if with_activations or not tensor.is_calibration:
            yield tensor
        # msModelSlim stores the product of two scales. Equal weights may hide another input scale.
        divisor = tensor.parts.get("divisor")
        if with_activations and divisor and divisor.stored.name.endswith(".input_scale"):
            name = tensor.name.removesuffix("weight") + "input_scale"
            yield _as_plain(Tensor(name, {"elements": divisor}, None, is_calibration=True), FP32)


def _as_plain(tensor: Tensor, fmt: Format) -> Tensor:
    """Reads a tensor that has no encoding as `fmt`: in its own shape, or else as flat bytes."""
    shape = (tensor.nbytes,) if fmt == U8 else tensor.shape
    return replace(tensor, encoding=Encoding(fmt, shape))


def _file_names(contents: Contents) -> list[str]:
    return [*contents.files, *contents.second_copies, *contents.unreadable]


def _difference_of_files(
    name: str, found: list[str | None], folders: tuple[PathLike, PathLike]
) -> str:
    """`found` has the path of the file on each side, or None. Gives "" if they are equal."""
    own, other = found
    with reporting_os_errors("read", own or other or name):
        filecmp.clear_cache()
        if own and other and filecmp.cmp(own, other, shallow=False):
            return ""
    # A model needs a config.json to describe its quantization, even if its source had none.
    if (own and other and name.endswith(".json")) or name == CONFIG:
        try:
            keys = list(_different_keys(*(_settings(name, path) for path in found)))
        except FileError:
            keys = [""]
        if not keys:
            return ""
        if own and other and keys[0]:
            more = f" and {len(keys) - 1:,} more" if keys[1:] else ""
            return f"differs in {keys[0]}{more}"
    return "differs" if own and other else f"only in {os.fspath(folders[own is None])}"


def _settings(name: str, path: str | None) -> Any:
    """A JSON file's content, without the description of how the weights are stored."""
    content = {} if path is None else read_json(path)
    is_config = os.path.basename(name) == CONFIG and isinstance(content, dict)
    return updated(content, None, None) if is_config else content


def _different_keys(own: Any, other: Any, key: str = "") -> Iterator[str]:
    """The paths of the values that differ, such as text_config.rope_theta."""
    if isinstance(own, dict) and isinstance(other, dict):
        for name in own | other:
            # In a vocabulary, "dtype" is a word with a number.
            if name not in _BOOKKEEPING or isinstance(own.get(name), int):
                inner = f"{key}.{name}" if key else name
                yield from _different_keys(own.get(name), other.get(name), inner)
    elif own != other:
        yield key


def _quantization(contents: Contents, prefix: str) -> _Quantization:
    model = contents.checkpoints[prefix]
    if model.layout is None:
        return _Quantization(None, prefix + CONFIG, None)
    own_file = LAYOUTS[model.layout].file
    if own_file and (name := prefix + own_file) in contents.files:
        return _Quantization(model.layout, name, read_json(contents.files[name]))
    return _Quantization(model.layout, prefix + CONFIG, quantization_in(model.config))


def _activation_settings(settings: Any) -> Iterator[str]:
    if not isinstance(settings, dict):
        return
    for key, value in settings.items():
        if not _ACTIVATION_KEY.search(key):
            yield from _activation_settings(value)
        elif isinstance(value, dict):
            yield json.dumps([key, *map(value.get, _ACTIVATION_FIELDS)])
        elif value is not None:
            yield json.dumps([key, value])
