"""Each order of a sum by NumPy's own additions, in a scratch buffer as a kernel would have it.

They sum along the first axis.
"""

from functools import partial

import numpy as np


def worked_terms(length):
    return ((94 * np.arange(length) % 1009 - 504) / 7).astype(np.float32)


def _sequential(x, from_zero=True):
    total = x[0] + x.dtype.type(0) if from_zero else x[0]
    for row in x[1:]:
        total = total + row
    return total


def _pairwise(x):
    if len(x) == 1:
        return x[0]
    half = 1 << (len(x) - 1).bit_length() - 1
    return _pairwise(x[:half]) + _pairwise(x[half:])


def _instruction(x):
    register = np.zeros((256 // x.itemsize, *x.shape[1:]), x.dtype)
    register[: len(x)] = x
    return _pairwise(register)


def _halved(x, to_first):
    count = len(x) // 2
    scratch = x[0 : 2 * count : 2] + x[1::2]
    if len(x) % 2:
        scratch[0 if to_first else count - 1] += x[-1]
    return scratch


def _binary(x, to_first):
    return x[0] if len(x) == 1 else _binary(_halved(x, to_first), to_first)


def _row_950(x):
    lanes = 256 // x.itemsize
    return _sequential(
        np.array([_instruction(x[at : at + lanes]) for at in range(0, len(x), lanes)])
    )


def _lane_by_lane(x):
    register = np.zeros((256 // x.itemsize, *x.shape[1:]), x.dtype)
    for at in range(0, len(x), len(register)):
        vector = x[at : at + len(register)]
        register[: len(vector)] += vector
    return _pairwise(register)


def _row_a2(x):
    lanes = 256 // x.itemsize
    count, remain = divmod(len(x), lanes)
    if len(x) <= lanes:
        return _instruction(x)
    vectors = x[: count * lanes].reshape(count, lanes, *x.shape[1:])
    scratch = vectors.copy() if count == 1 else _halved(vectors, True)
    scratch[0, :remain] += x[count * lanes :]
    return _instruction(_binary(scratch, False))


def _special(x):
    def groups(y):
        return _pairwise(y.reshape(-1, 8, *y.shape[1:]).swapaxes(0, 1))

    sums = groups(x) if len(x) < 512 else groups(groups(x))
    return _pairwise(_pairwise(sums.reshape(-1, 8, *x.shape[1:])))


def _column_950(x):
    total = x[0]
    for at in range(1, len(x), 2):
        total = total + _pairwise(x[at : at + 2])
    return total


IN_NUMPY = {
    "sequential": _sequential,
    "pairwise": _pairwise,
    "lane-by-lane": _lane_by_lane,
    "950-row": _row_950,
    "950-column": _column_950,
    "950-binary": lambda x: _binary(x, False) if len(x) > 1 else _sequential(x),
    "a2-row": _row_a2,
    "a2-special": _special,
    "a2-column": partial(_sequential, from_zero=False),
    "a2-binary": partial(_binary, to_first=True),
}
