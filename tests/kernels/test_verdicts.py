"""What is legal, what a verdict says, and which dumps it takes."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilecast as tc

F16, F32 = np.float16, np.float32


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, F32)


X = draw(64, 256)


def rms_norm(x):
    return (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)).astype(bfloat16)


def in_turn(x):
    return np.cumsum(x, -1)[..., -1]


def status(golden, inputs, dump):
    return tc.golden.expect(golden, inputs).judge(dump).status


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("variety", [1, 2, 3, 16, 10_000])
def test_no_order_of_addition_fails_however_few_values_there_are(variety, seed):
    random = np.random.default_rng([variety, seed])
    values = random.standard_normal(variety, F32) + seed % 2
    x, w = random.choice(values, (4, 4096)), random.choice(values, (4096, 3))
    sums = tc.golden.expect(lambda x: (x * x).sum(-1), (x,))
    for terms in (x * x, np.sort(x * x), np.sort(x * x)[:, ::-1]):
        assert sums.judge(in_turn(terms)).status == "pass"
    products = tc.golden.expect(np.matmul, (x, w))
    assert products.judge(in_turn(x[:, None] * w.T)).status == "pass"
    assert products.judge(x[:, 64:] @ w[64:]).status == "fail"


def test_a_row_that_is_mostly_one_value_fails_no_plain_loop():
    x = np.abs(draw(400, 8192))
    x[:, 500:] = x[:, :1]
    assert status(lambda x: x.sum(-1), (x,), in_turn(x)) == "pass"


def test_fp16_steps_may_be_fused_and_their_constants_rounded_or_not():
    x, y = X.astype(F16), X[::-1].astype(F16)
    expected = tc.golden.expect(lambda x, y: x * 1.702 + y, (x, y))
    for constant in (1.702, float(F16(1.702))):
        product = x.astype(float) * constant
        for term in (product, product.astype(F16)):
            assert expected.judge((term + y).astype(F16)).status == "pass"
    assert expected.judge((x.astype(float) * 1.71 + y).astype(F16)).status == "fail"


def test_fp16_steps_are_bounded_alike_in_a_large_broadcast_array():
    def golden(x, scale):
        return np.exp(x).T / np.sqrt(scale) + np.tanh(x[:, 0])

    inputs = draw(200, 100).astype(F16), np.array([3], F16)
    expected, dump = tc.golden.expect(golden, inputs), golden(*inputs)
    assert expected.judge(dump).status == "pass"
    dump[99, 199] *= 1.02
    assert [x.index for x in expected.judge(dump).outputs["output"].first] == [(99, 199)]


def test_a_bias_may_be_added_before_a_product_is_rounded():
    x, w = X.astype(F16), draw(256, 32, seed=1).astype(F16)
    fused = (x.astype(F32) @ w.astype(F32) + w[0]).astype(F16)
    expected = tc.golden.expect(lambda x, w: x @ w + w[0], (x, w))
    assert expected.judge(fused).status == expected.judge(x @ w + w[0]).status == "pass"
    assert expected.judge(fused * F16(1.003)).status == "fail"


def test_indices_may_be_dumped_in_a_narrower_type():
    expected = tc.golden.expect(lambda x: x.argmax(1), (X,))
    assert expected.judge(X.argmax(1).astype(np.int32)).status == "pass"
    assert expected.judge(X.argmax(1).astype(np.int8)).status == "fail"


@pytest.mark.parametrize("rounding", ["rne", "rtz", "rtp"])
def test_an_fp16_function_may_be_off_by_an_ulp_and_no_more(rounding):
    x = X.astype(F16)
    powers = tc.convert(np.exp(x.astype(float)), "fp16", rounding=rounding).to_ml_dtypes()
    assert status(np.exp, (x,), powers) == "pass"
    assert status(np.exp, (x,), (powers.view(np.uint16) + 2).view(F16)) == "fail"
    total = powers.sum(-1, dtype=F32)
    assert status(lambda x: np.exp(x).astype(F32).sum(-1), (x,), total) == "pass"


@pytest.mark.parametrize("count", [2, 3, 8])
def test_ties_away_from_zero_fail_after_a_sum_of_any_length(count):
    def golden(x):
        return x.astype(F32).sum(0).astype(bfloat16)

    x = draw(count, 4096).astype(bfloat16)
    assert status(golden, (x,), in_turn(x.astype(F32)[::-1].T).astype(bfloat16)) == "pass"
    assert status(golden, (x,), tc.convert(x.astype(F32).sum(0), "bf16", rounding="rna")) == "fail"


def test_a_product_with_a_reciprocal_may_tip_every_tie():
    x = (np.arange(257, 512, 2) * 41).astype(F32)
    for reciprocal in (np.nextafter(F32(1 / 41), F32(side)) for side in (0, 1)):
        dump = (x * reciprocal).astype(bfloat16)
        assert status(lambda x: (x / 41).astype(bfloat16), (x,), dump) == "pass"


def test_a_bias_shows_through_the_noise_of_an_inner_cast():
    def mixed(scores, v, shift=0.0):
        e = np.exp(scores + shift)
        return e.astype(bfloat16).astype(F32) @ v / e.sum(-1, keepdims=True)

    inputs = X, draw(256, 128, seed=1)
    expected = tc.golden.expect(lambda *x: mixed(*x).astype(bfloat16), inputs)
    online = mixed(*inputs, shift=0.3)
    assert expected.judge(online.astype(bfloat16)).status == "pass"
    verdict = expected.judge(tc.convert(online, "bf16", rounding="rtz"))
    assert verdict.status == "fail"
    assert "nearer to zero" in str(verdict)


def test_an_error_that_all_terms_of_a_sum_share_fails_no_right_kernel():
    def golden(x, add_up=lambda x: x.sum(-1)):
        centred = x - add_up(x)[:, None] / x.shape[-1]
        return centred @ np.ones((x.shape[-1], 1), F32) + x[:, :1]

    x = draw(64, 4096) + 100
    assert status(golden, (x,), golden(x, in_turn)) != "fail"


def test_a_variance_that_cancels_to_nothing_fails_no_right_kernel():
    def golden(x, add_up=lambda x: x.sum(-1)):
        return 1 / np.sqrt(add_up(x * x) / 256 - (add_up(x) / 256) ** 2)

    x = X.copy()
    x[:5] = x[:5, :1]
    with np.errstate(all="ignore"):
        expected, dump = tc.golden.expect(golden, (x,)), golden(x, in_turn)
    assert expected.judge(dump).status != "fail"
    dump[0] = np.nan
    assert expected.judge(dump).status == "unsure"
    dump[9] *= 1.001
    assert expected.judge(dump).status == "fail"


def test_a_near_tie_in_rounding_to_integers_allows_its_two_neighbours_only():
    x = np.arange(0.5, 100, dtype=F32) * 3
    expected = tc.golden.expect(lambda x: np.rint(x / 3).clip(-127, 127).astype(np.int8), (x,))
    statuses = [expected.judge(np.arange(100, dtype=np.int8) + x).status for x in (0, 1, 2, -2)]
    assert statuses == ["pass", "pass", "fail", "fail"]


def test_indices_are_unsure_if_rounding_alone_decides_them():
    expected = tc.golden.expect(lambda x: (x * 1e-3 + 1e4).argmax(1), (X,))
    assert expected.judge(X.argmax(1)).status == "unsure"


def sinkhorn(x, epsilon=1e-6):
    y = np.exp(x)
    for axis in (-1, -2) * 20:
        y = y / (y.sum(axis, keepdims=True) + epsilon)
    return y


def newton(x, epsilon=0):
    root = x
    for _ in range(40):
        root = root * (1.5 + epsilon - 0.5 * root * root / x)
    return root


@pytest.mark.parametrize(
    ("golden", "x"), [(sinkhorn, draw(32, 4, 4)), (newton, np.linspace(0.1, 2, 99, dtype=F32))]
)
def test_errors_that_cancel_in_an_iteration_are_not_added_up(golden, x):
    expected = tc.golden.expect(golden, (x,))
    assert expected.judge(golden(x.astype(float)).astype(F32)).status == "pass"
    assert expected.judge(golden(x, 1e-4)).status == "fail"
    assert expected.resolution["output"] < 500


def test_an_anchor_restores_power_and_confines_a_fault():
    def golden(x):
        hidden = (x + 3e4) - 3e4
        return hidden, hidden * 1.1

    hidden = golden(X)[0]
    alone = tc.golden.expect(lambda x: golden(x)[1], (X,))
    assert alone.judge(hidden * 1.1001).status == "pass"
    anchored = tc.golden.expect(golden, (X,))
    assert anchored.judge((hidden, hidden * 1.1001)).status == "fail"
    assert anchored.resolution["1"] < 10 < 10_000 < alone.resolution["output"]
    verdict = anchored.judge((hidden + 1, (hidden + 1) * 1.1))
    assert [x.status for x in verdict.outputs.values()] == ["fail", "pass"]


def test_an_anchor_may_be_a_part_of_a_step_and_may_have_been_moved():
    def golden(x, cache):
        hidden = (x + 3e4) - 3e4
        cache[[5, 2]] = hidden[:2, ::-1]
        return {"y": hidden * 1.1}

    expected = tc.golden.expect(golden, (X, cache := np.zeros((8, 256), F32)))
    y = golden(X, cache)["y"]
    for row, wanted in ((1, "fail"), (2, "pass")):
        dump = y.copy()
        dump[row] *= 1.0001
        assert expected.judge({"y": dump, "cache": cache}).status == wanted


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -np.inf, 0, 1])
def test_nan_and_infinity_stand_only_for_themselves(wrong):
    x = np.array([-1, 0, np.inf, 1, np.e, np.nan], F32)
    for golden in (np.log, lambda x: np.log(x).astype(F16)):
        with np.errstate(all="ignore"):
            expected, right = tc.golden.expect(golden, (x,)), golden(x)
        assert expected.judge(right).status == "pass"
        for at in range(x.size):
            dump = right.copy()
            dump[at] = wrong
            is_same = np.allclose(dump, right, equal_nan=True)
            assert expected.judge(dump).status == ("pass" if is_same else "fail")


def test_a_value_at_the_edge_of_overflow_may_go_either_way():
    x = np.array([65520 * 3, 65000 * 3, 66000 * 3], F32)
    with np.errstate(all="ignore"):
        expected = tc.golden.expect(lambda x: (x / 3).astype(F16), (x,))
    for first in (65504, np.inf):
        assert expected.judge(np.array([first, 65000, np.inf], F16)).status == "pass"
    assert expected.judge(np.array([65504, np.inf, 65504], F16)).outputs["output"].mismatches == 2


@pytest.mark.parametrize("golden", [rms_norm, np.exp, lambda x: x @ X.T])
def test_an_error_as_large_as_the_resolution_is_seen_in_nine_of_ten_elements(golden):
    expected, right = (
        tc.golden.expect(golden, (X,)),
        golden(X.astype(float)).astype(golden(X).dtype),
    )
    resolution, words = expected.resolution["output"], f"u{right.itemsize}"

    def seen(steps):
        dump = (right.view(words) + np.array(steps, words)).view(right.dtype)
        return expected.judge(dump).outputs["output"].mismatches / right.size

    assert seen(resolution) > 0.88 > seen(resolution // 2)
    assert f"An error of {resolution:,} ulp would have been seen" in str(expected.judge(right))


def test_a_failure_says_where_how_far_and_how_many(tmp_path):
    dump = rms_norm(X)
    dump.view(np.uint16)[16:32, 64:96] += 3
    verdict = tc.golden.expect(rms_norm, (X,)).judge(dump)
    assert not verdict
    assert str(verdict).startswith("FAIL: 512 of 16,384 BF16 elements (64x256) outside")
    assert "lies in [16:32, 64:96]" in str(verdict)
    assert "median error is 3 ulp" in str(verdict)
    report = json.loads(json.dumps(verdict.to_dict(), allow_nan=False))["outputs"]["output"]
    assert (report["status"], report["mismatches"]) == ("fail", 512)
    assert report["first"][0]["index"] == [16, 64]
    assert float(report["first"][0]["expected"]) == pytest.approx(float(rms_norm(X)[16, 64]))
    pytest.importorskip("matplotlib")
    verdict.plot(tmp_path / "where.svg")
    assert "FAIL: 512" in (tmp_path / "where.svg").read_text()


def test_a_dump_may_be_a_file_with_a_layout_or_codes_or_padded(tmp_path):
    expected, right = tc.golden.expect(rms_norm, {"x": X}), rms_norm(X)
    for name in ("y.bin", "y.safetensors", "y.txt"):
        tc.save(tmp_path / name, right)
        assert expected.judge(tmp_path / name).status == "pass"
    tc.save(tmp_path / "nz.bin", right, layout="nz")
    assert expected.judge(tmp_path / "nz.bin").status == "fail"
    assert expected.judge(tmp_path / "nz.bin", layout="nz").status == "pass"
    assert expected.judge(right.view(np.uint16)).status == "pass"
    assert expected.judge(np.pad(right, (0, 8)), valid=(64, 256)).status == "pass"


def pair(x):
    return {"y": x * 1.1, "is_positive": x > 0}


@pytest.mark.parametrize(
    ("dump", "said"),
    [
        (X, "has 2 outputs"),
        ({"y": X}, "none for is_positive"),
        ({"y": X, "is_positive": X > 0, "z": X}, "no output 'z'"),
        ((X.astype(F16), X > 0), "holds FP16, but the golden gives FP32"),
        ((X.T, X > 0), "has the shape 256x64, but the golden gives 64x256"),
        ((X[:1], X > 0), "has the shape 1x256"),
    ],
)
def test_a_dump_that_does_not_suit_the_golden_is_an_error(dump, said):
    expected = tc.golden.expect(pair, (X,))
    assert expected.judge(pair(X)).status == "pass"
    with pytest.raises(tc.Error, match=said):
        expected.judge(dump)


@pytest.mark.parametrize(
    ("function", "inputs", "said"),
    [
        (np.exp, X, "must be a tuple"),
        (X, (X,), "must be a function"),
        (lambda x: None, (X,), "no array"),
    ],
)
def test_a_wrong_call_is_an_error(function, inputs, said):
    with pytest.raises(tc.Error, match=said):
        tc.golden.expect(function, inputs)


def test_an_error_in_the_golden_shows_its_line_and_nothing_of_the_recording():
    def golden(x):
        return x @ x

    with pytest.raises(ValueError, match="matmul") as caught:
        tc.golden.expect(golden, (X,))
    assert caught.traceback[-1].name == "golden"
    assert caught.value.__context__ is None


def test_changing_the_inputs_or_the_dump_later_changes_no_verdict():
    x, dump = X.copy(), np.exp(X)
    expected = tc.golden.expect(np.exp, (x,))
    x[:] = 0
    assert expected.judge(dump).status == "pass"
    dump[3, 4] = 9
    verdict = expected.judge(dump)
    dump[3, 4] = 7
    assert verdict.outputs["output"].worst.actual == 9


def test_a_kernel_that_writes_nothing_never_passes():
    def golden(x, y):
        x += y * np.float16(0.003)
        x += y * np.float16(0.001)

    x, y = (draw(8, 64) / 10 + 5).astype(np.float16), draw(8, 64).clip(-1, 1).astype(np.float16)
    expected = tc.golden.expect(golden, (x, y))
    verdict = expected.judge({"x": x})
    assert verdict.status == "unsure"
    assert "writes nothing" in str(verdict)
    golden(x, y)
    assert expected.judge({"x": x})


def test_an_empty_output_beside_others_needs_an_empty_dump():
    x = draw(8, 64)
    expected = tc.golden.expect(lambda x: (x[:0] * 3, x * 3), (x,))
    assert expected.judge((x[:0], x * 3))
    assert expected.judge((x[:0], x)).status == "fail"
    with pytest.raises(ValueError, match="shape"):
        expected.judge((x, x * 3))


def test_large_integers_are_ranked_and_reported_by_their_lowest_bits():
    x = np.random.default_rng(0).permutation(64) + 2**60
    expected = tc.golden.expect(lambda x: (x.argsort(), x + 1), (x,))
    assert expected.judge((x.argsort(), x + 1))
    verdict = expected.judge((np.arange(64), x))
    assert verdict.outputs["0"].status == "fail"
    assert verdict.outputs["1"].worst.ulp == 1


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16])
def test_a_mask_that_is_an_output_may_decide_each_near_tie_either_way(dtype):
    def golden(a, b):
        mask = (a + b) * np.float32(3) > np.float32(0.9)
        return mask.astype(dtype), np.where(mask, a, -b).sum(-1)

    random = np.random.default_rng(0)
    i, j = random.integers(0, 4, (2, 8, 64))
    a, b = (x.astype(np.float32) / 10 for x in (i, j))
    expected = tc.golden.expect(golden, (a, b))
    right = np.where(i + j == 3, random.random(i.shape) < 0.5, i + j > 3)
    for mask, wanted in ((right, "pass"), (right | (i + j == 2), "fail"), (right & False, "fail")):
        assert expected.judge((mask.astype(dtype), np.where(mask, a, -b).sum(-1))).status == wanted


@pytest.mark.parametrize(
    "after",
    [
        lambda d: d**1.5,
        lambda d: d / (d.sum(-1, keepdims=True) + np.float32(1e-3)),
        lambda d: np.concatenate([d[:, 1:], d[:, :2].prod(-1, keepdims=True)], -1),
    ],
)
def test_a_zero_that_rounding_may_have_moved_keeps_its_error(after):
    x = draw(64, 256)
    limits = x.sum(-1, np.float64, keepdims=True).astype(np.float32) - np.arange(16, dtype=x.dtype)

    def golden(x, limits, add_up=lambda x: x.sum(-1, keepdims=True)):
        return after(np.maximum(add_up(x) - limits, 0))

    right = golden(x, limits, lambda x: x.cumsum(-1)[:, -1:])
    assert status(golden, (x, limits), right) == "pass"
    assert status(golden, (x, limits), right + np.float32(0.01)) == "fail"


@pytest.mark.parametrize("golden", [lambda x: 1 / (1 + np.exp(-x)), lambda x: x / (1 + np.exp(-x))])
def test_a_kernel_may_avoid_the_overflow_of_a_divisor(golden):
    x = np.linspace(-100, 20, 512, dtype=np.float32)
    with np.errstate(over="ignore"):
        assert status(golden, (x,), golden(x.astype(float)).astype(np.float32)) == "pass"
        assert status(golden, (x,), np.where(x < -90, np.float32(1e-30), golden(x))) == "fail"


def test_a_range_of_floats_may_be_computed_in_another_way():
    def golden(x):
        return np.linspace(-1, 1, 256, dtype=np.float32) * x

    x, steps = draw(4, 256), np.arange(256, dtype=np.float32)
    assert status(golden, (x,), (steps * np.float32(2 / 255) - 1) * x) == "pass"
    assert status(golden, (x,), (steps * np.float32(2 / 256) - 1) * x) == "fail"


def test_a_last_cast_from_integers_to_fp32_must_round_to_nearest():
    x = np.random.default_rng(0).integers(-(2**30), 2**30, 512, np.int32)
    expected = tc.golden.expect(lambda x: x.astype(np.float32), (x,))
    assert expected.judge(x.astype(np.float32))
    assert expected.judge(tc.convert(x, "fp32", rounding="rtz")).status == "fail"


def test_a_file_option_for_an_unknown_output_is_an_error():
    x = draw(8, 64)
    with pytest.raises(ValueError, match="layout is given for 'Y'"):
        tc.golden.expect(lambda x: {"y": x * 3}, (x,)).judge({"y": x * 3}, layout={"Y": "nz"})
