"""Imports of the packages that users may not have."""

import importlib
from types import ModuleType

import numpy as np

from tilecast.errors import MissingDependencyError


def require(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        # Unless NumPy is pinned, pip may replace it to suit the package's newest release.
        raise MissingDependencyError(
            f"{purpose} needs the package {package}: pip install {package} numpy=={np.__version__}"
        ) from error
