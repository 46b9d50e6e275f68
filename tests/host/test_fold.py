"""Strides and loops in the engine, against NumPy's own integer arithmetic."""

import numpy as np
import pytest

from tilecast.engine import Counter, Kernel, Port, Signal, Steps, fast_path, fold, run


def _product(a, b, c):
    (total,) = fold(lambda total, x, y: (total + x * y.resize(32),), (c,), a, b)
    return total, [Signal(4, total, 0xFFFFFF00)]


def _chunk_maxima(x):
    def add_chunk(total, chunk):
        (largest,) = fold(lambda largest, item: (largest.max(item),), (chunk[0],), chunk)
        return fast_path(largest == 0, lambda: (total,), lambda: (total + largest - chunk[-1],))

    zero = x[0][0].like(0)
    return *fold(add_chunk, (zero,), x), zero


PRODUCT = Kernel(_product, [Steps(32), Steps(8), Port(32)], [Port(32)])
CHUNK_MAXIMA = Kernel(_chunk_maxima, [Steps(16, lengths=(5, 3))], [Port(16)], 16)
MIX = Kernel(lambda a, b, i: (a * b + i, a & 1), [Port(32)] * 3, [Port(32)])


def words(*shape, dtype=np.uint32):
    return np.random.default_rng(shape).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.mark.parametrize(
    "m, k, n", [(1, 5, 1), (3, 0, 4), (7, 9, 3), (5, 4, 32), (9, 3, 77), (70, 8, 1), (60, 40, 333)]
)
def test_a_matrix_product(m, k, n, engine):
    a, b, c = words(m, k), words(k, n, dtype=np.uint8), words(m, n)
    expected = a @ b + c
    for left, right, out in (
        (a, b, np.empty_like(c)),
        (a.astype(">u4"), np.asfortranarray(b), np.empty((n, m), ">u4").T),
    ):
        steps = [np.broadcast_to(x, (k, m, n)) for x in (left.T[:, :, None], right[:, None])]
        each = np.empty((m, n), np.uint8)
        flags = run(PRODUCT, [*steps, c], [out], each)
        np.testing.assert_array_equal(out, expected)
        np.testing.assert_array_equal(each, (expected > 0xFFFFFF00) * 4)
        assert flags == each.max()


@pytest.mark.parametrize("shape", [(), (1,), (63,), (64,), (3, 131)])
def test_folds_nest_and_branch(shape, engine):
    x, out = words(5, 3, *shape, dtype=np.int16)[::-1], np.empty(shape, np.int16)
    run(CHUNK_MAXIMA, [x], [out])
    np.testing.assert_array_equal(out, (x.max(axis=1) - x[:, -1]).sum(axis=0, dtype=np.int16))


def test_steps_of_the_wrong_shape_are_refused(engine):
    for shape in ((5, 2, 8), (5, 3, 7), (5, 3), (5, 3, 8, 1)):
        with pytest.raises(ValueError, match="is not Steps"):
            run(CHUNK_MAXIMA, [words(*shape, dtype=np.int16)], [np.empty(8, np.int16)])


@pytest.mark.parametrize("shape", [(3, 5, 33), (2, 3, 4), (4, 9, 2100), (2, 2, 20_001)])
def test_rows_are_walked_where_they_lie(shape, engine):
    batches, rows, columns = shape
    a = words(batches, rows + 1, columns + 3)[::-1, 1:, 2:-1]
    index = np.arange(a.size, dtype=np.uint32).reshape(shape) + np.uint32(7)
    for b in (words(rows, 1), words(columns), words(batches, 1, 1)):
        memory = np.zeros((batches, rows, columns + 2), np.uint32)
        assert run(MIX, [a, np.broadcast_to(b, shape), Counter(7)], [memory[..., 1:-1]]) == 1
        np.testing.assert_array_equal(memory[..., 1:-1], a * b + index)
        assert not memory[..., [0, -1]].any()
