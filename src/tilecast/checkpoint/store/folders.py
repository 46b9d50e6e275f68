"""The files that a model's folder has besides its shards and its index."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tilecast.checkpoint.store.shards import Checkpoint, lies_inside, visible_names

# The names under which loaders look for a model's weights. Beside the shards, such a file holds
# the same weights again, and a loader could take it in place of the converted ones.
_VARIANT = r"(\.\w+)?(-\d+-of-\d+)?(\.\w+)?"  # such as ".fp16", and the number of a shard
_SECOND_COPY = re.compile(
    rf"((model|consolidated){_VARIANT}\.safetensors|consolidated{_VARIANT}\.pth"
    rf"|(pytorch|tf|flax|rust)_model{_VARIANT}\.(bin|h5|msgpack|ot))(\.index(\.\w+)?\.json)?"
)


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
        elif not lies_inside(folder, name):
            found.unreadable[name] = "links out of the model's folder"
        elif os.path.isdir(path):
            found.unreadable[name] = "links to a folder"
        elif not os.path.isfile(path):
            found.unreadable[name] = "is not a regular file"
        else:
            found.paths[name] = path
    return found


def _names_below(folder: str, prefix: str) -> Iterator[str]:
    for name in visible_names(folder):
        path = os.path.join(folder, name)
        if os.path.isdir(path) and not os.path.islink(path):
            yield from _names_below(path, f"{prefix}{name}/")
        else:
            yield prefix + name
