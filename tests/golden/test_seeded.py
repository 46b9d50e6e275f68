"""A slice of `seeded.py`."""

import runpy
from pathlib import Path

import pytest

seeded = runpy.run_path(str(Path(__file__).with_name("seeded.py")))


@pytest.mark.sweep
def test_the_printed_options_reproduce_95_percent_of_dumps_with_several_faults():
    verdicts = [seeded["judge"](seeded["faulty_dump"](seed))[0] for seed in range(20)]
    assert verdicts.count("reproduced") >= 19 and "wrong" not in verdicts, verdicts


@pytest.mark.parametrize("seed", range(6))
def test_random_corruption_gets_no_cause(seed):
    assert seeded["judge"](seeded["corrupted_dump"](seed)) == ("no cause", "")
