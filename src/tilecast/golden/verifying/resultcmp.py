"""The rule of PTO's tile tests, gaps included (pto-isa, tests/common/test_common.h, ResultCmp).

It computes in FP32. Here tilecast's own arithmetic does, so the host's modes change no verdict.
"""

from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.formats.catalog import FP32
from tilecast.golden.elements import Mask
from tilecast.ops.convert import convert

NAME = "pto-resultcmp"
USUAL_EPS = 1e-3
MOST_ZEROED = 1000
_NEARLY_ZERO = 0x358637BD  # the largest FP32 value that is at most 1e-6
_INFINITY = 0x7F800000


class Verdicts(NamedTuple):
    wrong: Mask
    zeroed: Mask  # the output is nearly zero, and the golden is not


def judge(actual: Array, golden: Array, eps: float) -> Verdicts:
    from tilecast.ops.arithmetic import divide, subtract

    got, wanted = convert(actual, FP32), convert(golden, FP32)
    error, limit = subtract(wanted, got), int(_single(eps).codes)
    # Against an infinite golden the relative error is a NaN, which exceeds nothing.
    wrong = _exceeds(error, limit) & _exceeds(divide(error, wanted), limit)
    wrong |= (_magnitude(got) > _INFINITY) != (_magnitude(wanted) > _INFINITY)
    return Verdicts(wrong, (_magnitude(got) <= _NEARLY_ZERO) & _exceeds(wanted, _NEARLY_ZERO))


def spared(size: int, eps: float) -> int:
    from tilecast.ops.arithmetic import multiply

    return int(multiply(_single(size), _single(eps)).item())


def _single(number: float) -> Array:
    return convert(np.float64(number), FP32)


def _magnitude(values: Array) -> Codes:
    return values.codes & 0x7FFFFFFF


def _exceeds(values: Array, limit: int) -> Mask:
    return (_magnitude(values) > limit) & (_magnitude(values) <= _INFINITY)
