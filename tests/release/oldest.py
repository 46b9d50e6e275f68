"""Prints pip constraints for the oldest versions that pyproject.toml allows."""

import re
from pathlib import Path

import tomllib

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        if bound := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
