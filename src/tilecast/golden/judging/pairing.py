"""Pairing the files in a tree of case folders, and accounting for every file that is left over."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast.errors import ArgumentError, FileError
from tilecast.golden.wording import natural_key
from tilecast.io.input_file import have_equal_bytes
from tilecast.io.names import BLOCK_PARTS, FOREIGN_KINDS, kind_of_name, suffix_of

# The tile tests of pto-isa also have golden_output.bin, and output_z.bin for a lone output.
_GOLDEN = re.compile(r"golden(?:_out(?:put)?(?![a-z]))?", re.IGNORECASE)
_LONE_OUTPUTS = ("output", "output_z")
_SCALE_TAIL = re.compile(r"\.\w+|[_-]\w*(scal|zero_?point|offset)\w*", re.IGNORECASE)
_ENCLOSURE_END = re.compile(r"(.*)\.(?:lower|upper)(\.\w+)")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_RESULT_WORD = re.compile(r"\w*(golden|output|result|expect|actual)\w*|outs?|ref(erence)?|dump|got")
# The names of inputs in the tile tests of pto-isa, and the usual names of operands.
_INPUT_WORD = re.compile(
    r"\w*input\w*|in|src|source|init|[abkqvwx]|lhs|rhs|query|key|weights?|bias|gamma|beta|mask"
    r"|scal(es?|ar|ing)|offset|quant|divi(der|sor)|idx|ind(ex|exes|ices)|table|base|tiling|params?"
)
_SUFFIX_OF_NO_ARRAY = re.compile(
    r"\.(pyc?|sh|[ch](pp)?|cc|cce|pto|o|so|a|d|cmake|log|md|json|ya?ml|toml|xml|html|png|svg|pdf)"
)
_MOST_LISTED = 6


class Pair(NamedTuple):
    """An output and its golden, or else a file that prevents a pass because it has no partner."""

    name: str  # the folder within the tree, and the file if the folder has several
    output: str = ""
    golden: str = ""
    missing: str = ""
    is_part: bool = False  # they hold the scales of another pair, or a similar part


@dataclass(frozen=True)
class Selection:
    """The files that the user chose, if not all that have the usual names."""

    golden: str | None = None
    output: str | None = None
    exclude: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.output and not self.golden:
            raise ArgumentError("with the name of the output, give that of the golden too")
        if self.golden and not self.output and not _GOLDEN.search(self.golden):
            raise ArgumentError(
                f"{self.golden} does not tell the name of its output; give that too"
            )

    def has_golden(self, name: str) -> bool:
        if _ENCLOSURE_END.fullmatch(name) and name != self.golden:
            return False
        if self.golden:
            return name == self.golden or _belongs_to(name, _stem(self.golden))
        return bool(_GOLDEN.search(name)) and _may_hold_an_array(name)

    def has_output(self, name: str) -> bool:
        """Whether it is the output of the golden that the user named, or a part of that output."""
        assert self.golden
        is_part = any(_belongs_to(name, stem) for stem in self._output_stems(self.golden))
        return is_part or name in self.outputs_of(self.golden, [name])

    def outputs_of(self, golden: str, present: Sequence[str]) -> list[str]:
        """Every file that may be this golden's output, or else the one that should be there."""
        stems = self._output_stems(golden)
        if self.output:
            return [stems[0] + os.path.splitext(self.output)[1]]
        found = [name for name in present if _stem(name) in stems and _may_hold_an_array(name)]
        return found or [stems[0] + os.path.splitext(golden)[1]]

    def _output_stems(self, golden: str) -> list[str]:
        stem = _stem(golden)
        if self.golden and self.output:
            return [_stem(self.output) + stem.removeprefix(_stem(self.golden))]
        words = _LONE_OUTPUTS if _GOLDEN.fullmatch(stem.partition(".")[0]) else _LONE_OUTPUTS[:1]
        return [_GOLDEN.sub(word, stem, count=1) for word in words]


class Root(NamedTuple):
    """The tree of the outputs, or that of the goldens."""

    path: PathLike
    read_with: Callable[[str], set[str]]  # the names of the files that are read along with a file


def pair_files(outputs: Root, goldens: Root, selection: Selection) -> tuple[list[Pair], list[str]]:
    """Gives the pairs, and the paths of the files that need not be compared, such as inputs.

    Every file of both trees is in a pair, is read along with one, or is in that list.
    """
    is_one_tree = os.path.realpath(outputs.path) == os.path.realpath(goldens.path)
    golden_files = walk(goldens.path)
    output_files = golden_files if is_one_tree else walk(outputs.path)
    folders = sorted(golden_files.keys() | output_files.keys(), key=natural_key)
    everything = {
        _join(folder, name)
        for files in (golden_files, output_files)
        for folder, names in files.items()
        for name in names
    }
    excluded = _matching(everything, selection.exclude)
    pairs, ignored = [], set(excluded)
    for folder in folders:
        present, available = (
            [name for name in files.get(folder, []) if _join(folder, name) not in excluded]
            for files in (output_files, golden_files)
        )
        case = _Folder(folder, outputs, goldens, present, available, selection, is_one_tree)
        found = list(case.pairs())
        for name, problem in case.leftovers():
            if problem:
                found.append(Pair(name, missing=problem))
            else:
                ignored.add(_join(folder, name))
        for pair in found:
            pairs.append(pair._replace(name=_join(folder, pair.name) if found[1:] else folder))
    if not any(pair.golden for pair in pairs):
        wanted = selection.golden or "file such as golden.bin"
        raise FileError(f"there is no {wanted} in or under {os.fspath(goldens.path)}")
    return pairs, sorted(ignored, key=natural_key)


@dataclass
class _Folder:
    """One folder, as both trees have it."""

    path: str
    outputs: Root
    goldens: Root
    present: list[str]  # its files in the tree of the outputs
    available: list[str]  # and in that of the goldens
    selection: Selection
    is_one_tree: bool

    def __post_init__(self) -> None:
        wanted = list(filter(self.selection.has_golden, self.available))
        read_along = {name for golden in wanted for name in self.goldens.read_with(golden)}
        self.partners = [
            (output, golden)
            for golden in wanted
            if golden not in read_along
            for output in self.selection.outputs_of(golden, self.present)
        ]
        self.used_goldens = read_along | set(wanted)
        self.used_outputs = {output for output, _ in self.partners}
        self.used_outputs |= {x for name in self.used_outputs for x in self.outputs.read_with(name)}

    def pairs(self) -> Iterator[Pair]:
        outputs = [output for output, _ in self.partners]
        for output, golden in self.partners:
            is_part = suffix_of(_stem(golden))[1:] in BLOCK_PARTS
            yield Pair(
                output if outputs.count(output) == 1 else f"{output} against {golden}",
                _join(self.outputs.path, self.path, output),
                _join(self.goldens.path, self.path, golden),
                "" if output in self.present else f"{golden} has no {output}",
                is_part or self.selection.golden not in (None, golden),
            )

    def leftovers(self) -> Iterator[tuple[str, str]]:
        """Each file that is not compared, and the reason if that prevents a pass."""
        present, available = set(self.present), set(self.available)
        for name in sorted(present | available, key=natural_key):
            uses = (name in self.used_outputs) + (name in self.used_goldens)
            if not uses:
                yield name, self._problem_with(name)
            elif uses == 1 and name in present and name in available and not self.is_one_tree:
                yield name, ""  # such as an old output in the tree of the goldens

    def _problem_with(self, name: str) -> str:
        if self.selection.golden:  # the user has left out all other files
            return f"{name} has no golden" if self.selection.has_output(name) else ""
        end = _ENCLOSURE_END.fullmatch(name)
        if not _may_hold_an_array(name) or (end and end[1] + end[2] in self.used_goldens):
            return ""
        if _has_word(_stem(name), _RESULT_WORD):
            if _GOLDEN.search(name):
                return f"{name} is not among the goldens that were compared"
            return f"{name} has no golden"
        # Outside the folder of a case, only its name could make a file a result.
        if not (self.partners and _is_binary_array(name)) or _has_word(_stem(name), _INPUT_WORD):
            return ""
        if self._is_equal_in_both_trees(name):
            return ""
        return f"{name} has no golden; if it is not a result, leave it out with --exclude {name}"

    def _is_equal_in_both_trees(self, name: str) -> bool:
        paths = [_join(root.path, self.path, name) for root in (self.outputs, self.goldens)]
        if self.is_one_tree or not all(map(os.path.isfile, paths)):
            return False
        return have_equal_bytes(*paths)


def not_compared(paths: Sequence[str]) -> str:
    """A sentence for a report, which names each kind of file once."""
    names = list(dict.fromkeys(os.path.basename(path) for path in paths))
    names.sort(key=lambda name: not _is_binary_array(name))
    listed = ", ".join(names[:_MOST_LISTED])
    more = len(names) - _MOST_LISTED
    return f"Not compared: {listed} and {more:,} more" if more > 0 else f"Not compared: {listed}"


def all_files(root: PathLike) -> list[str]:
    """The paths, within `root`, of the files in or under it."""
    return [_join(folder, name) for folder, names in walk(root).items() for name in names]


def walk(root: PathLike) -> dict[str, list[str]]:
    """The files of each folder, without hidden ones. Links are followed, but not in a circle."""
    found: dict[str, list[str]] = {}
    waiting: list[tuple[str, tuple[str, ...]]] = [(os.curdir, ())]
    while waiting:
        folder, above = waiting.pop()
        with reporting_os_errors("read the folder", path := _join(root, folder)):
            if (real := os.path.realpath(path)) in above:
                continue
            with os.scandir(path) as listing:
                is_dir = {x.name: x.is_dir() for x in listing if not x.name.startswith(".")}
        found[folder] = sorted((name for name in is_dir if not is_dir[name]), key=natural_key)
        waiting += [(_join(folder, name), (*above, real)) for name in is_dir if is_dir[name]]
    return found


def _matching(paths: set[str], patterns: Sequence[str]) -> set[str]:
    """A pattern covers a file's name, or its path within the tree."""
    matched: set[str] = set()
    for pattern in patterns:
        own = {
            path
            for path in paths
            if any(x == pattern or fnmatchcase(x, pattern) for x in (path, os.path.basename(path)))
        }
        if not own:
            raise ArgumentError(f"no file matches {pattern!r}, which was to be left out")
        matched |= own
    return matched


def _belongs_to(name: str, stem: str) -> bool:
    """As golden.scales.bin and golden_scale.bin belong to golden.bin."""
    is_tail = name.startswith(stem) and _SCALE_TAIL.fullmatch(_stem(name), len(stem))
    return bool(is_tail) and _may_hold_an_array(name)


def _may_hold_an_array(name: str) -> bool:
    return not _SUFFIX_OF_NO_ARRAY.fullmatch(suffix_of(name))


def _is_binary_array(name: str) -> bool:
    is_foreign = suffix_of(name) in (*FOREIGN_KINDS, ".dat") and _may_hold_an_array(name)
    return is_foreign or kind_of_name(name) in ("raw", "npy", "safetensors")


def _has_word(name: str, word: re.Pattern[str]) -> bool:
    return any(word.fullmatch(each.lower()) for each in _WORD.findall(name))


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _join(first: PathLike, *others: str) -> str:
    path = os.path.join(first, *(part for part in others if part != os.curdir))
    return path.removeprefix(os.curdir + os.sep) or os.curdir
