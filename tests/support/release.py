"""The releases, from the history of this repository."""

import io
import subprocess
import tarfile

import pytest

from support.shared import ROOT

RELEASES = ("65f4441", "7abd97e")  # oldest first


def released_files(release, *paths):
    """Their contents by name. A test is skipped where the history is absent."""
    try:
        command = ["git", "-C", ROOT, "archive", release, *paths]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"the release {release} is not in this tree's history", allow_module_level=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        return {x.name: files.extractfile(x).read() for x in files if x.isfile()}
