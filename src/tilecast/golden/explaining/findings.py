"""From a candidate to what the user reads and pastes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilecast.control import Rounding
from tilecast.formats import Codes
from tilecast.golden.elements import code_and_value, counted, differs, is_nan
from tilecast.golden.explaining.command_line import Origin, changed_options, reproducing_command
from tilecast.golden.explaining.placements import Storage
from tilecast.golden.explaining.regional import nan_rules
from tilecast.golden.explaining.search import Candidate, applied
from tilecast.golden.job import Job
from tilecast.golden.operations.rules import Outcome, Rule, without_rules

NAN_BITS, PADDING = "nan-bits", "padding"
_MODES = {mode.value for mode in Rounding} | {"hybrid"}


@dataclass(frozen=True)
class Finding:
    """One cause, or a few that act together."""

    names: tuple[str, ...]
    text: str
    options: tuple[str, ...]  # to add to `explain` or `generate`
    command: str | None = None  # writes the dump again, if the inputs are files
    caveats: tuple[str, ...] = ()  # what the options leave unreproduced
    rules: tuple[str, ...] = ()  # a line for each part, if some act in one region only

    @property
    def title(self) -> str:
        return " + ".join(map(label, self.names))


class Account(NamedTuple):
    """A finding before it is spelled as options."""

    named: list[tuple[str, str]]  # the name and the text of each departure
    job: Job
    stored: dict[str, object]
    pad: int
    caveats: tuple[str, ...]
    rules: tuple[str, ...]


class Padding(NamedTuple):
    named: list[tuple[str, str]]
    caveats: list[str]
    code: int


def padding_of(storage: Storage, given: int) -> Padding:
    held = storage.padding()
    if not held.size or (held == given).all():
        return Padding([], [], given)
    if (held != held[0]).any():
        caveat = "the padding; verify with --valid, or with the row stride"
        return Padding([(PADDING, "the padding holds other data")], [caveat], given)
    text = f"the padding holds {code_and_value(int(held[0]), storage.dump.format)}"
    return Padding([(PADDING, text)], [], int(held[0]))


def label(name: str) -> str:
    return name.upper() if name in _MODES else name


@dataclass(frozen=True)
class Describer:
    job: Job
    pad: int
    origin: Origin | None

    def finding(self, candidate: Candidate, outcome: Outcome, is_whole: bool) -> Finding:
        named, job, stored, pad, caveats, rules = self.account(candidate, outcome, is_whole)
        return Finding(
            names=tuple(name for name, _ in named),
            text="; ".join(text for _, text in named),
            options=changed_options(self.job, job, stored),
            command=reproducing_command(job, self.origin, stored, pad) if self.origin else None,
            caveats=caveats,
            rules=rules,
        )

    def account(self, candidate: Candidate, outcome: Outcome, is_whole: bool) -> Account:
        """If the candidate matches as a whole, NaN codes and padding are settled too."""
        storage, numeric = candidate.storage, candidate.numeric
        job, pad, caveats = applied(self.job, numeric), self.pad, []
        causes = [cause for cause in numeric if not isinstance(cause, Rule)]
        rules = [cause for cause in reversed(numeric) if isinstance(cause, Rule)]
        named = [(cause.name, cause.text) for cause in (*causes, *rules)] + list(storage.causes)
        reach = _reach(job, outcome, storage.read()) if rules else {}

        if is_whole:
            nans, unmatched = self._nan_rules(job, candidate, outcome, may_fit=not rules)
            job = applied(job, nans)
            named += [(rule.name, rule.text) for rule in reversed(nans)]
            if unmatched:
                named.append((NAN_BITS, "NaNs have other bits, such as a sign or a payload"))
                caveats.append(f"the bits of {counted(unmatched, 'NaN')}; verify with --equal-nan")

            padding = padding_of(storage, pad)
            named, caveats, pad = named + padding.named, caveats + padding.caveats, padding.code
            if (
                job.destination.bits == 4
                and not storage.is_packed
                and storage.dump.words.max() > 0xF
            ):
                caveats.append("the copies of the sign in the high nibbles")
            if storage.has_tail:
                caveats.append("what follows the last row")

        stored = dict(storage.changes) | (
            {"pad": job.destination.hex(pad)} if pad != self.pad else {}
        )
        lines = tuple(text + reach.get(name, "") for name, text in named) if rules else ()
        return Account(named, job, stored, pad, tuple(caveats), lines)

    def _nan_rules(
        self, job: Job, candidate: Candidate, outcome: Outcome, may_fit: bool
    ) -> tuple[list[Rule], int]:
        """What gives the dump's NaN codes, or else how many differ."""
        output, storage = outcome.output.codes, candidate.storage
        at = np.flatnonzero(is_nan(output, job.destination))
        at = at[storage.is_written(at)]
        held = storage.read(at)
        unmatched = int(np.count_nonzero(held != output[at]))
        part = job.select(lambda values: values[at])
        rules = nan_rules(part, output[at], held, output.size) if unmatched and may_fit else None
        return (rules, 0) if rules else ([], unmatched)


def _reach(job: Job, outcome: Outcome, held: Codes) -> dict[str, str]:
    """For each rule, in how many elements it has the last word, and in how many it is right."""
    rules, ruled_by = without_rules(job)[1], outcome.ruled_by
    misses = np.bincount(ruled_by[differs(outcome.output, held)], minlength=len(rules) + 1)
    counts = (int(np.count_nonzero(ruled_by == number)) for number in range(1, len(rules) + 1))
    return {
        rule.name: f" ({f'only {count - missed:,} of ' * bool(missed)}{counted(count, 'element')})"
        for rule, count, missed in zip(rules, counts, misses[1:].tolist(), strict=True)
    }
