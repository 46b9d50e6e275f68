"""The result of `verify`, and its report."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tilecast._support.atomic import PathLike
from tilecast._support.floors import cached_property
from tilecast._support.guesses import Advising
from tilecast.formats import Codes, Format
from tilecast.golden.judging.judge import KIND_LABELS, KINDS, Kind
from tilecast.golden.judging.plot import Grid, draw
from tilecast.golden.wording import (
    code_and_value,
    counted,
    narrow_slice,
    share,
    spell,
    spell_index,
    table,
)
from tilecast.io.source import ArrayReader
from tilecast.placement.shapes import Shape, spell_shape

if TYPE_CHECKING:
    from tilecast.golden.moves.result import Move, Whereabouts

_BAR_WIDTH = 30
_MOST_BUCKETS = 8
_TELLING_COUNT = 16  # so many errors fall on one side by chance once in 30,000 times
_LONGEST_EXCERPT = 1 << 20
_FEWEST_MISMATCHES = 4  # fewer cannot prove that values were misplaced
_MOST_MOVES = 2


@dataclass(frozen=True)
class Mismatch:
    index: tuple[int, ...]
    actual: int  # the codes
    golden: int  # in the golden's own type
    ulp: int | None  # None unless both are finite
    kind: str


@dataclass(frozen=True, eq=False)
class Excerpt:
    """A part of a failed dump and its golden, in which to look for misplaced values.

    The result keeps it, so that the search runs only if a report is asked for.
    """

    actual: Codes
    golden: Codes
    format: Format
    shape: Shape
    start: int  # the flat index of its first element
    is_whole: bool

    @classmethod
    def around(
        cls, first: int, mismatches: int, got: ArrayReader, wanted: ArrayReader, shape: Shape
    ) -> Excerpt | None:
        """All of a small array, or else whole rows around the element `first`."""
        if mismatches < _FEWEST_MISMATCHES or got.format != wanted.format:
            return None
        start, count = 0, got.size
        if count > _LONGEST_EXCERPT:
            row = shape[-1] if 16 * shape[-1] <= _LONGEST_EXCERPT else 1
            count = _LONGEST_EXCERPT // row * row
            start = min(max(first - count // 4, 0) // row * row, got.size - count)
            shape = (count // row, row) if row > 1 else (count,)
        actual, golden = (source.read(start, start + count).copy() for source in (got, wanted))
        return cls(actual, golden, got.format, shape, start, count == got.size)

    @cached_property
    def whereabouts(self) -> Whereabouts:
        from tilecast.golden.moves.search import find_moves

        codes = self.actual, self.golden
        return find_moves(*codes, self.format, self.shape, most_moves=_MOST_MOVES)

    @property
    def moves(self) -> tuple[Move, ...]:
        return self.whereabouts.moves

    @property
    def hint(self) -> str:
        if not self.moves:
            text = str(self.whereabouts.fit or self.whereabouts._pattern)
            return f"Hint: {text[0].lower()}{text[1:]}" if text and self.is_whole else ""
        found = "; ".join(f"{move.count:,} {move.where}: {move.text}" for move in self.moves)
        part = f", counting from element {self.start:,} in {self.actual.size:,} of them"
        return (
            f"Hint: values are misplaced or missing{'' if self.is_whole else part}. {found}. "
            "`tilecast explain OUTPUT --golden GOLDEN` (tc.golden.locate) has the details."
        )


class Details(NamedTuple):
    """What only the report and the plot need."""

    notes: tuple[str, ...]
    spared: int  # how many mismatches the rule allows
    is_standard: bool
    failed_kinds: dict[str, int]
    worst_allowed: tuple[Mismatch, ...]
    wrong_signs: int
    directions: dict[str, int]
    extent: tuple[tuple[int, int], ...]  # the first and last index of a mismatch along each axis
    grid: Grid | None  # None if nothing differs
    excerpt: Excerpt | None = None
    is_unwritten: bool = False  # it fails because the dump holds only zeros


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Advising):
    """True if it passed. `str` gives the report that the command prints."""

    passed: bool
    format: Format
    golden_format: Format  # `format`, unless the golden is wider
    shape: tuple[int, ...]  # of the region compared
    rule: str
    different: int  # elements whose bits differ
    mismatches: int  # those of them that break the rule
    kinds: dict[str, int]  # the different elements by kind
    histogram: dict[tuple[int, int], int]  # the finite ones by their range of distance, in ulp
    first: tuple[Mismatch, ...]
    worst: tuple[Mismatch, ...]  # the worst mismatch of each kind, the gravest kind first
    _details: Details
    warnings: tuple[str, ...] = ()  # reasons why a pass proves little
    # The comparison of each part of a block format or a tuple, by name.
    parts: dict[str, Comparison] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Comparison {self._parts_headline() if self.parts else self._headline()}>"

    def __str__(self) -> str:
        if self.parts:
            reports = [f"{name}: {part}" for name, part in self.parts.items()]
            return "\n\n".join([self._parts_headline(), *reports])
        sections = [
            [self._headline(), *self._remarks()],
            self._kind_lines(),
            self._mismatch_lines(),
            self._histogram_lines(),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Codes and values are text, as JSON has no NaN or 64-bit integer."""

        def record(found: Mismatch) -> dict[str, Any]:
            sides = {
                side: {"code": fmt.hex(code), "value": spell(code, fmt)}
                for side, code, fmt in (
                    ("actual", found.actual, self.format),
                    ("golden", found.golden, self.golden_format),
                )
            }
            return {"index": list(found.index), **sides, "ulp": found.ulp, "kind": str(found.kind)}

        report = {
            "passed": self.passed,
            "format": self.format.name,
            "golden_format": self.golden_format.name,
            "shape": list(self.shape),
            "size": self.size,
            "rule": self.rule,
            "different": self.different,
            "mismatches": self.mismatches,
            "kinds": self.kinds,
            "histogram": [
                {"from_ulp": low, "to_ulp": high, "count": count}
                for (low, high), count in self.histogram.items()
            ],
            "first": [record(found) for found in self.first],
            "worst": [record(found) for found in self.worst],
            "worst_allowed": [record(found) for found in self._details.worst_allowed],
            "remarks": self._remarks(),
            "warnings": list(self.warnings),
        }
        if self.parts:
            report["parts"] = {name: part.to_dict() for name, part in self.parts.items()}
        return report

    def plot(self, path: PathLike) -> None:
        """Draws where the differences lie, as PNG, SVG or PDF by the file's name."""
        draw(self.parts or {"": self}, path)

    def _with(self, **details: Any) -> Comparison:
        return replace(self, _details=self._details._replace(**details))

    def _noting(self, note: str) -> Comparison:
        return self._with(notes=(*self._details.notes, note))

    def _without_excerpts(self) -> Comparison:
        """A tree keeps thousands of results, and an excerpt may take megabytes."""
        parts = {name: part._without_excerpts() for name, part in self.parts.items()}
        return replace(self._with(excerpt=None), parts=parts)

    def _summary(self, aside: str = "") -> str:
        """The report in one line, without the verdict. `aside` follows its first sentence."""
        if self.parts and not self.passed:
            wrong = {name: part for name, part in self.parts.items() if not part}
            return "; ".join(f"{name}: {part._summary()}" for name, part in wrong.items())
        summary = (self._parts_headline() if self.parts else self._headline()).partition(": ")[2]
        if self.passed:
            sentences = [summary + aside, *self._let_through(), *self.warnings]
            return ". ".join(text.removesuffix(".") for text in sentences)
        if self._details.is_unwritten:
            return f"{summary}{aside}. {self._details.notes[-1].removesuffix('.')}"
        if self.first:
            summary += f", first at {spell_index(self.first[0].index)}"
        if (excerpt := self._details.excerpt) and excerpt.moves:
            summary += f"; {excerpt.moves[0].text}"
        return summary + aside

    def _parts_headline(self) -> str:
        wrong = [name for name, part in self.parts.items() if not part]
        if not wrong:
            return f"PASS: {', '.join(self.parts)} match"
        headline = f"FAIL in {', '.join(wrong)}"
        if "elements" in wrong and len(wrong) > 1:
            headline += ". A wrong scale changes its whole block, so look at the scales first"
        return headline

    def _headline(self) -> str:
        elements = counted(self.size, f"{self.format} element")
        if len(self.shape) > 1:
            elements += f" ({spell_shape(self.shape)})"
        if self._details.is_unwritten:
            return f"FAIL: the output of {elements} holds only zeros"
        if not self.mismatches:
            if not self.passed:
                return f"FAIL: {elements} break the rule together"
            if self.size == 1:
                return f"PASS: {elements} {'meets the rule' if self.different else 'matches'}"
            return f"PASS: all {elements} {'meet the rule' if self.different else 'match'}"
        count, portion = f"{self.mismatches:,} of {elements}", share(self.mismatches, self.size)
        s = "s" if self.mismatches == 1 else ""
        if self.passed:
            spared = self._details.spared
            return f"PASS: {count} fall{s} outside the tolerance, {portion}, and {spared:,} may"
        verb = f"differ{s}" if self.mismatches == self.different else f"break{s} the rule"
        return f"FAIL: {count} {verb}, {portion}"

    def _remarks(self) -> list[str]:
        details = self._details
        remarks = [f"Rule: {self.rule}.", *details.notes]
        if allowed := self.different - self.mismatches:
            most = max(one.ulp or 0 for one in details.worst_allowed)
            by = f", by at most {most:,} ulp" if most else ""
            remarks.append(f"Different but allowed: {counted(allowed, 'element')}{by}.")
        remarks += self._let_through()
        if self.mismatches > 1 and (where := narrow_slice(details.extent, self.shape)):
            remarks.append(f"Every mismatch lies in {where}.")
        moved = sum(self.histogram.values())
        for direction, count in details.directions.items():
            if count == moved >= _TELLING_COUNT and not details.is_unwritten:
                remarks.append(f"All {moved:,} finite differences are {direction}: that is a bias.")
                break
        if self.mismatches and self.mismatches == details.failed_kinds[Kind.NAN_BITS]:
            remarks.append("Only NaN codes differ; --equal-nan (equal_nan=True) accepts that.")
        if details.excerpt and details.excerpt.hint:
            remarks.append(details.excerpt.hint)
        return [*remarks, *self.warnings]

    def _let_through(self) -> list[str]:
        """Lists the errors that a standard has passed although no rounding could cause them."""
        if not (self.passed and self._details.is_standard):
            return []
        counts = {
            "outside the tolerance": self.mismatches,
            "with NaN on one side": self.kinds[Kind.NAN],
            "with infinity on one side": self.kinds[Kind.INFINITY],
            "of the wrong sign": self._details.wrong_signs,
            "flushed to zero": self.kinds[Kind.FLUSHED],
        }
        listed = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return [f"Let through: {listed}."] if listed else []

    def _kind_lines(self) -> list[str]:
        rows = []
        for kind in reversed(KINDS):
            if count := self.kinds[kind]:
                allowed = count - self._details.failed_kinds[kind]
                remark = {0: "", count: "allowed"}.get(allowed, f"{allowed:,} allowed")
                rows.append((KIND_LABELS[kind], f"{count:>{len(f'{self.different:,}')},}", remark))
        return ["Differences", *table(rows)] if rows else []

    def _mismatch_lines(self) -> list[str]:
        def rows(title: str, found: tuple[Mismatch, ...]) -> list[tuple[str, ...]]:
            return [
                (
                    "" if position else title,
                    spell_index(one.index),
                    code_and_value(one.actual, self.format),
                    code_and_value(one.golden, self.golden_format),
                    f"{one.ulp:,} ulp" if one.ulp else KIND_LABELS[one.kind],
                )
                for position, one in enumerate(found)
            ]

        if len(self.first) == self.mismatches:
            listed = rows("All", self.first)
        else:
            listed = rows("Worst", self.worst) + rows("First", self.first)
        if self._details.is_standard:
            listed += rows("Allowed", self._details.worst_allowed)
        if not listed:
            return []
        return table([("", "index", "actual", "golden", "difference"), *listed], indent="")

    def _histogram_lines(self) -> list[str]:
        if not self.histogram:
            return []
        buckets = self._merged_buckets()
        tallest = max(buckets.values())
        rows = [
            (label, f"{count:>{len(f'{tallest:,}')},}", "#" * -(-_BAR_WIDTH * count // tallest))
            for label, count in buckets.items()
        ]
        return ["Distance in ulp", *table(rows)]

    def _merged_buckets(self) -> dict[str, int]:
        """The histogram with labels, and with its far end merged so that it stays short."""
        buckets = list(self.histogram.items())
        if len(buckets) > _MOST_BUCKETS:
            far = buckets[_MOST_BUCKETS - 1 :]
            buckets[_MOST_BUCKETS - 1 :] = [
                ((far[0][0][0], far[-1][0][1]), sum(count for _, count in far))
            ]
        return {
            f"{low:,}" if low == high else f"{low:,} to {high:,}": count
            for (low, high), count in buckets
        }
