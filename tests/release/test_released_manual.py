"""Every example of a released manual still runs, and prints what it showed."""

from importlib.util import find_spec
from typing import NamedTuple

import pytest
from support.manual import has_examples, run_page
from support.release import RELEASES, released_files
from support.shared import ROOT


class Upgrade(NamedTuple):
    """A deliberate break. The example runs with `old` replaced by `new`."""

    page: str
    old: str
    new: str
    step: str  # words from the upgrade step in CHANGELOG.md


UPGRADES = []

PAGES = {
    (release, name): content.decode()
    for release in RELEASES
    for name, content in released_files(release, "README.md", "docs").items()
    if name.endswith(".md") and has_examples(content.decode())
}


def case(release, name):
    """`make test` runs the latest manual, and `make sweeps` the older ones."""
    return pytest.param(release, name, marks=() if release == RELEASES[-1] else pytest.mark.sweep)


@pytest.mark.parametrize(("release", "name"), [case(*key) for key in PAGES])
def test_examples(release, name, tmp_path, monkeypatch):
    text = PAGES[release, name]
    for upgrade in UPGRADES:
        if upgrade.page == name:
            text = text.replace(upgrade.old, upgrade.new)
    monkeypatch.chdir(tmp_path)
    assert run_page(text) > 0 or find_spec("torch") is None


def test_each_upgrade_changes_an_example_and_is_in_the_changelog():
    for upgrade in UPGRADES:
        assert any(upgrade.old in PAGES.get((release, upgrade.page), "") for release in RELEASES)
        assert upgrade.step in " ".join((ROOT / "CHANGELOG.md").read_text().split())
