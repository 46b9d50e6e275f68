"""The package as users get it. This downloads dependencies, so `make installs` runs it apart.

Ascend's software holds its users to old versions of Python, NumPy and torch, and fails with others.
So the package is installed beside the floors, with no constraint that would protect them.
"""

import json
import os
import subprocess
import sys

import pytest
from release.requirements import floors
from support.shared import ROOT

import tilecast as tc

HELD = {name: floors()[name] for name in ("numpy", "torch")}


def run(*command, folder):
    outcome = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout


def pip(environment, *arguments):
    return run(environment / "bin" / "python", "-m", "pip", *arguments, folder=environment)


def held_versions(environment):
    listed = json.loads(pip(environment, "list", "--format=json"))
    versions = {x["name"].replace("-", "_"): x["version"] for x in listed}
    return {name: versions[name].removesuffix(".0") for name in HELD}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """torch is gigabytes, so only its record is there, which is all that pip consults."""
    folder = tmp_path_factory.mktemp("environment")
    run(os.environ["OLDEST_PYTHON"], "-m", "venv", folder, folder=folder)
    pip(folder, "install", "--no-compile", f"numpy=={HELD['numpy']}")
    record = next(folder.glob("lib/*/site-packages")) / f"torch-{HELD['torch']}.0.dist-info"
    record.mkdir()
    metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {HELD['torch']}.0\n"
    (record / "METADATA").write_text(metadata)
    return folder


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, folder=folder)
    return next((folder / "dist").glob("*.whl")).as_uri()


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    # The pip that comes with Python 3.10 takes a URL with no host for a path.
    return "git+" + ROOT.as_uri().replace("file://", "file://localhost", 1)


def test_the_floors_are_those_of_ascends_software(environment):
    version = run(environment / "bin" / "python", "--version", folder=environment)
    assert version.startswith("Python 3.10.")
    assert HELD == {"numpy": "1.24", "torch": "2.1"}


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_readme_runs_after_an_install_that_replaces_nothing(source, environment, tmp_path):
    python = environment / "bin" / "python"
    pip(environment, "uninstall", "--yes", "tilecast")
    pip(environment, "install", "--no-compile", f"tilecast[torch] @ {source(tmp_path)}")
    assert held_versions(environment) == HELD

    version = run(environment / "bin" / "tilecast", "--version", folder=tmp_path)
    assert version == f"tilecast {tc.__version__}\n"
    assert "verify" in run(environment / "bin" / "tilecast", "--help", folder=tmp_path)
    assert list(environment.glob("lib/*/site-packages/tilecast/py.typed"))
    runner = ROOT / "tests" / "support" / "manual.py"
    assert int(run(python, runner, ROOT / "README.md", folder=tmp_path)) >= 2
    assert "E4M3" in run(python, ROOT / "examples" / "demo.py", folder=tmp_path)


def test_the_other_extras_replace_nothing_either(environment, tmp_path):
    report = tmp_path / "report.json"
    pip(
        environment,
        "install",
        "--dry-run",
        "--report",
        report,
        f"{ROOT}[dask,ml-dtypes,plot,torch]",
    )
    planned = {
        x["metadata"]["name"].replace("-", "_") for x in json.loads(report.read_text())["install"]
    }
    assert {"dask", "matplotlib", "ml_dtypes"} <= planned
    assert not planned & HELD.keys()


@pytest.mark.parametrize(("python", "numpy"), [("3.11", "1.24"), ("3.12", "1.26")])
def test_the_extras_keep_numpy_1_on_later_pythons(python, numpy, tmp_path):
    finder = ROOT / "tests" / "release" / "find_python.sh"
    found = run(finder, python, "python", folder=tmp_path).strip()
    run(found, "-m", "venv", environment := tmp_path / "environment", folder=tmp_path)
    pip(environment, "install", "--no-compile", f"numpy=={numpy}")
    report = tmp_path / "report.json"
    pip(environment, "install", "--dry-run", "--report", report, f"{ROOT}[dask,ml-dtypes,plot]")
    planned = {x["metadata"]["name"] for x in json.loads(report.read_text())["install"]}
    assert "matplotlib" in planned
    assert "numpy" not in planned
