"""Verifying every case in a tree of folders."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tilecast._support.atomic import PathLike
from tilecast._support.escaping import printable
from tilecast.errors import ArgumentError, Error, FileError
from tilecast.formats import Format, FormatLike, get_format
from tilecast.formats.blocks import HIF4, NVFP4, find_block_format
from tilecast.formats.catalog import U8
from tilecast.golden.elements import counted
from tilecast.golden.verifying.api import ENDS, BlockFiles, get_ends, verify_sides
from tilecast.golden.verifying.distinct import Side, sides
from tilecast.golden.verifying.folders import Names, Pair, find_pairs, part_of
from tilecast.golden.verifying.opening import compare
from tilecast.golden.verifying.result import Comparison
from tilecast.golden.verifying.tolerance import Bounds, get_rule
from tilecast.io.names import kind_of_name, read_name, type_of_case
from tilecast.io.options import ReadOptions

BY_FOLDER = "folder"  # in place of a format
_STATUSES = ("pass", "fail", "missing", "error")


@dataclass(frozen=True)
class CaseResult:
    """One golden of a tree, and its output."""

    name: str  # the folder within the tree, and the file if the folder has several
    status: str  # "pass", "fail", "missing" or "error"
    summary: str
    comparison: Comparison | None = None

    def __str__(self) -> str:
        return printable(f"{self.status.upper():<7}  {self.name}: {self.summary}")


@dataclass(frozen=True, repr=False)
class TreeComparison:
    """True if every case passed. `str` gives the report that the command prints."""

    cases: tuple[CaseResult, ...]

    @property
    def passed(self) -> bool:
        return all(case.status == "pass" for case in self.cases)

    @property
    def counts(self) -> dict[str, int]:
        return {x: sum(case.status == x for case in self.cases) for x in _STATUSES}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<TreeComparison {self._headline()}>"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.cases), "", self._headline()])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        cases = [
            {**vars(x), "comparison": None if x.comparison is None else x.comparison.to_dict()}
            for x in self.cases
        ]
        return {"passed": self.passed, "counts": self.counts, "cases": cases}

    def _headline(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        return f"{'PASS' if self else 'FAIL'}: {counted(len(self.cases), 'case')}: {counts}"


def verify_tree(
    folder: PathLike,
    golden_folder: PathLike | None = None,
    *,
    golden_name: str | None = None,
    output_name: str | None = None,
    **options: Any,
) -> TreeComparison:
    """Verifies every golden under `folder` against its output. A missing output is a failure.

    A golden has `golden` in its name, and its output has `output` in that place.

    Args:
        golden_folder: A second tree of the same folders, if the goldens are not with the outputs.
        golden_name, output_name: The one file of each kind in a case, if not the usual ones.
        options: Those of `verify`. With no `format`, files that do not say their type are compared
            as bytes. `format="folder"` takes it from the name of each case's folder.
    """
    bounds = Bounds(**{name: options.pop(name) for name in Bounds._fields if name in options})
    block_files = BlockFiles(options.pop("axis", None), options.pop("block_size", None))
    fmt, wide, show, is_enclosed = (
        options.pop(*x)
        for x in (("format", None), ("golden_format", None), ("show", 5), ("enclosure", False))
    )
    reading = ReadOptions.parse(**options)
    outputs, goldens = sides(folder, golden_folder or folder, reading, reading)
    tree = Tree(outputs, replace(goldens, format=wide), fmt, bounds, show, block_files, is_enclosed)
    return TreeComparison(tuple(tree.cases(Names(golden_name, output_name))))


@dataclass(frozen=True)
class Tree:
    outputs: Side  # each with a folder for its operand
    goldens: Side
    format: FormatLike
    bounds: Bounds
    show: int
    block_files: BlockFiles
    is_enclosed: bool | None

    def cases(self, names: Names) -> Iterator[CaseResult]:
        self._check_options(names)
        blocks = find_block_format(self.format)
        unpaired = (*ENDS, *(blocks.part_formats if blocks else ()))
        for pair in find_pairs(self.outputs.operand, self.goldens.operand, names, unpaired):
            if pair.missing:
                yield CaseResult(pair.name, "missing", pair.missing)
            else:
                yield self._verify(pair)

    def _check_options(self, names: Names) -> None:
        """What is wrong for every case is said once."""
        if self.is_enclosed not in (None, False, True):
            raise ArgumentError("in a tree, each enclosure lies beside its golden; say True")
        get_rule(None, self.bounds, bool(self.is_enclosed))
        if self.format not in (None, BY_FOLDER) and not find_block_format(self.format):
            get_format(self.format)
        if names.output and not names.golden:
            raise ArgumentError("with the name of the output, give that of the golden too")

    def _verify(self, pair: Pair) -> CaseResult:
        name, got = pair.name, replace(self.outputs, operand=pair.output)
        ends = get_ends(self.is_enclosed, pair.golden)
        wanted = replace(self.goldens, operand=pair.golden, ends=ends)
        got, wanted = (_with_scale_file(side) for side in (got, wanted))
        try:
            comparison, how = self._compare(got, wanted)
        except Error as error:
            return CaseResult(name, "error", str(error))
        summary = comparison._summary() + how
        return CaseResult(name, "pass" if comparison else "fail", summary, comparison._lightened())

    def _compare(self, got: Side, wanted: Side) -> tuple[Comparison, str]:
        """Also says how the type was chosen, if nobody gave it."""
        if find_block_format(self.format) or self.block_files != BlockFiles():
            settings = self.format, self.bounds, self.show, self.block_files
            return verify_sides(got, wanted, *settings), ""

        def as_type(fmt: FormatLike, bounds: Bounds = self.bounds) -> Comparison:
            return compare(got, wanted, fmt, bounds, self.show)

        is_typed = any(map(_says_its_type, (got, wanted)))
        if part_of(wanted.operand) in HIF4.part_formats | NVFP4.part_formats:
            # No bound and no placement option applies to a block format's other parts.
            got, wanted = (Side(side.operand, side.role, ReadOptions()) for side in (got, wanted))
            return as_type(None if is_typed else U8, Bounds()), ""
        if self.format not in (None, BY_FOLDER):
            return as_type(self.format), ""
        if is_typed:
            return as_type(None), ""
        named = type_of_case(os.path.basename(os.path.dirname(os.path.abspath(wanted.operand))))
        if named and self.format == BY_FOLDER:
            return as_type(named), " (the folder's type)"
        return self._compare_untyped(wanted, named, as_type)

    def _compare_untyped(
        self, wanted: Side, named: Format | None, as_type: Callable[..., Comparison]
    ) -> tuple[Comparison, str]:
        """A folder's name may give the type of its inputs, so it must not decide a verdict."""
        no_type = FileError(f"its type is not known; give one with --format, or say {BY_FOLDER!r}")
        is_plain = self.outputs.options == wanted.options == ReadOptions()
        if wanted.ends or wanted.format or not is_plain:
            raise no_type
        as_bytes = as_type(U8, Bounds())
        if not as_bytes and self.bounds.needs_values:
            raise FileError(f"{counted(as_bytes.different, 'byte')} differ, and {no_type}")
        if as_bytes or not named or as_bytes.size % named.code_dtype.itemsize:
            return as_bytes, " (compared as bytes)"
        return as_type(named), " (the folder's type)"


def _with_scale_file(side: Side) -> Side:
    if side.scale_file is None:
        return side
    return replace(side, scale_file=os.path.join(os.path.dirname(side.operand), side.scale_file))


def _says_its_type(side: Side) -> bool:
    return kind_of_name(side.operand) != "raw" or read_name(side.operand).format is not None
