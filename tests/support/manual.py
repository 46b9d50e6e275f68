"""Runs the examples of a Markdown page in the current folder: python manual.py PAGE

`python` blocks share one namespace. Each `sh` command must exit with 0, or as its `# exits N` says.
A `text` block directly after either must be what it printed, with `...` for what is left out.
Blocks in any other language are not run. This needs only the standard library and tilecast.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)
_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"$`]*"|\s#.*""")
_NEEDS_TORCH = re.compile(r"\b(import|from) torch\b|\btc\.torch\b")


def has_examples(text):
    return _BLOCK.search(text) is not None


def run_in_shell(command):
    """Returns the exit status and all that was printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        shell=True,
        env={**os.environ, "PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    return done.returncode, done.stdout.decode()


def run_in_process(command):
    """As `run_in_shell`, but a plain `tilecast` line does not start Python again."""
    unquoted = _QUOTED_OR_COMMENT.sub("", command)
    if not command.startswith("tilecast ") or re.search(r"[|&;<>$`*?~(]", unquoted):
        return run_in_shell(command)
    from tilecast.cli.app import main

    stream, status = io.StringIO(), 0
    with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        try:
            main(shlex.split(command, comments=True)[1:])
        except SystemExit as stop:
            status = stop.code or 0
    return status, stream.getvalue()


def _run_commands(script, run_command):
    printed = ""
    for command in filter(None, script.replace("\\\n", " ").splitlines()):
        expected = re.search(r"# exits (\d)$", command)
        status, output = run_command(command)
        printed += output
        assert status == (int(expected[1]) if expected else 0), f"{command}\n{printed}"
    return printed


def run_page(text, run_command=run_in_process):
    """Returns how many blocks ran. Without torch, the blocks that need it are left out."""
    namespace, count = {"__name__": "manual"}, 0
    for language, code, shown in _BLOCK.findall(text):
        if _NEEDS_TORCH.search(code) and find_spec("torch") is None:
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("default")  # as outside pytest, where a warning stops nothing
            if language == "sh":
                printed = _run_commands(code, run_command)
            else:
                with contextlib.redirect_stdout(io.StringIO()) as stream:
                    exec(compile(code, "<example>", "exec"), namespace)
                printed = stream.getvalue()
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.search(pattern, " ".join(printed.split())), f"{code}\nprints\n{printed}"
        count += 1
    return count


if __name__ == "__main__":
    del sys.path[0]  # the modules beside this one must not shadow what the examples import
    print(run_page(Path(sys.argv[1]).read_text(encoding="utf-8"), run_in_shell))
