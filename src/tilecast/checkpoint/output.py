"""The files of a converted checkpoint: its shards, index, configuration and all the others."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from typing import Any

from tilecast._support.atomic import (
    PathLike,
    refuse_overwriting,
    reporting_os_errors,
    write_atomically,
    write_folder_atomically,
)
from tilecast.checkpoint.layouts import config
from tilecast.checkpoint.layouts.opening import LAYOUTS
from tilecast.checkpoint.layouts.scheme import Json, Written
from tilecast.checkpoint.layouts.stacks import refuse_split_floats
from tilecast.checkpoint.layouts.target import Target
from tilecast.checkpoint.store.shards import CONFIG, INDEX_SUFFIX, SUFFIX, Checkpoint, other_files
from tilecast.checkpoint.store.writing import FilePlan, Storage, check_names
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FloatFormat

# An output with one of these endings was meant to be a file, of a kind that we do not write.
_FILE_SUFFIXES = (
    *(".index.json", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".npz"),
    *(".onnx", ".onnx_data", ".ot", ".tflite", ".npy", ".csv", ".txt"),
)


def check_destination(destination: PathLike, checkpoint: Checkpoint, target: str | None) -> str:
    with reporting_os_errors("write", destination):
        path = os.fspath(destination)
    if not path:
        raise ArgumentError(f"the output needs a name, not {path!r}")
    if target and (_is_file(path) or checkpoint.folder is None or checkpoint.config is None):
        raise ArgumentError(
            f"{target} is written from a model's folder with a {CONFIG}, to a new folder"
        )
    if _is_file(path):
        refuse_overwriting(path, checkpoint.paths)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ArgumentError(f"{path} exists and is not a regular file")
    elif checkpoint.folder is None:
        raise ArgumentError(f"the output for one file must end in {SUFFIX}; got {path}")
    else:
        _check_free(path)
    return path


def _check_free(folder: str) -> None:
    if folder.lower().endswith(_FILE_SUFFIXES):
        raise ArgumentError(f"a model is written as a folder or a {SUFFIX} file, not as {folder}")
    with reporting_os_errors("write", folder):
        if os.path.lexists(folder) and not (os.path.isdir(folder) and not os.listdir(folder)):
            raise ArgumentError(f"{folder} exists; name a new or empty folder")
        # The finished folder is renamed over the empty one, which does not work for these two.
        final = os.path.realpath(folder)
        if os.path.ismount(final) or final == os.getcwd():
            raise ArgumentError(
                f"{folder} is the working folder or a mount point; name a new folder inside it"
            )


class Output:
    """Plans every file before any work is done. `storages` has the tensors that are converted."""

    def __init__(
        self,
        path: str,
        checkpoint: Checkpoint,
        storages: Mapping[str, Storage],
        target: Target | None,
    ) -> None:
        self._path, self._checkpoint, self._storages = path, checkpoint, storages
        self._target, self._source = target, LAYOUTS.get(checkpoint.layout or "")
        self._index_name = checkpoint.index_name
        if _is_file(path):
            self._listed, self._unlisted = {path: FilePlan(checkpoint.shards, storages)}, {}
        else:
            self._listed, self._unlisted = self._plan_shards(True), self._plan_shards(False)
            self._rename_shards()
        plans = [*self._listed.values(), *self._unlisted.values()]
        check_names(plans)
        if target is not None:
            for plan in self._listed.values():
                plan.metadata.setdefault("format", "pt")  # transformers 4 asks for it

        self.size = sum(plan.data_bytes for plan in plans)
        self._tensors = [tensor for plan in plans for tensor in plan.tensors]
        held = ((storages.get(tensor.name) or tensor).encoding for tensor in self._tensors)
        self._encodings = [encoding for encoding in held if encoding is not None]
        self._others = other_files(checkpoint)
        self._check_other_files()
        if target is None and not self.needs_tilecast and not _is_file(path):
            refuse_split_floats(checkpoint)

    @property
    def needs_tilecast(self) -> bool:
        return self._target is None and any(encoding.is_opaque for encoding in self._encodings)

    @property
    def second_copies(self) -> tuple[str, ...]:
        return tuple(self._others.second_copies)

    def write(self, write_file: Callable[[str, FilePlan], None]) -> None:
        if _is_file(self._path):
            write_file(self._path, self._listed[self._path])
            return
        plans, documents = self._listed | self._unlisted, self._documents()
        replaced = {*plans, *documents}
        if self._source is not None:
            replaced.update(layout.file for layout in LAYOUTS.values() if layout.file)
        copied = {name: path for name, path in self._others.paths.items() if name not in replaced}
        with reporting_os_errors("read", self._checkpoint.folder or ""):
            size = self.size + sum(map(os.path.getsize, copied.values()))
        with write_folder_atomically(self._path, size) as draft:
            for name in (*plans, *copied):
                os.makedirs(os.path.dirname(os.path.join(draft, name)), exist_ok=True)
            for name, plan in plans.items():
                write_file(os.path.join(draft, name), plan)
            for name, content in documents.items():
                with write_atomically(os.path.join(draft, name)) as stream:
                    stream.write(json.dumps(content, indent=2).encode() + b"\n")
            for name, path in copied.items():
                _copy(path, os.path.join(draft, name))

    def _plan_shards(self, are_listed: bool) -> dict[str, FilePlan]:
        shards = [shard for shard in self._checkpoint.shards if shard.is_listed == are_listed]
        plans = {shard.name: FilePlan([shard], self._storages) for shard in shards}
        # A shard that held nothing but another tool's scales has nothing left.
        return {name: plan for name, plan in plans.items() if plan.tensors or not self._source}

    def _rename_shards(self) -> None:
        """Names the shards anew if one has gone, or if either layout has its own file names."""
        count, stem = len(self._listed), self._target and self._target.layout.stem
        lost_one = count < sum(shard.is_listed for shard in self._checkpoint.shards)
        if not (stem or lost_one or (self._source and self._source.stem)):
            return
        stem = stem or "model"
        names, self._index_name = [stem + SUFFIX], None
        if count > 1:
            names = [f"{stem}-{n + 1:05}-of-{count:05}{SUFFIX}" for n in range(count)]
            self._index_name = stem + INDEX_SUFFIX
        if taken := self._unlisted.keys() & names:
            raise FileError(
                f"the output needs the name {min(taken)!r}, which a file beside the model's "
                "shards has; rename that file"
            )
        self._listed = dict(zip(names, self._listed.values(), strict=True))

    def _check_other_files(self) -> None:
        """Refuses a file that the output would lose, or would describe wrongly."""
        folder, is_file = self._checkpoint.folder, _is_file(self._path)
        if self._others.unreadable and not is_file:
            name, reason = min(self._others.unreadable.items())
            raise FileError(
                f"{name!r} in {folder} {reason}, so it cannot be copied; put a copy of what it "
                "stands for in its place, or remove it"
            )
        for name in self._others.paths:
            if name.endswith(SUFFIX) and is_file:
                raise ArgumentError(
                    f"{name!r} in {folder} holds weights of its own, which one file would lose; "
                    "name a folder as the output"
                )
            if name.endswith(SUFFIX) and "/" not in name and (self._source or self._target):
                raise FileError(
                    f"{name!r} in {folder} repeats a tensor of the model or belongs to another "
                    f"index, and the new {CONFIG} would not describe it; move it out of the folder"
                )

    def _documents(self) -> dict[str, Any]:
        """The JSON files that differ from the source's."""
        documents: dict[str, Any] = {}
        if self._index_name is not None:
            documents[self._index_name] = self._index()
        quantization: Json | None = config.OWN_MARK if self.needs_tilecast else None
        if self._target is not None:
            quantization = self._description(self._target)
            if self._target.layout.file is not None:
                documents[self._target.layout.file], quantization = quantization, None
        if (before := self._checkpoint.config) is not None:
            matrices = (x.format for x in self._encodings if len(x.shape) > 1)
            floats = {fmt for fmt in matrices if isinstance(fmt, FloatFormat)}
            dtype = floats.pop() if len(floats) == 1 and quantization is None else None
            if (after := config.updated(before, quantization, dtype)) != before:
                documents[CONFIG] = after
        return documents

    def _index(self) -> dict[str, Any]:
        """The source's index, if it has one, with the new shards and their size."""
        index = self._checkpoint.index or {}
        facts = index.get("metadata")
        size = sum(plan.data_bytes for plan in self._listed.values())
        facts = (facts if isinstance(facts, dict) else {}) | {"total_size": size}
        homes = {entry.name: name for name, plan in self._listed.items() for entry in plan.entries}
        return index | {"metadata": facts, "weight_map": dict(sorted(homes.items()))}

    def _description(self, target: Target) -> Json:
        quantized = {name: x for name, x in self._storages.items() if x.encoding.is_opaque}
        others = [tensor for tensor in self._tensors if tensor.name not in quantized]
        assert target.layout.describe is not None
        loader, bits = target.loader, target.activation_bits
        written = Written(target.scheme, bits, quantized, others, loader.family, loader.runtime)
        return target.layout.describe(written)


def _copy(path: str, destination: str) -> None:
    with reporting_os_errors("read", path):
        source = open(path, "rb")  # noqa: SIM115 - an error in writing must not name this file
    with source, write_atomically(destination) as stream:
        shutil.copyfileobj(source, stream)


def _is_file(path: str) -> bool:
    return path.lower().endswith(SUFFIX)
