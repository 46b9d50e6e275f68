"""What users stored with a release opens whole. The release itself writes the files."""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from support import stored_by_release as stored
from support.command import tilecast
from support.process import run_python
from support.release import RELEASES, released_files

import tilecast as tc

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 11) or np.__version__ < "2", reason="a release needs newer versions"
)

COUNTS = {"arrays": 130, "blocks": 72, "models": 9}
LATER_COUNTS = {"doubtful_tables": 2, "later_models": 18, "pickles": 46, "cases": 7}


def check_array(name, type_name, says_its_type, options, codes):
    fmt = stored.own_format() if type_name == "E3M4" else tc.get_format(type_name)
    loaded = tc.load(name, None if says_its_type else fmt, **options)
    assert (loaded.format, loaded.codes.tolist()) == (fmt, codes), name


def check_doubtful_table(name, codes):
    """It could also be another tool's text, so it opens with the option that the error names."""
    with pytest.raises(tc.FileError, match="give the whole shape="):
        tc.load(name, "u8")
    assert tc.load(name, "u8", shape=np.shape(codes)).tolist() == codes


def check_blocks(name, fmt, shape, axis, parts):
    assert stored.part_codes(tc.load_blocks(name, fmt, shape, axis=axis)) == parts, name


def check_model(name, tensor, bits):
    assert stored.weight_bits(name, tensor) == bits, name


def check_pickle(name, fingerprint):
    assert stored.fingerprint(pickle.loads(Path(name).read_bytes())) == fingerprint, name


def check_case(name, inputs, options):
    """The stored golden is still the right result for the stored inputs."""
    files = [f"{name}/{stem}.bin" for stem in (*inputs, "golden")]
    outcome = tilecast("explain", *files, *options.split())
    assert outcome.status == 0, outcome


CHECKS = {
    "arrays": check_array,
    "doubtful_tables": check_doubtful_table,
    "blocks": check_blocks,
    "models": check_model,
    "later_models": check_model,
    "pickles": check_pickle,
    "torch_pickles": check_pickle,
    "cases": check_case,
}


@pytest.mark.parametrize("release", RELEASES)
def test_everything_that_a_release_wrote_opens(release, tmp_path, monkeypatch):
    for name, content in released_files(release, "src").items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    writer = Path(stored.__file__).read_text()
    run_python(writer, tmp_path, release, PYTHONPATH=os.fspath(tmp_path / "src"))
    monkeypatch.chdir(tmp_path)
    notes = json.loads(Path("notes.json").read_text())
    counts = COUNTS if release == RELEASES[0] else COUNTS | LATER_COUNTS
    assert {kind: len(notes[kind]) for kind in counts} == counts
    for kind, rows in notes.items():
        for row in rows:
            CHECKS[kind](*row)
