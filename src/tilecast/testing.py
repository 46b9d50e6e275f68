"""Assertions for pytest and unittest."""

from typing import Any

from tilecast.golden.operands import PathOrValues
from tilecast.golden.verifying.api import verify

__all__ = ["assert_matches"]


def assert_matches(actual: PathOrValues, golden: PathOrValues, **options: Any) -> None:
    """Raises AssertionError, with the report of `tilecast verify`, unless the two match.

    Takes arrays, tensors, paths or tuples of them, and the options of `tilecast.golden.verify`.
    """
    __tracebackhide__ = True
    comparison = verify(actual, golden, **options)
    if not comparison:
        raise AssertionError(str(comparison))
