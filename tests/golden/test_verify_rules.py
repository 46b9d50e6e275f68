"""Wider goldens, enclosures, a share of mismatches and the vendor's ResultCmp."""

import math
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc

verify = tc.golden.verify
INF, NAN = math.inf, math.nan


def wrong_places(*operands, **options):
    return [found.index[0] for found in verify(*operands, show=10**6, **options).first]


def nudged(values, seeded, steps=3):
    codes = values.view(f"u{values.itemsize}")
    return (codes + seeded.integers(-steps, steps + 1, values.size).astype(codes.dtype)).view(
        values.dtype
    )


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [(np.float16, np.float32), (np.float32, np.float64), (ml_dtypes.bfloat16, np.float32)],
)
def test_a_tolerance_is_measured_from_the_wider_golden_itself(narrow, wide):
    seeded = np.random.default_rng(1)
    golden = seeded.uniform(0.5, 60, 300).astype(wide)
    nearest = golden.astype(narrow)
    actual, eps = nudged(nearest, seeded, 1), float(ml_dtypes.finfo(narrow).eps)
    pairs = [(Fraction(float(a)), Fraction(float(g))) for a, g in zip(actual, golden, strict=True)]
    for rtol, atol in ((eps / 4, 0), (eps, 0), (0, 8 * eps), (eps / 8, eps)):
        bound = Fraction(rtol), Fraction(atol)
        expected = [n for n, (a, g) in enumerate(pairs) if abs(a - g) > bound[1] + bound[0] * g]
        assert 0 < len(expected) < 300
        assert wrong_places(actual, golden, rtol=rtol, atol=atol) == expected
    assert wrong_places(actual, golden, golden_format=wide) == [*np.flatnonzero(actual != nearest)]
    assert verify(actual, golden, max_ulp=1) and verify(nearest, golden, max_ulp=0)


def test_a_wider_golden_in_files_and_in_the_report():
    golden = np.float64([1.0004, 70000, NAN, -1e-30])
    np.save("golden.npy", golden)
    golden.tofile("golden.bin")
    np.float16([1, INF, -NAN, -0.0]).tofile("output.bin")
    command = ["verify", "output.bin", "--format", "fp16"]
    assert tilecast(*command, "golden.bin", "--golden-format", "fp64").status == 0
    assert tilecast(*command, "golden.npy", "--standard", "ascend-float").status == 0
    assert tilecast(*command, "golden.npy").status == 2
    outcome = tilecast(*command, "golden.npy", "--atol", "1e-4", "--json")
    assert (outcome.status, outcome.json["golden_format"]) == (1, "FP64")
    assert [x["golden"]["value"] for x in outcome.json["first"]] == ["1.0004"]
    assert (
        "give the type"
        in tilecast("verify", "output.bin", "golden.npy", "--golden-format", "fp64").err
    )


@pytest.mark.parametrize(
    ("actual", "golden", "message"),
    [
        (np.int8([1, 44]), np.int32([1, 300]), r"300 at .*1.*S8 does not reach"),
        (np.uint8([255]), np.int16([-1]), "U8 does not reach"),
        (tc.convert([448], "e4m3"), np.float32([1000]), "E4M3 does not reach"),
        (tc.convert([6], "e2m1"), np.float32([INF]), "does not reach"),
        (tc.convert([0], "e2m1"), np.float32([NAN]), "does not reach"),
        (np.float32([1]), np.float16([1]), "convert the golden"),
        (np.float16([1]), tc.convert([1], "bf16"), "convert the golden"),
        (np.int8([1]), np.uint16([1]), "convert the golden"),
        (np.int8([1]), np.float32([1]), "convert the golden"),
    ],
)
def test_a_golden_that_does_not_fit_the_output(actual, golden, message):
    with pytest.raises(tc.Error, match=message):
        verify(actual, golden, max_ulp=1)


def test_wider_integers():
    assert wrong_places(np.int8([-128, 5, 9]), np.int64([-127, 5, 7]), atol=1) == [2]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, ml_dtypes.float8_e5m2])
def test_an_enclosure_against_plain_comparisons(dtype):
    seeded = np.random.default_rng(2)
    drawn = np.sort(seeded.integers(-40, 40, (3, 500)), axis=0)
    lower, golden, upper = drawn.astype(dtype)
    actual = seeded.integers(-40, 40, 500).astype(dtype)
    outside = np.flatnonzero((actual < lower) | (actual > upper)).tolist()
    assert wrong_places(actual, golden, enclosure=(lower, upper)) == outside
    assert verify(lower.copy(), golden, enclosure=(lower, upper))


@pytest.mark.parametrize(
    ("lower", "golden", "upper", "admitted"),
    [
        (0, 1, 2, "0 -0 2"),
        (-0.0, -0.0, -0.0, "0 -0"),
        (2, 65504, INF, "2 inf"),
        (NAN, NAN, NAN, "nan -nan"),
        (2, 3, NAN, "2 inf nan -nan"),
        (-INF, 1, INF, "0 -0 2 -1 inf -inf nan -nan"),
        (INF, INF, INF, "inf"),
    ],
)
def test_the_special_ends_of_an_enclosure(lower, golden, upper, admitted):
    options = {"enclosure": (np.float16([lower]), np.float16([upper])), "allow_zeros": True}
    for word in ("0", "-0", "2", "-1", "inf", "-inf", "nan", "-nan"):
        passed = verify(np.float16([float(word)]), np.float16([golden]), **options).passed
        assert passed == (word in admitted.split()), word


def test_an_enclosure_in_files():
    golden = np.arange(32 * 32, dtype=np.float16).reshape(32, 32)
    for name, step in (("golden", 0), ("golden.lower", -1), ("golden.upper", 2), ("output", 2)):
        tc.save(f"{name}.bin", golden + np.float16(step), layout="nz")
    command = [
        "verify",
        "output.bin",
        "golden.bin",
        "--format",
        "fp16",
        "--shape",
        "32x32",
        "--layout",
        "nz",
    ]
    assert tilecast(*command).status == 1
    outcome = tilecast(*command, "--enclosure")
    assert outcome.status == 0 and "within the enclosure" in outcome.out
    assert tilecast(*command, "--enclosure", "--max-ulp", "1").status == 1
    assert tilecast(*command, "--lower", "golden.lower.bin", "--upper", "golden.bin").status == 1
    for lower, upper, message in [
        ("golden.upper.bin", "golden.lower.bin", "outside its enclosure"),
        ("golden.bin", "output.bin", "the same file"),
        ("golden.bin", "none.bin", "none.bin"),
    ]:
        outcome = tilecast(*command, "--lower", lower, "--upper", upper)
        assert outcome.status == 2 and message in outcome.err
    Path("golden.upper.bin").write_bytes(bytes(2))
    assert tilecast(*command, "--enclosure").status == 2


def test_wider_ends_are_rounded_as_the_output_was():
    ends = np.float64([1.0002]), np.float64([1.0004])
    assert verify(np.float16([1]), np.float64([1.0003]), enclosure=ends)
    assert not verify(np.float16([1.001]), np.float64([1.0003]), enclosure=ends)


@pytest.mark.parametrize(("share", "most"), [(0.29, 29), ("1%", 1), ("0.5%", 0), (0, 0)])
def test_a_share_of_mismatches(share, most):
    golden = np.arange(1, 101, dtype=np.float32)
    for count in (most, most + 1):
        actual = golden.copy()
        actual[:count] = -5
        result = verify(actual, golden, mismatch_share=share)
        assert (result.passed, result.mismatches) == (count == most, count)


@pytest.mark.parametrize("special", [NAN, INF])
def test_a_share_covers_no_nan_and_no_infinity(special):
    result = verify(np.float32([special, 2, 3]), np.float32([1, 2, 3]), mismatch_share=0.9)
    assert not result and "does not cover" in str(result)


def result_cmp(actual, golden, eps):
    """The verdict and the wrong elements, in the host's FP32."""
    actual, golden, eps = np.float32(actual), np.float32(golden), np.float32(eps)
    with np.errstate(all="ignore"):
        error = np.abs(golden - actual)
        wrong = (error > eps) & (np.abs(error / golden) > eps)
    wrong |= np.isnan(golden) != np.isnan(actual)
    zeroed = (np.abs(np.float64(actual)) <= 1e-6) & (np.abs(np.float64(golden)) > 1e-6)
    spared = int(np.float32(golden.size) * eps)
    return wrong.sum() <= spared and zeroed.sum() <= 1000, np.flatnonzero(wrong).tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_result_cmp_against_the_same_rule_in_numpy(dtype):
    seeded, verdicts = np.random.default_rng(3), set()
    for eps in (0, 1e-4, 1e-3, 3e-3, 0.05):
        golden = seeded.normal(size=2000) * 10.0 ** seeded.integers(-7, 4, 2000)
        actual = golden * (
            1 + eps * seeded.choice([0, 0.3, 1, -1], 2000, p=[0.6, 0.39, 0.005, 0.005])
        )
        for side in (actual, golden) if dtype != np.int32 else ():
            side[seeded.integers(0, 2000, 2)] = seeded.choice([INF, -INF, NAN, 0], 2)
        actual, golden = actual.astype(dtype), golden.astype(dtype)
        passed, wrong = result_cmp(actual, golden, eps)
        options = {"standard": "pto-resultcmp", "eps": eps}
        assert wrong_places(actual, golden, **options) == wrong
        assert verify(actual, golden, **options).passed == passed
        verdicts.add(bool(passed))
    assert True in verdicts and (False in verdicts or dtype == np.int32)


def test_result_cmp_says_what_it_let_through():
    golden = np.full(4096, 4e-4, np.float32)
    actual = -golden
    golden[:2], actual[:2], actual[2:6] = INF, (1, -INF), NAN
    result = verify(actual, golden, standard="pto-resultcmp")
    assert result and (
        "Let through: 4 outside the tolerance, 4 with NaN on one side, 2 with infinity on one "
        "side, 4,091 of the wrong sign." in str(result)
    )
    actual[6] = NAN
    assert not verify(actual, golden, standard="pto-resultcmp")


@pytest.mark.parametrize("count", [1000, 1001])
def test_result_cmp_counts_the_zeroed(count):
    golden = np.full(2000, 1e-5, np.float32)
    actual = golden.copy()
    actual[:count] = 1e-6
    result = verify(actual, golden, standard="pto-resultcmp")
    assert result.passed == (count == 1000) == ("FAIL" not in str(result))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mismatch_share": 1}, "below 1"),
        ({"mismatch_share": "nan"}, "below 1"),
        ({"mismatch_share": -0.1}, "below 1"),
        ({"mismatch_share": 0.1, "standard": "ascend-float"}, "its own bounds"),
        ({"eps": 0.1}, "goes with the standard"),
        ({"eps": 1, "standard": "pto-resultcmp"}, "passes all"),
        ({"enclosure": True}, "needs a golden file"),
        ({"enclosure": np.ones((2, 2))}, "must be a pair"),
        ({"enclosure": (np.ones(1), np.ones(2))}, "shapes must be equal"),
        ({"scale_files": ("a", "b")}, "block format"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tc.Error, match=message):
        verify(np.ones(2), np.ones(2), **options)
