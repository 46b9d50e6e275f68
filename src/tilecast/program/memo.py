"""A short memory for small results. The hundreds of candidate causes share most of their steps.

It saves a fifth of the time that `explain` takes for a quantization.
"""

from collections.abc import Callable
from typing import Any

from tilecast.array import Array

_MOST_ELEMENTS = 2048
_MOST_RESULTS = 512
_results: dict[tuple[Any, ...], Array] = {}


def remembered(function: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
    """Calls a pure function of Arrays and hashable values, unless it was just called so."""
    given = (*arguments, *options.values())
    if any(isinstance(x, Array) and x.size > _MOST_ELEMENTS for x in given):
        return function(*arguments, **options)
    contents = (
        (x.format, x.shape, x.codes.tobytes()) if isinstance(x, Array) else x for x in given
    )
    if (result := _results.get(key := (function, *options, *contents))) is None:
        if len(_results) >= _MOST_RESULTS:
            _results.clear()
        result = _results[key] = function(*arguments, **options)
    return result.copy()
