"""`tilecast verify` and `tilecast explain` on two whole checkpoints."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilecast.cli.declaring import Bundle, given_flags
from tilecast.cli.options.checkpoint import EXCLUDE, INCLUDE, SCHEDULER, share_done
from tilecast.cli.output import print_json
from tilecast.io.safetensors import read_header

_SUFFIX, _INDEX = ".safetensors", ".safetensors.index.json"

SELECTION = Bundle("selection", [INCLUDE, EXCLUDE, SCHEDULER])
NOT_FOR_CHECKPOINTS = "goes with one array, not with two checkpoints"
ONLY_FOR_CHECKPOINTS = "goes with two whole checkpoints"


def are_checkpoints(paths: Sequence[str], selection: Mapping[str, Any]) -> bool:
    """Whether the command is to compare two whole checkpoints, rather than arrays or cases."""
    if len(paths) != 2 or any(flag.endswith("-tensor") for flag in given_flags()):
        return False
    could_be = (os.path.isdir(x) or x.lower().endswith((_SUFFIX, _INDEX)) for x in paths)
    is_missing = not all(map(os.path.exists, paths))  # so that the error is about the name
    if not (all(could_be) or (is_missing and any(map(os.path.isdir, paths)))):
        return False
    return any(selection.values()) or any(map(_is_model, paths))


def compare_checkpoints(
    name: str, paths: Sequence[str], options: Mapping[str, Any], json: bool, show: int | None = None
) -> int:
    """Runs `tc.checkpoint.verify` or `explain`, prints the result and returns the exit status."""
    from tilecast import checkpoint

    given = {key: value for key, value in options.items() if value not in (None, ())}
    with share_done(paths[0]) as advance:
        result = getattr(checkpoint, name)(*paths, progress=advance, **given)
    if json:
        print_json(result.to_dict())
    else:
        print(result if show is None else result.describe(show))
    return 0 if result else 1


def _is_model(path: str) -> bool:
    """True for a model's folder, an index, or a file of several tensors."""
    if not os.path.isdir(path):
        is_file = path.lower().endswith(_SUFFIX) and os.path.isfile(path)
        return len(read_header(path).tensors) > 1 if is_file else path.endswith(_INDEX)
    files = [str(file) for file in Path(path).glob(f"*{_SUFFIX}*")]
    return bool(files) and (os.path.isfile(Path(path, "config.json")) or any(map(_is_model, files)))
