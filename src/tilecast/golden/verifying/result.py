"""The result of `verify`, and its report."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.atomic import PathLike
from tilecast.formats import Format
from tilecast.golden.elements import (
    Mask,
    code_and_value,
    counted,
    narrow_slice,
    share,
    spell,
    spell_index,
    table,
)
from tilecast.golden.verifying.kinds import KIND_LABELS, KINDS, Kind
from tilecast.placement.shapes import spell_shape

_BAR_WIDTH = 30
_MOST_BUCKETS = 8
_MOST_CELLS = (128, 256)
_TELLING_COUNT = 16  # so many errors fall on one side by chance once in 30,000 times


@dataclass(frozen=True)
class Mismatch:
    index: tuple[int, ...]
    actual: int  # the codes
    golden: int
    ulp: int | None  # None unless both are finite
    kind: str


@dataclass
class Grid:
    """Where the differences lie, in at most a picture's worth of cells."""

    size: int
    rows: int
    columns: int
    cell: tuple[int, int]
    failures: NDArray[np.int64]
    marks: NDArray[np.uint8]  # 0 equal, 1 allowed, then 2 + the gravest kind

    @classmethod
    def for_shape(cls, shape: tuple[int, ...]) -> Grid:
        size = math.prod(shape)
        columns = shape[-1]
        if size in (columns, size // columns) and size > 64:  # one long line is wrapped
            columns = max(64, 1 << (size.bit_length() + 1) // 2)
        rows = -(-size // columns)
        cell = (-(-rows // _MOST_CELLS[0]), -(-columns // _MOST_CELLS[1]))
        cells = (-(-rows // cell[0]), -(-columns // cell[1]))
        return cls(size, rows, columns, cell, np.zeros(cells, np.int64), np.zeros(cells, np.uint8))

    def add(self, at: NDArray[np.intp], marks: NDArray[Any], failed: Mask) -> None:
        row, column = np.divmod(at, self.columns)
        cells = row // self.cell[0] * self.marks.shape[1] + column // self.cell[1]
        self.failures.reshape(-1)[:] += np.bincount(cells[failed], minlength=self.marks.size)
        np.maximum.at(self.marks.reshape(-1), cells, marks.astype(np.uint8))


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
    _past_cap: int
    _worst_allowed: int
    _directions: dict[str, int]
    _bounds: tuple[tuple[int, int], ...]
    _grid: Grid
    _constant: int | None
    # Of a block format, whose other fields are those of the elements: each part by name.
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
                side: {"code": self.format.hex(code), "value": spell(code, self.format)}
                for side, code in (("actual", found.actual), ("golden", found.golden))
            }
            return {"index": list(found.index), **sides, "ulp": found.ulp, "kind": str(found.kind)}

        return {
            "passed": self.passed,
            "format": self.format.name,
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
            verbs = ("meets the rule", "meet the rule") if self.different else ("matches", "match")
            return f"{verdict}: {'all ' * (self.size > 1)}{elements} {verbs[self.size > 1]}"
        portion, ending = share(self.mismatches, self.size), "s" * (self.mismatches == 1)
        verb = "differ{}" if self.mismatches == self.different else "break{} the rule"
        if self.passed:
            verb, portion = "fall{} outside the tolerance", f"{portion}, and 1% may"
        return f"{verdict}: {self.mismatches:,} of {elements} {verb.format(ending)}, {portion}"

    def _remarks(self) -> list[str]:
        remarks = [f"Rule: {self.rule}."]
        if self._past_cap:
            remarks.append(
                f"{counted(self._past_cap, 'element')} past the cap, or NaN or infinite on one "
                "side; the 1% allowance does not cover that."
            )
        if allowed := self.different - self.mismatches:
            by = f", by at most {self._worst_allowed:,} ulp" * bool(self._worst_allowed)
            remarks.append(f"Different but allowed: {counted(allowed, 'element')}{by}.")
        if self.mismatches > 1 and (where := narrow_slice(self._bounds, self.shape)):
            remarks.append(f"Every mismatch lies in {where}.")
        moved = sum(self.histogram.values())
        for direction, count in self._directions.items():
            if count == moved >= _TELLING_COUNT:
                remarks.append(f"All {moved:,} finite differences are {direction}: that is a bias.")
                break
        if self.mismatches and self.mismatches == self._failed_kinds[Kind.NAN_BITS]:
            remarks.append("Only NaN codes differ; --equal-nan (equal_nan=True) accepts that.")
        if self._constant is not None and self.size > 1:
            remarks.append(
                f"Warning: every golden element is {code_and_value(self._constant, self.format)}, "
                "so this comparison tests little."
            )
        return remarks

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
                    code_and_value(one.golden, self.format),
                    f"{one.ulp:,} ulp" if one.ulp else KIND_LABELS[one.kind],
                )
                for position, one in enumerate(found)
            ]

        if not self.mismatches:
            return []
        if len(self.first) == self.mismatches:
            listed = rows("All", self.first)
        else:
            listed = rows("Worst", self.worst) + rows("First", self.first)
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
