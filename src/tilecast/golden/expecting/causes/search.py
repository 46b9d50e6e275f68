"""The search for the edits of a record under which a dump passes, and what counts as proof."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from tilecast.golden.expecting.causes.catalog import KINDS, EditedRecording, with_edits
from tilecast.golden.expecting.causes.distance import Dumps, is_clearly_worse
from tilecast.golden.expecting.causes.edit import Account, Edit, Kind, Scope, edited
from tilecast.golden.expecting.causes.sites import Sites
from tilecast.golden.expecting.causes.stage import SLACK, Stage, is_retyped
from tilecast.golden.expecting.deciding import Decision, decide
from tilecast.golden.expecting.following import Subject, Trial
from tilecast.golden.sampling import choice_bits
from tilecast.program.recorded.estimate import Values

Progress = Callable[[float, float], None]  # takes the work that is done, and all the work

MOST_EDITS = 2
_MOST_JUDGED = 10  # accounts that may fail before the search gives up
# A cause leaves at most this share of the wrong elements off, and that share of all elements.
_MOST_LEFT, _STRAYS = 0.2, 0.002
_MARGIN_BITS = 24  # for the choice among all kinds and sites, and odds of a thousand to one
_SIMPLER_BITS = 12  # an account that takes so many more bits than an equal one is a coincidence


class Search:
    """`causes` has the accounts that are proved, and `nearest` the best one that is not."""

    def __init__(self, trial: Trial, decisions: Mapping[str, Decision]) -> None:
        self._trial, recording = trial, trial.subject.recording
        self.plain, self.given = recording, Account()
        if isinstance(recording, EditedRecording):
            self.plain, self.given = recording.plain, recording.account
        self.record = self.plain.record
        self.dumps = Dumps(trial, decisions)
        self._needed = {x.name for x in self.record.leading_to(self.dumps.steps)}
        self._unfailed = {name for name, x in decisions.items() if x.status == "unsure"}
        self.start = Stage(self.record, self.dumps, self.given, ())
        self.sites = Sites(self.record, lambda steps: {steps[-1], *self.start.suspects(steps)})
        self.causes: list[Account] = []
        self.nearest: Account = ()

    def run(self, progress: Progress, most_edits: int) -> None:
        stage, edits = self.start, [x for kind in KINDS.values() for x in self._edits_of(kind)]

        def show(share: float) -> None:
            progress(len(stage.account) + share, most_edits)

        for depth in range(most_edits):
            ranked = stage.rank(edits, self._elsewhere, show)
            if not ranked:
                break
            self.causes = self._proved(stage, ranked)
            # An edit that only fits the legal noise of the other elements leads nowhere.
            before, after, failing = stage.costs(), stage.costs(ranked[0]), self.dumps.failing
            is_nearer = after[failing].sum() <= 0.95 * before[failing].sum()
            if self.causes or not (is_nearer and is_clearly_worse(before, after, 0)):
                break
            self.nearest = (*stage.account, ranked[0])
            if depth + 1 < most_edits:
                stage = Stage(self.record, self.dumps, self.given, self.nearest)
        # Functions in a narrow type may be an ulp off, so such a kernel's bits cannot be predicted.
        # But the edit comes nearer only if the kernel shares most of its roundings.
        for edit in filter(is_retyped, self.nearest):
            if not self.causes and is_clearly_worse(self.start.costs(), self.start.costs(edit), 0):
                accounts = dict.fromkeys([(replace(edit, options={}),), (edit,)])
                self.causes = list(islice(filter(self.passes, accounts), 1))

    def _edits_of(self, kind: Kind, *, with_aliases: bool = False) -> Iterator[Edit]:
        """The kind at each site where it applies, with no amount yet."""
        sites = self.sites
        if kind.scope is Scope.VALUE:
            places = sites.with_aliases if with_aliases else sites.results_and_operands
        else:
            places = sites.lines if kind.scope is Scope.LINES else sites.places
        seen = set()
        for site in places + ([sites.everywhere] if kind.is_habit else []):
            edit = Edit(kind, site)
            steps = tuple(x for x, _ in edit.targets(self.record) if x.name in self._needed)
            if steps and (steps, site.operand) not in seen:
                seen.add((steps, site.operand))
                yield Edit(kind, site._replace(steps=steps) if site.text else site)

    def _elsewhere(self, edit: Edit) -> list[Edit]:
        moved = (replace(edit, site=x.site) for x in self._edits_of(edit.kind, with_aliases=True))
        return [x for x in moved if x != edit and any(x.targets(self.record))]

    def passes(self, account: Account) -> bool:
        recording = with_edits(self.plain, (*self.given, *account))
        trial = Trial(Subject(recording, self._trial.subject.names), self._trial.dumps)
        return all(
            x.status == "pass" or (x.status == "unsure" and name in self._unfailed)
            for name, x in decide(trial).items()
        )

    def bits(self, account: Account) -> float:
        return sum(x.bits(self.record) for x in account)

    def _proved(self, stage: Stage, ranked: list[Edit]) -> list[Account]:
        """The simplest accounts that pass, of those that are about as near to the dump as any."""
        best, proved, failed = stage.costs(ranked[0]), dict[Account, float](), set[Account]()
        # Equal causes at other steps round in other places, so they must not need to do as well.
        slack = SLACK * float(stage.costs().sum() - best.sum())

        def is_covered(account: Account) -> bool:
            return any(_is_covered(account, self.bits(account), *x) for x in proved.items())

        def attempt(account: Account) -> bool:
            if is_covered(account):
                return True
            costs = self.start.costs(*account)
            if account in failed or is_clearly_worse(costs, best, slack + _SIMPLER_BITS):
                return False
            if len(failed) < _MOST_JUDGED and self._is_predicted(account, costs):
                if self.passes(account):
                    proved[account] = self.bits(account)
                else:
                    failed.add(account)
            return account in proved

        for edit in sorted(ranked, key=lambda x: x.bits(self.record)):
            if not is_covered((*stage.account, edit)):
                any(attempt((*stage.account, x)) for x in stage.simplest(edit))
        failed.clear()
        for account in list(proved):
            limit = stage.distance(account, [stage.sample]) * (1 - SLACK)
            limit += SLACK * stage.distance(stage.account, [stage.sample]) + 4
            for at, edit in enumerate(account):
                for moved in (x for x in self._elsewhere(edit) if x not in account):
                    other = (*account[:at], moved, *account[at + 1 :])
                    if stage.distance(other, [stage.sample]) <= limit:
                        attempt(other)
        order = {name: n for n, name in enumerate(KINDS)}
        return sorted(proved, key=lambda x: (proved[x], order[x[-1].kind.name]))

    def _is_predicted(self, account: Account, after: Values) -> bool:
        """A cause must give the errors, and not only allow them, and do so beyond chance."""
        before, failing = self.start.costs(), self.dumps.failing
        left, wrong = (np.count_nonzero(x > 1) for x in (after, before))
        if left > _MOST_LEFT * wrong + _STRAYS * before.size:
            return False
        if 2 * after[failing].sum() > before[failing].sum():
            return False
        evidence = float(before.sum() - after.sum())
        if not any(x.region for x in account):  # it has also told which elements fail
            evidence += choice_bits(before.size, failing.size)
        needed = self.bits(account) + _MARGIN_BITS * len(account)
        if evidence < needed:  # a few elements are enough if it gives their last bits too
            baseline = self.start.baseline
            runs = (baseline.run(edited(self.record, (*self.given, *x))) for x in ((), account))
            before, after = (self.dumps.costs(x, in_ulp=True) for x in runs)
            evidence = float(before.sum() - after.sum())
        return evidence >= needed


def _is_covered(account: Account, bits: float, other: Account, other_bits: float) -> bool:
    """Whether a cause that is proved already is far simpler, or says as much about its lines."""
    lines = tuple(map(_line, account))
    is_simpler = other_bits < bits
    is_here = tuple(map(_line, other)) == lines or (None in lines and is_simpler)
    is_alike = [x.kind for x in account] == [x.kind for x in other]
    # If the error is one factor, a length or the like may well give that number by chance.
    is_mimicked = account[-1].kind.name == "factor" and not other[-1].kind.is_habit
    is_unlikely = other_bits + _SIMPLER_BITS < bits and not is_mimicked
    return (is_here and (is_simpler or is_alike)) or is_unlikely


def _line(edit: Edit) -> tuple[str, int] | None:
    step = edit.site.steps[-1]
    return (step.file, step.line) if edit.site.text else None
