"""`make cann-slice` runs this after `pip install .` on Python 3.10, beside NumPy 1.26.4."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support.manual import run_in_shell, run_page
from support.shared import ROOT

import tilecast as tc


def test_the_install_left_numpy_alone_and_brought_no_ml_dtypes():
    assert sys.version_info[:2] == (3, 10)
    assert Path(tc.__file__).is_relative_to(sys.prefix)
    assert np.__version__ == "1.26.4"
    assert find_spec("ml_dtypes") is None


def test_only_an_array_of_ml_dtypes_needs_it():
    x = tc.convert([1.5, -3], "bfloat16")
    assert x.to_numpy().tolist() == [1.5, -3]
    assert tc.convert(x, "fp16").to_ml_dtypes().dtype == np.float16
    with pytest.raises(tc.MissingDependencyError, match="needs the package ml_dtypes"):
        x.to_ml_dtypes()


@pytest.mark.parametrize("suffix", ["npy", "safetensors", "csv"])
@pytest.mark.parametrize("format", ["bf16", "e4m3", "e2m1", "s4"])
def test_files_of_its_types_do_not_need_it(format, suffix, tmp_path):
    tc.save(path := tmp_path / f"x.{suffix}", tc.convert([1.0, -3.0], format))
    assert tc.load(path, format).tolist() == [1, -3]


def test_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page((ROOT / "README.md").read_text(), run_in_shell) > 0
