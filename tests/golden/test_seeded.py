"""A slice of `seeded.py`."""

import runpy
from pathlib import Path

import pytest

seeded = runpy.run_path(str(Path(__file__).with_name("seeded.py")))


@pytest.mark.parametrize("seed", range(12))
def test_the_printed_options_reproduce_a_dump_with_several_faults(seed):
    assert seeded["judge"](seeded["faulty_dump"](seed))[0] == "reproduced"


@pytest.mark.parametrize("seed", range(6))
def test_random_corruption_gets_no_cause(seed):
    assert seeded["judge"](seeded["corrupted_dump"](seed)) == ("no cause", "")
