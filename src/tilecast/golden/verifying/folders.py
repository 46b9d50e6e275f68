"""Finding the goldens in a tree of case folders, and the output of each."""

import os
import re
from collections.abc import Container
from typing import NamedTuple

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast.errors import ArgumentError, FileError
from tilecast.io.names import kind_of_name

# The tile tests of pto-isa also have golden_output.bin, and output_z.bin for a lone output.
_GOLDEN = re.compile(r"golden(?:_out(?:put)?(?![a-z]))?", re.IGNORECASE)
_LONE_OUTPUTS = ("output", "output_z")
_PART = re.compile(r"\.(\w+)\.\w+$")


class Names(NamedTuple):
    """The one golden and the one output of each case, where the usual names will not do."""

    golden: str | None = None
    output: str | None = None


class Pair(NamedTuple):
    name: str  # the folder within the tree, and the output if the folder has several
    output: str = ""
    golden: str = ""
    missing: str = ""


def find_pairs(
    outputs: PathLike, goldens: PathLike, names: Names, unpaired: Container[str | None]
) -> list[Pair]:
    """`unpaired` are the parts, as in golden.PART.bin, that are read with their golden."""
    golden_files, pairs = _walk(goldens), []
    output_files = golden_files if outputs == goldens else _walk(outputs)
    for folder in sorted(golden_files.keys() | output_files.keys(), key=_natural):
        present = output_files.get(folder, [])
        wanted = [x for x in golden_files.get(folder, []) if _is_golden(x, names, unpaired)]
        if not wanted and (orphans := [x for x in present if _is_output(x, names)]):
            pairs.append(Pair(folder, missing=f"{orphans[0]} has no golden"))
        files = [(output, x) for x in wanted for output in _outputs(x, present, names)]
        for output, golden in files:
            name = _join(folder, output) if len(files) > 1 else folder
            missing = "" if output in present else f"{golden} has no {output}"
            paths = _join(outputs, folder, output), _join(goldens, folder, golden)
            pairs.append(Pair(name, *paths, missing))
    if not any(pair.golden for pair in pairs):
        wanted_name = names.golden or "file such as golden.bin"
        raise FileError(f"there is no {wanted_name} in or under {os.fspath(goldens)}")
    return pairs


def part_of(name: str) -> str | None:
    part = _PART.search(name)
    return part[1] if part else None


def _walk(root: PathLike) -> dict[str, list[str]]:
    """The files of each folder. Links are followed, but not in a circle."""
    found: dict[str, list[str]] = {}
    waiting: list[tuple[str, tuple[str, ...]]] = [(os.curdir, ())]
    while waiting:
        folder, above = waiting.pop()
        with reporting_os_errors("read the folder", path := _join(root, folder)):
            if (real := os.path.realpath(path)) in above:
                continue
            with os.scandir(path) as listing:
                is_dir = {x.name: x.is_dir() for x in listing if not x.name.startswith(".")}
        found[folder] = sorted((name for name in is_dir if not is_dir[name]), key=_natural)
        waiting += [(_join(folder, name), (*above, real)) for name in is_dir if is_dir[name]]
    return found


def _is_golden(name: str, names: Names, unpaired: Container[str | None]) -> bool:
    if names.golden:
        return name == names.golden
    return bool(_GOLDEN.search(name) and kind_of_name(name)) and part_of(name) not in unpaired


def _is_output(name: str, names: Names) -> bool:
    if names.golden:
        return name in _outputs(names.golden, [name], names)
    return "output" in name.lower() and kind_of_name(name) not in (None, "text")


def _outputs(golden: str, present: list[str], names: Names) -> list[str]:
    """Those that are there, or else the one that should be."""
    if names.output:
        return [names.output]
    if not _GOLDEN.search(golden):
        raise ArgumentError(f"{golden} does not tell the name of its output; give that too")
    words = _LONE_OUTPUTS if _GOLDEN.fullmatch(golden.partition(".")[0]) else _LONE_OUTPUTS[:1]
    usual = [_GOLDEN.sub(word, golden, count=1) for word in words]
    raw = [f"{os.path.splitext(name)[0]}.bin" for name in usual]  # a device writes no npy
    found = ([name for name in choices if name in present] for choices in (usual, raw))
    return next(filter(None, found), usual[:1])


def _join(first: PathLike, *others: str) -> str:
    path = os.path.join(first, *(part for part in others if part != os.curdir))
    return path.removeprefix(os.curdir + os.sep) or os.curdir


def _natural(name: str) -> list[str | int]:
    """case2 comes before case10."""
    return [int(x) if odd % 2 else x for odd, x in enumerate(re.split(r"([0-9]+)", name))]
