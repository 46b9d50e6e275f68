import itertools
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.softfloat import hard_pairs, softfloat

import tilecast as tc

FORMATS = ["fp32", "fp16", "bf16"]


@cache
def judged(fmt, mode):
    return [softfloat("div", a, b, fmt, mode) for a, b in hard_pairs(fmt).T.tolist()]


def divide_codes(a, b, fmt="fp32", **options):
    return tc.divide(tc.from_codes(a, fmt), tc.from_codes(b, fmt), element_flags=True, **options)


@pytest.mark.parametrize("mode", [mode.value for mode in tc.Rounding])
@pytest.mark.parametrize("fmt", FORMATS)
def test_equals_softfloat_in_codes_and_flags(engine, fmt, mode):
    result = divide_codes(*hard_pairs(fmt), fmt, rounding=mode)
    assert_equals_exact(result, judged(fmt, mode), hard_pairs(fmt).T)
    assert result.flags == 0x1F
    if engine == "llvm":  # a vector of one pair takes the quick path if that pair allows it
        result = divide_codes(*hard_pairs(fmt).repeat(64, 1), fmt, rounding=mode)
        assert_equals_exact(result[::64], judged(fmt, mode), hard_pairs(fmt).T)


@pytest.mark.parametrize(("fmt", "mode"), [("fp32", "rne"), ("fp16", "rtp"), ("bf16", "rto")])
def test_flushing_equals_the_exact_model(engine, fmt, mode):
    options = {"rounding": mode, "flush_subnormals": True}
    expected = [tc.exact.divide(a, b, fmt, **options) for a, b in hard_pairs(fmt).T.tolist()]
    assert_equals_exact(divide_codes(*hard_pairs(fmt), fmt, **options), expected, hard_pairs(fmt).T)


@pytest.mark.parametrize(
    ("a", "b", "code", "flags"),
    [
        (0x80800000, 0x40800000, 0x80000000, "UF+NX"),  # an exact subnormal result is lost
        (0x80000001, 0x3F800000, 0x80000000, "none"),
        (0x3F800000, 0x8036A794, 0xFF800000, "DZ"),
        (0x00000001, 0x00000001, 0x7FC00000, "NV"),
        (0x00FFFFFF, 0x40000000, 0x00800000, "UF+NX"),  # rounds to a normal, and so stays
    ],
)
def test_flushing_worked_values(a, b, code, flags):
    result = divide_codes(a, b, flush_subnormals=True)
    assert (result.codes, str(result.flags)) == (code, flags)


def test_random_codes_equal_numpy(engine):
    a, b = np.random.default_rng(1).integers(0, 1 << 32, (2, 200_003), np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        expected = a / b
    expected[np.isnan(expected)] = np.nan
    with np.errstate(all="raise"):
        assert np.array_equal(tc.divide(a, b).codes, expected.view(np.uint32))


@pytest.mark.parametrize("mode", [mode.value for mode in tc.Rounding])
@pytest.mark.parametrize("fmt", FORMATS)
def test_normal_quotients_equal_softfloat(engine, fmt, mode):
    """With nothing else in the array, both executors take the quick path."""
    f = tc.get_format(fmt)
    one, normal, sign = f.bias << f.fraction_bits, f.normal_rank, 1 << f.sign_bit
    fractions = [0, 1, 2, normal // 8, normal // 3, normal // 2, normal - 2, normal - 1]
    divisors = [one + fraction for fraction in fractions]
    dividends = [0, sign, *divisors, *(sign | code for code in divisors)]
    pairs = np.array(list(itertools.product(dividends, divisors)))
    expected = [softfloat("div", a, b, fmt, mode) for a, b in pairs.tolist()]
    assert_equals_exact(divide_codes(*pairs.T, fmt, rounding=mode), expected, pairs)


def test_broadcasts_and_writes_in_place(engine):
    a = np.arange(1, 13, dtype=np.float16).reshape(3, 4)
    column = a[:, :1].copy()
    assert np.array_equal(tc.divide(a.T, column.T).to_numpy(), a.T / column.T)
    expected = a / column
    tc.divide(a, a[:, :1], out=a)
    assert np.array_equal(a, expected)
    assert tc.divide(a[:0], a[0]).shape == (0, 4)


def test_python_numbers_take_the_other_format():
    assert tc.divide(1, 3).codes == 0x3EAAAAAB
    assert tc.divide(1, 3, rounding="CAST_TRUNC").codes == 0x3EAAAAAA
    third = tc.divide([1.0, 2], np.array(3, ml_dtypes.bfloat16))
    assert (third.format.name, third.codes.tolist()) == ("BF16", [0x3EAB, 0x3F2B])
