"""Prints what pyproject.toml requires, for pip; with --oldest, pins every floor as a constraint."""

import re
import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings it

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def floors():
    """The oldest version of each package that users need, or may ask for by an extra."""
    extras = [group for name, group in PROJECT["optional-dependencies"].items() if name != "test"]
    bounds = (
        re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        for group in (PROJECT["dependencies"], *extras)
        for requirement in group
    )
    return {bound[1]: bound[2] for bound in bounds if bound}


if __name__ == "__main__":
    pins = [f"{package}=={version}" for package, version in floors().items()]
    print(*(pins if "--oldest" in sys.argv else PROJECT["dependencies"]), sep="\n")
