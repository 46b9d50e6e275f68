"""Verifying every case in a tree of folders."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilecast._support.atomic import PathLike
from tilecast._support.escaping import printable
from tilecast._support.guesses import Advising
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, FileError
from tilecast.formats import Format, FormatLike
from tilecast.formats.catalog import U8, U16, U32, U64
from tilecast.golden.judging.comparing import Settings, compare, constant_warning
from tilecast.golden.judging.pairing import Pair, Root, Selection, not_compared, pair_files
from tilecast.golden.judging.result import Comparison
from tilecast.golden.judging.rules import Bounds, get_rule
from tilecast.golden.judging.verify import get_ends, parse_options
from tilecast.golden.operand import Operand, Scales
from tilecast.golden.wording import counted
from tilecast.io.names import beside, kind_of_name, parts_beside, read_name, type_of_case
from tilecast.io.options import ReadOptions

BY_FOLDER = "folder"  # in place of a format: each case has the type in its folder's name
_STATUSES = ("pass", "fail", "missing", "error")


@dataclass(frozen=True)
class CaseResult:
    """The verdict on one output of a tree, or on a file that has no partner."""

    name: str  # the folder within the tree, and the file if the folder has several
    status: str  # "pass", "fail", "missing" or "error"
    summary: str
    comparison: Comparison | None = None

    def __str__(self) -> str:
        return printable(f"{self.status.upper():<7}  {self.name}: {self.summary}")


@dataclass(frozen=True, repr=False)
class TreeComparison(Advising):
    """True if every case passed. `str` gives the report that the command prints."""

    cases: tuple[CaseResult, ...]
    not_compared: tuple[str, ...] = ()  # inputs, files that hold no array, and what was left out

    @property
    def passed(self) -> bool:
        return all(case.status == "pass" for case in self.cases)

    @property
    def counts(self) -> dict[str, int]:
        return {x: sum(case.status == x for case in self.cases) for x in _STATUSES}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<TreeComparison {self._verdict()}>"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.cases), "", self._verdict()])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        cases = [
            {**vars(x), "comparison": None if x.comparison is None else x.comparison.to_dict()}
            for x in self.cases
        ]
        return {
            "passed": self.passed,
            "counts": self.counts,
            "cases": cases,
            "not_compared": list(self.not_compared),
        }

    def _verdict(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        verdict = f"{'PASS' if self else 'FAIL'}: {counted(len(self.cases), 'case')}: {counts}"
        if self.not_compared:
            verdict += f". {not_compared(self.not_compared)}"
        return printable(verdict)


def verify_tree(
    folder: PathLike,
    golden_folder: PathLike | None = None,
    *,
    golden_name: str | None = None,
    output_name: str | None = None,
    exclude: str | Iterable[str] = (),
    format: FormatLike = None,
    enclosure: bool | None = None,
    **options: Any,
) -> TreeComparison:
    """Verifies every golden under `folder` against its output.

    A golden has `golden` in its name, and its output has `output` in that place. A golden without
    an output prevents a pass, and so does any other array of a case that is not plainly an input.

    Args:
        golden_folder: A second tree of the same folders, if the goldens are not with the outputs.
        golden_name, output_name: The one file of each kind in a case, if not the usual ones. Their
            scales are compared too.
        exclude: Patterns such as "tmp_*.bin", for the names or paths of files to leave out.
        format: As for `verify`. Without it, files that do not say their type are compared as bytes.
            "folder" takes the type from the name of each case's folder.
        enclosure: True takes the ends that lie beside each golden.
        options: The other options of `verify`.
    """
    if not (enclosure is None or isinstance(enclosure, bool)):
        raise ArgumentError("in a tree, each enclosure lies beside its golden; say True")
    patterns = (
        [exclude] if isinstance(exclude, str) or not isinstance(exclude, Iterable) else exclude
    )
    selection = Selection(golden_name, output_name, tuple(patterns))
    if not all(isinstance(pattern, str) for pattern in selection.exclude):
        raise ArgumentTypeError("exclude must be a pattern such as 'tmp_*.bin', or a list of them")
    by_folder = isinstance(format, str) and format == BY_FOLDER
    sides = parse_options(
        folder, golden_folder or folder, format=None if by_folder else format, **options
    )
    return Tree(*sides, bool(enclosure), by_folder).verify(selection)


@dataclass(frozen=True)
class Tree:
    outputs: Operand  # a folder, with the options that apply to every output in it
    goldens: Operand
    settings: Settings
    is_enclosed: bool
    by_folder: bool

    def verify(
        self, selection: Selection, report: Callable[[CaseResult], None] = lambda _case: None
    ) -> TreeComparison:
        """`report` is called with each case as soon as it is judged."""
        get_rule(None, self.settings.bounds, self.is_enclosed)  # a bad bound is reported once
        outputs = Root(self.outputs.source, partial(_files_read_with, self.outputs, False))
        goldens = Root(
            self.goldens.source, partial(_files_read_with, self.goldens, self.is_enclosed)
        )
        pairs, ignored = pair_files(outputs, goldens, selection)
        cases = []
        for pair in pairs:
            cases.append(self._verify_pair(pair))
            report(cases[-1])
        return TreeComparison(tuple(cases), tuple(ignored))

    def _verify_pair(self, pair: Pair) -> CaseResult:
        if pair.missing:
            return CaseResult(pair.name, "missing", pair.missing)
        try:
            result, how = self._compare(pair)
        except Error as error:
            return CaseResult(pair.name, "error", str(error))
        status = "pass" if result else "fail"
        return CaseResult(pair.name, status, result._summary(how), result._without_excerpts())

    def _compare(self, pair: Pair) -> tuple[Comparison, str]:
        """Also says how the type was chosen, if neither the user nor the files gave it."""
        is_typed = _says_its_type(pair.output) or _says_its_type(pair.golden)
        if pair.is_part:  # the type, the placement and the bounds are those of the elements
            sides = (Operand(x, None if is_typed else U8) for x in (pair.output, pair.golden))
            result = compare(next(sides), next(sides), Settings(show=self.settings.show))
            return replace(result, warnings=()), ""
        got, wanted = _in_case(self.outputs, pair.output), _in_case(self.goldens, pair.golden)
        settings = self.settings._replace(ends=get_ends(self.is_enclosed, pair.golden))
        if is_typed and not got.format and (parts_beside(pair.output) or parts_beside(pair.golden)):
            # With their type given, the elements are read as stored. The scales are another pair.
            fmt = wanted.own_format() or got.own_format()
            got, wanted = replace(got, format=fmt), replace(wanted, format=fmt)
        if got.format or is_typed or got.scales != Scales():
            return compare(got, wanted, settings), ""

        def as_type(fmt: Format, settings: Settings) -> Comparison:
            return compare(replace(got, format=fmt), replace(wanted, format=fmt), settings)

        named = type_of_case(os.path.basename(os.path.dirname(os.path.abspath(pair.golden))))
        if named and self.by_folder:
            return as_type(named, settings), " (the folder's type)"
        no_type = FileError(f"its type is not known; give one with --format, or say {BY_FOLDER!r}")
        is_plain = got.placement == wanted.placement == ReadOptions()
        if settings.ends or settings.golden_format or not is_plain:
            raise no_type
        # A folder's name may give the type of its inputs, so it only words a mismatch of bytes.
        bitwise = settings._replace(bounds=Bounds())
        result = as_type(U8, bitwise)
        if result:
            result = replace(result, warnings=result.warnings or _constant_words(pair.golden))
        elif settings.bounds.needs_values:
            raise FileError(f"{counted(result.different, 'byte')} differ, and {no_type}")
        elif named and result.size % named.code_dtype.itemsize == 0:
            return as_type(named, bitwise), " (the folder's type)"
        return result, " (compared as bytes)"


def _files_read_with(side: Operand, is_enclosed: bool, name: str) -> set[str]:
    """The names of the block parts and of the enclosure's ends that go with the file `name`."""
    names = set(get_ends(is_enclosed, name))
    if blocks := side.block_format:
        parts = {part: beside(name, part) for part in blocks.part_formats if part != "elements"}
        if side.scales.file is not None:
            parts["scales"] = os.path.normpath(side.scales.file)
        names |= set(parts.values())
    return names


def _in_case(side: Operand, path: str) -> Operand:
    """The name of a scale file is taken within the folder of each case."""
    scales = side.scales
    if scales.file is not None:
        scales = scales._replace(file=os.path.join(os.path.dirname(path), scales.file))
    return replace(side, source=path, scales=scales)


def _says_its_type(path: str) -> bool:
    return kind_of_name(path) not in (None, "raw") or read_name(path).format is not None


def _constant_words(golden: str) -> tuple[str, ...]:
    """The warning for a golden of no known type that repeats one word of 2, 4 or 8 bytes."""
    for fmt in (U16, U32, U64):
        if os.path.isfile(golden) and os.path.getsize(golden) % fmt.code_dtype.itemsize == 0:
            with Operand(golden, fmt, ReadOptions(shape=(-1,))).open() as words:
                if warning := constant_warning(words.read, words.size, fmt):
                    return warning
    return ()
