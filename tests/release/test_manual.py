"""Every example in the README and the manual runs, and every link leads somewhere."""

import re
import subprocess
import sys

import pytest
from support.manual import has_examples, run_in_process, run_in_shell, run_page
from support.shared import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if has_examples(page.read_text())]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    """The README's commands start the installed program, as a new user's would."""
    monkeypatch.chdir(tmp_path)
    assert run_page(page.read_text(), run_in_shell if page == README else run_in_process) > 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", README.read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_manual_runs_the_example_of_a_linear_layer():
    _, code = (ROOT / "examples" / "mx_linear.py").read_text().split("\n\n", 1)
    assert any(code in page.read_text() for page in PAGES)


def test_demo():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], text=True)
    assert "Array([0.3125, 1.0, -2.5, 448.0, nan, 0.0, nan], format=E4M3" in printed
    assert re.findall(r"says True, and tilecast says:\s+(\w+)", printed) == ["PASS", "FAIL"]
