"""The result of `explain`, and its report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.guesses import Advising
from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.causes.cause import label
from tilecast.golden.command_line import join
from tilecast.golden.moves.result import Move
from tilecast.golden.wording import code_and_value, counted, spell_index, table
from tilecast.placement.shapes import Shape

TIES = "exact ties"

_THIN_EVIDENCE = 3
_EXAMPLES = 5


@dataclass(frozen=True)
class Finding:
    """One cause, or a few that act together."""

    names: tuple[str, ...]
    text: str
    options: tuple[str, ...]  # to add to `explain` or `generate`
    command: str | None = None  # writes the dump again, if the inputs are files
    caveats: tuple[str, ...] = ()  # what the options leave unreproduced
    rules: tuple[str, ...] = ()  # a line for each part, if some act on only some of the elements
    moves: tuple[Move, ...] = field(default=(), repr=False)  # where misplaced results came from

    @property
    def title(self) -> str:
        return " + ".join(map(label, self.names))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"moves": [move.to_dict() for move in self.moves]}


@dataclass(frozen=True)
class Example:
    """One wrong element, with each code and its value as text."""

    index: tuple[int, ...]
    inputs: tuple[str, ...]
    expected: str
    dump: str


class Mismatches(NamedTuple):
    """The elements that a model gets wrong."""

    count: int  # type: ignore[assignment]
    traits: tuple[str, ...]
    examples: tuple[Example, ...]
    roles: tuple[str, ...] = ()  # what the examples' inputs are called
    noun: str = "element"


def examples_of(
    wrong: Codes, shape: Shape, inputs: Sequence[Array], expected: Array, dump: Codes
) -> tuple[Example, ...]:
    """`wrong` has flat indices."""
    return tuple(
        Example(
            tuple(map(int, np.unravel_index(at, shape))),
            tuple(code_and_value(int(x.codes.flat[at]), x.format) for x in inputs),
            *(code_and_value(int(x.flat[at]), expected.format) for x in (expected.codes, dump)),
        )
        for at in wrong[:_EXAMPLES]
    )


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Advising):
    """True if the dump matches the reference. `str` gives the report that the command prints."""

    matches: bool
    size: int
    _reference: str
    _difference: Mismatches | None  # None if the dump's size does not fit the given storage
    # For each further part of a block format: how many values differ, and how many it has.
    _parts: Mapping[str, tuple[int, int]]
    causes: tuple[Finding, ...] = ()  # each reproduces the dump; the simplest is first
    nearest: Finding | None = None  # if there is no cause, and this is nearer than the reference
    blind_spots: tuple[str, ...] = ()  # causes that these inputs can neither show nor rule out
    _remaining: Mismatches | None = None
    _notes: tuple[str, ...] = ()

    @property
    def different(self) -> int | None:
        """How many elements differ from the reference; None if the dump has another size."""
        return None if self._difference is None else self._difference.count

    @property
    def traits(self) -> tuple[str, ...]:
        """What the elements share that `nearest`, or else the reference, gets wrong."""
        mismatches = self._mismatches
        return mismatches.traits if mismatches else ()

    @property
    def _mismatches(self) -> Mismatches | None:
        return self._remaining if self._remaining and self._remaining.count else self._difference

    def __bool__(self) -> bool:
        return self.matches

    def __repr__(self) -> str:
        found = ", ".join(cause.title for cause in self.causes) or "no cause"
        return f"<Explanation {'matches' if self.matches else found}>"

    def __str__(self) -> str:
        sections = [[self._headline()]]
        if self.causes:
            sections += [self._cause_lines()]
        elif not self.matches:
            sections += self._unexplained_sections()
        mismatches = self._mismatches
        if mismatches and mismatches.examples:
            model = "nearest" if mismatches is self._remaining else "expected"
            sections.append(_example_lines(mismatches, model))
        sections.append(list(self._notes))
        if self.blind_spots:
            sections[-1].append(
                f"This input cannot show or rule out: {', '.join(map(label, self.blind_spots))}. "
                "The inputs of `tilecast generate` can."
            )
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        mismatches = self._mismatches
        return {
            "matches": self.matches,
            "size": self.size,
            "reference": self._reference,
            "different": self.different,
            "different_in_parts": {name: count for name, (count, _) in self._parts.items()},
            "causes": [cause.to_dict() for cause in self.causes],
            "nearest": self.nearest and self.nearest.to_dict(),
            "remaining": None if self.causes or not mismatches else mismatches.count,
            "traits": self.traits,
            "examples": [vars(example) for example in mismatches.examples] if mismatches else [],
            "blind_spots": self.blind_spots,
            "notes": self._notes,
        }

    def _headline(self) -> str:
        elements = counted(self.size, "element")
        if self._difference is None:
            return f"The dump is not as long as {elements} in the given layout would be."
        count, traits, *_ = self._difference
        parts = [f"{n:,} of {size:,} {_values_of(x)}" for x, (n, size) in self._parts.items() if n]
        if parts:
            return f"{', '.join(parts)} and {count:,} of {elements} differ from {self._reference}."
        if not count:
            what = "The dump" if self.matches else "The valid region"
            return f"{what} matches {self._reference} in every bit of its {elements}."
        verb = "differs" if count == 1 else "differ"
        return (
            f"{count:,} of {elements} {verb} from {self._reference}{_all_of_them(count, traits)}."
        )

    def _cause_lines(self) -> list[str]:
        if len(self.causes) == 1:
            (cause,) = self.causes
            lines = [_verdict(cause), *_rule_lines(cause), *_paste_lines(cause)]
        else:
            lines = [f"The data cannot tell {len(self.causes)} causes apart. Simplest first:"]
            for number, cause in enumerate(self.causes, 1):
                lines.append(f"{number}. {_verdict(cause)}")
                lines += [*_rule_lines(cause), *_paste_lines(cause, "   ")]
        in_parts = sum(count for count, _ in self._parts.values())
        if self.different and self.different + in_parts <= _THIN_EVIDENCE:
            lines.append(f"This rests on {counted(self.different, 'element')} only.")
        return lines

    def _unexplained_sections(self) -> list[list[str]]:
        lines = ["No known cause reproduces the dump, alone or with others."]
        if self.nearest is None:
            return [[*lines, f"Nothing comes clearly nearer than {self._reference} itself."]]
        if self._remaining is None:
            return [[*lines, f"Nearest is {self.nearest.title}: {self.nearest.text}."]]
        count, traits, _, _, noun = self._remaining
        if not count:
            lines = ["No known cause is proved. This fits, but on so little that it may be chance:"]
            return [[*lines, f"  - {self.nearest.text}", *_paste_lines(self.nearest)]]
        if self.nearest.rules:
            what = f"is {self.nearest.title}" if self.nearest.moves else "are these rules"
            lines += [f"Nearest {what}:", *_rule_lines(self.nearest)]
        else:
            lines.append(f"Nearest is {self.nearest.title}: {self.nearest.text}.")
        if self.nearest.options:
            lines += table([("options", join(self.nearest.options))])
        return [[*lines, f"It leaves {counted(count, noun)} wrong{_all_of_them(count, traits)}."]]


def _values_of(part: str) -> str:
    return part if part == "scales" else f"values of {part}"


def _all_of_them(count: int, traits: tuple[str, ...]) -> str:
    if not traits:
        return ""
    if count == 1:
        traits = tuple("an exact tie" if trait == TIES else _singular(trait) for trait in traits)
    *others, last = traits
    listed = f"{', '.join(others)} and {last}" if others else last
    return f", all of them {listed}" if count > 1 else f", {listed}"


def _singular(trait: str) -> str:
    if not trait.endswith(("inputs", "results")):
        return trait
    preposition, kind = trait.removesuffix("s").split(" ", 1)
    return f"{preposition} {'an' if kind.startswith('i') else 'a'} {kind}"


def _verdict(finding: Finding) -> str:
    if finding.moves:
        return f"Results are misplaced or missing. {finding.title} accounts for the dump:"
    if not finding.options:
        return f"Nothing else differs: {finding.text}."
    if finding.rules:
        count = len(finding.rules)
        return f"{'One rule matches' if count == 1 else f'{count} rules match'} every element:"
    outcome = "accounts for the dump" if finding.caveats else "matches every element"
    return f"{finding.title} {outcome}: {finding.text}."


def _rule_lines(finding: Finding) -> list[str]:
    return [f"  - {line}" for line in finding.rules]


def _paste_lines(finding: Finding, indent: str = "  ") -> list[str]:
    rows = [("options", join(finding.options))] if finding.options else []
    if finding.command and finding.options:
        rows.append(("reproduce", finding.command))
    if finding.options or not finding.moves:
        rows += [("except for" if finding.options else "to ignore", x) for x in finding.caveats]
    return table(rows, indent) if rows else []


def _example_lines(mismatches: Mismatches, model: str) -> list[str]:
    rows = [(spell_index(e.index), *e.inputs, e.expected, e.dump) for e in mismatches.examples]
    return table([("index", *mismatches.roles, model, "dump"), *rows], indent="")
