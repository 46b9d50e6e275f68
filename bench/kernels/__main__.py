"""Scores the verdicts and the causes on simulated kernels, and measures their cost."""

import argparse
import os
from collections.abc import Iterator
from itertools import product

# On one thread the CPU time is steady, and BLAS always adds in the same order.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from bench import harness
from bench.harness import Table, verdict
from bench.kernels import causes, cost
from bench.kernels.cases import Case
from bench.kernels.catalog import DISTRIBUTIONS, KERNELS, ORDINARY
from bench.kernels.scoring import Outcome, score


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.kernels", description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"some of: {', '.join(KERNELS)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="tune only below 100")
    parser.add_argument("--inputs", nargs="+", choices=DISTRIBUTIONS, default=DISTRIBUTIONS)
    parser.add_argument("--devices", type=int, default=16, help="legal devices for each case")
    parser.add_argument("--only", choices=["verdicts", "causes", "cost"])
    parser.add_argument("--reports", action="store_true", help="print the report of each miss")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(KERNELS):
        parser.error(f"there is no kernel {min(unknown)!r}")
    names = options.kernels or list(KERNELS)

    def cases() -> Iterator[Case]:
        for seed, name, distribution in product(options.seeds, names, options.inputs):
            yield Case(KERNELS[name], distribution, seed)

    if options.only in (None, "verdicts"):
        outcomes = [outcome for case in cases() for outcome in score(case, options.devices)]
        _print_misses(outcomes, options.reports)
        _print_scores(outcomes)
    if options.only in (None, "causes"):
        causes.report((x for x in cases() if x.distribution in ORDINARY), options.reports)
    if options.only in (None, "cost"):
        cost.report(names)
    print(f"\n{len(harness.missed)} targets missed", *harness.missed, sep="\n  ")


def _print_misses(outcomes: list[Outcome], with_reports: bool) -> None:
    misses: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.status != ("fail" if outcome.fault else "pass"):
            misses.setdefault(str(outcome), []).append(outcome)
    for line, alike in misses.items():
        print(line if len(alike) == 1 else f"{line}, {len(alike)} times")
        if with_reports:
            print(alike[0].report, end="\n\n")


def _print_scores(outcomes: list[Outcome]) -> None:
    for title in ("distribution", "kernel", "library"):
        headings = "Faults", "Fail", "Unsure", "Pass", "Legal", "Pass", "Unsure", "Fail"
        table = Table(f"By {title}", f"{title.capitalize()}:", *headings)
        for value in dict.fromkeys(getattr(outcome, title) for outcome in outcomes):
            faulty, legal = _split([x for x in outcomes if getattr(x, title) == value])
            cells = _counts(faulty, "fail", "unsure", "pass")
            table.row(value, *cells, *_counts(legal, "pass", "unsure", "fail"))

    faulty, legal = _split(outcomes)
    headings = f"Faults that fail, of {len(faulty):,}", f"Legal that fail, of {len(legal):,}"
    table = Table("Beside the usual tolerances", "Judge:", *headings)
    for name, fails in {
        "tilecast": lambda x: x.status == "fail",
        "Ascend's precision standards": lambda x: not x.vendor_passes,
        "The defaults of `torch.testing.assert_close`": lambda x: not x.torch_passes,
    }.items():
        table.row(name, *(f"{sum(map(fails, group)):,}" for group in (faulty, legal)))

    ordinary = [x for x in legal if x.distribution in ORDINARY]
    table = Table("Targets", "Share:", "Per cent", "Target")
    for name, group, status, target in [
        ("Faults that fail", faulty, "fail", {"at_least": 98}),
        ("Legal variants that fail", legal, "fail", {"at_most": 0}),
        ("Legal variants that pass, on ordinary inputs", ordinary, "pass", {"at_least": 95}),
    ]:
        if group:
            share = 100 * sum(x.status == status for x in group) / len(group)
            table.row(name, share, verdict(share, **target))


def _split(outcomes: list[Outcome]) -> tuple[list[Outcome], list[Outcome]]:
    return [x for x in outcomes if x.fault], [x for x in outcomes if not x.fault]


def _counts(outcomes: list[Outcome], *statuses: str) -> list[str]:
    counts = [sum(x.status == status for x in outcomes) for status in statuses]
    return [f"{count:,}" for count in (len(outcomes), *counts)]


if __name__ == "__main__":
    main()
