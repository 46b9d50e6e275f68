"""Large arrays are replayed in pieces, or once for each distinct value. No verdict may show it."""

import numpy as np
import pytest

import tilecast as tc

F16, F32 = np.float16, np.float32


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def assert_only_planted_errors_fail(golden, *inputs):
    """The errors are at both ends and all over, and so in every piece."""
    expected, dump = tc.golden.expect(golden, inputs), golden(*inputs).copy(order="C")
    assert expected.judge(dump).status == "pass"
    planted = np.linspace(0, dump.size - 1, 23).astype(int)
    dump.reshape(-1)[planted] = -1 - dump.reshape(-1)[planted] * 3
    verdict = expected.judge(dump)
    assert verdict.status == "fail"
    assert verdict.outputs["output"].positions.tolist() == planted.tolist()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((301, 499), 0), ((301, 499), 1), ((2, 151, 499), 0), ((1, 3, 50_001), 2), ((150_001,), 0)],
)
def test_sums_along_any_axis_and_operands_that_broadcast(shape, axis):
    random = np.random.default_rng(0)
    x, gain = random.standard_normal(shape, F32), random.random(shape[-1], F32)
    assert_only_planted_errors_fail(lambda x, gain: softmax(x * gain, axis) * gain, x, gain)


@pytest.mark.parametrize("special_rows", [np.s_[:120], np.s_[120:220], np.s_[220:]])
@pytest.mark.parametrize("special", [1, -np.inf])
def test_some_pieces_are_exact_or_masked_and_others_are_not(special_rows, special):
    x, y = np.random.default_rng(1).random((2, 301, 499), F32)
    x[special_rows], y[special_rows] = special, 2

    def golden(x, y):
        return np.maximum(x * y + y, 0)

    assert_only_planted_errors_fail(golden, x, y)


@pytest.mark.parametrize("dtype", [F16, F32])
def test_narrow_steps_allow_the_same_in_a_large_array_as_in_its_parts(dtype):
    def golden(x):
        narrow = (x * 1.7).astype(F16)
        return narrow / (np.exp(-narrow) + 1)

    def failures(x, dump):
        return tc.golden.expect(golden, (x,)).judge(dump).outputs["output"].positions

    random = np.random.default_rng(2)
    x = random.standard_normal((300, 400), F32).astype(dtype).T
    x[0, :4] = 0.0, -0.0, 6e-8, 3e4
    dump = golden(x).copy(order="C")
    dump.view(np.int16)[1:] += random.integers(0, 9, (399, 300), np.int16)
    parts = [300 * at + failures(x[at : at + 200], dump[at : at + 200]) for at in (0, 200)]
    whole = failures(x, dump)
    assert 0 < whole.size < x.size
    assert np.array_equal(whole, np.concatenate(parts))


@pytest.mark.parametrize("rows", [3, 301])
def test_a_skipped_cast_fails_although_a_wider_output_holds_the_unrounded_values(rows):
    x = np.random.default_rng(3).standard_normal((rows, 499), F32)
    expected = tc.golden.expect(lambda x: np.exp(x).astype(F16).astype(F32), (x,))
    assert expected.judge(np.exp(x).astype(F16).astype(F32)).status == "pass"
    assert expected.judge(np.exp(x)).outputs["output"].mismatches > 0.99 * x.size
