"""Every operation gives the same bits as on another host, or under other versions of NumPy."""

import json
import os
from pathlib import Path

import pytest
from support.operations import fingerprints


def test_fingerprints_equal_those_of_the_other_host(engine):
    if "TILECAST_OTHER_HOST" not in os.environ:
        pytest.skip("`make aarch64` and `make oldest` record the other host's fingerprints")
    assert fingerprints() == json.loads(Path(os.environ["TILECAST_OTHER_HOST"]).read_text())
