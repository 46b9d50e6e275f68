"""Finding a checkpoint's files, and checking that they agree with each other."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast.checkpoint.store.manifest import read_tensors
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import FileError
from tilecast.io.containers.safetensors import read_header
from tilecast.io.input_file import InputFile

SUFFIX = ".safetensors"
INDEX_SUFFIX = ".safetensors.index.json"
_USUAL_INDEX = f"model{INDEX_SUFFIX}"
_MAX_JSON_BYTES = 64 << 20
_NUMBERED = re.compile(r"(?P<stem>.*-)(?P<number>\d{1,6})-of-(?P<count>\d{1,6})\.safetensors", re.S)


@dataclass(frozen=True)
class Shard:
    name: str  # within the folder
    path: str
    tensors: list[Tensor]
    metadata: dict[str, str]
    stamp: tuple[int, int]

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
    layout: str | None = None  # its name, if it is another tool's

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for shard in self.shards for tensor in shard.tensors]

    @property
    def paths(self) -> list[str]:
        index = [os.path.join(self.folder or "", self.index_name)] if self.index_name else []
        return [shard.path for shard in self.shards] + index

    def check_unchanged(self) -> None:
        for shard in self.shards:
            shard.check_unchanged()


def open_checkpoint(path: PathLike) -> Checkpoint:
    """Reads every header, so that a damaged checkpoint is refused before any work is done.

    Other tools' scales are still tensors of their own here; `layouts.open_model` joins them.
    """
    with reporting_os_errors("read", path):
        # Workers have other working folders. Links stay: a snapshot's lead away from its files.
        place = os.path.join(os.getcwd(), path)
        if "\0" not in place and os.path.isdir(place):
            checkpoint = _from_folder(place)
        elif place.endswith(".json"):
            checkpoint = _from_index(*os.path.split(place))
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


def is_the_models_own(folder: str, name: str) -> bool:
    """A downloaded link must not bring a private file into an output that may be published.

    The Hugging Face cache links each file of MODEL/snapshots/REVISION to MODEL/blobs.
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


def _from_folder(folder: str) -> Checkpoint:
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    indexes = [name for name in names if name.endswith(INDEX_SUFFIX)]
    if _USUAL_INDEX in indexes or len(indexes) == 1:
        return _from_index(folder, _USUAL_INDEX if _USUAL_INDEX in indexes else indexes[0])
    if indexes:
        raise FileError(f"{folder} has several indexes; name one of {indexes}")
    files = [name for name in names if name.endswith(SUFFIX)]
    if not files:
        raise FileError(f"{folder} holds no {SUFFIX} file")
    _check_numbering(folder, files)
    return Checkpoint([_read_shard(folder, name) for name in files], folder)


def _check_numbering(folder: str, files: list[str]) -> None:
    """Without an index, only their names can tell that a shard is missing."""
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
        if not is_the_models_own(folder, name):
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
    with InputFile(path) as file:
        if file.size > _MAX_JSON_BYTES:
            raise FileError(
                f"{path} is too large for an index or a configuration: {file.size:,} bytes"
            )
        text = file.head(file.size)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not sound JSON: {error}") from None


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
    if "\0" not in path and os.path.exists(path) and not os.path.isfile(path):
        raise FileError(f"{path} is not a regular file, which a checkpoint must be")
    with InputFile(path) as file:
        stamp, header = _stamp(path), read_header(file)
    return Shard(name, path, read_tensors(header, path, file.size), header.metadata, stamp)


def _stamp(path: str) -> tuple[int, int]:
    with reporting_os_errors("read", path):
        status = os.stat(path)
    return status.st_size, status.st_mtime_ns
