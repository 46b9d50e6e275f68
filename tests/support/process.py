"""Running a program in a new Python, for what would disturb or crash this one."""

import os
import subprocess
import sys
import textwrap

from support.shared import ROOT


def run_python(program, *arguments, **environment):
    """It must succeed. It can import `support`."""
    outcome = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests"), **environment},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert outcome.returncode == 0, outcome.stderr
    return outcome
