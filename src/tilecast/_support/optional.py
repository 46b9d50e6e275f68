"""Imports of the packages that users may not have."""

import importlib
from types import ModuleType

from tilecast.errors import MissingDependencyError


def require(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingDependencyError(
            f"{purpose} needs the package {package}: pip install {package}"
        ) from error
