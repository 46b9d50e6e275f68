"""Every example of the released manual still runs, and prints what it showed: `make released`."""

import re
import subprocess
import sys

import pytest
from support.release import released_files
from support.shared import ROOT

PAGES = {
    name: text
    for name, text in released_files("README.md", "docs").items()
    if name.endswith(".md") and re.search(b"^```(python|sh)$", text, re.M)
}


@pytest.mark.parametrize("name", PAGES)
def test_examples(name, tmp_path):
    page, folder = tmp_path / "page.md", tmp_path / "work"
    page.write_bytes(PAGES[name])
    folder.mkdir()
    command = [sys.executable, ROOT / "tests" / "support" / "manual.py", page]
    outcome = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert outcome.returncode == 0, outcome.stderr
    assert int(outcome.stdout) > 0
