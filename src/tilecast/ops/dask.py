"""Running an operation on a Dask array chunk by chunk, when its result is asked for."""

import math
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.ops.creation import asarray


class LazyArray:
    """What `convert` returns for a Dask array: a Dask collection that computes to an `Array`.

    Its parts are ordinary Dask arrays. Those that are computed together convert each chunk once.
    """

    def __init__(self, results: Any, sample: Array) -> None:
        self._results = results  # a Dask array whose chunks are Arrays
        self._sample = sample  # an empty chunk

    @property
    def format(self) -> Format:
        return self._sample.format

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._results.shape)

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        return tuple(self._results.chunks)

    @property
    def codes(self) -> Any:
        return self._part(attrgetter("codes"))

    @property
    def element_flags(self) -> Any:
        asked = self._sample.element_flags is not None
        return self._part(attrgetter("element_flags")) if asked else None

    @property
    def flags(self) -> Any:
        """The flags of all elements, as a Dask array of one uint8 and no axes."""
        import dask.array

        ones = (1,) * len(self.shape)
        each = self._results.map_blocks(_flags_of, chunks=ones, meta=np.empty(ones, np.uint8))
        return dask.array.reduction(each, _union, _union, dtype=np.uint8)

    def to_dask(self) -> Any:
        """The exact values, in the dtype that `Array.to_numpy` gives them."""
        return self._part(methodcaller("to_numpy"))

    def compute(self, **options: Any) -> Array:
        import dask

        result: Array = dask.compute(self, **options)[0]
        return result

    def persist(self, **options: Any) -> "LazyArray":
        return LazyArray(self._results.persist(**options), self._sample)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.compute().__array__(dtype, copy)

    def __repr__(self) -> str:
        chunk = self._results.chunksize
        return f"LazyArray(shape={self.shape}, chunksize={chunk}, format={self.format})"

    def __dask_graph__(self) -> Any:
        return self._results.__dask_graph__()

    def __dask_layers__(self) -> Any:
        return self._results.__dask_layers__()

    def __dask_keys__(self) -> Any:
        return self._results.__dask_keys__()

    def __dask_tokenize__(self) -> Any:
        return ("tilecast", self._results.name)

    def __dask_postcompute__(self) -> Any:
        return _assemble, (len(self.shape),)

    def __dask_postpersist__(self) -> Any:
        rebuild, arguments = self._results.__dask_postpersist__()
        return _rebuild, (rebuild, arguments, self._sample)

    @property
    def __dask_optimize__(self) -> Any:
        return self._results.__dask_optimize__

    @property
    def __dask_scheduler__(self) -> Any:
        return self._results.__dask_scheduler__

    def _as_array(self) -> Array:
        return self.compute()

    def _part(self, take: Callable[[Array], Any]) -> Any:
        return self._results.map_blocks(take, meta=take(self._sample))


def is_lazy(values: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(values, module.Array | LazyArray)


def map_chunks(operation: Callable[..., Array], x: Any, out: Any, needs_index: bool) -> LazyArray:
    """`operation` takes a chunk and, if it needs that, each element's index in the whole array."""
    if out is not None:
        raise ArgumentError(
            "a Dask array is converted lazily and takes no out; store the result's codes instead"
        )
    if isinstance(x, LazyArray):
        chunks, empty = x._results, x._sample
    else:
        chunks, empty = x, asarray(np.zeros((0,) * x.ndim, x.dtype))
    sample = operation(empty)  # refuses bad arguments now, not in a worker
    if needs_index:
        if any(math.isnan(length) for length in chunks.shape):
            raise ArgumentError(
                "stochastic rounding needs each element's index, and the sizes of these chunks "
                "are unknown; call compute_chunk_sizes() first"
            )
        operation = partial(_with_index, operation)
    return LazyArray(chunks.map_blocks(operation, meta=sample.codes), sample)


def _with_index(operation: Callable[..., Array], chunk: Any, block_info: Any = None) -> Array:
    shape, spans = block_info[0]["shape"], block_info[0]["array-location"]
    index = np.zeros((), np.uint64)
    for length, (start, stop) in zip(shape, spans, strict=True):
        index = index[..., None] * np.uint64(length) + np.arange(start, stop, dtype=np.uint64)
    return operation(chunk, index)


def _flags_of(chunk: Array) -> NDArray[np.uint8]:
    return np.full((1,) * chunk.ndim, chunk.flags, np.uint8)


def _union(flags: NDArray[np.uint8], axis: Any, keepdims: Any) -> Any:
    return np.bitwise_or.reduce(flags, axis=axis, keepdims=keepdims)


def _rebuild(graph: Any, rebuild: Any, arguments: Any, sample: Array, **options: Any) -> LazyArray:
    return LazyArray(rebuild(graph, *arguments, **options), sample)


def _assemble(nested: Any, ndim: int, axis: int = 0) -> Array:
    """Joins chunks that come as lists within lists, one level an axis."""
    parts: list[Array] = [
        _assemble(part, ndim, axis + 1) if axis + 1 < ndim else part for part in nested
    ]
    if len(parts) == 1:
        return parts[0]
    each = [part.element_flags for part in parts if part.element_flags is not None]
    return Array(
        np.concatenate([part.codes for part in parts], axis),
        parts[0].format,
        int(np.bitwise_or.reduce([part.flags for part in parts])),
        np.concatenate(each, axis) if each else None,
    )
