"""Runs the examples of a Markdown page in the current folder: python manual.py PAGE

`python` blocks share one namespace. Each `sh` command must exit with 0, or as its `# exits N` says.
A `text` block directly after either must be what it printed, with `...` for what is left out.
Blocks in any other language are not run. This needs only the standard library.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)


def run_commands(script):
    printed = ""
    for command in filter(None, script.replace("\\\n", " ").splitlines()):
        status = re.search(r"# exits (\d)$", command)
        done = subprocess.run(
            command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
        printed += done.stdout.decode()
        assert done.returncode == (int(status[1]) if status else 0), f"{command}\n{printed}"
    return printed


def run_page(page):
    """Returns how many blocks ran."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    namespace, count = {"__name__": "manual"}, 0
    for language, code, shown in _BLOCK.findall(page.read_text(encoding="utf-8")):
        if "import torch" in code and find_spec("torch") is None:
            continue
        if language == "sh":
            printed = run_commands(code)
        else:
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(code, page.name, "exec"), namespace)
            printed = stream.getvalue()
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.search(pattern, " ".join(printed.split())), f"{code}\nprints\n{printed}"
        count += 1
    return count


if __name__ == "__main__":
    del sys.path[0]  # the modules beside this one must not shadow what the examples import
    print(run_page(Path(sys.argv[1])))
