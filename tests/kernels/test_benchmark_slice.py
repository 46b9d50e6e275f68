"""A slice of `make kernels`: simulated kernels pass, and their planted faults fail."""

from importlib.util import find_spec

import pytest

pytest.importorskip("ml_dtypes")

from bench.kernels.cases import Case
from bench.kernels.catalog import KERNELS
from bench.kernels.device import NOWHERE
from bench.kernels.scoring import score

LIBRARIES = ("torch", "NumPy") if find_spec("torch") else ("NumPy",)


def outcomes(name, distribution):
    found = list(score(Case(KERNELS[name], distribution, seed=0), 3, LIBRARIES))
    if not found:
        pytest.skip("this kernel's golden needs torch")
    return found


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("name", KERNELS)
def test_legal_variants_pass_and_faults_fail(name):
    for outcome in outcomes(name, "normal"):
        assert outcome.status == ("fail" if outcome.fault else "pass"), (outcome, outcome.report)


@pytest.mark.sweep(every=13)
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("distribution", ["three values", "constant rows"])
def test_repeated_values_fail_no_legal_variant(name, distribution):
    for outcome in outcomes(name, distribution):
        assert outcome.fault or outcome.status != "fail", (outcome, outcome.report)


def test_every_fault_has_its_lines_in_each_golden():
    for kernel in KERNELS.values():
        case = Case(kernel, "normal", seed=0)
        for golden in filter(None, map(case.golden, LIBRARIES)):
            for fault in kernel.faults:
                assert bool(golden.lines_of(fault)) == (fault.at != NOWHERE), (kernel.name, fault)
