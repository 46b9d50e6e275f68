"""Asks for the causes of every fault that fails, and compares them with what was planted."""

import enum
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import tilecast as tc
from bench.harness import Table, verdict
from bench.kernels.cases import Case, Golden
from bench.kernels.device import EVERYWHERE, NOWHERE, Fault, Kind

_OF_30_STEPS = "query_projection"
# Patterns for the names of the causes that describe each kind of fault.
_NAMES = {
    Kind.TRUNCATES: "rtz",
    Kind.TIES_AWAY: "rna",
    Kind.FLUSHES: "flush",
    Kind.SATURATES: "saturate",
    Kind.EXTRA_CAST: "via-.*|inputs-in-.*|cast-to-.*",
    Kind.SKIPPED_CAST: "no-cast",
    Kind.ALL_FP16: "all-in-fp16",
    Kind.ESTIMATE: ".*estimate",
    Kind.TERM_LEFT_OUT: "without-.*|constant|zeros",
    Kind.WRONG_CONSTANT: "constant|factor",
    Kind.NARROW_ACCUMULATOR: "(summed|lanes)-in-fp16",
    Kind.TAIL_DROPPED: "k-tail",
    Kind.PADDING_ADDED: "k-extra",
    Kind.TRANSPOSED: "transposed|by-columns",
    Kind.WRONG_STRIDE: "stride",
    Kind.SHIFTED: ".*shift",
    Kind.STALE_TILE: ".*shift",
    Kind.PAIRED_OTHERWISE: "pairs-.*|.*zipped",
    Kind.WRONG_LOGIC: ".*",
    Kind.UNWRITTEN_TILE: "fill|zeros",
}


class Answer(enum.Enum):
    TRUE = "True"  # every cause that is listed has the fault's place and its kind
    AMONG_OTHERS = "True, among others"
    NONE = "No cause"
    WRONG_KIND = "Wrong kind"  # at the right line, or with no line
    WRONG_LINE = "Wrong line"


@dataclass(frozen=True)
class Search:
    where: str
    kernel: str
    fault: Fault
    answer: Answer
    seconds: float
    report: str

    @property
    def is_miss(self) -> bool:
        return self.answer is not (Answer.NONE if self.is_corruption else Answer.TRUE)

    @property
    def is_corruption(self) -> bool:
        return self.fault.kind is Kind.CORRUPTION


def search(case: Case, libraries=("torch", "NumPy")) -> Iterator[Search]:
    for golden in filter(None, map(case.golden, libraries)):
        where = f"{case.kernel.name} in {golden.library}, {case.distribution}, seed {case.seed}"
        expected = tc.golden.expect(golden.function, golden.inputs)
        for dump in case.faulty_dumps():
            result = expected.judge(dump.argument)
            if result.status == "fail":
                start = time.process_time()
                found = result.causes
                seconds = time.process_time() - start
                answer = _answer(found, golden, dump.fault)
                yield Search(where, case.kernel.name, dump.fault, answer, seconds, str(result))


def _answer(causes, golden: Golden, fault: Fault) -> Answer:
    lines = golden.lines_of(fault)
    are_true = [_is_true(cause, lines, fault) for cause in causes]
    if any(are_true):
        return Answer.TRUE if all(are_true) else Answer.AMONG_OTHERS
    named = {cause.step.line for cause in causes if cause.step}
    if named and named.isdisjoint(lines):
        return Answer.WRONG_LINE
    return Answer.WRONG_KIND if causes else Answer.NONE


def _is_true(cause, lines: set[int], fault: Fault) -> bool:
    if fault.kind is Kind.CORRUPTION:
        return False
    is_there = cause.step.line in lines if cause.step else fault.at in (EVERYWHERE, NOWHERE)
    return is_there and any(re.fullmatch(_NAMES[fault.kind], name) for name in cause.names)


def report(cases: Iterable[Case], with_reports: bool) -> None:
    searches = []
    for found in (x for case in cases for x in search(case)):
        searches.append(found)
        if found.is_miss:
            what = f"{found.fault.kind.value} at {found.fault.at}"
            print(f"{found.where}: {what}: {found.answer.value.lower()}", flush=True)
            if with_reports:
                print(found.report, end="\n\n")

    table = Table("Causes", "Fault:", "Failed", *(answer.value for answer in Answer))
    for kind in Kind:
        if answers := [x.answer for x in searches if x.fault.kind is kind]:
            counts = len(answers), *map(answers.count, Answer)
            table.row(kind.value.capitalize(), *(f"{count:,}" for count in counts))

    planted = [x.answer for x in searches if not x.is_corruption]
    true = planted.count(Answer.TRUE) + planted.count(Answer.AMONG_OTHERS)
    share = 100 * true / max(len(planted), 1)
    wrong = sum(x.answer is Answer.WRONG_LINE for x in searches)
    invented = sum(x.is_corruption and x.is_miss for x in searches)
    table = Table("Targets for causes", "Figure:", "Value", "Target")
    table.row(f"Per cent of {len(planted):,} with a true cause", share, verdict(share, at_least=80))
    table.row("Wrong lines", f"{wrong:,}", verdict(wrong, at_most=0))
    table.row("Random corruptions with a cause", f"{invented:,}", verdict(invented, at_most=0))
    if seconds := [x.seconds for x in searches if x.kernel == _OF_30_STEPS]:
        table.row("Longest search on 30 steps, s", max(seconds), verdict(max(seconds), at_most=30))
    table.row("Longest search of all, s", max((x.seconds for x in searches), default=0), "")
