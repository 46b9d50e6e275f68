"""A slice of `seeded.py`."""

import runpy
from pathlib import Path

import pytest

seeded = runpy.run_path(str(Path(__file__).with_name("seeded.py")))

IN_PART = pytest.mark.xfail(strict=True, reason="its four faults are explained only in part")


@pytest.mark.parametrize("seed", [*range(10), pytest.param(10, marks=IN_PART), 11])
def test_the_printed_options_reproduce_a_dump_with_several_faults(seed):
    assert seeded["judge"](seeded["faulty_dump"](seed))[0] == "reproduced"


@pytest.mark.sweep
def test_the_printed_options_reproduce_95_percent_of_dumps_with_several_faults():
    verdicts = [seeded["judge"](seeded["faulty_dump"](seed))[0] for seed in range(20)]
    assert verdicts.count("reproduced") >= 19 and "wrong" not in verdicts, verdicts


@pytest.mark.parametrize("seed", range(6))
def test_random_corruption_gets_no_cause(seed):
    assert seeded["judge"](seeded["corrupted_dump"](seed)) == ("no cause", "")
