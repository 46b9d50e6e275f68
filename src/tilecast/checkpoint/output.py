"""The files of a converted checkpoint: its shards, index and configuration."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from tilecast._support.atomic import PathLike, reporting_os_errors, write_folder_atomically
from tilecast.checkpoint.layouts import config
from tilecast.checkpoint.layouts.opening import LAYOUTS
from tilecast.checkpoint.layouts.scheme import Json, Written
from tilecast.checkpoint.layouts.target import Target
from tilecast.checkpoint.store import folders
from tilecast.checkpoint.store.shards import INDEX_SUFFIX, SUFFIX, Checkpoint
from tilecast.checkpoint.store.writing import FilePlan, Storage, check_names
from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat
from tilecast.io.writing import refuse_overwriting


def check_destination(destination: PathLike, checkpoint: Checkpoint, target: Target | None) -> str:
    with reporting_os_errors("write", destination):
        path = os.fspath(destination)
    if not path or "\0" in path:
        raise ArgumentError(f"the output needs a name, not {path!r}")
    if target and (_is_file(path) or checkpoint.folder is None or checkpoint.config is None):
        raise ArgumentError(
            f"{target.layout.name} is written from a model's folder with a {config.CONFIG}, "
            "to a new folder"
        )
    if _is_file(path):
        refuse_overwriting(path, checkpoint.paths)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ArgumentError(f"{path} exists and is not a regular file")
    elif checkpoint.folder is None:
        raise ArgumentError(f"the output for one file must end in {SUFFIX}; got {path}")
    else:
        folders.check_free(path)
    return path


class Output:
    def __init__(
        self,
        path: str,
        checkpoint: Checkpoint,
        storages: Mapping[str, Storage],
        target: Target | None,
    ) -> None:
        self._path, self._checkpoint, self._storages = path, checkpoint, storages
        self._target, self._source = target, LAYOUTS.get(checkpoint.layout or "")
        groups = [checkpoint.shards] if _is_file(path) else [[x] for x in checkpoint.shards]
        plans = {shards[0].name: FilePlan(shards, storages) for shards in groups}
        # A shard that held nothing but scales has nothing left.
        self._plans = {name: x for name, x in plans.items() if x.tensors or not self._source}
        check_names(list(self._plans.values()))
        self.size = sum(plan.data_bytes for plan in self._plans.values())
        self._tensors = [tensor for plan in self._plans.values() for tensor in plan.tensors]
        held = ((storages.get(tensor.name) or tensor).encoding for tensor in self._tensors)
        self._encodings = [encoding for encoding in held if encoding is not None]

        self._index_name = checkpoint.index_name
        stem = target and target.layout.stem
        stem = stem or ("model" if self._source and self._source.stem else None)
        if stem or len(self._plans) < len(plans):
            self._rename(stem or "model")
        for plan in self._plans.values() if target else ():
            plan.metadata.setdefault("format", "pt")  # transformers 4 asks for it

    @property
    def needs_tilecast(self) -> bool:
        return self._target is None and any(encoding.is_opaque for encoding in self._encodings)

    def write(self, write_file: Callable[[str, FilePlan], None]) -> None:
        if _is_file(self._path):
            write_file(self._path, *self._plans.values())
            return
        documents = self._documents()
        with write_folder_atomically(self._path, self.size) as draft:
            for name, plan in self._plans.items():
                os.makedirs(os.path.dirname(os.path.join(draft, name)), exist_ok=True)
                write_file(os.path.join(draft, name), plan)
            for name, content in documents.items():
                folders.write_json(draft, name, content)
            outdated = [layout.file for layout in LAYOUTS.values() if layout.file and self._source]
            folders.copy_companions(self._checkpoint, draft, [*documents, *outdated])

    def _rename(self, stem: str) -> None:
        count, self._index_name = len(self._plans), None
        names = [stem + SUFFIX]
        if count > 1:
            names = [f"{stem}-{n + 1:05}-of-{count:05}{SUFFIX}" for n in range(count)]
            self._index_name = stem + INDEX_SUFFIX
        self._plans = dict(zip(names, self._plans.values(), strict=True))

    def _documents(self) -> dict[str, Any]:
        """The JSON files that are not as the source has them."""
        documents: dict[str, Any] = {}
        if self._index_name is not None:
            homes = {x.name: name for name, plan in self._plans.items() for x in plan.entries}
            documents[self._index_name] = folders.index_of(self._checkpoint, homes, self.size)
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
                documents[config.CONFIG] = after
        return documents

    def _description(self, target: Target) -> Json:
        quantized = {name: x for name, x in self._storages.items() if x.encoding.is_opaque}
        others = [tensor for tensor in self._tensors if tensor.name not in quantized]
        assert target.layout.describe is not None
        written = Written(target.scheme, target.activation_bits, quantized, others)
        return target.layout.describe(written)


def _is_file(path: str) -> bool:
    return path.lower().endswith(SUFFIX)
