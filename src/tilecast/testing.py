"""Assertions for pytest and unittest."""

import warnings
from typing import Any

from tilecast.golden.judging.comparing import ZEROS_WOULD_PASS
from tilecast.golden.judging.verify import verify
from tilecast.golden.operand import PathOrValues

__all__ = ["assert_matches"]


def assert_matches(actual: PathOrValues, golden: PathOrValues, **options: Any) -> None:
    """Raises AssertionError, with the report of `tilecast verify`, unless the two match.

    Takes arrays, tensors, paths or tuples of them, and the options of `tilecast.golden.verify`.
    Warns if an output of only zeros would also have met the bound, unless `allow_zeros` is set.
    """
    __tracebackhide__ = True
    comparison = verify(actual, golden, **options)
    if not comparison:
        raise AssertionError(str(comparison))
    if ZEROS_WOULD_PASS in comparison.warnings and not options.get("allow_zeros"):
        warnings.warn(ZEROS_WOULD_PASS.removeprefix("Warning: "), stacklevel=2)
