"""What a model's folder has besides its weights."""

import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tilecast._support.atomic import reporting_os_errors, write_atomically
from tilecast.checkpoint.store.shards import Checkpoint, is_the_models_own
from tilecast.errors import ArgumentError

# Other copies of the weights would no longer match.
_WEIGHTS = (
    *(".safetensors", ".index.json", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5"),
    *(".msgpack", ".npz", ".onnx", ".onnx_data", ".ot", ".tflite"),
)


def check_free(folder: str) -> None:
    if folder.lower().endswith((*_WEIGHTS, ".npy", ".csv", ".txt")):
        raise ArgumentError(
            f"a model is written as a folder or a .safetensors file, not as {folder}"
        )
    with reporting_os_errors("write", folder):
        if os.path.lexists(folder) and not (os.path.isdir(folder) and not os.listdir(folder)):
            raise ArgumentError(f"{folder} exists; name a new or empty folder")
        # The finished folder takes the empty one's place, which these two cannot give up.
        final = os.path.realpath(folder)
        if os.path.ismount(final) or final == os.getcwd():
            raise ArgumentError(
                f"{folder} is the working folder or a mount point; name a new folder inside it"
            )


def write_json(folder: str, name: str, content: object) -> None:
    with write_atomically(os.path.join(folder, name)) as stream:
        stream.write(json.dumps(content, indent=2).encode() + b"\n")


def index_of(checkpoint: Checkpoint, homes: Mapping[str, str], size: int) -> dict[str, Any]:
    """The checkpoint's index, if it has one, brought up to date."""
    index = checkpoint.index or {}
    facts = index.get("metadata")
    facts = (facts if isinstance(facts, dict) else {}) | {"total_size": size}
    return index | {"metadata": facts, "weight_map": dict(sorted(homes.items()))}


def copy_companions(checkpoint: Checkpoint, draft: str, but: Iterable[str]) -> None:
    """The configuration, the tokenizer and whatever else lies beside the weights or below them."""
    assert checkpoint.folder is not None
    root = Path(checkpoint.folder).resolve()
    names = [*but, checkpoint.index_name, *(shard.name for shard in checkpoint.shards)]
    own = {root / name for name in names if name}
    for path in _companions(root, root, own):
        target = Path(draft, path.relative_to(root))
        target.parent.mkdir(parents=True, exist_ok=True)
        with reporting_os_errors("read", path):
            source = path.open("rb")
        with source, write_atomically(target) as stream:
            shutil.copyfileobj(source, stream)


def _companions(folder: Path, root: Path, own: set[Path]) -> Iterator[Path]:
    """Warns of each subfolder that it leaves out."""
    with reporting_os_errors("read", folder):
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    weights = [path for path in paths if path.name.endswith(_WEIGHTS) and path not in own]
    if weights and not any(folder in path.parents for path in own):
        _left_out(folder, root, f"holds other weights, such as {weights[0].name!r}")
        return
    for path in paths:
        if path in own or path in weights:
            continue
        if not is_the_models_own(str(root), str(path.relative_to(root))):
            _left_out(path, root, f"links out of {root}")
        elif path.is_dir() and path.is_symlink():
            _left_out(path, root, "links to a folder")
        elif path.is_dir():
            yield from _companions(path, root, own)
        elif path.is_file():
            yield path


def _left_out(path: Path, root: Path, reason: str) -> None:
    warnings.warn(f"{str(path.relative_to(root))!r} {reason}, and is not copied", stacklevel=1)
