"""Finding a checkpoint's shards and other files, and checking that the shards agree."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast.checkpoint.store.manifest import read_tensors
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import FileError
from tilecast.io.input_file import InputFile
from tilecast.io.safetensors import read_header

SUFFIX = ".safetensors"
INDEX_SUFFIX = ".safetensors.index.json"
CONFIG = "config.json"
_USUAL_FILE, _USUAL_INDEX = f"model{SUFFIX}", f"model{INDEX_SUFFIX}"
_MAX_JSON_BYTES = 64 << 20
_NUMBERED = re.compile(r"(?P<stem>.*-)(?P<number>\d{1,6})-of-(?P<count>\d{1,6})\.safetensors", re.S)
# The names under which loaders look for a model's weights. Beside the shards, such a file holds
# the same weights again, and a loader could take it in place of the converted ones.
_VARIANT = r"(\.\w+)?(-\d+-of-\d+)?(\.\w+)?"  # such as ".fp16", and the number of a shard
_SECOND_COPY = re.compile(
    rf"((model|consolidated){_VARIANT}\.safetensors|consolidated{_VARIANT}\.pth"
    rf"|(pytorch|tf|flax|rust)_model{_VARIANT}\.(bin|h5|msgpack|ot))(\.index(\.\w+)?\.json)?"
)


@dataclass(frozen=True)
class Shard:
    name: str  # within the folder
    path: str
    tensors: list[Tensor]
    metadata: dict[str, str]
    stamp: tuple[int, int]  # the file's size and its time of modification
    is_listed: bool = True  # False for a file such as mtp.safetensors that the index leaves out

    @property
    def stored_names(self) -> list[str]:
        return [part.stored.name for tensor in self.tensors for part in tensor.parts.values()]

    def check_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise FileError(f"{self.path} changed while it was being read")


@dataclass(frozen=True)
class Checkpoint:
    shards: list[Shard]
    folder: str | None = None  # None for a single file
    index_name: str | None = None
    index: dict[str, Any] | None = None
    config: dict[str, Any] | None = None  # the folder's config.json
    layout: str | None = None  # the layout's name, if it is another tool's

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for shard in self.shards for tensor in shard.tensors]

    @property
    def paths(self) -> list[str]:
        """What no output may replace: the whole folder, or a single file and its config.json."""
        if self.folder is not None:
            return [self.folder]
        path = self.shards[0].path
        return [path, os.path.join(os.path.dirname(path), CONFIG)]

    def check_unchanged(self) -> None:
        for shard in self.shards:
            shard.check_unchanged()


def open_checkpoint(path: PathLike) -> Checkpoint:
    """Reads every header, so that a damaged checkpoint is refused before any work is done.

    Other tools' scales are still tensors of their own here; `open_model` joins them to their
    weights.
    """
    with reporting_os_errors("read", path):
        # The path is made absolute for Dask workers. Links are not resolved, since those of a
        # Hugging Face snapshot lead away from the model's other files.
        place = os.path.join(os.getcwd(), path)
        if os.path.isdir(place):
            checkpoint = _with_unlisted_shards(_from_folder(place))
        elif place.endswith(".json"):
            checkpoint = _with_unlisted_shards(_from_index(*os.path.split(place)))
        else:
            checkpoint = Checkpoint([_read_shard(*os.path.split(place))])
    homes: dict[str, str] = {}
    for shard in checkpoint.shards:
        for name in shard.stored_names:
            if homes.setdefault(name, shard.name) != shard.name:
                raise FileError(
                    f"the tensor {name!r} is in both {homes[name]!r} and {shard.name!r} of "
                    f"{checkpoint.folder}; if those are two models, name one of the files"
                )
    if not homes:
        raise FileError(f"{os.fspath(path)} holds no tensor")
    return checkpoint


class OtherFiles(NamedTuple):
    """Each key is a name within the folder, such as "2_Dense/config.json"."""

    paths: dict[str, str]
    second_copies: dict[str, str]  # the paths of files such as pytorch_model.bin
    unreadable: dict[str, str]  # why each cannot be read, such as "links to a folder"


def other_files(checkpoint: Checkpoint) -> OtherFiles:
    """Lists the folder and its subfolders. Only hidden names, such as .git, are passed over."""
    found, folder = OtherFiles({}, {}, {}), checkpoint.folder
    if folder is None:
        return found
    own = {checkpoint.index_name, *(shard.name for shard in checkpoint.shards)}
    for name in _names_below(folder, ""):
        path = os.path.join(folder, name)
        if name in own:
            continue
        if _SECOND_COPY.fullmatch(name):
            found.second_copies[name] = path
        elif not _lies_inside(folder, name):
            found.unreadable[name] = "links out of the model's folder"
        elif os.path.isdir(path):
            found.unreadable[name] = "links to a folder"
        elif not os.path.isfile(path):
            found.unreadable[name] = "is not a regular file"
        else:
            found.paths[name] = path
    return found


def _names_below(folder: str, prefix: str) -> Iterator[str]:
    for name in _visible_names(folder):
        path = os.path.join(folder, name)
        if os.path.isdir(path) and not os.path.islink(path):
            yield from _names_below(path, f"{prefix}{name}/")
        else:
            yield prefix + name


def _lies_inside(folder: str, name: str) -> bool:
    """Whether the file `name` is inside the model's folder, after following links.

    A downloaded link must not bring a private file into an output that may be published. The one
    exception is the Hugging Face cache, which links MODEL/snapshots/REVISION/* to MODEL/blobs.
    """
    root = _real(folder)
    path = root / name
    if _real(path).is_relative_to(root):
        return True
    return path.is_symlink() and any(
        _real((path.parent / path.readlink()).parent) == _real(parent.parent / "blobs")
        for parent in root.parents
        if parent.name == "snapshots"
    )


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises RuntimeError on a loop of links


def _visible_names(folder: str) -> list[str]:
    with reporting_os_errors("read", folder):
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))


def _from_folder(folder: str) -> Checkpoint:
    names = _visible_names(folder)
    indexes = [name for name in names if name.endswith(INDEX_SUFFIX)]
    if _USUAL_INDEX in indexes or len(indexes) == 1:
        return _from_index(folder, _USUAL_INDEX if _USUAL_INDEX in indexes else indexes[0])
    if indexes:
        raise FileError(f"{folder} has several indexes; name one of {indexes}")
    files = [name for name in names if name.endswith(SUFFIX)]
    if not files:
        raise FileError(f"{folder} holds no {SUFFIX} file")
    _check_numbering(folder, files)
    if _USUAL_FILE in files and not any(map(_NUMBERED.fullmatch, files)):
        files = [_USUAL_FILE]  # loaders take this file for the model, so any other is unlisted
    return Checkpoint([_read_shard(folder, name) for name in files], folder)


def _with_unlisted_shards(checkpoint: Checkpoint) -> Checkpoint:
    """Adds the files beside the model that hold more of its tensors, such as mtp.safetensors.

    A file that repeats a tensor's name or belongs to another index is not a part of the model.
    Nor is consolidated.safetensors, in which Mistral repeats the weights under other names.
    """
    folder, shards = checkpoint.folder, list(checkpoint.shards)
    assert folder is not None
    names = [name for name in _visible_names(folder) if not name.startswith("consolidated")]
    claimed = {shard.name for shard in shards}
    for name in names:
        if name.endswith(INDEX_SUFFIX) and name != checkpoint.index_name:
            claimed.update(map(str, _read_index(os.path.join(folder, name))["weight_map"].values()))
    tensors = {name for shard in shards for name in shard.stored_names}
    for name in names:
        if name.endswith(SUFFIX) and name not in claimed and _lies_inside(folder, name):
            shard = _read_shard(folder, name)
            if tensors and tensors.isdisjoint(shard.stored_names):
                shards.append(replace(shard, is_listed=False))
                tensors.update(shard.stored_names)
    return replace(checkpoint, shards=shards)


def _check_numbering(folder: str, files: list[str]) -> None:
    """Without an index, only the names of the files can show that a shard is missing."""
    series: dict[tuple[str, str], set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, files)):
        series.setdefault((match["stem"], match["count"]), set()).add(int(match["number"]))
    for (stem, count), numbers in series.items():
        if len(numbers) < int(count):
            raise FileError(
                f"{folder} has {len(numbers)} of the {int(count)} shards "
                f"{f'{stem}*-of-{count}{SUFFIX}'!r}"
            )


def _from_index(folder: str, index_name: str) -> Checkpoint:
    path = os.path.join(folder, index_name)
    index = _read_index(path)
    homes: dict[str, str] = {
        name: _shard_name(home, path) for name, home in index["weight_map"].items()
    }
    names = sorted(set(homes.values()))
    for name in names:
        if not _lies_inside(folder, name):
            raise FileError(
                f"{path} names the shard {name!r}, which links to another place; a shard must be "
                "inside its folder, so copy it there or make a hard link"
            )
    shards = [_read_shard(folder, name) for name in names]
    stored = {(name, shard.name) for shard in shards for name in shard.stored_names}
    if absent := homes.items() - stored:
        raise FileError(
            "{} puts the tensor {!r} in {!r}, which lacks it".format(path, *min(absent))
        )
    if unlisted := stored - homes.items():
        raise FileError("{} does not list the tensor {!r} of {!r}".format(path, *min(unlisted)))
    return Checkpoint(shards, folder, index_name, index)


def read_json(path: str) -> Any:
    with reporting_os_errors("read", path):
        if not os.path.isfile(path) and os.path.exists(path):
            raise FileError(f"{path} is not a regular file")
        if (size := os.path.getsize(path)) > _MAX_JSON_BYTES:
            raise FileError(f"{path} is too large for an index or a configuration: {size:,} bytes")
        try:
            return json.loads(Path(path).read_bytes())
        except (ValueError, RecursionError) as error:
            raise FileError(f"{path} is not valid JSON: {error}") from None


def _read_index(path: str) -> dict[str, Any]:
    index = read_json(path)
    if not (isinstance(index, dict) and isinstance(index.get("weight_map"), dict)):
        raise FileError(f'{path} is not an index of shards: it has no "weight_map"')
    return index


def _shard_name(home: object, index_path: str) -> str:
    if isinstance(home, str) and home.isprintable() and home.endswith(SUFFIX):
        anywhere = PureWindowsPath(home)  # knows both separators, and drives
        if not anywhere.anchor and ".." not in anywhere.parts:
            return str(PurePosixPath(home))
    raise FileError(
        f"{index_path} names the shard {home!r}; a shard must be a {SUFFIX} file inside its folder"
    )


def _read_shard(folder: str, name: str) -> Shard:
    path = os.path.join(folder, name)
    if os.path.exists(path) and not os.path.isfile(path):
        raise FileError(f"{path} is not a regular file, which a checkpoint must be")
    with InputFile(path) as file:
        stamp, header = _stamp(path), read_header(file)
    return Shard(name, path, read_tensors(header, path, file.size), header.metadata, stamp)


def _stamp(path: str) -> tuple[int, int]:
    with reporting_os_errors("read", path):
        status = os.stat(path)
    return status.st_size, status.st_mtime_ns
