"""The last release, from the history of this repository."""

import io
import subprocess
import tarfile

import pytest

from support.shared import ROOT

RELEASE = "65f4441"


def released_files(*paths):
    """Their contents by name. A test is skipped where the history is absent."""
    try:
        command = ["git", "-C", ROOT, "archive", RELEASE, *paths]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"the release {RELEASE} is not in this tree's history", allow_module_level=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        return {x.name: files.extractfile(x).read() for x in files if x.isfile()}
