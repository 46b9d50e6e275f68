"""The result of `explain`, and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.elements import code_and_value, counted, spell_index, table
from tilecast.golden.explaining.command_line import join
from tilecast.golden.explaining.findings import Finding, label
from tilecast.golden.explaining.traits import TIES
from tilecast.placement.shapes import Shape

_THIN_EVIDENCE = 3
_EXAMPLES = 5


@dataclass(frozen=True)
class Example:
    """One wrong element, with each code and its value as text."""

    index: tuple[int, ...]
    inputs: tuple[str, ...]
    expected: str
    dump: str


class Residue(NamedTuple):
    """The elements that a model gets wrong."""

    count: int  # type: ignore[assignment]
    traits: tuple[str, ...]
    examples: tuple[Example, ...]
    noun: str = "element"
    roles: tuple[str, ...] | None = None  # of the examples' inputs, if not the operation's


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


def plain_residue(expected: Array, dump: Codes, inputs: Sequence[Array] = ()) -> Residue:
    wrong = np.flatnonzero(expected.codes.ravel() != dump.ravel())
    return Residue(wrong.size, (), examples_of(wrong, expected.shape, inputs, expected, dump))


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """True if the dump matches the reference. `str` gives the report that the command prints."""

    matches: bool
    size: int
    causes: tuple[Finding, ...]  # each reproduces the dump; the simplest is first
    nearest: Finding | None  # if there is no cause, and something is nearer than the reference
    blind_spots: tuple[str, ...]  # causes that these inputs can neither show nor rule out
    _reference: str
    _difference: Residue | None  # None if the dump's size does not fit the given storage
    _remaining: Residue | None
    _notes: tuple[str, ...]
    _roles: tuple[str, ...]
    # For each further part of a block format: how many values differ, and how many it has.
    _parts: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def different(self) -> int | None:
        """How many elements differ from the reference; None if the dump has another size."""
        return None if self._difference is None else self._difference.count

    @property
    def traits(self) -> tuple[str, ...]:
        """What the elements share that `nearest`, or else the reference, gets wrong."""
        residue = self._residue
        return residue.traits if residue else ()

    @property
    def _residue(self) -> Residue | None:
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
        residue = self._residue
        if residue and residue.examples:
            model = "nearest" if residue is self._remaining else "expected"
            sections.append(_example_lines(residue, residue.roles or self._roles, model))
        sections.append(list(self._notes))
        if self.blind_spots:
            sections[-1].append(
                f"This input cannot show or rule out: {', '.join(map(label, self.blind_spots))}. "
                "The inputs of `tilecast generate` can."
            )
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        residue = self._residue
        return {
            "matches": self.matches,
            "size": self.size,
            "reference": self._reference,
            "different": self.different,
            "different_in_parts": {name: count for name, (count, _) in self._parts.items()},
            "causes": [vars(cause) for cause in self.causes],
            "nearest": self.nearest and vars(self.nearest),
            "remaining": None if self.causes or not residue else residue.count,
            "traits": self.traits,
            "examples": [vars(example) for example in residue.examples] if residue else [],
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
                lines += _paste_lines(cause, "   ")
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
        count, traits, _, noun, _ = self._remaining
        if not count:
            lines = ["No known cause is proved. This fits, but on so little that it may be chance:"]
            return [[*lines, f"  - {self.nearest.text}", *_paste_lines(self.nearest)]]
        if self.nearest.rules:
            lines += ["Nearest are these rules:", *_rule_lines(self.nearest)]
        else:
            lines.append(f"Nearest is {self.nearest.title}: {self.nearest.text}.")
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
    return f", {'all of them ' * (count > 1)}{listed}"


def _singular(trait: str) -> str:
    if not trait.endswith(("inputs", "results")):
        return trait
    preposition, kind = trait.removesuffix("s").split(" ", 1)
    return f"{preposition} {'an' if kind.startswith('i') else 'a'} {kind}"


def _verdict(finding: Finding) -> str:
    if not finding.options:
        return f"Nothing else differs: {finding.text}."
    if finding.rules:
        count = len(finding.rules)
        return f"{'One rule matches' if count == 1 else f'{count} rules match'} every element:"
    return f"{finding.title} matches every element: {finding.text}."


def _rule_lines(finding: Finding) -> list[str]:
    return [f"  - {line}" for line in finding.rules]


def _paste_lines(finding: Finding, indent: str = "  ") -> list[str]:
    rows = [("options", join(finding.options))] if finding.options else []
    if finding.command and finding.options:
        rows.append(("reproduce", finding.command))
    rows += [
        ("except for" if finding.options else "to ignore", caveat) for caveat in finding.caveats
    ]
    return table(rows, indent) if rows else []


def _example_lines(residue: Residue, roles: tuple[str, ...], model: str) -> list[str]:
    rows = [(spell_index(e.index), *e.inputs, e.expected, e.dump) for e in residue.examples]
    return table([("index", *roles, model, "dump"), *rows], indent="")
