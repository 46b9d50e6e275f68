"""The package as users get it. This downloads dependencies, so `make installs` runs it apart."""

import subprocess
import sys

import pytest
from support.shared import ROOT

import tilecast as tc


def run(*command, folder):
    outcome = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, folder=folder)
    return folder


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, folder=folder)
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_readme_runs_after_a_clean_install(source, environment, tmp_path):
    python = environment / "bin" / "python"
    run(python, "-m", "pip", "uninstall", "--yes", "tilecast", folder=tmp_path)
    run(python, "-m", "pip", "install", source(tmp_path), folder=tmp_path)

    version = run(environment / "bin" / "tilecast", "--version", folder=tmp_path)
    assert version == f"tilecast {tc.__version__}\n"
    assert "verify" in run(environment / "bin" / "tilecast", "--help", folder=tmp_path)
    assert list(environment.glob("lib/*/site-packages/tilecast/py.typed"))
    runner = ROOT / "tests" / "support" / "manual.py"
    assert int(run(python, runner, ROOT / "README.md", folder=tmp_path)) >= 2
    assert "E4M3" in run(python, ROOT / "examples" / "demo.py", folder=tmp_path)
