"""The result of `verify`, and its report."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from tilecast._support.atomic import PathLike
from tilecast.formats import Format
from tilecast.golden.elements import (
    code_and_value,
    counted,
    narrow_slice,
    share,
    spell,
    spell_index,
    table,
)
from tilecast.golden.verifying.grid import Grid
from tilecast.golden.verifying.hints import Excerpt
from tilecast.golden.verifying.kinds import KIND_LABELS, KINDS, Kind
from tilecast.placement.shapes import spell_shape

_BAR_WIDTH = 30
_MOST_BUCKETS = 8
_TELLING_COUNT = 16  # so many errors fall on one side by chance once in 30,000 times


@dataclass(frozen=True)
class Mismatch:
    index: tuple[int, ...]
    actual: int  # the codes
    golden: int  # in the golden's own type
    ulp: int | None  # None unless both are finite
    kind: str


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """True if it passed. `str` gives the report that the command prints."""

    passed: bool
    format: Format
    shape: tuple[int, ...]  # of the region compared
    rule: str
    different: int  # elements whose bits differ
    mismatches: int  # those of them that break the rule
    kinds: dict[str, int]  # the different elements by kind
    histogram: dict[tuple[int, int], int]  # the finite ones by their range of distance, in ulp
    first: tuple[Mismatch, ...]
    worst: tuple[Mismatch, ...]  # the worst mismatch of each kind, the gravest kind first
    _failed_kinds: dict[str, int]
    golden_format: Format  # `format`, unless the golden is wider
    _spared: int
    _is_standard: bool
    _notes: tuple[str, ...]
    _wrong_signs: int
    _worst_allowed: tuple[Mismatch, ...]
    _directions: dict[str, int]
    _bounds: tuple[tuple[int, int], ...]
    _grid: Grid | None
    _constant: int | None
    # Of a block format, whose other fields are those of the elements: each part by name.
    parts: dict[str, Comparison] = field(default_factory=dict)
    _excerpt: Excerpt | None = None  # of a failure, in which to look for misplaced data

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

        return {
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
            "worst_allowed": [record(found) for found in self._worst_allowed],
            "remarks": self._remarks(),
            **(
                {"parts": {n: part.to_dict() for n, part in self.parts.items()}}
                if self.parts
                else {}
            ),
        }

    def plot(self, path: PathLike) -> None:
        """Draws where the differences lie, as PNG, SVG or PDF by the file's name."""
        from tilecast.golden.verifying.plot import draw

        draw(self.parts or {"": self}, path)

    def _lightened(self) -> Comparison:
        """For keeping thousands. One that found no difference has nothing to draw."""
        parts = {name: part._lightened() for name, part in self.parts.items()}
        grid = self._grid if self.different else None
        return replace(self, parts=parts, _grid=grid, _excerpt=None)

    def _summary(self) -> str:
        """One line, without the verdict."""
        if self.parts:
            wrong = [f"{name}: {part._summary()}" for name, part in self.parts.items() if not part]
            return "; ".join(wrong) or self._parts_headline().removeprefix("PASS: ")
        summary = self._headline().partition(": ")[2]
        if self.passed:
            return summary + "".join(f". {text.removesuffix('.')}" for text in self._let_through())
        if self.first:
            summary += f", first at {spell_index(self.first[0].index)}"
        moves = self._excerpt.moves if self._excerpt else ()
        return f"{summary}; {moves[0].text}" if moves else summary

    def _parts_headline(self) -> str:
        wrong = [name for name, part in self.parts.items() if not part]
        if not wrong:
            return f"PASS: {', '.join(self.parts)} match"
        has_both = "elements" in wrong and len(wrong) > 1
        hint = ". A wrong scale changes its whole block, so look at the scales first" * has_both
        return f"FAIL in {', '.join(wrong)}{hint}"

    def _headline(self) -> str:
        elements = counted(self.size, f"{self.format} element")
        if len(self.shape) > 1:
            elements += f" ({spell_shape(self.shape)})"
        verdict = "PASS" if self.passed else "FAIL"
        if not self.mismatches:
            if not self.passed:
                return f"{verdict}: {elements} break the rule together"
            verbs = ("meets the rule", "meet the rule") if self.different else ("matches", "match")
            return f"{verdict}: {'all ' * (self.size > 1)}{elements} {verbs[self.size > 1]}"
        portion, ending = share(self.mismatches, self.size), "s" * (self.mismatches == 1)
        verb = "differ{}" if self.mismatches == self.different else "break{} the rule"
        if self.passed:
            verb, portion = "fall{} outside the tolerance", f"{portion}, and {self._spared:,} may"
        return f"{verdict}: {self.mismatches:,} of {elements} {verb.format(ending)}, {portion}"

    def _remarks(self) -> list[str]:
        remarks = [f"Rule: {self.rule}.", *self._notes]
        if allowed := self.different - self.mismatches:
            most = max(one.ulp or 0 for one in self._worst_allowed)
            by = f", by at most {most:,} ulp" * bool(most)
            remarks.append(f"Different but allowed: {counted(allowed, 'element')}{by}.")
        remarks += self._let_through()
        if self.mismatches > 1 and (where := narrow_slice(self._bounds, self.shape)):
            remarks.append(f"Every mismatch lies in {where}.")
        moved = sum(self.histogram.values())
        for direction, count in self._directions.items():
            if count == moved >= _TELLING_COUNT:
                remarks.append(f"All {moved:,} finite differences are {direction}: that is a bias.")
                break
        if self.mismatches and self.mismatches == self._failed_kinds[Kind.NAN_BITS]:
            remarks.append("Only NaN codes differ; --equal-nan (equal_nan=True) accepts that.")
        if self._excerpt and self._excerpt.hint:
            remarks.append(self._excerpt.hint)
        if self._constant is not None and self.size > 1:
            remarks.append(
                f"Warning: every golden element is {code_and_value(self._constant, self.format)}, "
                "so this comparison tests little."
            )
        return remarks

    def _let_through(self) -> list[str]:
        """What a standard passes, though no rounding gives it."""
        if not (self.passed and self._is_standard):
            return []
        counts = {
            "outside the tolerance": self.mismatches,
            "with NaN on one side": self.kinds[Kind.NAN],
            "with infinity on one side": self.kinds[Kind.INFINITY],
            "of the wrong sign": self._wrong_signs,
            "flushed to zero": self.kinds[Kind.FLUSHED],
        }
        listed = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return [f"Let through: {listed}."] if listed else []

    def _kind_lines(self) -> list[str]:
        rows = []
        for kind in reversed(KINDS):
            if count := self.kinds[kind]:
                allowed = count - self._failed_kinds[kind]
                remark = "allowed" if allowed == count else f"{allowed:,} allowed" * bool(allowed)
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
        if self._is_standard:
            listed += rows("Allowed", self._worst_allowed)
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
