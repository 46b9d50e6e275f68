"""Every example in the README and the manual runs, and every link leads somewhere."""

import re
import subprocess
import sys

import pytest
from support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if re.search("^```(python|sh)$", page.read_text(), re.M)]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(page, tmp_path):
    if page.name == "models.md":
        pytest.importorskip("torch")
    command = [sys.executable, ROOT / "tests" / "support" / "manual.py", page]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert outcome.returncode == 0, outcome.stderr
    assert int(outcome.stdout) > 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_page_of_the_linear_layer_runs_its_example():
    _, code = (ROOT / "examples" / "mx_linear.py").read_text().split("\n\n", 1)
    assert code in (ROOT / "docs" / "matrix-kernels.md").read_text()


def test_demo():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], text=True)
    assert "Array([0.3125, 1.0, -2.5, 448.0, nan, 0.0, nan], format=E4M3" in printed
