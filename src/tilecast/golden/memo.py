"""A short memory for results, since hundreds of candidate causes share most of their steps."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import Format
from tilecast.ops import arithmetic
from tilecast.ops import convert as conversion

_MOST_ELEMENTS = 2048
_MOST_RESULTS = 256


class _Frozen(NamedTuple):
    format: Format
    shape: tuple[int, ...]
    data: bytes


def _freeze(value: Any) -> Any:
    if not isinstance(value, Array):
        return value
    return _Frozen(value.format, value.shape, value.codes.tobytes())


def _thaw(value: Any) -> Any:
    if not isinstance(value, _Frozen):
        return value
    fmt = value.format
    return Array(np.frombuffer(value.data, fmt.code_dtype).reshape(value.shape), fmt)


def remembered(operation: Callable[..., Array]) -> Callable[..., Array]:
    """For a pure function of Arrays and hashable values."""

    @lru_cache(maxsize=_MOST_RESULTS)
    def recall(*arguments: Any, **options: Any) -> Array:
        return operation(*map(_thaw, arguments), **{k: _thaw(v) for k, v in options.items()})

    def call(*arguments: Any, **options: Any) -> Array:
        given = (*arguments, *options.values())
        if any(isinstance(value, Array) and value.size > _MOST_ELEMENTS for value in given):
            return operation(*arguments, **options)
        frozen = {name: _freeze(value) for name, value in options.items()}
        return recall(*map(_freeze, arguments), **frozen).copy()

    return call


convert = remembered(conversion.convert)
add, multiply, divide = map(remembered, (arithmetic.add, arithmetic.multiply, arithmetic.divide))
fma = remembered(arithmetic.fma)
