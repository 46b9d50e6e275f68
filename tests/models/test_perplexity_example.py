import importlib.util
import os
import subprocess
import sys

import pytest
from support.shared import ROOT, model_file


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
def test_four_bit_weights_cost_some_perplexity():
    model_file()
    options = ("--formats", "mxfp4", "--windows", "1", "--length", "96")
    command = [sys.executable, ROOT / "examples/perplexity.py", *options]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # torch's threads spin on a busy machine
    result = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    lines = result.stdout.splitlines()
    published, mxfp4 = (float(line.split()[-1]) for line in lines[-2:])
    assert lines[-1].split()[:2] == ["mxfp4", "block"]
    assert 1 < published < mxfp4 < 3 * published
