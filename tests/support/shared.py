"""Test data from outside the repository. A test that needs what is absent is skipped."""

import csv
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
VECTORS = ROOT.parent / "shared" / "vectors"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def vector_rows(name):
    """The rows of a file of results from the executable PTO specification."""
    if not VECTORS.is_dir():
        pytest.skip(f"the specification's vectors are not in {VECTORS}")
    with open(VECTORS / name, newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert rows
    return rows


@cache
def _download_model():
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(MODEL, "model.safetensors"))
    except Exception as error:
        return error


def model_file():
    """The weights of a small real model, as a safetensors file of BF16 tensors."""
    pytest.importorskip("huggingface_hub")
    found = _download_model()
    if isinstance(found, Exception):
        pytest.skip(f"{MODEL} cannot be downloaded: {found}")
    return found
