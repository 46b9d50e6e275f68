"""The float route of sums against the integer body, under each control word of `routes.py`.

Flags are summed, so rows that raise the same ones run together, and then a few of them alone.
"""

import itertools
import os
from functools import partial
from unittest import mock

import numpy as np

import tilecast as tc
from proof.judge import MismatchError
from proof.routes import _HOSTS, MODES, _host, hard_codes

_TYPES = ("fp16", "fp16"), ("fp32", "fp32"), ("fp64", "fp64"), ("fp16", "fp32"), ("fp32", "fp64")
_ROWS = 64  # of every call, since the engine chooses its loop by the shape


def sweeps(size: int = 1 << 11) -> dict[str, partial]:
    return {
        f"route sum {source} in {accumulator} {mode}": partial(
            _sum, source, accumulator, mode, size
        )
        for (source, accumulator), mode in itertools.product(_TYPES, MODES)
    }


def _sum(source: str, accumulator: str, mode: str, size: int) -> int:
    count, size = 0, max(size, _ROWS)
    for length, order in itertools.product((3, 37), ("sequential", "pairwise")):
        total = partial(tc.sum, order=order, accumulator=accumulator, rounding=mode)
        x = hard_codes(source, size * length).reshape(size, length)
        if length > 3:  # or nearly every row would have a NaN
            x.codes[:, 2:][x.format.is_nan(x.codes[:, 2:])] = 1
        with mock.patch.dict(os.environ, TILECAST_ENGINE="numpy"):
            parts = [total(x[rows], element_flags=True) for rows in _in_calls(np.arange(size))]
        codes = np.concatenate([part.codes for part in parts])
        flags = np.concatenate([part.element_flags for part in parts])
        for raised in np.unique(flags):
            alike = np.flatnonzero(flags == raised)
            calls = [*_in_calls(alike), *(np.full(_ROWS, row) for row in alike[: size >> 7])]
            for rows, word in itertools.product(calls, _HOSTS):
                with _host(word):
                    result = total(x[rows])
                if result.flags != raised or not np.array_equal(result.codes, codes[rows]):
                    raise MismatchError(f"the {order} sums of {length} from row {rows[0]} differ")
        count += size
    return count


def _in_calls(rows: np.ndarray) -> np.ndarray:
    return np.resize(rows, (-(-rows.size // _ROWS), _ROWS))
