import random

import numpy as np
import pytest

import tilecast as tc

MODES = [mode.value for mode in tc.Rounding]


def assert_enclosed(result, enclosure, context=""):
    x, lower, upper = (np.asarray(each, np.float64) for each in (result, *enclosure))
    inside = np.where(np.isnan(x), np.isnan(lower) | np.isnan(upper), ~(x < lower) & ~(x > upper))
    assert inside.all(), context
    assert np.isnan(x[np.isnan(lower) & np.isnan(upper)]).all(), context


def test_every_unit_of_the_stated_precision_stays_inside():
    rng, pick = np.random.default_rng(0), random.Random(0)
    for _ in range(40):
        name, result = pick.choice(("fp16", "bf16", "e4m3", "hif8")), pick.choice(("fp32", "e4m3"))
        fmt, k, block = tc.get_format(name), pick.choice((1, 4, 9)), pick.choice((1, 4))
        size = pick.choice((1, 1, fmt.smallest_normal, fmt.max / 4))
        least = pick.choice((-1, 0))  # errors of one sign add up
        a, b = (tc.convert(rng.uniform(least, 1, s) * size, name) for s in ((9, k), (k, 9)))
        c, bits = np.float32(rng.standard_normal(9) * pick.choice((0, 1))), pick.choice((5, 13, 23))
        options = {"accumulator": pick.choice(("fp32", "fp16")), "rounding": pick.choice(MODES)}
        unit = tc.Accumulation(
            block, bits, *pick.choices(MODES, k=2), pick.choice(("block", "after", "last")), bits
        )
        bounds = tc.matmul_enclosure(a, b, c, result, fraction_bits=bits, block=block, **options)
        for accumulation in (unit, "pto"):
            y = tc.matmul(a, b, c, accumulation, result, **options)
            assert_enclosed(y, bounds, f"{name} {accumulation} {options}")


def test_the_bound_is_nearly_reached():
    """Each small product falls just short of a kept bit."""
    a, b = np.float32([1, *[2.0**-13 * 0.999] * 63]), np.ones(64, np.float32)
    lower, _ = tc.matmul_enclosure(a, b, fraction_bits=13, block=64)
    exact, worst = tc.matmul(a, b).item(), tc.matmul(a, b, None, tc.Accumulation(64, 13)).item()
    assert 0.9 < (exact - worst) / (exact - lower.item()) < 1


def test_a_subnormal_operand_counts_as_the_smallest_normal():
    """It raises the block's exponent, and so cuts off a product far larger than its own."""
    a, b = np.float16([2**-24, 2**-14 * 1.5]), np.float16([1, 2**-14])
    mx = [tc.BlockArray(tc.convert(x, "e5m2"), np.uint8([100]), "mxfp8_e5m2") for x in (a * 256, b)]
    for x, y in ((a, b), mx):
        result = tc.matmul(x, y, accumulation=tc.Accumulation(2, 4))
        assert result != tc.matmul(x, y)
        assert_enclosed(result, tc.matmul_enclosure(x, y, fraction_bits=4, block=2))


def test_special_values_and_overflow():
    a = np.float32([[np.nan, 1], [-np.inf, 1], [3e38, -3e38], [1, 1]])
    lower, upper = tc.matmul_enclosure(a, np.float32([1, 1]), format="fp16")
    np.testing.assert_array_equal(lower.to_numpy(), [np.nan, -np.inf, -np.inf, 2])
    np.testing.assert_array_equal(upper.to_numpy(), [np.nan, -np.inf, np.nan, 2])


@pytest.mark.parametrize(
    "k, in_fp16, in_fp32", [(16, 0.01, 92), (256, 0.7, 5900), (4096, 46, 375e3)]
)
def test_the_widths_in_the_manual(k, in_fp16, in_fp32):
    rng = np.random.default_rng(k)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((64, k), (k, 64)))
    lower, upper = (x.to_numpy() for x in tc.matmul_enclosure(a, b, format="fp64", block=16))
    steps = np.median((upper - lower) / 2 / np.spacing(abs(upper + lower).astype(np.float32) / 2))
    assert steps == pytest.approx(in_fp32, rel=0.1)
    assert steps / 2**13 == pytest.approx(in_fp16, rel=0.2)


def test_it_passes_a_right_kernel_and_fails_those_that_a_tolerance_passes():
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(-5, 5, shape).astype(np.float16) for shape in ((64, 256), (256, 64)))

    def passes(result, x=a, y=b):
        lower, upper = tc.matmul_enclosure(x, y, format=result.format, block=16)
        return ((lower <= result) & (result <= upper)).all()

    sums = tc.matmul(a, b, accumulation="h100")
    right = tc.convert(sums, "fp16")
    assert passes(right)
    assert not passes(tc.convert(sums, "fp16", rounding="rtz"))
    halves = (tc.matmul(a[:, ks], b[ks], format="fp16") for ks in (np.s_[:128], np.s_[128:]))
    assert not passes(tc.add(*halves))
    right.codes[0, :4] = 0
    assert not passes(right)
    x, y = (rng.uniform(0, 5, shape).astype(np.float32) for shape in ((64, 256), (256, 64)))
    assert passes(tc.asarray(x @ y), x, y)
    assert not passes(tc.matmul(x, y, operand_format="tf32"), x, y)
